//! The mean and the exact percentiles of values that each have a weight.

use foldhash::HashMap;
use serde::Serialize;

/// Added to a number under 2^51, it rounds that and leaves it in the low bits, faster than a cast.
const ROUNDER: f64 = (1_u64 << 52) as f64;
/// From this many readings on, a table of every distinct fraction outgrows the processor's cache.
const MANY: usize = 1 << 15;

/// A reading's spread, weighted by time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Stat {
    pub(crate) min: f64,
    pub(crate) mean: f64,
    pub(crate) p50: f64,
    pub(crate) p95: f64,
    pub(crate) max: f64,
}

impl Stat {
    /// Of finite values, each with its weight.
    pub(super) fn of(readings: impl Iterator<Item = (f64, i64)> + Clone) -> Option<Self> {
        let is_long = readings.size_hint().1.is_some_and(|most| most >= MANY);
        if is_long && readings.clone().take(100).any(|(value, _)| value.fract() != 0.0) {
            Self::in_two_steps(readings)
        } else {
            Self::by_value(readings)
        }
    }

    fn by_value(readings: impl Iterator<Item = (f64, i64)>) -> Option<Self> {
        let weights = weight_per_value(readings);
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        let (min, max) = (weights.first()?.0, weights.last()?.0);
        let mean = weights.iter().map(|(value, weight)| value * weight).sum::<f64>() / total;
        let [p50, p95] = percentiles(&weights, total)?;
        Some(Stat { min, mean: mean.max(min).min(max), p50, p95, max })
    }

    /// Finds the whole numbers that the percentiles round to, and tells apart only those values.
    fn in_two_steps(readings: impl Iterator<Item = (f64, i64)> + Clone) -> Option<Self> {
        let rounded = |value: f64| value + ROUNDER - ROUNDER;
        let coarse = weight_per_value(readings.clone().map(|(v, weight)| (rounded(v), weight)));
        let total: f64 = coarse.iter().map(|(_, weight)| weight).sum();
        let near = percentiles(&coarse, total)?;

        let (mut min, mut max, mut sum, mut close) = (f64::MAX, f64::MIN, 0.0, Vec::new());
        for (value, weight) in readings {
            min = if value < min { value } else { min };
            max = if value > max { value } else { max };
            sum += value * weight as f64;
            if near.contains(&rounded(value)) {
                close.push((value, weight));
            }
        }
        let mut weights = weight_per_value(close.into_iter());
        weights.extend(coarse.into_iter().filter(|(whole, _)| !near.contains(whole)));
        weights.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let [p50, p95] = percentiles(&weights, total)?;
        Some(Stat { min, mean: (sum / total).max(min).min(max), p50, p95, max })
    }
}

/// The smallest values whose cumulative weight reaches 50% and 95% of `total`.
fn percentiles(weights: &[(f64, f64)], total: f64) -> Option<[f64; 2]> {
    let highest = weights.last()?;
    Some([50.0, 95.0].map(|percent| {
        let mut reached = 0.0;
        let found = weights.iter().find(|(_, weight)| {
            reached += weight;
            reached * 100.0 >= percent * total
        });
        found.unwrap_or(highest).0
    }))
}

/// Each distinct value, lowest first, with its total weight. Values must be finite.
pub(super) fn weight_per_value(readings: impl Iterator<Item = (f64, i64)>) -> Vec<(f64, f64)> {
    /// A value's bits, and its weight so far.
    type Slot = (u64, i64);
    const FREE: Slot = (f64::NAN.to_bits(), 0);

    #[cold]
    fn evict(evicted: &mut HashMap<u64, f64>, (bits, weight): Slot) {
        if bits != FREE.0 {
            *evicted.entry(bits).or_default() += weight as f64;
        }
    }

    // Sensors repeat a few values, so adding up per value beats sorting them. Most are whole
    // numbers, which keep a slot of their own and are never hashed.
    let mut slots = [FREE; 1024];
    let mut evicted = HashMap::default();
    for (value, weight) in readings {
        let slot = &mut slots[(value + ROUNDER).to_bits() as usize % 1024];
        if slot.0 == value.to_bits() {
            slot.1 = slot.1.saturating_add(weight);
        } else {
            evict(&mut evicted, std::mem::replace(slot, (value.to_bits(), weight)));
        }
    }
    slots.iter().filter(|slot| slot.0 != FREE.0).for_each(|&slot| evict(&mut evicted, slot));
    // Adding zero turns a sensor's -0 into 0.
    let weights = evicted.into_iter().map(|(bits, sum)| (f64::from_bits(bits) + 0.0, sum));
    let mut weights: Vec<_> = weights.collect();
    weights.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    weights
}

/// Of values, each with its weight.
pub(crate) fn weighted_mean(values: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let add = |(sum, total), (value, weight)| (sum + value * weight, total + weight);
    let (sum, total) = values.fold((0.0, 0.0), add);
    (total > 0.0).then(|| sum / total)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Whole and fractional values, of both signs, that share slots and round to the same number.
    fn value() -> impl Strategy<Value = f64> {
        prop_oneof![
            (-3..4).prop_map(|n| f64::from(n) * 1024.0),
            (-20..20).prop_map(|n| f64::from(n) / 8.0),
            (649_000..652_000).prop_map(|milliwatts| f64::from(milliwatts) / 1e3),
            (-3..4).prop_map(|n| f64::from(n) * 1e17),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn both_ways_agree_with_sorting(
            readings in prop::collection::vec((value(), 0..5_i64), 1..200),
        ) {
            let mut repeated: Vec<f64> =
                readings.iter().flat_map(|&(v, weight)| vec![v; weight as usize]).collect();
            prop_assume!(!repeated.is_empty());
            repeated.sort_by(f64::total_cmp);
            let rank = |percent: usize| repeated[(repeated.len() * percent).div_ceil(100) - 1];
            let values = || readings.iter().map(|&(value, _)| value);
            let (min, max) = (values().reduce(f64::min), values().reduce(f64::max));
            let mean = repeated.iter().sum::<f64>() / repeated.len() as f64;
            let slack = 1e-12 * values().map(f64::abs).fold(1.0, f64::max);

            let readings = readings.iter().copied();
            for stat in [Stat::by_value(readings.clone()), Stat::in_two_steps(readings)] {
                let stat = stat.unwrap();
                prop_assert_eq!((Some(stat.min), Some(stat.max)), (min, max));
                prop_assert_eq!((stat.p50, stat.p95), (rank(50), rank(95)));
                prop_assert!((stat.mean - mean).abs() <= slack);
            }
        }
    }

    #[test]
    fn no_readings_have_no_figures() {
        assert_eq!(Stat::by_value(std::iter::empty()), None);
        assert_eq!(Stat::in_two_steps(std::iter::empty()), None);
    }
}
