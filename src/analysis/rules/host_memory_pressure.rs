//! The host, or the job's cgroup, was nearly out of memory.

use super::{Finding, Outcome, Run, total_and_longest};
use crate::analysis::series::Series;
use crate::model::units;

const FULL_PCT: f64 = 90.0;

pub(super) fn check(run: &Run<'_>) -> Outcome {
    let host = run.host;
    host.memory_used.first()?;
    let total = host.memory_total.first().or(run.meta.host.memory_total_mib)?;
    let pressure = |what: &str, series: &Series<'_, f64>, limit: f64| {
        let (time, longest) =
            total_and_longest(&series.episodes(|used| used >= limit * FULL_PCT / 100.0))?;
        Some(Finding {
            cost_ns: None,
            evidence: format!(
                "{what} was over {FULL_PCT:.0}% full for {}, peaking at {} of {}; longest",
                units::duration(time),
                units::mebibytes(series.max()?),
                units::mebibytes(limit)
            ),
            at: longest,
            advice: "Use fewer data loader workers or a smaller prefetch, before the kernel kills the job.",
        })
    };
    let of_job =
        || pressure("the job's memory limit", &host.job_memory, run.meta.host.memory_limit_mib?);
    Some(pressure("host memory", &host.memory_used, total).or_else(of_job))
}
