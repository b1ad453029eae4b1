//! `gputape report`.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::compare::{Judging, Sides};
use super::inputs::{self, Inputs};
use super::limits::LimitOptions;
use super::{Exit, options, output};
use crate::analysis::chart::{lanes::lanes, plots::plots};
use crate::analysis::{self, Analysis};
use crate::compare;
use crate::format::Recording;
use crate::model::{TimeRange, units};
use crate::view::report::{recording, several};

/// Write one HTML page that works offline: a run, a comparison, a history or a fleet
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gputape report job.gputape -o job.html --open
  gputape report before.gputape after.gputape -o change.html
  gputape report nightly/ --view history -o nightly.html

--from and --to narrow the report of one recording; --base, --new and --by make a comparison.

Exit status: 0 written, whatever the verdict; 3 written, but part of the input could not be read.")]
pub(crate) struct Args {
    /// Where to write the page
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Replace an existing file
    #[arg(long)]
    force: bool,
    /// Open the page in a browser
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    times: options::Times,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    limits: LimitOptions,
}

#[derive(clap::Args)]
struct Subject {
    /// Recordings, logs, traces, or folders of them
    #[arg(value_name = "PATH", required_unless_present_any = ["base", "new"])]
    paths: Vec<PathBuf>,
    /// What to make of several recordings [default: compare for two, else fleet or history]
    #[arg(long, conflicts_with_all = ["from", "to"])]
    view: Option<View>,
    #[command(flatten)]
    sides: Sides,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum View {
    Compare,
    History,
    Fleet,
}

struct Report<'a> {
    subject: &'a Subject,
    analyzing: analysis::Options,
    comparing: compare::Options,
    /// How many inputs could not be read, or not all of them.
    incomplete: usize,
}

pub(crate) fn run(args: Args) -> Result<Exit> {
    let subject = &args.subject;
    let sources = subject.paths.iter().chain(&subject.sides.base).chain(&subject.sides.new);
    output::check_file(&args.output, sources, args.force)?;
    let range = args.times.range()?;
    let (analyzing, comparing) = args.judging.options();
    let analyzing = analysis::Options { range, limits: args.limits.limits(), ..analyzing };
    let mut report = Report { subject, analyzing, comparing, incomplete: 0 };
    let (what, page) = report.page()?;

    let shown = args.output.display();
    output::write_whole(&args.output, |file| Ok(file.write_all(page.as_bytes())?))
        .with_context(|| format!("cannot write {shown}"))?;
    output::note(format_args!("Wrote {what} to {shown} ({})", units::si(page.len() as f64, "B")));
    if args.open
        && let Err(error) = open(&args.output)
    {
        output::warn(format_args!("{error:#}; open {shown} in a browser yourself"));
    }
    Ok(if report.incomplete == 0 { Exit::Done } else { Exit::Inconclusive })
}

