//! The energy that a GPU used in any period, taking power as even within each sampling interval.

use super::samples::Sampled;
use super::series::Point;
use crate::model::{Columns, TimeRange};

/// A running total for every interval of a long recording would outweigh the readings themselves.
const MAX_MARKS: usize = 1 << 16;

pub(super) struct Energy<'a> {
    sampled: &'a Sampled<'a>,
    /// Some of the intervals, each with the total in front of it. Every other interval ends less
    /// than `stride` rows after one of these.
    marks: Vec<(Point<f64>, Total)>,
    stride: usize,
    /// Of the last interval.
    end: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Total {
    joules: f64,
    /// The time that the joules are of, which leaves out gaps in the readings.
    known_ns: i64,
}

impl Total {
    /// With the part of `step` that lies before `time`.
    fn plus(self, step: Point<f64>, time: i64) -> Self {
        let part = TimeRange::new(step.span().start, time).len().min(step.weight);
        let share = |part| step.value * part as f64 / step.weight as f64;
        Self {
            joules: self.joules + if part == step.weight { step.value } else { share(part) },
            known_ns: self.known_ns.saturating_add(part),
        }
    }
}

impl<'a> Energy<'a> {
    pub(super) fn new(sampled: &'a Sampled<'a>) -> Self {
        Self::with_stride(sampled, sampled.columns.len() / MAX_MARKS + 1)
    }

    fn with_stride(sampled: &'a Sampled<'a>, stride: usize) -> Self {
        let (mut marks, mut total, mut end, mut due) = (Vec::new(), Total::default(), 0, 0);
        sampled.energy_steps(0..sampled.columns.len()).for_each(|step| {
            if step.row >= due {
                marks.push((step, total));
                due = step.row + stride;
            }
            (total, end) = (total.plus(step, step.time), step.time);
        });
        Self { sampled, marks, stride, end }
    }

    /// `None` where no interval has a part in `range`.
    pub(super) fn during(&self, range: TimeRange) -> Option<f64> {
        let covered = TimeRange::new(self.marks.first()?.0.span().start, self.end);
        let (from, to) = (self.until(range.start), self.until(range.end));
        let is_known = from != to || range.len() == 0 && covered.contains(range.start);
        is_known.then_some(to.joules - from.joules)
    }

    fn until(&self, time: i64) -> Total {
        let has_begun = |step: &Point<f64>| step.span().start < time;
        let begun = &self.marks[..self.marks.partition_point(|(step, _)| has_begun(step))];
        let Some(&(mark, before)) = begun.last() else { return Total::default() };
        let rest = self.sampled.energy_steps(mark.row + 1..mark.row + self.stride);
        rest.take_while(has_begun).fold(before.plus(mark, time), |sum, step| sum.plus(step, time))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::readings::Readings;
    use crate::analysis::samples::Weighed;
    use crate::model::{GpuSample, seconds};

    proptest! {
        #![proptest_config(crate::seeded(300))]

        /// With repeated times, missed readings, gaps, and resets of the counter.
        #[test]
        fn any_stride_gives_the_sum_of_the_intervals_parts(
            ticks in prop::collection::vec(
                (prop_oneof![9 => 0..9_i64, 1 => 100..300_i64], prop::option::weighted(0.8, 0..900_i64)),
                3..40,
            ),
            has_counter: bool,
            stride in 1..9_usize,
            (start, length) in (-20..400_i64, 1..400_i64),
        ) {
            let (mut readings, mut now) = (Readings::default(), 0);
            for (interval, value) in ticks {
                now += interval * 1_000_000;
                let mut sample = GpuSample::new(0, now);
                sample.power_w = value.map(|watts| watts as f64);
                sample.energy_mj = value.map(|mj| now / 10_000 + mj).filter(|_| has_counter);
                readings.gpus.entry(0).or_default().push(&sample);
            }
            let sampled = &Weighed::new(&readings).gpus[&0];
            let range = TimeRange::new(start * 1_000_000, (start + length) * 1_000_000);
            let parts = sampled.energy_steps(0..sampled.columns.len()).filter_map(|step| {
                match (step.weight, step.span().clip(range).len()) {
                    (0, _) => (range.contains(step.time) && step.value > 0.0).then_some(step.value),
                    (_, 0) => None,
                    (whole, part) => Some(step.value * seconds(part) / seconds(whole)),
                }
            });
            let expected = parts.reduce(|a, b| a + b);
            let found = Energy::with_stride(sampled, stride).during(range);
            prop_assert_eq!(found.is_some(), expected.is_some());
            prop_assert!(found.zip(expected).is_none_or(|(a, b)| (a - b).abs() < 1e-9));
            prop_assert_eq!(found, Energy::with_stride(sampled, 1).during(range));
        }
    }
}
