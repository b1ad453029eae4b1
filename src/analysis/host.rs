//! The figures of the host's samples.

use serde::Serialize;

use super::series::{Series, Weigher};
use super::stat::Stat;
use crate::model::{Columns, HostColumns};

#[derive(Debug, Clone, Serialize)]
pub(crate) struct HostFigures {
    pub(crate) count: usize,
    pub(crate) cpu_pct: Option<Stat>,
    pub(crate) memory_used_mib: Option<Stat>,
    pub(crate) job_cpu_pct: Option<Stat>,
    pub(crate) job_memory_mib: Option<Stat>,
}

/// The host's samples, weighed once for all figures and rules.
pub(crate) struct HostSampled<'a> {
    pub(super) times: &'a [i64],
    pub(super) cpu: Series<'a, f64>,
    pub(super) memory_used: Series<'a, f64>,
    pub(super) memory_total: Series<'a, f64>,
    pub(super) job_cpu: Series<'a, f64>,
    pub(super) job_memory: Series<'a, f64>,
}

impl<'a> HostSampled<'a> {
    pub(super) fn new(columns: &'a HostColumns) -> Self {
        let mut weigh = Weigher::new(columns.times());
        Self {
            times: columns.times(),
            cpu: weigh.series(&columns.cpu_pct),
            memory_used: weigh.series(&columns.memory_used_mib),
            memory_total: weigh.series(&columns.memory_total_mib),
            job_cpu: weigh.series(&columns.job_cpu_pct),
            job_memory: weigh.series(&columns.job_memory_mib),
        }
    }

    pub(super) fn figures(&self) -> Option<HostFigures> {
        (!self.times.is_empty()).then(|| HostFigures {
            count: self.times.len(),
            cpu_pct: self.cpu.stat(),
            memory_used_mib: self.memory_used.stat(),
            job_cpu_pct: self.job_cpu.stat(),
            job_memory_mib: self.job_memory.stat(),
        })
    }
}
