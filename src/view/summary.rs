//! When, where and what a recording is, as text.

use std::collections::BTreeMap;

use super::text::{UNKNOWN, clean, shell_word, table};
use crate::analysis::Analysis;
use crate::analysis::summary::{Listing, Summary};
use crate::model::{Origin, units};

const MAX_WHAT: usize = 48;

/// `2026-03-01 14:05 UTC`; a time whose zone is not known goes without one.
pub(crate) fn started(summary: &Summary) -> Option<String> {
    let minute = summary.started_at.as_ref()?.get(..16)?.replace('T', " ");
    Some(if summary.zone_assumed == Some(true) { minute } else { minute + " UTC" })
}

/// The command, or the kind of run.
pub(crate) fn what(summary: &Summary) -> String {
    let argv = summary.command.as_ref().and_then(|command| command.argv.as_ref());
    let text = match (argv, summary.source.kind) {
        (Some(argv), Origin::Record) => {
            argv.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
        }
        (_, Origin::Stress) => "stress".into(),
        (_, Origin::Import) => clean(summary.source.format.as_deref().unwrap_or("import")).into(),
        _ => "record".into(),
    };
    let mut text = console::truncate_str(&text, MAX_WHAT, "…").into_owned();
    if let Some(status) = summary.command.as_ref().and_then(|c| c.exit_status).filter(|&s| s != 0) {
        text += &format!(" (exit {status})");
    }
    match (summary.job.rank, summary.job.world_size) {
        (Some(rank), Some(size)) => format!("{text}, rank {rank} of {size}"),
        (Some(rank), None) => format!("{text}, rank {rank}"),
        _ => text,
    }
}

pub(crate) fn labels(summary: &Summary) -> String {
    let pairs: Vec<_> =
        summary.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    clean(&pairs.join(" ")).into()
}

/// `8 × NVIDIA H100`, for each model among the names.
pub(crate) fn models<'a>(names: impl Iterator<Item = Option<&'a str>>) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    names.for_each(|name| *counts.entry(name.unwrap_or("GPU")).or_default() += 1);
    let models: Vec<_> =
        counts.iter().map(|(name, count)| format!("{count} × {}", clean(name))).collect();
    if models.is_empty() { "no GPU".into() } else { models.join(", ") }
}

/// The same for the GPUs that have samples or work in what was analyzed.
pub(crate) fn models_in_use(analysis: &Analysis) -> String {
    let gpus = &analysis.devices;
    let used = gpus.iter().filter(|gpu| gpu.samples.is_some() || gpu.timeline.is_some());
    if !gpus.is_empty() && used.clone().next().is_none() {
        return "no GPU in use".into();
    }
    models(used.map(|gpu| gpu.name.as_deref()))
}

pub(crate) fn list(listings: &[Listing]) -> String {
    let row = |Listing { summary, devices, .. }: &Listing| {
        vec![
            clean(&summary.path).into(),
            started(summary).unwrap_or(UNKNOWN.into()),
            summary.duration_s.map_or(UNKNOWN.into(), units::duration_s),
            summary.status.to_string(),
            clean(summary.host_name.as_deref().unwrap_or(UNKNOWN)).into(),
            models(devices.iter().map(|device| device.name.as_deref())),
            what(summary),
            labels(summary),
        ]
    };
    let header = ["path", "started", ">length", "status", "host", "GPUs", "what", "labels"];
    table("", &header, &listings.iter().map(row).collect::<Vec<_>>())
}
