//! `gputape export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::inputs::Inputs;
use super::{Exit, options, output};
use crate::analysis::{self, Options};
use crate::format::Recording;
use crate::model::{Table, units};
use crate::view::export::{csv, perfetto};

/// Write a trace for the Perfetto UI, or CSV
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gputape export job.gputape --format perfetto -o job.json
  gputape export job.gputape --from 90s --to 95s -o part.json.gz
  gputape export job.gputape --format csv --table samples -o samples.csv")]
pub(crate) struct Args {
    /// A recording, a log or a trace
    path: PathBuf,
    /// The file to write, gzipped if it ends in .gz; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// [default: csv for a file named .csv or with --table, else perfetto]
    #[arg(long)]
    format: Option<Format>,
    /// Only this table, in CSV [default: every table that has rows]
    #[arg(long)]
    table: Option<TableName>,
    #[command(flatten)]
    times: options::Times,
    /// Replace an existing file
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Perfetto,
    Csv,
}

/// In the order of `Table::ALL`.
#[derive(Clone, Copy, ValueEnum)]
enum TableName {
    Samples,
    Host,
    Events,
}

pub(crate) fn run(args: Args) -> Result<Exit> {
    let range = args.times.range()?;
    let name = args.output.to_string_lossy().to_lowercase();
    let looks_csv = name.trim_end_matches(".gz").ends_with(".csv") || args.table.is_some();
    let format = args.format.unwrap_or(if looks_csv { Format::Csv } else { Format::Perfetto });
    ensure!(format == Format::Csv || args.table.is_none(), "--table needs --format csv");
    check_destination(&args)?;

    let recording = args.inputs.one(&args.path)?;
    analysis::check_selection(&recording, &Options { range, ..Options::default() })?;
    let export = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 18, out);
        let rows = match format {
            Format::Perfetto => perfetto::write(&recording, range, &mut out)?,
            Format::Csv => csv::write(&recording, &tables(&recording, &args), range, &mut out)?,
        };
        out.flush()?;
        anyhow::Ok(rows)
    };
    if name == "-" {
        match export(&mut io::stdout().lock()) {
            Err(error) if !is_closed_pipe(&error) => return Err(error),
            _ => {}
        }
    } else {
        let shown = args.output.display();
        let rows = output::write_whole(&args.output, |file| {
            if !name.ends_with(".gz") {
                return export(file);
            }
            let mut gzip = GzEncoder::new(file, Compression::new(3));
            let rows = export(&mut gzip)?;
            Ok(gzip.finish().map(|_| rows)?)
        });
        let rows = rows.with_context(|| format!("cannot export to {shown}"))?;
        let next = if format == Format::Csv { "" } else { "; open it at https://ui.perfetto.dev" };
        output::note(format_args!("Wrote {} to {shown}{next}", units::count(rows as usize, "row")));
    }
    Ok(if recording.is_damaged() { Exit::Inconclusive } else { Exit::Done })
}

fn check_destination(args: &Args) -> Result<()> {
    if args.output == Path::new("-") {
        // The names in it are kept as they are, and could steer a terminal.
        ensure!(!io::stdout().is_terminal(), "-o - needs a pipe or a file, not a terminal");
        return Ok(());
    }
    output::check_file(&args.output, [&args.path], args.force)
}

fn tables(recording: &Recording, args: &Args) -> Vec<Table> {
    let wanted = |&table: &Table| match args.table {
        Some(name) => table == Table::ALL[name as usize],
        None => recording.row_count(table) > 0,
    };
    Table::ALL.into_iter().filter(wanted).collect()
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let inner = match error.downcast_ref::<::csv::Error>().map(::csv::Error::kind) {
        Some(::csv::ErrorKind::Io(inner)) => Some(inner),
        _ => error.downcast_ref::<io::Error>(),
    };
    inner.is_some_and(|inner| inner.kind() == io::ErrorKind::BrokenPipe)
}
