//! Kernels ended faster than they could be launched.

use super::{Gpu, Outcome, idle};
use crate::analysis::timeline::Cause;
use crate::model::units;

const MIN_PCT: f64 = 5.0;
/// Per piece of work. A GPU starts queued work within microseconds, unless something holds it.
const MAX_LATENCY_NS: u64 = 100_000;
const CAUSES: &[Cause] = &[Cause::Launch, Cause::Queued];

pub(super) fn check(gpu: &Gpu<'_>) -> Outcome {
    let timeline = gpu.timeline?;
    let work = timeline.kernels.saturating_add(timeline.memcpys).saturating_add(timeline.memsets);
    idle::finding(timeline, CAUSES, MIN_PCT, |top| {
        let mean = units::duration((timeline.busy_ns as u64 / work.max(1)) as i64);
        let advice = match top.cause {
            Cause::Queued if top.idle_ns as u64 / work.max(1) > MAX_LATENCY_NS => {
                "Launched work was held back: look for a wait on another stream or GPU, or another process on this one."
            }
            _ => "Launch fewer, larger kernels: capture the step in a CUDA graph.",
        };
        (format!("in launching {work} pieces of work that averaged {mean}:"), advice)
    })
}
