//! One reading over time, weighted by how long each value stands for.
//!
//! A reading stands for the time since the one before it, at most ten median intervals, so that a
//! gap in a log does not count as one long sample. The first stands for one median interval.

use std::ops::Range;

use super::stat::{Stat, weighted_mean};
use crate::model::{Number, Numbers, TimeRange, seconds};

const MAX_INTERVALS: i64 = 10;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Point<T> {
    pub(crate) row: usize,
    pub(crate) time: i64,
    /// The nanoseconds, up to `time`, that the value stands for.
    pub(crate) weight: i64,
    pub(crate) value: T,
}

impl<T> Point<T> {
    pub(crate) fn span(&self) -> TimeRange {
        TimeRange::new(self.time.saturating_sub(self.weight), self.time)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Series<'a, T> {
    times: &'a [i64],
    values: &'a [T],
    /// The row of `times[0]` in the batch.
    offset: usize,
    /// When the last reading in front of `times[0]` was taken.
    previous: Option<i64>,
    median_interval: i64,
}

/// Makes series over one column of times. Those with a reading at every time share their median.
pub(crate) struct Weigher<'a> {
    times: &'a [i64],
    full_median: Option<i64>,
}

impl<'a> Weigher<'a> {
    pub(crate) fn new(times: &'a [i64]) -> Self {
        Self { times, full_median: None }
    }

    pub(crate) fn series<T: Number>(&mut self, column: &'a Numbers<T>) -> Series<'a, T> {
        let (times, values) = (self.times, &column.raw[..]);
        if values.len() != times.len() || values.iter().any(|value| value.is_null()) {
            return Series::new(times, column);
        }
        let median_interval =
            *self.full_median.get_or_insert_with(|| Series::new(times, column).interval());
        Series { times, values, offset: 0, previous: None, median_interval }
    }
}

impl<'a, T: Number> Series<'a, T> {
    /// `times` must be sorted.
    pub(crate) fn new(times: &'a [i64], column: &'a Numbers<T>) -> Self {
        let values = &column.raw[..column.raw.len().min(times.len())];
        let mut taken = column.present().map(|(row, _)| times[row]);
        let mut last = taken.next().unwrap_or(0);
        let mut intervals = Vec::with_capacity(values.len());
        intervals.extend(taken.map(|time| time.saturating_sub(std::mem::replace(&mut last, time))));
        let (times, median_interval) = (&times[..values.len()], median(&mut intervals));
        Self { times, values, offset: 0, previous: None, median_interval }
    }

    /// Skips the pass over the readings, given the `interval` of an earlier series of them.
    pub(crate) fn with_interval(times: &'a [i64], column: &'a Numbers<T>, interval: i64) -> Self {
        let rows = column.raw.len().min(times.len());
        let (times, values) = (&times[..rows], &column.raw[..rows]);
        Self { times, values, offset: 0, previous: None, median_interval: interval }
    }

    /// The readings taken in `range`, with the weights that they have in the whole.
    pub(crate) fn within(&self, range: TimeRange) -> Self {
        let start = self.times.partition_point(|&time| time < range.start);
        let end = self.times.partition_point(|&time| time < range.end).max(start);
        self.slice(start, end)
    }

    /// The same for some rows of the batch.
    pub(crate) fn in_rows(&self, rows: Range<usize>) -> Self {
        let at = |row: usize| row.saturating_sub(self.offset).min(self.times.len());
        self.slice(at(rows.start), at(rows.end))
    }

    fn slice(&self, start: usize, end: usize) -> Self {
        // Each of many windows in a long stretch of nulls would otherwise search all of it.
        let is_needed = self.values[start..end].iter().any(|value| !value.is_null());
        let earlier = if is_needed { &self.values[..start] } else { &[] };
        let before = earlier.iter().rposition(|value| !value.is_null());
        Self {
            times: &self.times[start..end],
            values: &self.values[start..end],
            offset: self.offset + start,
            previous: before.map(|row| self.times[row]).or(self.previous),
            median_interval: self.median_interval,
        }
    }

    pub(crate) fn points(&self) -> impl Iterator<Item = Point<T>> + Clone + use<'a, T> {
        let Self { times, values, offset, previous, median_interval } = *self;
        let first = || Some(times[values.iter().position(|value| !value.is_null())?]);
        let mut previous =
            previous.or_else(|| Some(first()?.wrapping_sub(median_interval))).unwrap_or(0);
        let longest = self.longest_weight() as u64;
        let rows = times.iter().zip(values).enumerate().filter(|(_, (_, value))| !value.is_null());
        rows.map(move |(row, (&time, &value))| {
            // Times are sorted, so the difference is exact once it is read as unsigned.
            let since = time.wrapping_sub(std::mem::replace(&mut previous, time)) as u64;
            let weight = since.min(longest) as i64;
            Point { row: offset + row, time, weight, value }
        })
    }

    pub(crate) fn interval(&self) -> i64 {
        self.median_interval
    }

    /// The most that one reading stands for. Readings further apart have a gap between them.
    pub(crate) fn longest_weight(&self) -> i64 {
        self.median_interval.saturating_mul(MAX_INTERVALS)
    }

