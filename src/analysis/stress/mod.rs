//! The figures and verdict of a stress run, from its recording alone.

mod coverage;
mod errors;
mod figures;
mod finding;
mod health;
mod metrics;
mod peers;
mod run;
mod xid;

use anyhow::Result;
use rayon::prelude::*;

pub(crate) use finding::Finding;
pub(crate) use metrics::{GpuVerdict, Link, Report, Unsealed, WorkloadMetrics};
pub use metrics::{StressMetrics, Verdict};

use super::samples::Weighed;
use crate::format::Recording;
pub(crate) use crate::model::plan::Limits;
use run::Run;

/// What a verdict reads of the samples, besides those that every analysis does.
#[rustfmt::skip]
pub(super) const SAMPLE_COLUMNS: &[&str] = &[
    "pcie_rx_gb_s", "pcie_tx_gb_s", "pcie_replays", "nvlinks_up", "ecc_corrected",
    "remapped_rows_corrected",
];

/// `None` for a recording that `stress` did not make.
pub(crate) fn judge(
    recording: &Recording,
    samples: &Weighed<'_>,
    limits: &Limits,
) -> Result<Option<StressMetrics>> {
    let Some(plan) = &recording.meta().stress else { return Ok(None) };
    let run = Run::read(recording, samples, plan, limits.or(&plan.limits))?;
    let mut workloads = figures::workloads(&run);
    let links = figures::links(&run);

    let mut findings = errors::findings(&run);
    findings.extend(health::findings(&run));
    findings.extend(peers::findings(&run, &workloads, &links));
    findings.extend(coverage::findings(&run, &findings));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));

    for entry in &mut workloads {
        let about = |finding: &&Finding| {
            finding.workload.as_ref() == Some(&entry.workload) && finding.concerns(entry.device)
        };
        (entry.figures.verdict, entry.figures.reasons) = conclude(findings.iter().filter(about));
        if entry.sustained.is_none() {
            entry.figures.verdict = entry.figures.verdict.max(Verdict::Inconclusive);
        }
    }
    let gpus = run.gpus.par_iter().map(|device| {
        let about = findings.iter().filter(|finding| finding.concerns(Some(device.index)));
        figures::gpu_verdict(&run, device, conclude(about))
    });
    let gpus = gpus.collect();

    let mut metrics = figures::overall(&run, &workloads);
    (metrics.verdict, metrics.reasons) = conclude(findings.iter());
    metrics.report = Some(Box::new(Report {
        no_gpu_tested: coverage::no_gpu_tested(&run),
        not_tested: coverage::not_tested(&run),
        unsealed: coverage::unsealed(&run),
        limits: figures::limits_in_force(&run.limits),
        gpus,
        workloads,
        links,
        findings,
    }));
    Ok(Some(metrics))
}

fn conclude<'a>(findings: impl Iterator<Item = &'a Finding> + Clone) -> (Verdict, Vec<String>) {
    let worst = findings.clone().map(|finding| finding.severity).max();
    (worst.unwrap_or(Verdict::Pass), findings.map(|finding| finding.reason.clone()).collect())
}
