//! Deals batches of samples out to a table per GPU.
//!
//! The rows of all GPUs are interleaved, so picking one GPU's values touches every cache line of a
//! column. The work therefore goes column by column, and serves all GPUs while one is in the cache.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;

use crate::model::{ColumnMut, ColumnRef, Columns, Number, Numbers, SampleColumns};

/// Four days at 10 Hz. It bounds what a false count in `run.json` can ask for.
const MAX_ROOM: u64 = 3_500_000;

/// A batch without its `device` column, and the rows that each chosen GPU has in it.
pub(super) struct Dealt {
    batch: SampleColumns,
    rows: HashMap<u32, Vec<u32>>,
}

impl Dealt {
    pub(super) fn new(mut batch: SampleColumns, gpus: Option<&[u32]>) -> Self {
        let mut rows: HashMap<u32, Vec<u32>> = HashMap::default();
        for (row, device) in std::mem::take(&mut batch.device).present() {
            rows.entry(device as u32).or_default().push(row as u32);
        }
        rows.retain(|device, _| gpus.is_none_or(|gpus| gpus.contains(device)));
        Self { batch, rows }
    }
}

#[derive(Default)]
pub(super) struct Tables {
    tables: BTreeMap<u32, SampleColumns>,
    /// Columns of which only the changes are kept.
    states: &'static [&'static str],
    /// About how many rows all tables will have together.
    expected_rows: u64,
}

/// The rows of one batch that go to one table, from its row `at` on.
struct Move<'a> {
    table: usize,
    at: usize,
    rows: &'a [u32],
}

impl Tables {
    pub(super) fn new(states: &'static [&'static str], expected_rows: u64) -> Self {
        Self { tables: BTreeMap::new(), states, expected_rows }
    }

    pub(super) fn add(&mut self, batches: &[Dealt]) {
        for &device in batches.iter().flat_map(|dealt| dealt.rows.keys()) {
            self.tables.entry(device).or_default();
        }
        let room = (self.expected_rows / self.tables.len().max(1) as u64).min(MAX_ROOM) as usize;
        let sources: Vec<_> = (batches.iter())
            .map(|dealt| (dealt.batch.columns(), self.reserve_rows(dealt)))
            .collect();
        let states = self.states;
        self.by_column().into_par_iter().with_max_len(1).enumerate().for_each(|(index, mut to)| {
            for (columns, moves) in &sources {
                let (name, from) = columns[index];
                let keep = if states.contains(&name) { Keep::Changes } else { Keep::All { room } };
                moves.iter().for_each(|rows| keep.copy(from, rows, &mut to[rows.table]));
            }
        });
    }

    /// Whether the rows came in time order. If not, a state that seemed to repeat may have changed.
    pub(super) fn are_in_order(&self) -> bool {
        self.tables.par_iter().all(|(_, table)| table.times().is_sorted())
    }

    /// Each GPU's table, sorted by time.
    pub(super) fn finish(self) -> BTreeMap<u32, SampleColumns> {
        self.tables.into_par_iter().map(|(device, table)| (device, table.sorted())).collect()
    }

    fn reserve_rows<'a>(&mut self, dealt: &'a Dealt) -> Vec<Move<'a>> {
        let moves = self.tables.iter_mut().enumerate().filter_map(|(index, (device, table))| {
            let (at, rows) = (table.len(), dealt.rows.get(device)?);
            table.set_len(at + rows.len());
            Some(Move { table: index, at, rows })
        });
        moves.collect()
    }

    /// For each column, that column of every table.
    fn by_column(&mut self) -> Vec<Vec<ColumnMut<'_>>> {
        let mut by_column: Vec<Vec<_>> = Vec::new();
        for columns in self.tables.values_mut().map(Columns::columns_mut) {
            by_column.resize_with(columns.len(), Vec::new);
            by_column.iter_mut().zip(columns).for_each(|(all, (_, column))| all.push(column));
        }
        by_column
    }
}

#[derive(Clone, Copy)]
enum Keep {
    All {
        room: usize,
    },
    /// A column costs nothing past its last value, so one that never changes takes a single row.
    Changes,
}

impl Keep {
    fn copy(self, from: ColumnRef<'_>, rows: &Move<'_>, to: &mut ColumnMut<'_>) {
        match (from, to) {
            (ColumnRef::Int(from), ColumnMut::Int(to)) => self.numbers(from, rows, to),
            (ColumnRef::Float(from), ColumnMut::Float(to)) => self.numbers(from, rows, to),
            (ColumnRef::Flag(from), ColumnMut::Flag(to)) => self.numbers(from, rows, to),
            _ => unreachable!("samples have no text, and both sides are of the same table"),
        }
    }

    fn numbers<T: Number + PartialEq>(self, from: &Numbers<T>, by: &Move<'_>, to: &mut Numbers<T>) {
        if from.raw.is_empty() {
            return;
        }
        let values = by.rows.iter().map(|&row| *from.raw.get(row as usize).unwrap_or(&T::NULL));
        match self {
            Self::All { room } => {
                // Growing by steps would copy the column several times; without the room it merely
                // does that. Room that is never used is never touched.
                if to.raw.is_empty() {
                    let _ = to.raw.try_reserve_exact(room);
                }
                to.raw.resize(by.at, T::NULL);
                to.raw.extend(values);
            }
            Self::Changes => {
                let mut last = to.raw.last().copied().unwrap_or(T::NULL);
                for (row, value) in (by.at..).zip(values) {
                    if value != last && !value.is_null() {
                        to.put(row, Some(value));
                        last = value;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::option::of;
    use proptest::prelude::*;

    use super::*;
    use crate::model::GpuSample;

    fn sample() -> impl Strategy<Value = GpuSample> {
        (0..4_u32, 0..3_i64, of(60..63), of(0..2_i64), of(any::<bool>())).prop_map(
            |(device, time_ns, temp, errors, pending)| GpuSample {
                temp_c: temp.map(f64::from),
                ecc_corrected: errors,
                remap_pending: pending,
                ..GpuSample::new(device * 1000, time_ns)
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn each_gpu_gets_its_rows_and_a_state_its_changes(
            mut samples in prop::collection::vec(sample(), 0..80),
            batch_rows in 1..20_usize,
            wave_batches in 1..4_usize,
            gpus in of(Just(vec![0, 2000, 7])),
        ) {
            let mut now = 0;
            for sample in &mut samples {
                now += sample.time_ns;
                sample.time_ns = now;
            }
            let deal = |rows: &[GpuSample]| {
                let mut batch = SampleColumns::default();
                rows.iter().for_each(|row| batch.push(row));
                Dealt::new(batch, gpus.as_deref())
            };
            let mut tables = Tables::new(&["ecc_corrected"], 40);
            let batches: Vec<_> = samples.chunks(batch_rows).map(deal).collect();
            batches.chunks(wave_batches).for_each(|wave| tables.add(wave));

            let mut expected: BTreeMap<u32, Vec<GpuSample>> = BTreeMap::new();
            samples.retain(|sample| gpus.as_ref().is_none_or(|gpus| gpus.contains(&sample.device)));
            for sample in samples {
                let rows = expected.entry(sample.device).or_default();
                let last = rows.iter().rev().find_map(|row| row.ecc_corrected);
                let ecc_corrected = sample.ecc_corrected.filter(|&count| Some(count) != last);
                rows.push(GpuSample { device: 0, ecc_corrected, ..sample });
            }
            let rows = |(device, table): (u32, SampleColumns)| (device, table.rows().collect());
            prop_assert_eq!(tables.finish().into_iter().map(rows).collect::<BTreeMap<_, _>>(), expected);
        }
    }
}