    pub(crate) fn first(&self) -> Option<T> {
        self.values.iter().copied().find(|value| !value.is_null())
    }

    pub(crate) fn last(&self) -> Option<T> {
        self.values.iter().copied().rfind(|value| !value.is_null())
    }

    /// From the first reading for which `holds` is true to just past the last.
    pub(crate) fn extent_where(&self, holds: impl Fn(T) -> bool) -> Option<TimeRange> {
        let counts = |&value: &T| !value.is_null() && holds(value);
        let first = self.values.iter().position(counts)?;
        let last = self.values.iter().rposition(counts)?;
        Some(TimeRange::new(self.times[first], self.times[last].saturating_add(1)))
    }

    /// How long `holds` was true, or `None` with no readings.
    pub(crate) fn seconds_where(&self, holds: impl Fn(T) -> bool) -> Option<f64> {
        self.first()?;
        // A product, because a branch on a flickering flag is mispredicted.
        let weights = self.points().map(|point| point.weight * i64::from(holds(point.value)));
        Some(seconds(weights.fold(0, i64::saturating_add)))
    }

    /// The stretches of consecutive readings for which `holds` was true.
    pub(crate) fn episodes(&self, holds: impl Fn(T) -> bool) -> Vec<TimeRange> {
        self.episodes_of(|point| holds(point.value))
    }

    pub(crate) fn episodes_of(&self, mut holds: impl FnMut(&Point<T>) -> bool) -> Vec<TimeRange> {
        let mut episodes: Vec<TimeRange> = Vec::new();
        for point in self.points().filter(|point| holds(point)) {
            match episodes.last_mut() {
                Some(last) if last.end >= point.span().start => last.end = point.time,
                _ => episodes.push(point.span()),
            }
        }
        episodes
    }
}

impl Series<'_, f64> {
    pub(crate) fn mean(&self) -> Option<f64> {
        weighted_mean(self.weighted().map(|(value, weight)| (value, weight as f64)))
    }

    /// The mean during `range`, counting each reading for the part of its time that lies in it.
    pub(crate) fn mean_over(&self, range: TimeRange) -> Option<f64> {
        let reach = range.end.saturating_add(self.longest_weight());
        let near = self.within(TimeRange::new(range.start, reach));
        let parts = near.points().map(|point| (point.value, point.span().clip(range).len() as f64));
        weighted_mean(parts).or_else(|| self.within(range).mean())
    }

    pub(crate) fn max(&self) -> Option<f64> {
        // A new peak is rare, so this branch is cheaper than `f64::max`.
        let higher =
            |peak: f64, &value: &f64| if value > peak && !value.is_null() { value } else { peak };
        Some(self.values.iter().fold(self.first()?, higher))
    }

    pub(crate) fn stat(&self) -> Option<Stat> {
        Stat::of(self.weighted())
    }

    /// Readings that span no time, as a lone one does, count equally.
    fn weighted(&self) -> impl Iterator<Item = (f64, i64)> + Clone {
        let timeless = i64::from(self.median_interval == 0);
        self.points().map(move |p| (p.value, p.weight + timeless))
    }
}

/// Zero for no values.
fn median(values: &mut [i64]) -> i64 {
    if values.is_empty() {
        return 0;
    }
    let even = values.len().is_multiple_of(2);
    let (below, &mut upper, _) = values.select_nth_unstable(values.len() / 2);
    below.iter().max().filter(|_| even).map_or(upper, |&lower| lower.midpoint(upper))
}

#[cfg(test)]
mod tests {
    use super::*;

    const S: i64 = 1_000_000_000;

    #[test]
    fn a_gap_counts_for_ten_median_intervals() {
        let times = [0, S, 2 * S, 3 * S, 100 * S];
        let column = Numbers { raw: vec![0.0, 0.0, 0.0, 0.0, 70.0] };
        let series = Series::new(&times, &column);
        let stat = Stat { min: 0.0, mean: 50.0, p50: 70.0, p95: 70.0, max: 70.0 };
        assert_eq!(series.stat(), Some(stat));
        assert_eq!(series.seconds_where(|value| value == 70.0), Some(10.0));
        assert_eq!(
            series.within(TimeRange::new(50 * S, 200 * S)).seconds_where(|_| true),
            Some(10.0)
        );
    }

    #[test]
    fn a_slow_reading_is_weighted_by_its_own_interval() {
        let times = [0, S, 2 * S, 3 * S, 4 * S];
        let column = Numbers { raw: vec![4, i64::NULL, 0, i64::NULL, 4] };
        let series = Series::new(&times, &column);
        assert_eq!(series.seconds_where(|mask| mask == 4), Some(4.0));
        assert_eq!(series.episodes(|mask| mask == 4).len(), 2);
    }

    #[test]
    fn no_readings_give_null_and_one_gives_itself() {
        let none = Numbers::<f64>::default();
        assert_eq!(Series::new(&[0], &none).stat(), None);
        assert_eq!(Series::new(&[0], &none).seconds_where(|_| true), None);
        let one = Numbers { raw: vec![3.0] };
        assert_eq!(Series::new(&[0], &one).mean(), Some(3.0));
    }
}
