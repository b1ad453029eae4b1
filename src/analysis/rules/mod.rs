//! The bottleneck rules, one to a file. `docs/metrics.md` gives their thresholds.
//!
//! No second of a GPU is charged twice: the rules on events each own some of the activities and
//! idle causes that its span is split into, and the rules on clocks charge only the time that
//! those leave, each sample to one of them.

mod clock_drop;
mod clocks;
mod cpu_saturated;
mod exposed_communication;
mod hardware_errors;
mod host_bound;
mod host_memory_pressure;
mod idle;
mod launch_bound;
pub(super) mod low_utilization;
pub(super) mod memory_bandwidth;
mod pcie_link_degraded;
mod power_throttle;
pub(super) mod small_grid;
mod sync_overhead;
mod thermal_throttle;
mod transfer_bound;
mod vram_growth;
mod vram_pressure;

use rayon::prelude::*;
use serde::Serialize;

use super::host::HostSampled;
use super::samples::{SampleFigures, Sampled};
use super::timeline::{Fault, Timeline};
use crate::model::{Device, RunMeta, TimeRange, seconds, units};

/// One thing that held a GPU up, or threatens to.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BottleneckAnalysis {
    /// The rule that found it, such as `host_bound` or `thermal_throttle`.
    pub kind: &'static str,
    /// The GPU, or `None` for the host.
    pub device: Option<u32>,
    /// The seconds that it cost, or `None` where the data cannot say.
    pub cost_s: Option<f64>,
    /// The figures that show it, and when.
    pub evidence: String,
    /// What to try first.
    pub advice: String,
    /// The start of its clearest occurrence, in nanoseconds from the run's origin.
    pub start_ns: i64,
    /// The end of that occurrence.
    pub end_ns: i64,
}

/// A rule that could not run on any GPU.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Skipped {
    pub(crate) kind: &'static str,
    /// The data that it lacked, and how to record that.
    pub(crate) needs: &'static str,
}

pub(super) struct Run<'a> {
    pub(super) meta: &'a RunMeta,
    pub(super) gpus: Vec<Gpu<'a>>,
    pub(super) host: &'a HostSampled<'a>,
    /// The recording has GPU work, and the selection has none of it.
    pub(super) missed_work: bool,
}

pub(super) struct Gpu<'a> {
    pub(super) device: &'a Device,
    pub(super) timeline: Option<&'a Timeline>,
    pub(super) samples: Option<(&'a Sampled<'a>, &'a SampleFigures)>,
    /// Of all GPUs.
    pub(super) faults: &'a [Fault],
}

struct Finding {
    cost_ns: Option<i64>,
    /// Is followed by `at`, so it ends in words that lead up to a time: "; longest".
    evidence: String,
    at: TimeRange,
    advice: &'static str,
}

/// `None` where the rule lacks its data; otherwise whether it found anything.
type Outcome = Option<Option<Finding>>;

