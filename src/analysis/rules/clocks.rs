//! What the rules on clocks share: the clock that a GPU holds under load, and the time lost below it.

use std::cell::OnceCell;

use super::{Gpu, percent, total_and_longest};
use crate::analysis::samples::Sampled;
use crate::analysis::stat::{weight_per_value, weighted_mean};
use crate::analysis::timeline::Activity;
use crate::model::{SampleColumns, TimeRange, throttle, units};

const LOADED_UTILIZATION_PCT: f64 = 80.0;
/// Of the 95th percentile of power, where utilization was not logged.
const LOADED_POWER_SHARE: f64 = 0.7;
/// Power says nothing of load unless it rises well above its lowest, or is more than any GPU idles at.
const LOAD_OVER_IDLE: f64 = 1.5;
const SURELY_LOADED_W: f64 = 150.0;
/// Of the sampled time. A single throttled reading in a long run is not worth a finding.
const MIN_PCT: f64 = 1.0;
const HELD_NS: i64 = 30_000_000_000;

/// Tells, for a row of `columns`, whether the GPU was under load. `None` where nothing shows load.
pub(super) fn load_test<'a>(
    gpu: &Gpu<'_>,
    columns: &'a SampleColumns,
) -> Option<impl Fn(usize) -> bool + use<'a>> {
    let (_, figures) = gpu.samples?;
    let (column, least) = match (figures.utilization_pct, figures.power_w) {
        (Some(_), _) => (&columns.utilization_pct, LOADED_UTILIZATION_PCT),
        (None, Some(power)) if power.p95 >= (power.min * LOAD_OVER_IDLE).min(SURELY_LOADED_W) => {
            (&columns.power_w, power.p95 * LOADED_POWER_SHARE)
        }
        (None, Some(_)) => (&columns.power_w, f64::INFINITY),
        (None, None) => return None,
    };
    Some(move |row| column.get(row).is_some_and(|value| value >= least))
}

/// Tells, for a row, whether a reason was recorded for its time. Reasons may be read less often
/// than the clock.
pub(super) fn reason_test<'a>(sampled: &'a Sampled<'a>) -> impl Fn(usize) -> bool + use<'a> {
    let (columns, episodes) = (sampled.columns, OnceCell::new());
    let episodes_of = || sampled.throttled(throttle::ANY).unwrap_or_default();
    move |row| match columns.throttle_reasons.get(row) {
        Some(mask) => mask & throttle::ANY != 0,
        None => in_any(episodes.get_or_init(episodes_of), columns.time_ns.raw[row]),
    }
}

/// Whether the reading taken at `time` belongs to one of the episodes.
fn in_any(episodes: &[TimeRange], time: i64) -> bool {
    episodes.get(episodes.partition_point(|e| e.end < time)).is_some_and(|e| e.start < time)
}

/// The clock that it reached in the rows that `counts`: their 95th percentile, or, in a long run,
/// what it held for half a minute. A card that overheats early spends few of its readings cool.
pub(super) fn usual_clock(sampled: &Sampled<'_>, counts: impl Fn(usize) -> bool) -> Option<f64> {
    let points = sampled.clock.points().filter(|point| counts(point.row));
    let weights = weight_per_value(points.map(|point| (point.value, point.weight)));
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    let enough = (total / 20.0).min(HELD_NS.max(sampled.clock.longest_weight()) as f64);
    let mut held = 0.0;
    let found = weights.iter().rev().find(|(_, weight)| {
        held += weight;
        held > enough
    });
    found.or(weights.last()).map(|&(clock, _)| clock)
}

/// Some episodes of a lowered clock, summed up.
pub(super) struct Slowed {
    /// `12 times for 1.50 s in all (3% of the run), at 1200 MHz against 1980 MHz, 88 °C and 690 W`.
    pub(super) words: String,
    pub(super) longest: TimeRange,
    /// The share of the clock that was missing, over the time that kernels ran.
    pub(super) lost_ns: Option<i64>,
}

/// `None` where the episodes are too brief to matter. Without a `usual` clock, that of the rows
/// under load that are in no episode is taken.
pub(super) fn slowed(gpu: &Gpu<'_>, episodes: &[TimeRange], usual: Option<f64>) -> Option<Slowed> {
    let (sampled, _) = gpu.samples?;
    let (total, longest) = total_and_longest(episodes)?;
    let share = percent(total, sampled.covered_ns()).min(100.0);
    if share < MIN_PCT {
        return None;
    }
    let times = &sampled.columns.time_ns.raw;
    let usual = usual.or_else(|| {
        let loaded = load_test(gpu, sampled.columns);
        usual_clock(sampled, |row| {
            loaded.as_ref().is_none_or(|is| is(row)) && !in_any(episodes, times[row])
        })
    });
    // A reading stands for the time that ends with it.
    let readings =
        |episode: &TimeRange| TimeRange::new(episode.start + 1, episode.end.saturating_add(1));
    let mean = |series: &crate::analysis::series::Series<'_, f64>| {
        let points = episodes.iter().flat_map(|episode| series.within(readings(episode)).points());
        weighted_mean(points.map(|point| (point.value, point.weight as f64)))
    };
    let clock = mean(&sampled.clock);
    let lost_ns = usual.filter(|&usual| usual > 0.0 && clock.is_some()).map(|usual| {
        let lost = |episode: &TimeRange| {
            let computing = |timeline: &crate::analysis::timeline::Timeline| {
                timeline.coverage.time_in(Activity::Compute, *episode) as f64
                    / episode.len().max(1) as f64
            };
            let traced = gpu.timeline.map(computing);
            let parts = sampled.clock.within(readings(episode)).points().map(|point| {
                let sampled = sampled.columns.utilization_pct.get(point.row).map(|pct| pct / 100.0);
                point.weight as f64
                    * traced.or(sampled).unwrap_or(1.0)
                    * (1.0 - point.value / usual).max(0.0)
            });
            parts.sum::<f64>()
        };
        episodes.iter().map(lost).sum::<f64>().round() as i64
    });
    let against = usual.map(|usual| format!(" against {usual:.0} MHz")).unwrap_or_default();
    let state = [
        clock.map(|clock| format!("{clock:.0} MHz{against}")),
        mean(&sampled.temp).map(|temp| format!("{temp:.0} °C")),
        mean(&sampled.power).map(|power| format!("{power:.0} W")),
    ];
    let state: Vec<_> = state.into_iter().flatten().collect();
    let at =
        if state.is_empty() { String::new() } else { format!(", averaging {}", state.join(", ")) };
    let (count, total) = (units::count(episodes.len(), "time"), units::duration(total));
    Some(Slowed {
        words: format!("{count} for {total} in all ({share:.0}% of the run){at}"),
        longest,
        lost_ns,
    })
}
