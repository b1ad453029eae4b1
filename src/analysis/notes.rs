//! Things worth knowing about a run that are no bottleneck.

use super::rules::{Gpu, Run, low_utilization};
use super::stat::weighted_mean;
use crate::model::{Origin, TimeRange, units};

/// NVML's utilization from here up reads as "fully used".
const LOOKS_FULL_PCT: f64 = 90.0;
const LOW_SM_ACTIVITY_PCT: f64 = 50.0;

pub(super) fn of(run: &Run<'_>, has_steps: bool) -> Vec<String> {
    let meta = run.meta;
    let mut notes = Vec::new();
    if let Some(dropped) = meta.dropped_events.filter(|&dropped| dropped > 0) {
        notes
            .push(format!("{dropped} events were dropped while tracing, so busy time is too low."));
    }
    if meta.stress.is_some() {
        return notes;
    }
    notes.extend(run.gpus.iter().filter_map(busy_but_empty));
    notes.extend(unjudged_idleness(run));
    notes.extend(
        meta.why_unavailable(None, "gpus").map(|why| format!("No GPU was recorded: {why}")),
    );
    notes.extend(meta.why_unavailable(None, "trace").map(|why| format!("No timeline: {why}")));
    if !has_steps
        && meta.source.kind == Origin::Record
        && run.gpus.iter().any(|g| g.timeline.is_some())
    {
        notes.push(
            "No steps were found. For step times, put `torch.cuda.nvtx.range_push(\"step\")` at the top \
             of the loop's body and `torch.cuda.nvtx.range_pop()` at its end (in C: `nvtxRangePushA` and \
             `nvtxRangePop`)."
                .into(),
        );
    }
    notes
}

fn busy_but_empty(gpu: &Gpu<'_>) -> Option<String> {
    let (sampled, _) = gpu.samples?;
    let utilization = &sampled.slow.utilization_pct;
    let full = sampled.slow.sm_activity_pct.present();
    let full =
        full.filter(|&(row, _)| utilization.get(row).is_some_and(|pct| pct >= LOOKS_FULL_PCT));
    let activity =
        weighted_mean(full.map(|(_, pct)| (pct, 1.0))).filter(|&pct| pct < LOW_SM_ACTIVITY_PCT)?;
    Some(format!(
        "GPU {}: while NVML showed {LOOKS_FULL_PCT:.0} to 100% utilization, SM activity was only \
         {activity:.0}%. Utilization says that some kernel ran, not that it filled the GPU.",
        gpu.device.index
    ))
}

/// Says why a low mean utilization gives no finding.
fn unjudged_idleness(run: &Run<'_>) -> Vec<String> {
    let (mut notes, mut unused) = (Vec::new(), Vec::new());
    for gpu in run.gpus.iter().filter(|gpu| gpu.timeline.is_none()) {
        let sampled = gpu.samples.filter(|(_, figures)| figures.utilization_pct.is_some());
        let (Some((sampled, _)), index) = (sampled, gpu.device.index) else { continue };
        let Some(used) = low_utilization::in_use(&sampled.utilization) else {
            unused.push(index.to_string());
            continue;
        };
        let TimeRange { start, end } = used;
        if used.len() >= sampled.duration_ns() / 2 {
            continue;
        }
        notes.extend(sampled.utilization.within(used).mean().map(|mean| {
            format!(
                "GPU {index} was in use only from {} to {}, at {mean:.0}% utilization. The idle \
                 time before and after that is not judged.",
                units::moment(start),
                units::moment(end)
            )
        }));
    }
    if !unused.is_empty() {
        notes.push(format!("Not in use, and so not judged: GPU {}.", unused.join(", ")));
    }
    notes
}
