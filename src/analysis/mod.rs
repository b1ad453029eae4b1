//! Pure functions from one recording's columns to results.

mod analyzer;
mod by_gpu;
pub(crate) mod chart;
mod energy;
pub(crate) mod host;
pub(crate) mod kernel_name;
mod notes;
pub(crate) mod periods;
pub(crate) mod playback;
pub(crate) mod readings;
pub(crate) mod rules;
pub(crate) mod samples;
pub(crate) mod series;
pub(crate) mod stat;
pub(crate) mod stepwise;
pub(crate) mod stress;
pub(crate) mod summary;
pub(crate) mod timeline;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;

pub use analyzer::{GpuTimelineAnalyzer, UtilizationAnalysis};

use crate::format::Recording;
use crate::model::{Device, MonitorStats, RunMeta, TimeRange, Unavailable, seconds, units};
use host::HostFigures;
use periods::{Meter, Period, PhaseUsage, RangeUsage, Steps};
use readings::Readings;
use rules::{BottleneckAnalysis, Skipped};
use samples::{SampleFigures, Weighed};
use summary::Summary;
use timeline::{Fault, OperationPerformance, Timeline};

/// What the figures and rules read of the samples.
#[rustfmt::skip]
const SAMPLE_COLUMNS: &[&str] = &[
    "utilization_pct", "vram_used_mib", "vram_total_mib", "temp_c", "memory_temp_c", "clock_mhz",
    "power_w", "power_limit_w", "energy_mj", "throttle_reasons", "pcie_gen", "pcie_width",
    "ecc_uncorrected", "remap_pending", "remap_failed", "sm_activity_pct", "tensor_activity_pct",
    "dram_activity_pct",
];

/// What to analyze, and by which limits.
#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    pub(crate) range: TimeRange,
    /// `None` is all of them.
    pub(crate) gpus: Option<Vec<u32>>,
    pub(crate) window_ns: Option<i64>,
    /// The range that is the step.
    pub(crate) step: Option<String>,
    pub(crate) limits: stress::Limits,
}

impl Options {
    fn is_narrowed(&self) -> bool {
        self.range != TimeRange::ALL || self.gpus.is_some()
    }

    fn includes(&self, device: u32) -> bool {
        self.gpus.as_ref().is_none_or(|gpus| gpus.contains(&device))
    }
}

/// All that one recording says. A section that does not apply is `None`.
#[derive(Serialize)]
pub(crate) struct Analysis {
    #[serde(flatten)]
    pub(crate) summary: Summary,
    /// The time that the figures cover.
    pub(crate) range: Option<TimeRange>,
    pub(crate) devices: Vec<DeviceAnalysis>,
    pub(crate) host: Option<HostFigures>,
    pub(crate) bottlenecks: Vec<BottleneckAnalysis>,
    pub(crate) skipped_rules: Vec<Skipped>,
    pub(crate) notes: Vec<String>,
    pub(crate) monitor: MonitorStats,
    pub(crate) operations: Option<Vec<OperationPerformance>>,
    pub(crate) steps: Option<Steps>,
    pub(crate) ranges: Option<Vec<RangeUsage>>,
    pub(crate) phases: Option<Vec<PhaseUsage>>,
    pub(crate) windows: Option<Vec<Period>>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) stress: Option<stress::StressMetrics>,
    pub(crate) dropped_events: Option<i64>,
    pub(crate) unavailable: Vec<Unavailable>,
    pub(crate) warnings: Vec<String>,
    /// Without its list of parts.
    #[serde(skip)]
    pub(crate) meta: RunMeta,
}

#[derive(Serialize)]
pub(crate) struct DeviceAnalysis {
    pub(crate) index: u32,
    pub(crate) name: Option<String>,
    pub(crate) uuid: Option<String>,
    pub(crate) bus_id: Option<String>,
    pub(crate) samples: Option<SampleFigures>,
    pub(crate) timeline: Option<Timeline>,
}

/// What `analyze --json` prints.
#[derive(Serialize)]
pub(crate) struct Analyses<'a> {
    pub(crate) recordings: &'a [Analysis],
}

pub(crate) fn analyze(recording: &Recording, options: &Options) -> Result<Analysis> {
    let is_stress = recording.meta().stress.is_some();
    let wanted = [SAMPLE_COLUMNS, if is_stress { stress::SAMPLE_COLUMNS } else { &[] }].concat();
    let readings =
        Readings::load_compact(recording, &wanted, options.range, options.gpus.as_deref())?;
    let weighed = Weighed::new(&readings);
    let judge = || {
        // A verdict is of the whole run, however the other figures are narrowed.
        if is_stress && options.is_narrowed() {
            let whole = Readings::load_compact(recording, &wanted, TimeRange::ALL, None)?;
            return stress::judge(recording, &Weighed::new(&whole), &options.limits);
        }
        stress::judge(recording, &weighed, &options.limits)
    };
    let (analysis, stress) =
        rayon::join(|| measure(recording, options, &readings, &weighed), judge);
    let analysis = analysis?;
    Ok(Analysis { stress: stress?, ..analysis })
}

