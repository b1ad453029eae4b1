//! The figures of one GPU's samples, and of the host's.

use rayon::iter::Either;
use serde::Serialize;

use super::series::{Series, Weigher};
use super::stat::Stat;
use crate::model::{Columns, Device, HostColumns, SampleColumns, TimeRange, seconds, throttle};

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

#[derive(Debug, Clone, Serialize)]
pub(crate) struct HostFigures {
    pub(crate) count: usize,
    pub(crate) cpu_pct: Option<Stat>,
    pub(crate) memory_used_mib: Option<Stat>,
    pub(crate) job_cpu_pct: Option<Stat>,
    pub(crate) job_memory_mib: Option<Stat>,
}

/// One GPU's samples, with the series that many figures and rules need weighed once.
pub(crate) struct Sampled<'a> {
    pub(crate) columns: &'a SampleColumns,
    /// Where activity and the PCIe link are; see `Readings::slow`.
    pub(crate) slow: &'a SampleColumns,
    pub(crate) utilization: Series<'a, f64>,
    pub(crate) temp: Series<'a, f64>,
    pub(super) memory_temp: Series<'a, f64>,
    pub(crate) power: Series<'a, f64>,
    pub(crate) clock: Series<'a, f64>,
    pub(crate) vram: Series<'a, f64>,
    pub(crate) reasons: Series<'a, i64>,
    /// The bits that any reading had set. Nothing need be searched for the others.
    pub(super) reasons_seen: i64,
}

impl<'a> Sampled<'a> {
    pub(crate) fn new(columns: &'a SampleColumns) -> Self {
        let mut weigh = Weigher::new(columns.times());
        Self {
            columns,
            slow: columns,
            utilization: weigh.series(&columns.utilization_pct),
            temp: weigh.series(&columns.temp_c),
            memory_temp: weigh.series(&columns.memory_temp_c),
            power: weigh.series(&columns.power_w),
            clock: weigh.series(&columns.clock_mhz),
            vram: weigh.series(&columns.vram_used_mib),
            reasons: weigh.series(&columns.throttle_reasons),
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
            energy_j: self.energy_steps().map(|(_, joules)| joules).reduce(|a, b| a + b),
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

    /// The joules used in each interval: by the counter where there is one, else by power.
    pub(crate) fn energy_steps(&self) -> impl Iterator<Item = (TimeRange, f64)> {
        let (times, counter) = (self.columns.times(), self.columns.energy_mj.present());
        if counter.clone().nth(1).is_none() {
            let points = self.power.points().filter(|point| point.weight > 0);
            return Either::Left(points.map(|p| (p.span(), p.value * seconds(p.weight))));
        }
        let mut previous = None;
        Either::Right(counter.filter_map(move |(to, after)| {
            // A counter that falls was reset, and says nothing of that interval.
            let (from, before) = previous.replace((to, after)).filter(|&(_, mj)| mj <= after)?;
            let joules = after.saturating_sub(before) as f64 / 1e3;
            Some((TimeRange::new(times[from], times[to]), joules))
        }))
    }
}

pub(super) fn host_figures(host: &HostColumns) -> Option<HostFigures> {
    let mut weigh = Weigher::new(host.times());
    let mut stat = |column| weigh.series(column).stat();
    (!host.is_empty()).then(|| HostFigures {
        count: host.len(),
        cpu_pct: stat(&host.cpu_pct),
        memory_used_mib: stat(&host.memory_used_mib),
        job_cpu_pct: stat(&host.job_cpu_pct),
        job_memory_mib: stat(&host.job_memory_mib),
    })
}
