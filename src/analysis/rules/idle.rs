//! What the rules on idle time share.

use super::{Finding, Outcome, of_span, percent};
use crate::analysis::timeline::{Cause, IdleCause, Timeline};
use crate::model::units;

const MIN_STALL_NS: i64 = 1_000_000;
const STALL_ADVICE: &str =
    "One call stalled, as first calls do while CUDA starts up: leave the warm-up out with --from.";

/// The idle time that some causes account for.
pub(super) struct Idle<'a> {
    pub(super) ns: i64,
    /// The costliest name among them.
    pub(super) top: Option<&'a IdleCause>,
}

/// `None` where no work could be joined to its launch, so that nothing is known of any cause.
pub(super) fn due_to<'a>(timeline: &'a Timeline, causes: &[Cause]) -> Option<Idle<'a>> {
    timeline.launch_delay?;
    let ns = causes.iter().filter_map(|cause| timeline.idle_by_cause.get(cause)).sum();
    Some(Idle { ns, top: timeline.idle_causes.iter().find(|idle| causes.contains(&idle.cause)) })
}

/// A finding where `causes` account for `min_pct` of the time or more. `explain` gets the costliest
/// name among them, and gives the words that lead up to their breakdown, and the advice.
pub(super) fn finding(
    timeline: &Timeline,
    causes: &[Cause],
    min_pct: f64,
    explain: impl FnOnce(&IdleCause) -> (String, &'static str),
) -> Outcome {
    let Idle { ns, top } = due_to(timeline, causes)?;
    Some(top.filter(|_| percent(ns, timeline.judged_ns()) >= min_pct).map(|top| {
        let ((words, advice), parts) = (explain(top), breakdown(timeline, causes));
        Finding {
            cost_ns: Some(ns),
            evidence: format!("idle for {} {words} {parts}; longest", of_span(ns, timeline)),
            at: top.longest,
            advice: if is_one_stall(top) { STALL_ADVICE } else { advice },
        }
    }))
}

/// Whether one long call makes up most of the time, as a first call that starts the driver or loads
/// a module does. Advice about the loop would be wrong for it.
fn is_one_stall(idle: &IdleCause) -> bool {
    matches!(idle.cause, Cause::Launch | Cause::OtherCall)
        && idle.longest.len() >= MIN_STALL_NS.max(idle.idle_ns / 2)
}

/// Each cause's time, costliest first: `data loader 287 ms (enumerate(DataLoader)), operators 9 ms`.
fn breakdown(timeline: &Timeline, causes: &[Cause]) -> String {
    let mut totals: Vec<_> =
        timeline.idle_by_cause.iter().filter(|(c, _)| causes.contains(c)).collect();
    totals.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    let largest = totals.first().map_or(0, |&(_, &ns)| ns);
    let describe = |(&cause, &ns): (&Cause, &i64)| {
        let top =
            timeline.idle_causes.iter().find(|idle| idle.cause == cause && idle.name.is_some());
        let named = top.and_then(|top| Some((top.name.as_deref()?, top.idle_ns)));
        let name = match named.filter(|&(_, top_ns)| top_ns >= largest / 10) {
            Some((name, top_ns)) if top_ns == ns => format!(" ({name})"),
            Some((name, top_ns)) => format!(" ({} in {name})", units::duration(top_ns)),
            None => String::new(),
        };
        format!("{} {}{name}", cause.words(), units::duration(ns))
    };
    totals
        .into_iter()
        .filter(|&(_, &ns)| ns >= largest / 100)
        .map(describe)
        .collect::<Vec<_>>()
        .join(", ")
}