/// What a page shows, in words, and its HTML.
type Page = (&'static str, String);

impl Report<'_> {
    fn page(&mut self) -> Result<Page> {
        let Subject { paths, sides: Sides { base, new, by }, view, .. } = self.subject;
        let found = inputs::find(paths);
        let grouped = by.is_some() || !base.is_empty();
        if view.is_none() && !grouped && found.len() == 1 && paths.len() != 2 {
            return self.one(paths);
        }
        ensure!(
            self.analyzing.range == TimeRange::ALL,
            "--from and --to narrow one recording; name one, or leave them out"
        );
        match view {
            Some(View::History | View::Fleet) if grouped => {
                bail!("--base, --new and --by go with --view compare only")
            }
            _ if by.is_some() => self.comparison(&[paths]),
            _ if grouped => self.comparison(&[base, new]),
            None | Some(View::Compare) if paths.len() == 2 => {
                self.comparison(&[&paths[..1], &paths[1..]])
            }
            _ => self.many(),
        }
    }

    fn load<T: Send>(
        &mut self,
        paths: &[PathBuf],
        each: impl Fn(&Recording, &analysis::Options) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let loaded =
            self.subject.inputs.load(paths, |recording| each(&recording, &self.analyzing))?;
        self.incomplete += loaded.incomplete;
        Ok(loaded.items)
    }

    fn one(&mut self, paths: &[PathBuf]) -> Result<Page> {
        let mut pages = self.load(paths, |run, options| {
            analysis::check_selection(run, options)?;
            let (analysis, timeline) = rayon::join(
                || analysis::analyze(run, options),
                || lanes(run, options.range, recording::BLOCKS),
            );
            let analysis = analysis?;
            let plots = plots(run, &analysis, options.range, recording::POINTS)?;
            recording::render(analysis, &plots, &timeline?)
        })?;
        Ok(("the report", pages.remove(0)))
    }

    /// `groups` are the two sides, or the one group that `--by` splits.
    fn comparison(&mut self, groups: &[&[PathBuf]]) -> Result<Page> {
        let (mut sides, mut overlays) = (Vec::new(), HashMap::new());
        for paths in groups {
            let runs = inputs::find(paths).len();
            let loaded = self.load(paths, |run, options| {
                let analysis = analysis::stepwise::analyze(run, options)?;
                let range = several::overlaid_range(&analysis);
                Ok((plots(run, &analysis, range, several::overlay_points(runs))?, analysis))
            })?;
            let (plots, analyses): (Vec<_>, Vec<_>) = loaded.into_iter().unzip();
            overlays.extend(analyses.iter().map(|run| run.summary.path.clone()).zip(plots));
            sides.push(analyses);
        }
        let [base, new] = match &self.subject.sides.by {
            Some(label) => compare::split_by(sides.remove(0), label)?,
            None => [sides.remove(0), sides.remove(0)],
        };
        let mut comparison = compare::compare(&base, &new, &self.comparing)?;
        self.warn(&mut comparison.warnings);
        Ok(("the comparison", several::comparison(&comparison, [&base, &new], &overlays)?))
    }

    fn many(&mut self) -> Result<Page> {
        let view = self.subject.view;
        let runs = self.load(&self.subject.paths, |run, options| {
            let analysis = Analysis { operations: None, ..analysis::analyze(run, options)? };
            let is_history = view == Some(View::History);
            Ok(if is_history { compare::history::slim(analysis) } else { analysis })
        })?;
        let paths = Vec::from_iter(runs.iter().map(|run| PathBuf::from(&run.summary.path)));
        match (view, runs.len()) {
            (None, 1) => self.one(&paths),
            (Some(View::Fleet), _) => self.fleet(&runs),
            (None, _) if compare::side_by_side(&runs) => self.fleet(&runs),
            (None | Some(View::Compare), 2) => self.comparison(&[&paths[..1], &paths[1..]]),
            (Some(View::Compare), count) => bail!(
                "a comparison takes two paths, not {count}; for groups, use --base and --new, or --by LABEL"
            ),
            (None | Some(View::History), _) => {
                let mut history = compare::history(&runs, &self.comparing)?;
                self.warn(&mut history.warnings);
                Ok(("the history", several::history(history, runs.len())?))
            }
        }
    }

    /// Whoever reads the page has not seen the errors of the inputs that it lacks.
    fn warn(&self, warnings: &mut Vec<String>) {
        warnings.iter().for_each(output::warn);
        let inputs = units::count(self.incomplete, "input");
        warnings
            .extend((self.incomplete > 0).then(|| format!("{inputs} could not be read in full")));
    }

    fn fleet(&self, runs: &[Analysis]) -> Result<Page> {
        let fleet = compare::Fleet { unreadable: self.incomplete, ..compare::fleet(runs, None) };
        fleet.warnings.iter().for_each(output::warn);
        Ok(("the fleet", several::fleet(&fleet)?))
    }
}

fn open(page: &Path) -> Result<()> {
    let usual = match std::env::consts::OS {
        "macos" => "open",
        "windows" => "explorer",
        _ => "xdg-open",
    };
    let chosen = std::env::var_os("BROWSER").filter(|name| !name.is_empty());
    let has = |name| std::env::var_os(name).is_some();
    let blind = usual == "xdg-open" && !has("DISPLAY") && !has("WAYLAND_DISPLAY");
    ensure!(chosen.is_some() || !blind, "there is no display here");
    let program = chosen.unwrap_or(usual.into());
    let mut command = Command::new(&program);
    command.arg(std::path::absolute(page)?);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    Ok(())
}
