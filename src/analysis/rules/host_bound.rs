//! The GPU waited while its launching thread did work of its own.

use super::{Gpu, Outcome, idle};
use crate::analysis::timeline::Cause;

const MIN_PCT: f64 = 5.0;
const CAUSES: &[Cause] = &[Cause::DataLoader, Cause::Operator, Cause::HostCode, Cause::OtherCall];

pub(super) fn check(gpu: &Gpu<'_>) -> Outcome {
    let timeline = gpu.timeline?;
    let total = |cause: &&Cause| timeline.idle_by_cause.get(cause);
    let advice = match CAUSES.iter().max_by_key(total)? {
        Cause::DataLoader => "Load batches ahead of time: raise the DataLoader's num_workers.",
        Cause::Operator => "Cut the host's cost per operator: use torch.compile or a CUDA graph.",
        Cause::OtherCall => {
            "Move these calls out of the loop: allocate once and reuse the buffers."
        }
        _ => {
            "Run a CPU profiler such as py-spy on the launching thread, and move what it finds off that thread."
        }
    };
    idle::finding(timeline, CAUSES, MIN_PCT, |_| {
        ("while the launching thread was busy:".into(), advice)
    })
}
