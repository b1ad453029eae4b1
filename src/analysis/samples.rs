//! The figures of one GPU's samples.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::iter::Either;
use rayon::prelude::*;
use serde::Serialize;

use super::host::HostSampled;
use super::readings::Readings;
use super::series::{Point, Series, Weigher};
use super::stat::Stat;
use crate::model::{Columns, Device, Number, SampleColumns, TimeRange, seconds, throttle};

#[derive(Debug, Clone, Serialize)]
pub(crate) struct SampleFigures {
    pub(crate) count: usize,
    pub(crate) duration_s: f64,
    pub(crate) energy_j: Option<f64>,
    pub(crate) thermal_throttle_s: Option<f64>,
    pub(crate) power_throttle_s: Option<f64>,
    pub(crate) hw_slowdown_s: Option<f64>,
    pub(crate) utilization_pct: Option<Stat>,
    pub(crate) temp_c: Option<Stat>,
    pub(crate) power_w: Option<Stat>,
    pub(crate) clock_mhz: Option<Stat>,
    pub(crate) vram_used_mib: Option<Stat>,
    pub(crate) memory_temp_c: Option<Stat>,
    pub(crate) sm_activity_pct: Option<Stat>,
    pub(crate) tensor_activity_pct: Option<Stat>,
    pub(crate) dram_activity_pct: Option<Stat>,
    /// By column, the mean in each tenth of the run. Only `stepwise::analyze` fills it.
    #[serde(skip)]
    pub(crate) tenths: Vec<(&'static str, Vec<f64>)>,
}

/// A recording's samples, ready for figures and rules.
pub(crate) struct Weighed<'a> {
    pub(super) gpus: BTreeMap<u32, Sampled<'a>>,
    pub(super) host: HostSampled<'a>,
}

impl<'a> Weighed<'a> {
    pub(super) fn new(readings: &'a Readings) -> Self {
        let of_gpu =
            |(&index, columns)| Some((index, Sampled::new(columns, readings.slow(index)?)));
        let (gpus, host) = rayon::join(
            || readings.gpus.par_iter().filter_map(of_gpu).collect(),
            || HostSampled::new(&readings.host),
        );
        Self { gpus, host }
    }
}

/// One GPU's samples, with the series that many figures and rules need weighed once.
pub(crate) struct Sampled<'a> {
    pub(crate) columns: &'a SampleColumns,
    /// Where activity and the PCIe link are; see `Readings::slow`.
    pub(crate) slow: &'a SampleColumns,
    pub(crate) utilization: Series<'a, f64>,
    pub(crate) temp: Series<'a, f64>,
    memory_temp: Series<'a, f64>,
    pub(crate) power: Series<'a, f64>,
    pub(crate) clock: Series<'a, f64>,
    pub(crate) vram: Series<'a, f64>,
    pub(crate) reasons: Series<'a, i64>,
    /// The energy counter, if it has two readings or more.
    energy: Option<&'a [i64]>,
    /// The bits that any reading had set. Nothing need be searched for the others.
    reasons_seen: i64,
}

impl<'a> Sampled<'a> {
    fn new(columns: &'a SampleColumns, slow: &'a SampleColumns) -> Self {
        let mut weigh = Weigher::new(columns.times());
        Self {
            columns,
            slow,
            utilization: weigh.series(&columns.utilization_pct),
            temp: weigh.series(&columns.temp_c),
            memory_temp: weigh.series(&columns.memory_temp_c),
            power: weigh.series(&columns.power_w),
            clock: weigh.series(&columns.clock_mhz),
            vram: weigh.series(&columns.vram_used_mib),
            reasons: weigh.series(&columns.throttle_reasons),
            energy: columns.energy_mj.present().nth(1).map(|_| &columns.energy_mj.raw[..]),
            reasons_seen: columns.throttle_reasons.present().fold(0, |seen, (_, mask)| seen | mask),
        }
    }

    pub(crate) fn figures(&self, device: &Device) -> SampleFigures {
        let mut weigh = Weigher::new(self.slow.times());
        let mut slow_stat = |column| weigh.series(column).stat();
        let throttled = |bits: i64| {
            self.reasons.first().filter(|_| device.reports_throttle(bits))?;
            match (self.ever(bits), self.reasons.interval()) {
                (false, _) => Some(0.0),
                // Readings that span no time, as a lone one does, do not show for how long.
                (true, 0) => None,
                (true, _) => self.reasons.seconds_where(|mask| mask & bits != 0),
            }
        };
        SampleFigures {
            count: self.columns.len(),
            duration_s: seconds(self.duration_ns()),
            energy_j: self
                .energy_steps(0..self.columns.len())
                .map(|step| step.value)
                .reduce(|a, b| a + b),
            thermal_throttle_s: throttled(throttle::THERMAL),
            power_throttle_s: throttled(throttle::POWER),
            hw_slowdown_s: throttled(throttle::HARDWARE),
            utilization_pct: self.utilization.stat(),
            temp_c: self.temp.stat(),
            power_w: self.power.stat(),
            clock_mhz: self.clock.stat(),
            vram_used_mib: self.vram.stat(),
            memory_temp_c: self.memory_temp.stat(),
            sm_activity_pct: slow_stat(&self.slow.sm_activity_pct),
            tensor_activity_pct: slow_stat(&self.slow.tensor_activity_pct),
            dram_activity_pct: slow_stat(&self.slow.dram_activity_pct),
            tenths: Vec::new(),
        }
    }

    /// From the first sample to the last.
    pub(crate) fn duration_ns(&self) -> i64 {
        let times = self.columns.times();
        times
            .first()
            .zip(times.last())
            .map_or(0, |(&first, &last)| TimeRange::new(first, last).len())
    }

    /// The time that the samples stand for, which includes an interval in front of the first.
    pub(crate) fn covered_ns(&self) -> i64 {
        self.duration_ns().saturating_add(self.reasons.interval().max(self.clock.interval()))
    }

    /// When any of `bits` was set, or `None` where no reasons were recorded.
    pub(crate) fn throttled(&self, bits: i64) -> Option<Vec<TimeRange>> {
        self.reasons.first()?;
        let episodes = self.ever(bits).then(|| self.reasons.episodes(|mask| mask & bits != 0));
        Some(episodes.unwrap_or_default())
    }

    /// Whether any reading had any of `bits` set.
    pub(crate) fn ever(&self, bits: i64) -> bool {
        self.reasons_seen & bits != 0
    }

    /// The joules used in each interval that ends in `rows`: by the counter where
    /// there is one, else by power.
    pub(crate) fn energy_steps(&self, rows: Range<usize>) -> impl Iterator<Item = Point<f64>> {
        let Some(counter) = self.energy else {
            let points = self.power.in_rows(rows).points().filter(|point| point.weight > 0);
            return Either::Left(points.map(|p| Point { value: p.value * seconds(p.weight), ..p }));
        };
        let (times, within) = (self.columns.times(), |row: usize| row.min(counter.len()));
        let mut previous = counter[..within(rows.start)].iter().rposition(|mj| !mj.is_null());
        let rows = (rows.start..within(rows.end)).filter(|&row| !counter[row].is_null());
        Either::Right(rows.filter_map(move |row| {
            // A counter that falls was reset, and says nothing of that interval.
            let from = previous.replace(row).filter(|&from| counter[from] <= counter[row])?;
            let value = counter[row].saturating_sub(counter[from]) as f64 / 1e3;
            Some(Point { row, time: times[row], weight: times[row] - times[from], value })
        }))
    }
}