#[derive(Clone, Copy)]
enum Check {
    Gpu(fn(&Gpu<'_>) -> Outcome),
    Host(fn(&Run<'_>) -> Outcome),
}

struct Rule {
    kind: &'static str,
    check: Check,
    needs: &'static str,
    /// A stress run idles, copies and fills memory on purpose, so only rules of health apply to it.
    of_health: bool,
}

const TRACE: &str = "a timeline (gputape record --trace -- COMMAND)";
const DETAIL: &str =
    "launches, grids or SM counts in its timeline (gputape record --trace -- COMMAND)";
const WIDER: &str = "GPU work in the selection (widen --from, --to or --gpus)";
const GPU: &str = "a GPU (gputape doctor)";
const SAMPLES: &str = "more readings (gputape record)";

const fn rule(kind: &'static str, check: Check, needs: &'static str, of_health: bool) -> Rule {
    Rule { kind, check, needs, of_health }
}

const RULES: &[Rule] = &[
    rule("host_bound", Check::Gpu(host_bound::check), TRACE, false),
    rule("launch_bound", Check::Gpu(launch_bound::check), TRACE, false),
    rule("sync_overhead", Check::Gpu(sync_overhead::check), TRACE, false),
    rule("transfer_bound", Check::Gpu(transfer_bound::check), TRACE, false),
    rule("exposed_communication", Check::Gpu(exposed_communication::check), TRACE, false),
    rule("small_grid", Check::Gpu(small_grid::check), TRACE, false),
    rule("memory_bandwidth", Check::Gpu(memory_bandwidth::check), TRACE, false),
    rule("hardware_errors", Check::Gpu(hardware_errors::check), SAMPLES, true),
    rule("low_utilization", Check::Gpu(low_utilization::check), SAMPLES, false),
    rule("thermal_throttle", Check::Gpu(thermal_throttle::check), SAMPLES, true),
    rule("power_throttle", Check::Gpu(power_throttle::check), SAMPLES, true),
    rule("clock_drop", Check::Gpu(clock_drop::check), SAMPLES, true),
    rule("vram_pressure", Check::Gpu(vram_pressure::check), SAMPLES, false),
    rule("vram_growth", Check::Gpu(vram_growth::check), SAMPLES, false),
    rule("pcie_link_degraded", Check::Gpu(pcie_link_degraded::check), SAMPLES, true),
    rule("host_memory_pressure", Check::Host(host_memory_pressure::check), SAMPLES, true),
    rule("cpu_saturated", Check::Host(cpu_saturated::check), SAMPLES, false),
];

pub(crate) const RULE_COUNT: usize = RULES.len();

/// The findings, costliest first and those of unknown cost last, and the rules that could not run.
pub(super) fn apply(run: &Run<'_>) -> (Vec<BottleneckAnalysis>, Vec<Skipped>) {
    let (mut found, mut skipped) = (Vec::new(), Vec::new());
    let rules = RULES.par_iter().filter(|rule| rule.of_health || run.meta.stress.is_none());
    let outcomes_of = |rule: &Rule| -> Vec<_> {
        match rule.check {
            Check::Gpu(check) => {
                run.gpus.par_iter().map(|g| (Some(g.device.index), check(g))).collect()
            }
            Check::Host(check) => vec![(None, check(run))],
        }
    };
    for (rule, outcomes) in rules.map(|rule| (rule, outcomes_of(rule))).collect::<Vec<_>>() {
        if outcomes.iter().all(|(_, outcome)| outcome.is_none()) {
            let traced = run.gpus.iter().any(|gpu| gpu.timeline.is_some());
            let no_gpu = run.meta.why_unavailable(None, "gpus").is_some();
            let needs = match rule.needs {
                _ if no_gpu && outcomes.is_empty() => GPU,
                TRACE if run.missed_work => WIDER,
                TRACE if traced => DETAIL,
                needs => needs,
            };
            skipped.push(Skipped { kind: rule.kind, needs });
        }
        for (device, finding) in
            outcomes.into_iter().filter_map(|(d, outcome)| Some((d, outcome??)))
        {
            found.push(BottleneckAnalysis {
                kind: rule.kind,
                device,
                cost_s: finding.cost_ns.map(seconds),
                evidence: format!("{} {}", finding.evidence, when(finding.at)),
                advice: finding.advice.into(),
                start_ns: finding.at.start,
                end_ns: finding.at.end,
            });
        }
    }
    found.sort_by(|a, b| b.cost_s.unwrap_or(-1.0).total_cmp(&a.cost_s.unwrap_or(-1.0)));
    (found, skipped)
}

fn when(at: TimeRange) -> String {
    match (units::moment(at.start), units::moment(at.end)) {
        _ if at.len() == 0 => format!("at {}", units::moment(at.start)),
        _ if at.len() < 1_000_000 => {
            format!("from {:.6}s to {:.6}s", seconds(at.start), seconds(at.end))
        }
        (start, end) => format!("from {start} to {end}"),
    }
}

/// `part` as a percentage of `whole`, which is zero where there is no whole.
fn percent(part: i64, whole: i64) -> f64 {
    if whole > 0 { part as f64 / whole as f64 * 100.0 } else { 0.0 }
}

/// `2.10 s (21% of the span)`.
fn of_span(ns: i64, timeline: &Timeline) -> String {
    format!("{} ({:.0}% of the span)", units::duration(ns), percent(ns, timeline.span_ns))
}

/// The total time of some episodes, and the longest of them.
fn total_and_longest(episodes: &[TimeRange]) -> Option<(i64, TimeRange)> {
    let longest = episodes.iter().rev().max_by_key(|episode| episode.len())?;
    Some((episodes.iter().map(|episode| episode.len()).sum(), *longest))
}
