//! `gputape compare`.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::inputs::Inputs;
use super::{Exit, options, output};
use crate::compare::{self, Verdict};
use crate::{analysis, view};

/// Tell whether it got slower, and why
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gputape compare before.gputape after.gputape
  gputape compare --base main/ --new branch/ --markdown
  gputape compare runs/ --by commit --threshold 2%

Exit status: 0 improved or unchanged; 1 regressed; 3 inconclusive, or a run could not be read.")]
pub(crate) struct Args {
    /// The base and the new side, each a recording or a folder; with --by, any number
    #[arg(value_name = "PATH", required_unless_present_any = ["base", "new"])]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    sides: Sides,
    #[command(flatten)]
    judging: Judging,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: Inputs,
}

/// The flags that tell the two sides apart, in `compare` and `report`.
#[derive(clap::Args)]
pub(super) struct Sides {
    /// The runs before the change
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "new", conflicts_with = "paths")]
    pub(super) base: Vec<PathBuf>,
    /// The runs after the change
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "base")]
    pub(super) new: Vec<PathBuf>,
    /// Split the runs by a label with two values; the one recorded first is the base
    #[arg(long, value_name = "LABEL", conflicts_with = "base")]
    pub(super) by: Option<String>,
}

/// The flags that `compare` and `history` share.
#[derive(clap::Args)]
pub(super) struct Judging {
    /// The metric to judge by [default: throughput, else step_time_ms, else wall_time_s]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// The smallest change that matters [default: 3%; 5% between two single runs]
    #[arg(long, value_name = "PERCENT", value_parser = options::percent)]
    threshold: Option<f64>,
    /// The repeated range that is one step [default: found by itself]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
}

impl Judging {
    pub(super) fn options(self) -> (analysis::Options, compare::Options) {
        let analysis = analysis::Options { step: self.step, ..Default::default() };
        (analysis, compare::Options { metric: self.metric, threshold_pct: self.threshold })
    }
}

pub(crate) fn run(args: Args) -> Result<Exit> {
    let (analyzing, options) = args.judging.options();
    let mut incomplete = 0;
    let mut load = |paths: &[PathBuf]| {
        let loaded =
            args.inputs.load(paths, |one| analysis::stepwise::analyze(&one, &analyzing))?;
        incomplete += loaded.incomplete;
        anyhow::Ok(loaded.items)
    };
    let [base, new] = match (&args.sides.by, &args.paths[..]) {
        (Some(label), paths) => compare::split_by(load(paths)?, label)?,
        (None, []) => [load(&args.sides.base)?, load(&args.sides.new)?],
        (None, [_, _]) => [load(&args.paths[..1])?, load(&args.paths[1..])?],
        (None, paths) => bail!(
            "compare takes two paths, not {}; for groups, use --base and --new, or --by LABEL",
            paths.len()
        ),
    };
    let comparison = compare::compare(&base, &new, &options)?;
    comparison.warnings.iter().for_each(output::warn);
    match () {
        () if args.json => output::print_json(&comparison)?,
        () if args.markdown => output::print(&view::markdown::render(&comparison))?,
        () => output::print(&view::compare::render(&comparison))?,
    }
    Ok(match comparison.verdict {
        Verdict::Regressed => Exit::Failed,
        Verdict::Improved | Verdict::Unchanged if incomplete == 0 => Exit::Done,
        _ => Exit::Inconclusive,
    })
}
