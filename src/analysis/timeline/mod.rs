//! One pass over a recording's events, in order of their start.
//!
//! Nothing is kept per event but a few bytes of [`Coverage`], so memory stays small however long
//! the recording is.

mod coverage;
mod edges;
mod launches;
mod names;
mod operations;
mod phases;
mod quantiles;
mod ranges;
mod threads;
mod track;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

pub(crate) use coverage::{Activity, Split};
pub(super) use edges::has_work;
pub(crate) use names::is_communication;
pub use operations::OperationPerformance;
pub(crate) use phases::Phase;
pub(crate) use ranges::{RangeSeries, pick_steps};
pub(crate) use threads::Cause;
pub(crate) use track::{IdleCause, Kernel, Timeline};

use super::Options;
use super::readings::Readings;
use super::samples::Sampled;
use crate::format::Recording;
use crate::model::{
    Columns, Device, EventColumns, EventKind, MonitorStats, PHASE, TimeRange, throttle,
};
use launches::{Arrival, Host};
use names::{NameId, Names};
use operations::Operations;
use phases::Phases;
use threads::Doing;
use track::{Track, Work};

#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    "device", "category", "pid", "tid", "correlation_id", "bytes", "flops", "copy_kind", "grid_x",
    "grid_y", "grid_z", "occupancy_pct", "workload", "count", "instructions", "cycles",
    "cache_misses", "detail",
];
const MAX_FAULTS: usize = 1000;
const PYTHON_FRAME: &str = "python_function";

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Fault {
    pub(crate) name: Arc<str>,
    pub(crate) device: Option<u32>,
    pub(crate) time_ns: i64,
    pub(crate) detail: serde_json::Value,
}

/// All that the events say.
pub(super) struct Events {
    pub(super) timelines: BTreeMap<u32, Timeline>,
    pub(super) operations: Vec<OperationPerformance>,
    pub(super) ranges: Vec<RangeSeries>,
    pub(super) phases: Vec<Phase>,
    pub(super) faults: Vec<Fault>,
    pub(super) counts: MonitorStats,
}

struct Pass<'a> {
    recording: &'a Recording,
    options: &'a Options,
    sampled: &'a BTreeMap<u32, Sampled<'a>>,
    names: Names,
    /// The device of each track.
    devices: Vec<u32>,
    tracks: Vec<Track>,
    host: Host,
    operations: Operations,
    phases: Phases,
    faults: Vec<Fault>,
    /// So that a storm of faults on one GPU hides none of another kind, or on another GPU.
    fault_kinds: BTreeSet<(NameId, Option<u32>)>,
    operation_count: Option<u64>,
    sync_count: Option<u64>,
}

pub(super) fn read(
    recording: &Recording,
    options: &Options,
    readings: &Readings,
    sampled: &BTreeMap<u32, Sampled<'_>>,
) -> Result<Events> {
    let mut pass = Pass {
        recording,
        options,
        sampled,
        names: Names::default(),
        devices: Vec::new(),
        tracks: Vec::new(),
        host: Host::default(),
        operations: Operations::default(),
        phases: Phases::open_before(recording, options)?,
        faults: Vec::new(),
        fault_kinds: BTreeSet::new(),
        operation_count: None,
        sync_count: None,
    };
    for batch in recording.scan::<EventColumns>(COLUMNS, options.range) {
        pass.batch(&batch?);
    }
    let mut events = pass.finish(readings);
    edges::find(recording, options.range, &mut events.timelines)?;
    Ok(events)
}

