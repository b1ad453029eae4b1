//! An analysis by steps and by tenths of the run, as comparing two runs needs it.

use anyhow::Result;

use super::periods::Steps;
use super::readings::Readings;
use super::series::Series;
use super::timeline::Timeline;
use super::{Analysis, Options};
use crate::format::Recording;
use crate::model::{Columns, TimeRange};

/// Analyzes a recording so that start-up does not pass for part of a step: where the steps leave
/// out much of the GPU's work, the timelines are those of the steps alone.
pub(crate) fn analyze(recording: &Recording, options: &Options) -> Result<Analysis> {
    let mut whole = super::analyze(recording, options)?;
    add_tenths(recording, &mut whole)?;
    let Some(range) = whole.steps.as_ref().and_then(Steps::extent) else { return Ok(whole) };
    let outside = |timeline: &Timeline| {
        timeline.span_ns - timeline.coverage.span().clip(range).len() > range.len() / 100
    };
    if whole.devices.iter().filter_map(|gpu| gpu.timeline.as_ref()).any(outside) {
        let options = Options { range, step: None, ..options.clone() };
        let mut narrow = super::analyze(recording, &options)?.devices;
        for gpu in &mut whole.devices {
            let same = narrow.iter_mut().find(|other| other.index == gpu.index);
            gpu.timeline = same.and_then(|same| same.timeline.take());
        }
    }
    Ok(whole)
}

fn add_tenths(recording: &Recording, analysis: &mut Analysis) -> Result<()> {
    const NAMES: [&str; 3] = ["power_w", "clock_mhz", "temp_c"];
    let Some(range) = analysis.range else { return Ok(()) };
    let length = range.len() / 10 + 1;
    let edge = |tenth: i64| range.start.saturating_add(length.saturating_mul(tenth));
    let readings = Readings::load(recording, &NAMES, TimeRange::new(edge(0), edge(10)), None)?;
    for gpu in &mut analysis.devices {
        let Some((figures, rows)) = gpu.samples.as_mut().zip(readings.gpus.get(&gpu.index)) else {
            continue;
        };
        let means = [&rows.power_w, &rows.clock_mhz, &rows.temp_c].map(|column| {
            let series = Series::new(rows.times(), column);
            let mean = |tenth| series.within(TimeRange::new(edge(tenth), edge(tenth + 1))).mean();
            (0..10).filter_map(mean).collect()
        });
        figures.tenths = NAMES.into_iter().zip(means).collect();
    }
    Ok(())
}

impl Steps {
    /// From the start of the first to the end of the last.
    pub(crate) fn extent(&self) -> Option<TimeRange> {
        Some(self.list.first()?.range.hull(self.list.last()?.range))
    }
}
