//! Reads a table as batches. Parts may overlap in time, so a scan merges them, holding one batch
//! of each part that is open, and opening a part only when time reaches it.

use anyhow::Result;
use rayon::prelude::*;

use super::Recording;
use super::part::Verified;
use crate::model::{Columns, Part, TimeRange};

const LOOSE_BATCH_ROWS: usize = 1 << 15;
const WAVE_ROWS_PER_THREAD: u64 = 15_000;

type Batches<'a, C> = Box<dyn Iterator<Item = Result<C>> + Send + 'a>;

/// A run of rows that is sorted by time.
enum Run<'a, C> {
    Sealed(&'a Part),
    Loose(&'a C),
}

struct Cursor<'a, C> {
    rest: Batches<'a, C>,
    batch: C,
    at: usize,
}

impl Recording {
    /// The rows that touch `range`, in time order. Columns that are not `wanted` may be left null.
    pub(crate) fn scan<'a, C: Columns>(
        &'a self,
        wanted: &'a [&'a str],
        range: TimeRange,
    ) -> impl Iterator<Item = Result<C>> + Send + 'a {
        let mut waiting = self.runs::<C>(range).into_iter().peekable();
        let mut open: Vec<Cursor<'a, C>> = Vec::new();
        let mut failed = false;
        std::iter::from_fn(move || {
            let mut step = || {
                for cursor in &mut open {
                    cursor.refill()?;
                }
                open.retain(|cursor| !cursor.batch.is_empty());
                // Every row up to the horizon is in a batch at hand.
                let horizon = |open: &[Cursor<'a, C>]| {
                    open.iter().filter_map(|cursor| cursor.batch.times().last().copied()).min()
                };
                while let Some((_, run)) =
                    waiting.next_if(|(start, _)| horizon(&open).is_none_or(|end| *start < end))
                {
                    let rest = self.batches(run, wanted, range)?;
                    let mut cursor = Cursor { rest, batch: C::default(), at: 0 };
                    cursor.refill()?;
                    open.push(cursor);
                }
                Ok(horizon(&open).map(|horizon| merge(&mut open, horizon)))
            };
            let next: Option<Result<C>> = if failed { None } else { step().transpose() };
            failed |= matches!(next, Some(Err(_)));
            next
        })
    }

    /// Decodes the batches that touch `range`, several parts at a time and in parallel, and hands
    /// what `each` makes of them to `take` while the next wave is decoded. They come in order of each
    /// part's start, which is time order unless parts overlap.
    pub(crate) fn in_waves<C: Columns, T: Send>(
        &self,
        wanted: &[&str],
        range: TimeRange,
        each: impl Fn(C) -> T + Sync,
        mut take: impl FnMut(Vec<T>) + Send,
    ) -> Result<()> {
        let mut runs = self.runs::<C>(range).into_iter().map(|(_, run)| run);
        let decode = |wave: Vec<Run<'_, C>>| -> Result<Vec<Vec<T>>> {
            let of_run = |run| self.batches(run, wanted, range)?.map(|b| b.map(&each)).collect();
            wave.into_par_iter().map(of_run).collect()
        };
        let mut ready = decode(next_wave(&mut runs))?;
        while !ready.is_empty() {
            let (wave, batches) = (next_wave(&mut runs), ready.into_iter().flatten().collect());
            ready = rayon::join(|| decode(wave), || take(batches)).0?;
        }
        Ok(())
    }

    fn runs<C: Columns>(&self, range: TimeRange) -> Vec<(i64, Run<'_, C>)> {
        let sealed = self.parts(C::TABLE).filter(|part| part.rows > 0);
        let sealed = sealed.map(|part| (part.extent().unwrap_or_default(), Run::Sealed(part)));
        let loose = (self.loose.iter())
            .filter_map(|loose| Some((loose.extent?, Run::Loose(loose.batch.downcast_ref()?))));
        let mut runs: Vec<_> = (sealed.chain(loose))
            .filter(|(extent, _)| extent.start < range.end && extent.end >= range.start)
            .map(|(extent, run)| (extent.start, run))
            .collect();
        runs.sort_by_key(|(start, _)| *start);
        runs
    }

    fn batches<'a, C: Columns>(
        &self,
        run: Run<'a, C>,
        wanted: &[&str],
        range: TimeRange,
    ) -> Result<Batches<'a, C>> {
        let all: Batches<'a, C> = match run {
            Run::Sealed(part) => Box::new(Verified::open(&self.root, part)?.batches(wanted)?),
            Run::Loose(rows) => Box::new((0..rows.len()).step_by(LOOSE_BATCH_ROWS).map(|start| {
                let mut batch = C::default();
                batch.append(rows, start..rows.len().min(start + LOOSE_BATCH_ROWS));
                Ok(batch)
            })),
        };
        if range == TimeRange::ALL {
            return Ok(all);
        }
        let begun = move |batch: &C| batch.times().first().is_none_or(|&first| first < range.end);
        let needed = all.take_while(move |batch| batch.as_ref().map_or(true, begun));
        Ok(Box::new(needed.map(move |batch| Ok(touching(batch?, range)))))
    }
}

/// A part for each thread, and more while they are small.
fn next_wave<'a, C: Columns>(runs: &mut impl Iterator<Item = Run<'a, C>>) -> Vec<Run<'a, C>> {
    let (mut wave, mut rows, threads) = (Vec::new(), 0_u64, rayon::current_num_threads());
    while wave.len() < threads || rows < WAVE_ROWS_PER_THREAD * threads as u64 {
        let Some(run) = runs.next() else { break };
        rows = rows.saturating_add(match run {
            Run::Sealed(part) => part.rows,
            Run::Loose(batch) => batch.len() as u64,
        });
        wave.push(run);
    }
    wave
}

impl<C: Columns> Cursor<'_, C> {
    /// Leaves the batch empty when the run has no more rows.
    fn refill(&mut self) -> Result<()> {
        while self.at >= self.batch.len() {
            (self.batch, self.at) = (C::default(), 0);
            let Some(batch) = self.rest.next() else { break };
            self.batch = batch?;
        }
        Ok(())
    }
}

fn merge<C: Columns>(open: &mut [Cursor<'_, C>], horizon: i64) -> C {
    let mut merged = C::default();
    for cursor in open {
        let end = cursor.batch.times().partition_point(|&time| time <= horizon);
        if merged.is_empty() && cursor.at == 0 && end == cursor.batch.len() {
            merged = std::mem::take(&mut cursor.batch);
        } else if cursor.at < end {
            merged.append(&cursor.batch, cursor.at..end);
            cursor.at = end;
        }
    }
    merged.sorted()
}

fn touching<C: Columns>(batch: C, range: TimeRange) -> C {
    let (times, durations) = (batch.times(), batch.durations());
    if times.first().into_iter().chain(times.last()).all(|&time| range.contains(time)) {
        return batch;
    }
    let touches = |&row: &u32| {
        let duration = durations.and_then(|column| column.get(row as usize)).unwrap_or(0);
        range.touches(times[row as usize], times[row as usize].saturating_add(duration))
    };
    batch.take(&(0..batch.len() as u32).filter(touches).collect::<Vec<_>>())
}