/// All but the verdict of a stress run.
fn measure(
    recording: &Recording,
    options: &Options,
    readings: &Readings,
    weighed: &Weighed<'_>,
) -> Result<Analysis> {
    let (meta, sampled) = (recording.meta(), &weighed.gpus);
    let mut events = timeline::read(recording, options, readings, sampled)?;

    let described = meta.devices.iter().map(|device| device.index).filter(|&i| options.includes(i));
    let indices: BTreeSet<u32> =
        described.chain(sampled.keys().chain(events.timelines.keys()).copied()).collect();
    let device = |&index: &u32| meta.device(index).cloned().unwrap_or(Device::unnamed(index));
    let devices: Vec<Device> = indices.iter().map(device).collect();
    let of_gpu = |device: &Device| Some(sampled.get(&device.index)?.figures(device));
    let (figures, host): (Vec<_>, _) =
        rayon::join(|| devices.par_iter().map(of_gpu).collect(), || weighed.host.figures());

    let range = recording.extent().map(|extent| extent.clip(options.range));
    let whole = range.unwrap_or(TimeRange::new(0, 0));
    let gpus = devices.iter().zip(&figures).map(|(device, figures)| rules::Gpu {
        device,
        timeline: events.timelines.get(&device.index),
        samples: sampled.get(&device.index).zip(figures.as_ref()),
        faults: &events.faults,
    });
    let missed_work = options.is_narrowed()
        && events.timelines.is_empty()
        && timeline::has_work(recording, TimeRange::ALL, None)?;
    let run = rules::Run { meta, gpus: gpus.collect(), host: &weighed.host, missed_work };
    let (bottlenecks, skipped_rules) = rules::apply(&run);

    let meter = Meter::new(&events.timelines, sampled);
    let in_file = || recording.path().display().to_string();
    let steps =
        meter.steps(&events.ranges, options.step.as_deref(), whole).with_context(in_file)?;
    let windows =
        options.window_ns.map(|ns| meter.windows(whole, ns)).transpose().with_context(in_file)?;
    let (ranges, phases) = (meter.ranges(&events.ranges), meter.phases(events.phases));
    let mut notes = notes::of(&run, steps.is_some());
    if missed_work {
        notes.push("The recording has GPU work, but none of it lies in the selection.".into());
    }

    events.counts.note_memory(host.as_ref().and_then(|host| Some(host.job_memory_mib?.max)));
    let devices = devices.into_iter().zip(figures).map(|(device, samples)| {
        let Device { index, name, uuid, bus_id, .. } = device;
        DeviceAnalysis {
            index,
            name,
            uuid,
            bus_id,
            samples,
            timeline: events.timelines.remove(&index),
        }
    });
    Ok(Analysis {
        summary: Summary::of(recording),
        range,
        devices: devices.collect(),
        host,
        bottlenecks,
        skipped_rules,
        notes,
        monitor: events.counts.over(seconds(whole.len())),
        operations: unless_empty(events.operations),
        steps,
        ranges: unless_empty(ranges),
        phases: unless_empty(phases),
        windows,
        faults: events.faults,
        stress: None,
        dropped_events: meta.dropped_events,
        unavailable: meta.unavailable.clone(),
        warnings: recording.warnings(),
        meta: RunMeta { parts: Vec::new(), ..meta.clone() },
    })
}

/// Refuses a selection that misses the recording, which would otherwise look like an idle run.
pub(crate) fn check_selection(recording: &Recording, options: &Options) -> Result<()> {
    let path = recording.path().display();
    if let Some(extent) = recording.extent() {
        let (start, end) = (units::moment(extent.start), units::moment(extent.end));
        ensure!(
            options.range.start <= extent.end && options.range.end > extent.start,
            "{path} runs from {start} to {end}; --from and --to select none of it"
        );
    }
    let known = recording.devices().iter().map(|device| device.index);
    ensure!(
        options.gpus.is_none()
            || known.len() == 0
            || known.clone().any(|index| options.includes(index)),
        "{path} has GPUs {:?}; --gpus selects none of them",
        known.collect::<Vec<_>>()
    );
    Ok(())
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
