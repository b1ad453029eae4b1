//! Stress phases and marks. Each is written as it begins, and again if it lives to end.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use crate::analysis::Options;
use crate::format::Recording;
use crate::model::{Columns, EventColumns, EventKind, PHASE, Table, TimeRange};

/// A narrow selection must not read a long trace. A stress run is read whole for its verdict anyway.
const MAX_SEARCHED: u64 = 2_000_000;

/// A stress phase or a mark.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Phase {
    pub(crate) name: Arc<str>,
    pub(crate) workload: Option<Arc<str>>,
    pub(crate) device: Option<u32>,
    #[serde(flatten)]
    pub(crate) range: TimeRange,
}

/// A phase's start, name, workload and device.
type Key = (i64, Arc<str>, Option<Arc<str>>, Option<u32>);

/// Each with its end, if it was closed.
#[derive(Default)]
pub(super) struct Phases(BTreeMap<Key, Option<i64>>);

impl Phases {
    /// Those that a crash left open in front of the selection, and that so reach into it.
    pub(super) fn open_before(recording: &Recording, options: &Options) -> Result<Self> {
        let mut phases = Self::default();
        let meta = recording.meta();
        let is_costly = meta.stress.is_none() && recording.row_count(Table::Events) > MAX_SEARCHED;
        if meta.ended_in_order() || is_costly {
            return Ok(phases);
        }
        let before = TimeRange::new(i64::MIN, options.range.start);
        for batch in recording.scan::<EventColumns>(&["device", "category", "workload"], before) {
            let batch = batch?;
            for row in (0..batch.len()).filter(|&row| batch.category.text(row) == Some(PHASE)) {
                phases.add(&batch, row);
            }
        }
        phases.0.retain(|(.., device), end| {
            end.is_none() && device.is_none_or(|device| options.includes(device))
        });
        Ok(phases)
    }

    pub(super) fn add(&mut self, batch: &EventColumns, row: usize) {
        let event = batch.row(row);
        let closing = match event.kind {
            EventKind::Begin => None,
            EventKind::Range => Some(event.start_ns.saturating_add(event.duration_ns)),
            _ => return,
        };
        let end = self.0.entry((event.start_ns, event.name, event.workload, event.device));
        let end = end.or_default();
        *end = end.or(closing);
    }

    /// In order of their start, and cut to `selected`.
    pub(super) fn finish(self, last_recorded: i64, selected: TimeRange) -> Vec<Phase> {
        let phases = self.0.into_iter().map(|((start, name, workload, device), end)| {
            let range = TimeRange::new(start, end.unwrap_or(last_recorded)).clip(selected);
            Phase { name, workload, device, range }
        });
        phases.collect()
    }
}
