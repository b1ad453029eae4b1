//! The host's cores, or all that the job may use, were busy.

use super::{Finding, Outcome, Run, percent, total_and_longest};
use crate::analysis::series::Series;
use crate::model::units;

const BUSY_PCT: f64 = 90.0;
/// Of the run. Start-up often keeps every core busy for a moment.
const MIN_PCT: f64 = 25.0;
const MORE_CORES: &str = "Give the job more cores, or move its preprocessing to the GPU.";

pub(super) fn check(run: &Run<'_>) -> Outcome {
    let host = run.host;
    host.cpu.first()?;
    let saturated = |what: String, series: &Series<'_, f64>, full: f64, advice| {
        let (time, longest) =
            total_and_longest(&series.episodes(|pct| pct >= full * BUSY_PCT / 100.0))?;
        let share = percent(time, series.points().map(|point| point.weight).sum());
        (share >= MIN_PCT).then(|| Finding {
            cost_ns: None,
            evidence: format!(
                "{what} were over {BUSY_PCT:.0}% busy for {} ({share:.0}% of the run); longest",
                units::duration(time)
            ),
            at: longest,
            advice,
        })
    };
    let of_job = || {
        let cores = run.meta.host.cpu_allowance?;
        saturated(
            format!("the {cores} cores allowed to the job"),
            &host.job_cpu,
            cores * 100.0,
            MORE_CORES,
        )
    };
    let (what, advice) = match job_share_pct(run).filter(|&share| share < 50.0) {
        Some(share) => (
            format!("the host's cores, with the job causing only {share:.0}% of their load,"),
            "Find the other processes on this host, or reserve cores for the job.",
        ),
        None => ("the host's cores".into(), MORE_CORES),
    };
    Some(saturated(what, &host.cpu, 100.0, advice).or_else(of_job))
}

/// Of all the CPU time used on the host.
fn job_share_pct(run: &Run<'_>) -> Option<f64> {
    let used = run.host.cpu.mean()? * run.meta.host.cpu_count? as f64;
    Some(run.host.job_cpu.mean()? / used * 100.0)
}
