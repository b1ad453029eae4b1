//! The energy that a GPU used in any period, taking power as even within each sampling interval.

use super::samples::Sampled;
use crate::model::{Columns, TimeRange};

/// A running total for every interval of a long recording would outweigh the readings themselves.
const MAX_MARKS: usize = 1 << 16;

pub(super) struct Energy<'a> {
    sampled: &'a Sampled<'a>,
    /// At every `stride`th interval.
    marks: Vec<Mark>,
    stride: usize,
    /// Of the last interval.
    end: i64,
}

struct Mark {
    /// The row at which its interval ends.
    row: usize,
    start: i64,
    joules_before: f64,
}

impl<'a> Energy<'a> {
    pub(super) fn new(sampled: &'a Sampled<'a>) -> Self {
        Self::with_stride(sampled, sampled.columns.len() / MAX_MARKS + 1)
    }

    fn with_stride(sampled: &'a Sampled<'a>, stride: usize) -> Self {
        let (mut marks, mut joules_before, mut end, mut until_mark) = (Vec::new(), 0.0, 0, 0);
        sampled.energy_steps(0).for_each(|step| {
            if until_mark == 0 {
                marks.push(Mark { row: step.row, start: step.span().start, joules_before });
                until_mark = stride;
            }
            (joules_before, end, until_mark) =
                (joules_before + step.value, step.time, until_mark - 1);
        });
        Self { sampled, marks, stride, end }
    }

    /// `None` where no interval has a part in `range`.
    pub(super) fn during(&self, range: TimeRange) -> Option<f64> {
        let covered = TimeRange::new(self.marks.first()?.start, self.end);
        covered
            .touches(range.start, range.end)
            .then(|| self.until(range.end) - self.until(range.start))
    }

    fn until(&self, time: i64) -> f64 {
        let mark =
            &self.marks[self.marks.partition_point(|mark| mark.start < time).saturating_sub(1)];
        let steps = self.sampled.energy_steps(mark.row).take(self.stride);
        steps.take_while(|step| step.span().start < time).fold(mark.joules_before, |sum, step| {
            let part = TimeRange::new(step.span().start, time).len();
            sum + if part >= step.weight {
                step.value
            } else {
                step.value * part as f64 / step.weight as f64
            }
        })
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

        /// With missed readings, gaps, and resets of the counter.
        #[test]
        fn any_stride_gives_the_sum_of_the_intervals_parts(
            ticks in prop::collection::vec(
                (prop_oneof![9 => 1..9_i64, 1 => 100..300_i64], prop::option::weighted(0.8, 0..900_i64)),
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
            let parts = sampled.energy_steps(0).map(|step| {
                step.value * seconds(step.span().clip(range).len()) / seconds(step.weight)
            });
            let found = Energy::with_stride(sampled, stride).during(range);
            prop_assert!((found.unwrap_or(0.0) - parts.sum::<f64>()).abs() < 1e-9);
            prop_assert_eq!(found, Energy::with_stride(sampled, 1).during(range));
        }
    }
}
