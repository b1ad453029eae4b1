//! A recording's samples, split by GPU.

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::Result;

use super::by_gpu::{Dealt, Tables};
use crate::format::{ALL_COLUMNS, Recording};
use crate::model::{
    Column, ColumnRef, Columns, HostColumns, Number, Numbers, SampleColumns, Table, TimeRange,
};

/// Readings that hold until they change, and seldom do.
#[rustfmt::skip]
const STATES: &[&str] = &[
    "vram_total_mib", "power_limit_w", "pcie_replays", "nvlinks_up", "ecc_corrected",
    "ecc_uncorrected", "remapped_rows_corrected", "remap_pending", "remap_failed",
];

/// Each batch is sorted by time. A GPU's leaves out the `device` column, which is its key.
#[derive(Default)]
pub(crate) struct Readings {
    pub(crate) gpus: BTreeMap<u32, SampleColumns>,
    pub(crate) host: HostColumns,
    /// Filled by [`Self::load_compact`] alone.
    slow: BTreeMap<u32, SampleColumns>,
}

#[derive(Clone, Copy)]
struct Layout {
    /// The columns of which only the changes are kept.
    states: &'static [&'static str],
    slow_apart: bool,
}

impl Readings {
    /// The `wanted` readings in `range`, of the given GPUs or of all.
    pub(crate) fn load(
        recording: &Recording,
        wanted: &[&str],
        range: TimeRange,
        gpus: Option<&[u32]>,
    ) -> Result<Self> {
        Self::read(recording, wanted, range, gpus, Layout { states: &[], slow_apart: false })
    }

    /// The same in half the memory, which is most of a long recording's time. Of a reading that is
    /// a state, only the changes may be kept; activity and PCIe are in [`Self::slow`] alone.
    pub(crate) fn load_compact(
        recording: &Recording,
        wanted: &[&str],
        range: TimeRange,
        gpus: Option<&[u32]>,
    ) -> Result<Self> {
        Self::read(recording, wanted, range, gpus, Layout { states: STATES, slow_apart: true })
    }

    /// The rows that have activity or the PCIe link, with their utilization and power.
    pub(crate) fn slow(&self, device: u32) -> Option<&SampleColumns> {
        self.slow.get(&device).or(self.gpus.get(&device))
    }

    fn read(
        recording: &Recording,
        wanted: &[&str],
        range: TimeRange,
        gpus: Option<&[u32]>,
        layout: Layout,
    ) -> Result<Self> {
        let range = range.clip(TimeRange::PLAUSIBLE);
        let deal = |mut batch: SampleColumns| {
            let slow =
                if layout.slow_apart { split_off_slow(&mut batch) } else { Default::default() };
            (Dealt::new(batch, gpus), Dealt::new(slow, gpus))
        };
        let mut tables = Tables::new(layout.states, recording.row_count(Table::Samples));
        let mut slow_tables = Tables::default();
        let read_gpus = || {
            recording.in_waves(wanted, range, deal, |wave| {
                let (batches, slow): (Vec<_>, Vec<_>) = wave.into_iter().unzip();
                rayon::join(|| tables.add(&batches), || slow_tables.add(&slow));
            })
        };
        let (read, host) = rayon::join(read_gpus, || read_host(recording, range));
        read?;
        if !layout.states.is_empty() && !tables.are_in_order() {
            drop((tables, slow_tables, host));
            return Self::read(recording, wanted, range, gpus, Layout { states: &[], ..layout });
        }
        Ok(Self { gpus: tables.finish(), host: host?, slow: slow_tables.finish() })
    }
}

fn read_host(recording: &Recording, range: TimeRange) -> Result<HostColumns> {
    let mut host = HostColumns::default();
    let append = |wave: Vec<_>| wave.iter().for_each(|b: &HostColumns| host.append(b, 0..b.len()));
    recording.in_waves(ALL_COLUMNS, range, |batch| batch, append)?;
    Ok(host.sorted())
}

/// Moves activity and the PCIe link, which few rows have, to a batch of those rows alone.
fn split_off_slow(batch: &mut SampleColumns) -> SampleColumns {
    fn mark<T: Number>(marks: &mut [bool], column: &Numbers<T>) {
        marks.iter_mut().zip(&column.raw).for_each(|(mark, value)| *mark |= !value.is_null());
    }
    let mut slow = SampleColumns::default();
    slow.sm_activity_pct = take(&mut batch.sm_activity_pct);
    slow.tensor_activity_pct = take(&mut batch.tensor_activity_pct);
    slow.dram_activity_pct = take(&mut batch.dram_activity_pct);
    slow.pcie_rx_gb_s = take(&mut batch.pcie_rx_gb_s);
    slow.pcie_tx_gb_s = take(&mut batch.pcie_tx_gb_s);
    slow.pcie_gen = take(&mut batch.pcie_gen);
    slow.pcie_width = take(&mut batch.pcie_width);

    let mut marks = vec![false; batch.len()];
    for (_, column) in slow.columns() {
        match column {
            ColumnRef::Int(column) => mark(&mut marks, column),
            ColumnRef::Float(column) => mark(&mut marks, column),
            ColumnRef::Flag(column) => mark(&mut marks, column),
            ColumnRef::Text(column) => mark(&mut marks, &column.keys),
        }
    }
    let rows: Vec<u32> = (0..).zip(marks).filter_map(|(row, mark)| mark.then_some(row)).collect();

    let mut slow = slow.take(&rows);
    slow.device = batch.device.take(&rows);
    slow.time_ns = batch.time_ns.take(&rows);
    slow.utilization_pct = batch.utilization_pct.take(&rows);
    slow.power_w = batch.power_w.take(&rows);
    slow
}
