//! The clock fell under load, and no reason was recorded.

use super::{Finding, Gpu, Outcome, clocks};

/// Boost clocks wander by a few percent on their own.
const DROP_PCT: f64 = 10.0;
const MIN_READINGS: usize = 3;

pub(super) fn check(gpu: &Gpu<'_>) -> Outcome {
    let (sampled, figures) = gpu.samples?;
    let (_, loaded) = figures.clock_mhz.zip(clocks::load_test(gpu, sampled.columns))?;
    let has_reason = clocks::reason_test(sampled);
    let counts = |row| loaded(row) && !has_reason(row);
    let Some(usual) = clocks::usual_clock(sampled, counts) else { return Some(None) };
    let (low, mut previous, mut readings) = (usual * (1.0 - DROP_PCT / 100.0), None, 0);
    let episodes = sampled.clock.episodes_of(|point| {
        // In the first reading of a load the clock may still be on its way up.
        let before = previous.replace(point.row);
        let dropped = point.value < low && counts(point.row) && before.is_some_and(&loaded);
        readings += usize::from(dropped);
        dropped
    });
    let slowed = clocks::slowed(gpu, &episodes, Some(usual)).filter(|_| readings >= MIN_READINGS);
    Some(slowed.map(|slowed| Finding {
        cost_ns: slowed.lost_ns,
        evidence: format!("the clock fell under load, with no reason recorded, {}; longest", slowed.words),
        at: slowed.longest,
        advice: match sampled.reasons.first() {
            None => "Repeat the run under `gputape record`, which logs whether heat or power is the reason.",
            Some(_) => "Look for clocks that were locked or set: nvidia-smi -q -d CLOCK.",
        },
    }))
}
