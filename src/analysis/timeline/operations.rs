//! Totals per operation: a name on a device.

use std::sync::Arc;

use serde::Serialize;

use super::names::{NameId, Names, PerName, slot};
use crate::analysis::readings::Readings;
use crate::analysis::series::Series;
use crate::analysis::stat::weighted_mean;
use crate::model::{EventColumns, TimeRange, seconds};

/// All calls of one kernel, copy or CPU operation on one device.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OperationPerformance {
    /// Its full name.
    pub name: String,
    /// The GPU, or `None` on the host.
    pub device: Option<u32>,
    /// How often it ran.
    pub calls: u64,
    /// The sum of its durations, which counts nested and concurrent calls in full.
    pub execution_time_ns: i64,
    /// Bytes moved over its time, 10⁹ bytes a second, where bytes are known.
    pub memory_bandwidth_gb_s: Option<f64>,
    /// Percentage of the vector units' measured peak, or the tensor cores' activity while it ran.
    pub vector_utilization: Option<f64>,
    /// Last-level cache misses, where the CPU's counters could be read.
    pub cache_misses: Option<i64>,
    /// Instructions per cycle, where the CPU's counters could be read.
    pub ipc: Option<f64>,
}

impl OperationPerformance {
    pub(super) fn gb_s(bytes: Option<i64>, ns: i64) -> Option<f64> {
        bytes.filter(|_| ns > 0).map(|bytes| bytes as f64 / ns as f64)
    }
}

#[derive(Default)]
struct Sums {
    calls: u64,
    total_ns: i64,
    bytes: Option<i64>,
    sized_ns: i64,
    /// Only the rare operation that counts its flops or cycles has this.
    counted: Option<Box<Counted>>,
}

#[derive(Default)]
struct Counted {
    flops: f64,
    /// What the vector units could have done in the same time.
    possible_flops: f64,
    cache_misses: Option<i64>,
    instructions: f64,
    cycles: f64,
    /// When it ran on a GPU, with back-to-back calls joined.
    spans: Vec<TimeRange>,
}

/// Calls this close are one stretch of work to a sampler.
const JOIN_NS: i64 = 10_000_000;

#[derive(Default)]
pub(super) struct Operations {
    sums: PerName<Vec<(Option<u32>, Sums)>>,
    /// The last `detail` parsed, and its `peak_flops`.
    peak: Option<(Arc<str>, Option<f64>)>,
}

impl Operations {
    #[inline]
    pub(super) fn add(
        &mut self,
        batch: &EventColumns,
        row: usize,
        name: NameId,
        calls: u64,
        span: TimeRange,
    ) {
        let device = batch.device.get(row).map(|device| device as u32);
        let whole_ns = batch.duration_ns.get(row).unwrap_or(0).max(0);
        let sums = slot(self.sums.entry(name), device, Sums::default);
        sums.calls = sums.calls.saturating_add(calls);
        sums.total_ns = sums.total_ns.saturating_add(span.len());
        if let Some(bytes) = batch.bytes.get(row) {
            sums.bytes = Some(sums.bytes.unwrap_or(0).saturating_add(bytes));
            sums.sized_ns = sums.sized_ns.saturating_add(whole_ns);
        }
        if let Some(misses) = batch.cache_misses.get(row) {
            let total = &mut sums.counted.get_or_insert_default().cache_misses;
            *total = Some(total.unwrap_or(0).saturating_add(misses));
        }
        if let Some((instructions, cycles)) = batch.instructions.get(row).zip(batch.cycles.get(row))
        {
            let counted = sums.counted.get_or_insert_default();
            counted.instructions += instructions as f64;
            counted.cycles += cycles as f64;
        }
        let Some(flops) = batch.flops.get(row) else { return };
        let counted = sums.counted.get_or_insert_default();
        if let Some(peak) =
            batch.detail.get(row).and_then(|detail| peak_flops(&mut self.peak, detail))
        {
            counted.flops += flops;
            counted.possible_flops += peak * seconds(whole_ns);
        }
        match counted.spans.last_mut() {
            Some(last) if span.start - last.end < JOIN_NS => last.end = last.end.max(span.end),
            _ if device.is_some() => counted.spans.push(span),
            _ => {}
        }
    }

    /// By total time.
    pub(super) fn finish(self, names: &Names, readings: &Readings) -> Vec<OperationPerformance> {
        let row = |name: NameId, (device, sums): (Option<u32>, Sums)| {
            let counted = sums.counted.unwrap_or_default();
            let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
            let of_peak = ratio(counted.flops * 100.0, counted.possible_flops);
            OperationPerformance {
                name: names[name].text.to_string(),
                device,
                calls: sums.calls,
                execution_time_ns: sums.total_ns,
                memory_bandwidth_gb_s: OperationPerformance::gb_s(sums.bytes, sums.sized_ns),
                vector_utilization: of_peak
                    .or_else(|| tensor_activity(readings, device?, &counted.spans)),
                cache_misses: counted.cache_misses,
                ipc: ratio(counted.instructions, counted.cycles),
            }
        };
        let per_device =
            |(name, sums): (NameId, Vec<_>)| sums.into_iter().map(move |s| row(name, s));
        let mut rows: Vec<_> = self.sums.into_values().flat_map(per_device).collect();
        rows.sort_by(|a, b| {
            (b.execution_time_ns, &a.name, a.device).cmp(&(a.execution_time_ns, &b.name, b.device))
        });
        rows
    }
}

fn peak_flops(last: &mut Option<(Arc<str>, Option<f64>)>, detail: &Arc<str>) -> Option<f64> {
    if last.as_ref().is_none_or(|(text, _)| text != detail) {
        let parsed = serde_json::from_str::<serde_json::Value>(detail).unwrap_or_default();
        *last = Some((detail.clone(), parsed["peak_flops"].as_f64()));
    }
    last.as_ref()?.1
}

/// The mean of the readings that lie wholly within the spans.
fn tensor_activity(readings: &Readings, device: u32, spans: &[TimeRange]) -> Option<f64> {
    let samples = readings.slow(device).filter(|_| !spans.is_empty())?;
    let series = Series::new(&samples.time_ns.raw, &samples.tensor_activity_pct);
    let inside = spans.iter().flat_map(|&span| {
        series.within(span).points().filter(move |point| point.span().start >= span.start)
    });
    weighted_mean(inside.map(|point| (point.value, point.weight as f64)))
}
