//! Utilization and energy per window, step, phase and range.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::energy::Energy;
use super::samples::Sampled;
use super::timeline::{Phase, RangeSeries, Split, Timeline, pick_steps};
use crate::model::{TimeRange, units};

const MAX_WINDOWS: i64 = 100_000;
const LISTED_RANGES: usize = 20;

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Period {
    #[serde(flatten)]
    pub(crate) range: TimeRange,
    pub(crate) devices: Vec<Usage>,
}

/// What one GPU did in a period.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Usage {
    pub(crate) device: u32,
    /// The share of the period with GPU work; from NVML's readings where there is no timeline.
    pub(crate) utilization_pct: Option<f64>,
    pub(crate) timeline: Option<Split>,
    pub(crate) energy_j: Option<f64>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct PhaseUsage {
    #[serde(flatten)]
    pub(crate) phase: Phase,
    pub(crate) devices: Vec<Usage>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Steps {
    pub(crate) name: Arc<str>,
    pub(crate) count: usize,
    pub(crate) median_ns: i64,
    pub(crate) p95_ns: i64,
    /// The median step's, over all GPUs.
    pub(crate) energy_j: Option<f64>,
    /// Each runs from the end of the one before; the first, from its own start.
    pub(crate) list: Vec<Period>,
}

/// All instances of one named range in one process.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct RangeUsage {
    pub(crate) name: Arc<str>,
    pub(crate) pid: Option<i64>,
    pub(crate) calls: usize,
    /// The time covered by them and the GPU work that they launched.
    pub(crate) total_ns: i64,
    /// What all GPUs used in that time.
    pub(crate) energy_j: Option<f64>,
}

impl Period {
    pub(crate) fn energy_j(&self) -> Option<f64> {
        self.devices.iter().filter_map(|usage| usage.energy_j).reduce(|a, b| a + b)
    }
}

/// Measures any period, for every GPU that has data.
pub(super) struct Meter<'a> {
    gpus: Vec<Gpu<'a>>,
}

struct Gpu<'a> {
    index: u32,
    timeline: Option<&'a Timeline>,
    sampled: Option<&'a Sampled<'a>>,
    energy: std::cell::OnceCell<Energy<'a>>,
}

impl Gpu<'_> {
    fn energy(&self, range: TimeRange) -> Option<f64> {
        let sampled = self.sampled?;
        self.energy.get_or_init(|| Energy::new(sampled)).during(range)
    }
}

impl<'a> Meter<'a> {
    pub(super) fn new(
        timelines: &'a BTreeMap<u32, Timeline>,
        sampled: &'a BTreeMap<u32, Sampled<'a>>,
    ) -> Self {
        let indices: std::collections::BTreeSet<_> =
            timelines.keys().chain(sampled.keys()).collect();
        let gpu = |&index: &u32| {
            let (timeline, sampled) = (timelines.get(&index), sampled.get(&index));
            Gpu { index, timeline, sampled, energy: Default::default() }
        };
        Self { gpus: indices.into_iter().map(gpu).collect() }
    }

    fn period(&self, range: TimeRange) -> Period {
        let usage = |gpu: &Gpu<'_>| {
            let timeline = gpu.timeline.map(|timeline| timeline.coverage.split(range));
            let sampled = || gpu.sampled?.utilization.mean_over(range);
            let utilization_pct = timeline.map_or_else(sampled, |split| split.busy_pct());
            Usage { device: gpu.index, utilization_pct, timeline, energy_j: gpu.energy(range) }
        };
        Period { range, devices: self.gpus.iter().map(usage).collect() }
    }

    pub(super) fn windows(&self, whole: TimeRange, window_ns: i64) -> Result<Vec<Period>> {
        let count = (whole.len() as u64).div_ceil(window_ns as u64) as i64;
        let shortest = units::duration(whole.len() / MAX_WINDOWS + 1);
        ensure!(
            count <= MAX_WINDOWS,
            "--window gives {count} windows; use {shortest} or more, or narrow with --from and --to"
        );
        let start = |n: i64| whole.start.saturating_add(n.saturating_mul(window_ns)).min(whole.end);
        Ok((0..count).map(|n| self.period(TimeRange::new(start(n), start(n + 1)))).collect())
    }

    pub(super) fn phases(&self, phases: Vec<Phase>) -> Vec<PhaseUsage> {
        let usage = |phase: Phase| {
            let mut devices = self.period(phase.range).devices;
            devices.retain(|usage| phase.device.is_none_or(|device| device == usage.device));
            PhaseUsage { phase, devices }
        };
        phases.into_iter().map(usage).collect()
    }

    pub(super) fn steps(
        &self,
        ranges: &[RangeSeries],
        asked: Option<&str>,
        whole: TimeRange,
    ) -> Result<Option<Steps>> {
        let spans = self.gpus.iter().filter_map(|gpu| Some(gpu.timeline?.coverage.span()));
        let Some(series) =
            pick_steps(ranges, asked, spans.reduce(TimeRange::hull).unwrap_or(whole))
        else {
            let Some(asked) = asked else { return Ok(None) };
            let mut names: Vec<_> = ranges.iter().map(|series| &*series.name).collect();
            names.dedup();
            names.truncate(LISTED_RANGES);
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            bail!("--step {asked} names no range; its ranges are: {known}");
        };
        let mut previous_end = None;
        let step = |span: TimeRange| {
            self.period(TimeRange::new(
                previous_end.replace(span.end).unwrap_or(span.start),
                span.end,
            ))
        };
        let list: Vec<_> = series.covered().map(step).collect();
        let mut times: Vec<_> = list.iter().map(|step| step.range.len()).collect();
        let mut energies: Vec<_> = list.iter().filter_map(Period::energy_j).collect();
        times.sort_unstable();
        energies.sort_by(f64::total_cmp);
        Ok(Some(Steps {
            name: series.name.clone(),
            count: list.len(),
            median_ns: times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]),
            p95_ns: times[(times.len() * 95).div_ceil(100) - 1],
            energy_j: energies.get(energies.len() / 2).copied(),
            list,
        }))
    }

    /// The ranges that cover the most time.
    pub(super) fn ranges(&self, ranges: &[RangeSeries]) -> Vec<RangeUsage> {
        let mut totals: Vec<(&RangeSeries, i64)> = ranges
            .iter()
            .map(|series| (series, series.covered().map(TimeRange::len).sum()))
            .collect();
        totals.sort_by_key(|&(_, total_ns)| std::cmp::Reverse(total_ns));
        let usage = |(series, total_ns): (&RangeSeries, i64)| {
            let joules = |span| self.gpus.iter().filter_map(move |gpu| gpu.energy(span));
            let energy_j = series.covered().flat_map(joules).reduce(|a, b| a + b);
            let (name, calls) = (series.name.clone(), series.instances.len());
            RangeUsage { name, pid: series.pid, calls, total_ns, energy_j }
        };
        totals.into_iter().take(LISTED_RANGES).map(usage).collect()
    }
}
