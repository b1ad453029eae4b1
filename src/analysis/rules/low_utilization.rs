//! A GPU that was in use sat idle for much of the time, and no launches say why.

use super::{Finding, Gpu, Outcome, of_span, percent, total_and_longest};
use crate::analysis::series::Series;
use crate::analysis::timeline::{Cause, Timeline};
use crate::model::{TimeRange, units};

const MIN_MEAN_PCT: f64 = 70.0;
/// Less than this now and then is a display or a monitor, not a job.
const IN_USE_PCT: f64 = 5.0;
const STARVED_PCT: f64 = 1.0;
const MIN_READINGS: usize = 5;
const ADVICE: &str =
    "Record a timeline to see what it waits for: gputape record --trace -- COMMAND.";

pub(super) fn check(gpu: &Gpu<'_>) -> Outcome {
    if let Some(timeline) = gpu.timeline {
        return Some(unexplained(timeline));
    }
    let utilization = gpu.samples?.0.utilization;
    utilization.first()?;
    let Some(in_use) = in_use(&utilization) else { return Some(None) };
    let series = utilization.within(in_use);
    let mean = series
        .mean()
        .filter(|&mean| mean < MIN_MEAN_PCT && series.points().nth(MIN_READINGS - 1).is_some());
    let lows = mean.and_then(|_| total_and_longest(&series.episodes(|pct| pct < MIN_MEAN_PCT)));
    Some(mean.zip(lows).map(|(mean, (_, longest))| {
        let whole: i64 = series.points().map(|point| point.weight).sum();
        let idle = (whole as f64 * (1.0 - mean / 100.0)).round() as i64;
        Finding {
            cost_ns: Some(idle),
            evidence: format!(
                "utilization averaged {mean:.0}% over the {} between its first and last use, so no \
                 kernel ran for {}; longest under {MIN_MEAN_PCT:.0}%",
                units::duration(whole),
                units::duration(idle)
            ),
            at: longest,
            advice: ADVICE,
        }
    }))
}

/// From the first reading that shows use to the last. Start-up and the time after the job are not
/// the job's idleness.
pub(in crate::analysis) fn in_use(utilization: &Series<'_, f64>) -> Option<TimeRange> {
    let between = |least: f64| utilization.extent_where(|pct| pct >= least);
    // A job can be starved so badly that it never gets past a few percent.
    let starved =
        || between(STARVED_PCT).filter(|_| utilization.stat().is_some_and(|s| s.p50 > 0.0));
    between(IN_USE_PCT).or_else(starved)
}

/// With a timeline, the rules on events take all the idle time that has a known cause.
fn unexplained(timeline: &Timeline) -> Option<Finding> {
    let unknown = timeline.idle_causes.iter().find(|idle| idle.cause == Cause::Unknown);
    let unknown = unknown.map(|idle| (idle.idle_ns, idle.longest));
    let cut = total_and_longest(&timeline.cut_gaps);
    let cost: i64 = unknown.iter().chain(&cut).map(|(ns, _)| ns).sum();
    let (_, at) = unknown.into_iter().chain(cut).max_by_key(|(_, longest)| longest.len())?;
    let parts = [
        unknown.map(|(ns, _)| {
            format!("{} before work whose launch was not recorded", of_span(ns, timeline))
        }),
        cut.map(|(ns, _)| {
            format!("{} outside the span, in gaps that --from or --to cuts", units::duration(ns))
        }),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (percent(cost, timeline.judged_ns()) > 100.0 - MIN_MEAN_PCT).then(|| Finding {
        cost_ns: Some(cost),
        evidence: format!("idle for {}; longest", parts.join(" and for ")),
        at,
        advice: match cut {
            Some(_) => "Widen --from and --to to take in the whole gap, and see what caused it.",
            None => "Record the CUDA calls too, to see what it waits for: gputape record --trace -- COMMAND.",
        },
    })
}
