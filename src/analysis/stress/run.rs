//! A stress recording, sorted into what the rules ask about.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::Limits;
use crate::analysis::host::HostSampled;
use crate::analysis::samples::{Sampled, Weighed};
use crate::analysis::series::Series;
use crate::format::{ALL_COLUMNS, Recording};
use crate::model::plan::{self, StressPlan, Target};
use crate::model::{
    Columns, Device, EventColumns, EventKind, Number, Numbers, RunMeta, SampleColumns, Status,
    TimeRange, TimelineEvent,
};

/// A phase, or a range around the phases.
pub(super) struct Phase {
    pub(super) name: Arc<str>,
    pub(super) workload: Option<Arc<str>>,
    pub(super) range: TimeRange,
    pub(super) closed: bool,
}

/// A batch of operations.
pub(super) struct Row {
    pub(super) start_ns: i64,
    pub(super) busy_ns: i64,
    /// Floating-point operations, or else bytes.
    pub(super) amount: f64,
    pub(super) count: i64,
    pub(super) verified: Option<bool>,
    pub(super) errors: u64,
    /// From and to, for a copy; `None` is the host.
    pub(super) ends: Option<Ends>,
}

pub(super) type Ends = (Option<u32>, Option<u32>);

pub(super) struct Run<'a> {
    pub(super) meta: &'a RunMeta,
    pub(super) plan: &'a StressPlan,
    sampled: &'a BTreeMap<u32, Sampled<'a>>,
    pub(super) host: &'a HostSampled<'a>,
    pub(super) limits: Limits,
    pub(super) status: Status,
    pub(super) damaged: bool,
    pub(super) extent: TimeRange,
    /// The GPUs that are judged: all that were not left out by choice.
    pub(super) gpus: Vec<&'a Device>,
    /// In order of their start.
    pub(super) phases: Vec<Phase>,
    /// By workload and GPU, in time order.
    pub(super) work: BTreeMap<(Arc<str>, Option<u32>), Vec<Row>>,
    pub(super) faults: Vec<TimelineEvent>,
}

pub(super) fn ends_of(event: &TimelineEvent) -> Option<Ends> {
    match event.copy_kind.as_deref()? {
        "HtoD" => Some((None, event.device)),
        _ => Some((event.device, event.peer_device)),
    }
}

/// Verified work a second, over the time that it took.
pub(super) fn rate<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Option<f64> {
    let verified = rows.into_iter().filter(|row| row.verified == Some(true));
    let (amount, busy_ns) =
        verified.fold((0.0, 0.0), |sum, row| (sum.0 + row.amount, sum.1 + row.busy_ns as f64));
    (busy_ns > 0.0).then(|| amount / busy_ns * 1e9)
}

impl<'a> Run<'a> {
    pub(super) fn read(
        recording: &'a Recording,
        samples: &'a Weighed<'a>,
        plan: &'a StressPlan,
        limits: Limits,
    ) -> Result<Self> {
        let meta = recording.meta();
        let chosen = |device: &&Device| {
            let mut left_out = plan.setup.left_out.iter();
            plan.wants_gpus()
                && !left_out.any(|out| out.by_choice && out.device == Some(device.index))
        };
        let mut run = Self {
            meta,
            plan,
            sampled: &samples.gpus,
            host: &samples.host,
            limits,
            status: recording.status(),
            damaged: recording.is_damaged(),
            extent: TimeRange::new(0, recording.extent().map_or(0, |extent| extent.end.max(0))),
            gpus: meta.devices.iter().filter(chosen).collect(),
            phases: Vec::new(),
            work: BTreeMap::new(),
            faults: Vec::new(),
        };
        for batch in recording.scan::<EventColumns>(ALL_COLUMNS, TimeRange::ALL) {
            batch?.rows().for_each(|event| run.add(event));
        }
        Ok(run)
    }