impl Pass<'_> {
    fn batch(&mut self, batch: &EventColumns) {
        let kinds: Vec<EventKind> = batch.kind.words.iter().map(|word| (&**word).into()).collect();
        let mut ids: Vec<Option<NameId>> = vec![None; batch.name.words.len()];
        let frames: Vec<_> =
            batch.category.words.iter().map(|word| &**word == PYTHON_FRAME).collect();
        let range = self.options.range.clip(TimeRange::PLAUSIBLE);
        for (row, &start) in batch.times().iter().enumerate() {
            let device = batch.device.get(row).map(|device| device as u32);
            if device.is_some_and(|device| !self.options.includes(device)) {
                continue;
            }
            let kind = &kinds[batch.kind.keys.raw[row] as usize];
            let key = batch.name.keys.raw[row] as usize;
            let name = *ids[key].get_or_insert_with(|| self.names.id(&batch.name.words[key]));
            let whole = TimeRange::new(
                start,
                start.saturating_add(batch.duration_ns.get(row).unwrap_or(0)),
            );
            let span = TimeRange::new(start.min(range.end), whole.end).clip(range);
            let calls = batch.count.get(row).map_or(1, |count| count.clamp(0, i64::MAX) as u64);
            let is_frame = batch.category.keys.get(row).is_some_and(|key| frames[key as usize]);
            if kind.is_gpu_work() || *kind == EventKind::Op && !is_frame {
                self.operations.add(batch, row, name, calls, span);
                self.operation_count =
                    Some(self.operation_count.unwrap_or(0).saturating_add(calls));
            }
            match (kind, device) {
                (EventKind::Kernel | EventKind::Memcpy | EventKind::Memset, Some(device)) => {
                    let track = self.track(device, span.start);
                    let gap = self.tracks[track].coverage.reach().min(span.start);
                    let name = (name, &self.names[name]);
                    self.tracks[track].add(&Work { batch, row, kind, name, calls, span });
                    let arrival = Arrival { track, span, gap: TimeRange::new(gap, span.start) };
                    self.host.arrive(batch.correlation_id.get(row), arrival, &mut self.tracks);
                }
                (EventKind::Api, _) => self.call(batch, row, name, calls, span),
                (EventKind::Begin | EventKind::Range, _)
                    if batch.category.text(row) == Some(PHASE) =>
                {
                    self.phases.add(batch, row);
                }
                (EventKind::Op | EventKind::Range, None) => {
                    let is_range = *kind == EventKind::Range;
                    let name = if is_range { self.names.series(name) } else { name };
                    let doing = self.doing(name, is_range, is_frame);
                    let (_, process) = self.host.enter(thread_of(batch, row), span, doing);
                    if is_range && span == whole {
                        self.host.ranges.add(process, name, span);
                    }
                }
                (EventKind::Fault, _)
                    if self.fault_kinds.insert((name, device))
                        || self.faults.len() < MAX_FAULTS =>
                {
                    let event = batch.row(row);
                    let detail = event.detail_json();
                    self.faults.push(Fault { name: event.name, device, time_ns: start, detail });
                }
                _ => {}
            }
        }
        self.host.forget(&self.tracks);
    }

    fn call(
        &mut self,
        batch: &EventColumns,
        row: usize,
        name: NameId,
        calls: u64,
        span: TimeRange,
    ) {
        let doing = Doing::call(name, &self.names[name]);
        let waited = if doing.cause == Cause::Synchronization { calls } else { 0 };
        self.sync_count = Some(self.sync_count.unwrap_or(0).saturating_add(waited));
        let thread = self.host.enter(thread_of(batch, row), span, doing);
        let may_launch = !matches!(self.names[name].call, names::Call::Query);
        if let Some(correlation) = batch.correlation_id.get(row).filter(|_| may_launch) {
            self.host.launch(correlation, thread, span, &mut self.tracks);
        }
    }

    fn doing(&self, id: NameId, is_range: bool, is_frame: bool) -> Doing {
        let name = &self.names[id];
        let cause = match () {
            () if if is_frame { name.data_loader_frame } else { name.data_loader } => {
                Cause::DataLoader
            }
            () if is_range && *name.text == *names::PROFILER_STEP => {
                return Doing::unnamed(Cause::HostCode);
            }
            () if is_range && !name.operator || is_frame => Cause::HostCode,
            () => Cause::Operator,
        };
        Doing { cause, name: Some(id) }
    }

    fn track(&mut self, index: u32, start: i64) -> usize {
        self.devices.iter().position(|&known| known == index).unwrap_or_else(|| {
            let device = self.recording.meta().device(index).cloned();
            let throttled = self.sampled.get(&index).and_then(|gpu| gpu.throttled(throttle::ANY));
            self.devices.push(index);
            self.tracks.push(Track::new(
                device.unwrap_or(Device::unnamed(index)),
                start,
                throttled,
            ));
            self.tracks.len() - 1
        })
    }

    fn finish(mut self, readings: &Readings) -> Events {
        (0..2).for_each(|_generation| self.host.retire_early(&mut self.tracks));
        let last_recorded = self.recording.extent().map_or(0, |extent| extent.end);
        let timelines = self.tracks.into_iter().map(|track| track.finish(&self.names));
        let (operation_count, sync_count) = (self.operation_count, self.sync_count);
        Events {
            timelines: self.devices.into_iter().zip(timelines).collect(),
            operations: self.operations.finish(&self.names, readings),
            ranges: self.host.ranges.finish(&self.names),
            phases: self.phases.finish(last_recorded, self.options.range),
            faults: self.faults,
            counts: MonitorStats { operation_count, sync_count, ..MonitorStats::default() },
        }
    }
}

fn thread_of(batch: &EventColumns, row: usize) -> launches::ThreadId {
    (batch.pid.get(row), batch.tid.get(row))
}
