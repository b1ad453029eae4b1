//! The page of one recording.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::analysis::chart::lanes::Lanes;
use crate::analysis::chart::plots::Plots;
use crate::analysis::kernel_name::readable;
use crate::analysis::timeline::{Cause, Kernel};
use crate::analysis::{Analysis, rules};
use crate::model::HostInfo;
use crate::view::summary;

/// With the tables' limits, these keep a page under 10 MB.
pub(crate) const POINTS: usize = 160_000;
pub(crate) const BLOCKS: usize = 270_000;
const MAX_ROWS: usize = 1000;
const MAX_NAME_CHARS: usize = 400;

#[derive(Serialize)]
struct Data<'a> {
    heading: Heading,
    /// As `analyze --json` gives it, with its long lists cut.
    analysis: &'a Analysis,
    /// How long those lists were, and how many rules there are.
    lengths: BTreeMap<&'static str, usize>,
    kernels: Vec<KernelRow>,
    causes: BTreeMap<Cause, &'static str>,
    host: &'a HostInfo,
    versions: &'a BTreeMap<String, String>,
    plots: &'a Plots,
    timeline: &'a Lanes,
}

/// A run in the words of the other commands.
#[derive(Serialize)]
struct Heading {
    path: String,
    what: String,
    models: String,
    started: Option<String>,
    host_name: Option<String>,
    labels: BTreeMap<String, String>,
}

impl Heading {
    fn of(analysis: &Analysis) -> Self {
        let run = &analysis.summary;
        Self {
            path: run.path.clone(),
            what: summary::what(run),
            models: summary::models_in_use(analysis),
            started: summary::started(run),
            host_name: run.host_name.clone(),
            labels: run.labels.clone(),
        }
    }
}

#[derive(Serialize)]
struct KernelRow {
    /// Its place in the analysis: `devices[gpu].timeline.top_kernels[rank]`.
    gpu: usize,
    rank: usize,
    short: String,
    #[serde(flatten)]
    kernel: Kernel,
}

pub(crate) fn render(mut analysis: Analysis, plots: &Plots, timeline: &Lanes) -> Result<String> {
    let (kernels, kernel_count) = kernels(&analysis);
    let lengths = BTreeMap::from([
        ("rules", rules::RULE_COUNT),
        ("kernels", kernel_count),
        ("operations", cut(analysis.operations.as_mut())),
        ("phases", cut(analysis.phases.as_mut())),
        ("steps", cut(analysis.steps.as_mut().map(|steps| &mut steps.list))),
    ]);
    for operation in analysis.operations.iter_mut().flatten() {
        operation.name = shortened(&operation.name);
    }
    let timelines = analysis.devices.iter().filter_map(|device| device.timeline.as_ref());
    let causes = timelines.flat_map(|timeline| timeline.idle_by_cause.keys());
    let data = Data {
        heading: Heading::of(&analysis),
        analysis: &analysis,
        lengths,
        kernels,
        causes: causes.map(|&cause| (cause, cause.words())).collect(),
        host: &analysis.meta.host,
        versions: &analysis.meta.versions,
        plots,
        timeline,
    };
    super::page("recording", &data)
}

/// The longest kernels of all GPUs, and how many there are.
fn kernels(analysis: &Analysis) -> (Vec<KernelRow>, usize) {
    let mut all = Vec::new();
    for (gpu, device) in analysis.devices.iter().enumerate() {
        let kernels = device.timeline.iter().flat_map(|timeline| &timeline.top_kernels);
        all.extend(kernels.enumerate().map(|(rank, kernel)| (gpu, rank, kernel)));
    }
    all.sort_by_key(|(.., kernel)| Reverse(kernel.total_ns));
    let rows = all.iter().take(MAX_ROWS).map(|&(gpu, rank, kernel)| KernelRow {
        gpu,
        rank,
        short: readable(&kernel.name),
        kernel: Kernel { name: shortened(&kernel.name).into(), ..kernel.clone() },
    });
    (rows.collect(), all.len())
}

/// Returns the length that it had.
fn cut<T>(list: Option<&mut Vec<T>>) -> usize {
    list.map_or(0, |list| {
        let length = list.len();
        list.truncate(MAX_ROWS);
        length
    })
}

fn shortened(name: &str) -> String {
    let end = name.char_indices().nth(MAX_NAME_CHARS);
    end.map_or(name.into(), |(end, _)| format!("{}…", &name[..end]))
}