    fn add(&mut self, event: TimelineEvent) {
        match (&event.kind, &event.workload) {
            (EventKind::Begin | EventKind::Range, _) => self.add_phase(event),
            (EventKind::Fault, _)
                if event.device.is_none_or(|device| self.gpu(device).is_some()) =>
            {
                self.faults.push(event);
            }
            (EventKind::Kernel | EventKind::Memcpy | EventKind::Op, Some(workload)) => {
                let wrong = event.verified == Some(false);
                let row = Row {
                    start_ns: event.start_ns,
                    busy_ns: event.duration_ns,
                    amount: event.flops.or(event.bytes.map(|bytes| bytes as f64)).unwrap_or(0.0),
                    count: event.count.unwrap_or(1),
                    verified: event.verified,
                    errors: if wrong {
                        event.detail_json()["errors"].as_u64().unwrap_or(1).max(1)
                    } else {
                        0
                    },
                    ends: ends_of(&event),
                };
                self.work.entry((workload.clone(), event.device)).or_default().push(row);
            }
            _ => {}
        }
    }

    fn add_phase(&mut self, event: TimelineEvent) {
        let closed = event.kind == EventKind::Range;
        let range =
            TimeRange::new(event.start_ns, if closed { event.end_ns() } else { self.extent.end });
        let phase = Phase { name: event.name, workload: event.workload, range, closed };
        let mut same_start =
            self.phases.iter_mut().rev().take_while(|known| known.range.start == range.start);
        match same_start
            .find(|known| (&known.name, &known.workload) == (&phase.name, &phase.workload))
        {
            Some(known) if closed => *known = phase,
            Some(_) => {}
            None => self.phases.push(phase),
        }
    }

    pub(super) fn gpu(&self, index: u32) -> Option<&'a Device> {
        self.gpus.iter().copied().find(|device| device.index == index)
    }

    pub(super) fn target_of(&self, workload: &str) -> Option<Target> {
        let mut workloads =
            self.plan.setup.assignments.iter().map(|assignment| assignment.workload);
        workloads.find(|each| each.to_string() == workload).map(|each| each.target)
    }

    pub(super) fn phase(&self, workload: Option<&str>, name: &str) -> Option<TimeRange> {
        let mut phases = self.phases.iter();
        phases
            .find(|phase| phase.workload.as_deref() == workload && &*phase.name == name)
            .map(|phase| phase.range)
    }

    /// The steady phases of the workloads that load GPUs.
    pub(super) fn steady_gpu_phases(&self) -> impl Iterator<Item = (&str, TimeRange)> {
        let steady = self.phases.iter().filter(|phase| &*phase.name == plan::STEADY);
        let named = steady.filter_map(|phase| Some((phase.workload.as_deref()?, phase.range)));
        named.filter(|(workload, _)| self.target_of(workload).is_some_and(Target::uses_gpus))
    }

    pub(super) fn rows(&self, workload: &str, device: Option<u32>) -> &[Row] {
        self.work.get(&(workload.into(), device)).map_or(&[], Vec::as_slice)
    }

    /// The rows that began in a phase.
    pub(super) fn rows_in(&self, workload: &str, device: Option<u32>, phase: &str) -> &[Row] {
        let (rows, Some(range)) = (self.rows(workload, device), self.phase(Some(workload), phase))
        else {
            return &[];
        };
        let before = |time_ns| rows.partition_point(|row| row.start_ns < time_ns);
        &rows[before(range.start)..before(range.end.max(range.start))]
    }

    pub(super) fn samples(&self, device: u32) -> Option<&'a Sampled<'a>> {
        self.sampled.get(&device)
    }

    /// A state or an error counter. A reading that repeats the one before may be left out.
    pub(super) fn changes<T: Number>(
        &self,
        device: u32,
        column: impl Fn(&SampleColumns) -> &Numbers<T>,
    ) -> Option<Series<'a, T>> {
        let samples = self.samples(device)?.columns;
        Some(Series::new(samples.times(), column(samples)))
    }

    /// A reading of the PCIe link.
    pub(super) fn link<T: Number>(
        &self,
        device: u32,
        column: impl Fn(&SampleColumns) -> &Numbers<T>,
    ) -> Option<Series<'a, T>> {
        let samples = self.samples(device)?.slow;
        Some(Series::new(samples.times(), column(samples)))
    }

    /// The lowest utilization of a GPU that stayed busy all through the start-up.
    pub(super) fn busy_before(&self, device: u32) -> Option<f64> {
        let until_ns = self.phase(None, plan::START_UP)?.end;
        let before = self.samples(device)?.utilization.within(TimeRange::new(i64::MIN, until_ns));
        before.stat().map(|stat| stat.min).filter(|&lowest| lowest > self.limits.max_busy_pct())
    }
}
