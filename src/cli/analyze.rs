//! `gputape analyze`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::inputs::Inputs;
use super::limits::LimitOptions;
use super::options::{self, GpuList};
use super::{Exit, output};
use crate::analysis::{self, Options};
use crate::view;

/// Show where the GPU time went, what to fix first, and a stress run's verdict
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gputape analyze job.gputape
  gputape analyze trace.json.gz --from 0.5s --to 1s --window 100ms
  gputape analyze runs/ --where rack=a3 --json")]
pub(crate) struct Args {
    /// Recordings, logs, traces, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    times: options::Times,
    /// Only these GPUs, such as 0,2,4-7
    #[arg(long, value_name = "LIST", value_parser = options::gpu_list)]
    gpus: Option<GpuList>,
    /// Also give utilization per window of this length
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    window: Option<Duration>,
    /// The repeated range that is one step [default: found by itself]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    limits: LimitOptions,
}

pub(crate) fn run(args: Args) -> Result<Exit> {
    let options = Options {
        range: args.times.range()?,
        gpus: args.gpus.map(|list| list.0),
        window_ns: args.window.map(|window| window.as_nanos() as i64),
        step: args.step,
        limits: args.limits.limits(),
    };
    // Each is rendered on its own thread, so that none waits and only text is kept.
    let loaded = args.inputs.load(&args.paths, |recording| {
        analysis::check_selection(&recording, &options)?;
        let analysis = analysis::analyze(&recording, &options)?;
        Ok(match args.json {
            true => serde_json::to_string_pretty(&analysis)?.replace('\n', "\n    "),
            false => view::analysis::render(&analysis),
        })
    })?;
    output::print(&match args.json {
        true => format!("{{\n  \"recordings\": [\n    {}\n  ]\n}}\n", loaded.items.join(",\n    ")),
        false => loaded.items.join("\n"),
    })?;
    Ok(loaded.exit())
}
