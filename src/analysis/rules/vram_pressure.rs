//! The GPU's memory was nearly full.

use super::{Finding, Gpu, Outcome, total_and_longest};
use crate::model::units;

const FULL_PCT: f64 = 95.0;

pub(super) fn check(gpu: &Gpu<'_>) -> Outcome {
    let (sampled, figures) = gpu.samples?;
    let logged = sampled.columns.vram_total_mib.present().next().map(|(_, total)| total);
    let (peak, total) =
        (figures.vram_used_mib?.max, logged.or(gpu.device.vram_total_mib).filter(|&t| t > 0.0)?);
    let is_full = |used: f64| used >= total * FULL_PCT / 100.0;
    let episodes = if is_full(peak) { sampled.vram.episodes(is_full) } else { Vec::new() };
    Some(total_and_longest(&episodes).map(|(time, longest)| Finding {
        cost_ns: None,
        evidence: format!(
            "memory was over {FULL_PCT:.0}% full for {}, peaking at {} of {}; longest",
            units::duration(time),
            units::mebibytes(peak),
            units::mebibytes(total)
        ),
        at: longest,
        advice: "Lower the batch size to leave headroom, unless the job reserves a fixed pool on purpose.",
    }))
}
