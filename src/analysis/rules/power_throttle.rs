//! Power held the clocks down, other than at the card's default limit, where that is normal.

use super::{Finding, Gpu, Outcome, clocks};
use crate::analysis::series::Point;
use crate::model::throttle;

/// Limits are set in whole watts, and logged with some rounding.
const LOWERED_BY_W: f64 = 1.0;

pub(super) fn check(gpu: &Gpu<'_>) -> Outcome {
    let (sampled, figures) = gpu.samples?;
    figures.power_throttle_s.or(figures.hw_slowdown_s)?;
    let logged = sampled.columns.power_limit_w.present().map(|(_, limit)| limit);
    let limits = logged
        .chain(gpu.device.power_limit_w)
        .reduce(f64::min)
        .zip(gpu.device.default_power_limit_w);
    let lowered = limits.filter(|(limit, default)| limit + LOWERED_BY_W <= *default);
    // The limit is read less often than the reasons, and may be changed during a run.
    let (mut limit, mut was_capped) = (gpu.device.power_limit_w, false);
    let mut changes = sampled.columns.power_limit_w.present().peekable();
    let slowing = |point: &Point<i64>| {
        while let Some((_, watts)) = changes.next_if(|&(row, _)| row <= point.row) {
            limit = Some(watts);
        }
        // Time with a thermal reason too is charged to heat.
        let has = |bits: i64| point.value & bits != 0 && point.value & throttle::THERMAL == 0;
        let capped = has(throttle::POWER)
            && lowered
                .is_some_and(|(least, default)| limit.unwrap_or(least) + LOWERED_BY_W <= default);
        was_capped |= capped;
        capped || has(throttle::HARDWARE)
    };
    let possible = lowered.is_some() || sampled.ever(throttle::HARDWARE);
    let episodes = if possible { sampled.reasons.episodes_of(slowing) } else { Vec::new() };
    let Some(slowed) = clocks::slowed(gpu, &episodes, None) else {
        let capped = figures.power_throttle_s.is_some_and(|seconds| seconds > 0.0);
        return (limits.is_some() || !capped).then_some(None);
    };
    let (what, advice) = match lowered.filter(|_| was_capped) {
        Some((limit, default)) => (
            format!("capped at {limit:.0} W, under its default limit of {default:.0} W,"),
            "Restore the default limit with nvidia-smi -pl, unless it was lowered on purpose.",
        ),
        None => (
            "held back by hardware slowdown or the power brake".into(),
            "Check the power supply and this card's power cables.",
        ),
    };
    let evidence = format!("{what} {}; longest", slowed.words);
    Some(Some(Finding { cost_ns: slowed.lost_ns, evidence, at: slowed.longest, advice }))
}
