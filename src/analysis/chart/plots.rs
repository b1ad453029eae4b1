//! All the charts of one recording, within a budget of points.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::line::{Points, Value};
use super::{Grid, Throttling, join_near, throttling};
use crate::analysis::Analysis;
use crate::analysis::readings::Readings;
use crate::analysis::series::Series;
use crate::format::Recording;
use crate::model::{ColumnRef, Columns, EventColumns, Numbers, TimeRange};

/// The GPU readings that are shown first, and get three times the points of the others.
const MAIN: [&str; 5] = ["utilization_pct", "temp_c", "power_w", "clock_mhz", "vram_used_mib"];
#[rustfmt::skip]
const OTHERS: [&str; 9] = [
    "engine_activity_pct", "sm_activity_pct", "tensor_activity_pct", "dram_activity_pct",
    "memory_utilization_pct", "memory_temp_c", "pcie_rx_gb_s", "pcie_tx_gb_s", "fan_pct",
];
const HOST: [&str; 4] = ["cpu_pct", "memory_used_mib", "job_cpu_pct", "job_memory_mib"];
const MAIN_SHARES: usize = 3;
const MAX_LINE_POINTS: usize = 20_000;
const MAX_BUSY_BUCKETS: usize = 4000;
/// Of all GPUs and reasons together.
const MAX_EPISODES: usize = 12_000;

#[derive(Debug, Serialize)]
pub(crate) struct Plots {
    pub(crate) lines: Vec<Line>,
    pub(crate) throttling: BTreeMap<u32, Throttling>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Line {
    /// A column's name, or `busy_pct`, `step_ns`, `flops` or `gb_s`.
    pub(crate) reading: &'static str,
    /// `None` is the host.
    pub(crate) device: Option<u32>,
    pub(crate) workload: Option<Arc<str>>,
    #[serde(flatten)]
    pub(crate) points: Points,
}

/// What a line is of: its reading, device and workload.
type Subject = (&'static str, Option<u32>, Option<Arc<str>>);
/// Values that are computed rather than sampled, with their times.
type Derived = BTreeMap<Subject, (Vec<i64>, Numbers<f64>)>;

/// The lines within `asked`, which share about `budget` points.
pub(crate) fn plots(
    recording: &Recording,
    analysis: &Analysis,
    asked: TimeRange,
    budget: usize,
) -> Result<Plots> {
    let wanted = [&MAIN[..], &OTHERS, &["throttle_reasons"]].concat();
    let readings = Readings::load(recording, &wanted, asked, None)?;
    let mut derived = step_times(analysis);
    if analysis.stress.is_some() {
        derived.extend(rates(recording, asked)?);
    }
    let mut sources: Vec<(Subject, &[i64], &Numbers<f64>)> = Vec::new();
    for (&device, samples) in &readings.gpus {
        sources.extend(sampled(samples, &wanted, Some(device)));
    }
    sources.extend(sampled(&readings.host, &HOST, None));
    sources.extend(derived.iter().map(|(of, (times, values))| (of.clone(), &times[..], values)));

    // A stress run's timeline is its own load, which the rates describe better.
    let traced = analysis.devices.iter().filter(|_| analysis.stress.is_none());
    let traced: Vec<_> = traced.filter_map(|d| Some((d.index, d.timeline.as_ref()?))).collect();
    let shares = |reading| if OTHERS.contains(&reading) { 1 } else { MAIN_SHARES };
    let all: usize = sources.iter().map(|((reading, ..), ..)| shares(*reading)).sum();
    let share = budget / (all + traced.len() * MAIN_SHARES).max(1);
    let limit = |reading| (share * shares(reading)).clamp(2, MAX_LINE_POINTS);

    let mut lines: Vec<Line> = (sources.into_par_iter())
        .filter_map(|((reading, device, workload), times, values)| {
            let points = Points::of(&Series::new(times, values), limit(reading))?;
            Some(Line { reading, device, workload, points })
        })
        .collect();
    let range = analysis.range.unwrap_or(TimeRange::new(0, 0)).clip(asked);
    let grid = Grid { range, buckets: limit("busy_pct").min(MAX_BUSY_BUCKETS) };
    lines.extend(traced.into_iter().map(|(device, timeline)| {
        let busy = |at| Value(timeline.coverage.split(grid.bucket(at)).busy_pct());
        let mean = (0..grid.buckets).map(busy).collect();
        let points = Points::Buckets { range, mean, extremes: None };
        Line { reading: "busy_pct", device: Some(device), workload: None, points }
    }));
    Ok(Plots { lines, throttling: episodes(&readings, range) })
}

fn sampled<'a>(
    samples: &'a impl Columns,
    wanted: &[&str],
    device: Option<u32>,
) -> Vec<(Subject, &'a [i64], &'a Numbers<f64>)> {
    let source = |(name, column)| match column {
        ColumnRef::Float(values) if wanted.contains(&name) && !values.is_all_null() => {
            Some(((name, device, None), samples.times(), values))
        }
        _ => None,
    };
    samples.columns().into_iter().filter_map(source).collect()
}

fn step_times(analysis: &Analysis) -> Derived {
    let steps = analysis.steps.iter().filter(|steps| steps.count > 1 && analysis.stress.is_none());
    let ranges = steps.flat_map(|steps| &steps.list).map(|step| step.range);
    let (times, raw) = ranges.map(|range| (range.end, range.len() as f64)).unzip();
    Derived::from([(("step_ns", None, None), (times, Numbers { raw }))])
}

/// The rate of each piece of a stress run's work.
fn rates(recording: &Recording, range: TimeRange) -> Result<Derived> {
    let mut rates = Derived::new();
    for batch in recording.scan::<EventColumns>(&["device", "workload", "flops", "bytes"], range) {
        let batch = batch?;
        for (row, ns) in batch.duration_ns.present().filter(|&(_, ns)| ns > 0) {
            let (reading, rate) = match (batch.flops.get(row), batch.bytes.get(row)) {
                (Some(flops), _) if flops > 0.0 => ("flops", flops * 1e9 / ns as f64),
                (_, Some(bytes)) if bytes > 0 => ("gb_s", bytes as f64 / ns as f64),
                _ => continue,
            };
            let device = batch.device.get(row).map(|device| device as u32);
            let subject = (reading, device, batch.workload.get(row).cloned());
            let (times, values) = rates.entry(subject).or_default();
            times.push(batch.times()[row]);
            values.raw.push(rate);
        }
    }
    Ok(rates)
}

/// Where there are too many, neighbours are joined, so that none disappears.
fn episodes(readings: &Readings, range: TimeRange) -> BTreeMap<u32, Throttling> {
    let limit = (MAX_EPISODES / (3 * readings.gpus.len()).max(1)).max(1);
    let of_gpu = |(&device, samples)| {
        let mut found = throttling(samples)?;
        for episodes in [&mut found.thermal, &mut found.power, &mut found.hardware] {
            if episodes.len() > limit {
                join_near(episodes, range.len() / limit as i64);
            }
        }
        Some((device, found))
    };
    readings.gpus.par_iter().filter_map(of_gpu).collect()
}
