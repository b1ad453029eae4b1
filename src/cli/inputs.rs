//! Turns PATH arguments into recordings: a recording, a file that can be imported, or a folder
//! that is searched for both.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use walkdir::WalkDir;

use super::import::ImportOptions;
use super::{Exit, options, output};
use crate::format::{Recording, is_recording};

/// The flags of every command that reads PATHs.
#[derive(clap::Args)]
pub(crate) struct Inputs {
    /// Keep only recordings with this label; may be repeated
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = options::label)]
    filters: Vec<(String, String)>,
    #[command(flatten)]
    import: ImportOptions,
}

/// What was made of each recording that could be read, in the order given.
pub(crate) struct Loaded<T> {
    pub(crate) items: Vec<T>,
    /// How many inputs could not be read, or not all of them.
    pub(crate) incomplete: usize,
}

impl<T> Loaded<T> {
    pub(crate) fn exit(&self) -> Exit {
        if self.incomplete == 0 { Exit::Done } else { Exit::Inconclusive }
    }
}

impl Inputs {
    /// Opens one recording or foreign file, and prints none of its warnings.
    pub(crate) fn open(&self, path: &Path) -> Result<Recording> {
        let cannot = || format!("cannot read {}", path.display());
        if !path.metadata().with_context(cannot)?.is_dir() {
            return Ok(self.import.open(path)?.named(path));
        }
        let recording = Recording::read(path)?;
        recording.require_parts()?;
        Ok(recording)
    }

    /// The one recording at `path`, for commands that take no more.
    pub(crate) fn one(&self, path: &Path) -> Result<Recording> {
        let mut found = self.load(&[path.into()], Ok)?.items;
        if found.len() > 1 {
            let first = found[0].path().display();
            bail!("{} holds {} recordings; name one, such as {first}", path.display(), found.len());
        }
        Ok(found.remove(0))
    }

    /// Applies `each` to every recording, in parallel. One that cannot be read is reported and does
    /// not stop the others; it is an error only if none is left.
    pub(crate) fn load<T: Send>(
        &self,
        paths: &[PathBuf],
        each: impl Fn(Recording) -> Result<T> + Sync,
    ) -> Result<Loaded<T>> {
        crate::record::keep_large_blocks();
        let read = |path: Result<PathBuf>| {
            let recording = self.open(&path?)?;
            let labels = &recording.meta().labels;
            if !self.filters.iter().all(|(key, value)| labels.get(key) == Some(value)) {
                return Ok(None);
            }
            let named = |warning| format!("{}: {warning}", recording.path().display());
            let warnings: Vec<_> = recording.warnings().into_iter().map(named).collect();
            anyhow::Ok(Some((warnings, recording.is_damaged(), each(recording)?)))
        };
        let results: Vec<_> = find(paths).into_par_iter().with_max_len(1).map(read).collect();

        let (mut loaded, mut errors) = (Loaded { items: Vec::new(), incomplete: 0 }, Vec::new());
        for result in results {
            match result {
                Ok(Some((warnings, damaged, item))) => {
                    warnings.iter().for_each(output::warn);
                    loaded.incomplete += usize::from(damaged);
                    loaded.items.push(item);
                }
                Ok(None) => {}
                Err(error) => errors.push(error),
            }
        }
        loaded.incomplete += errors.len();
        let fatal = if loaded.items.is_empty() { errors.pop() } else { None };
        errors.iter().for_each(output::error);
        match fatal {
            Some(error) => Err(error),
            None if loaded.items.is_empty() => {
                bail!(
                    "no recording has the labels asked for with --where; `gputape info` lists them"
                )
            }
            None => Ok(loaded),
        }
    }
}

/// Every input under `paths`, each once.
pub(crate) fn find(paths: &[PathBuf]) -> Vec<Result<PathBuf>> {
    let mut found: Vec<_> = paths.iter().flat_map(|path| search(path)).collect();
    let mut seen = HashSet::new();
    found.retain(|path| {
        let real = path.as_ref().ok().and_then(|path| path.canonicalize().ok());
        real.is_none_or(|real| seen.insert(real))
    });
    found
}

fn search(root: &Path) -> Vec<Result<PathBuf>> {
    if !root.is_dir() {
        return vec![Ok(root.into())];
    }
    let mut found = Vec::new();
    let mut walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                found.push(Err(anyhow::anyhow!("cannot search {}: {error}", root.display())));
                continue;
            }
        };
        let hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
        let kind = entry.file_type();
        let recording = kind.is_dir() && is_recording(entry.path());
        if kind.is_dir() && (hidden || recording) {
            walk.skip_current_dir();
        }
        if !hidden && (recording || kind.is_file() && crate::import::recognizes(entry.path())) {
            found.push(Ok(entry.into_path()));
        }
    }
    if found.is_empty() {
        let shown = root.display();
        found.push(Err(anyhow::anyhow!(
            "{shown} holds no recording, and no log or trace to import"
        )));
    }
    found
}
