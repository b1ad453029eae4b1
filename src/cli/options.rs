//! Flags and value parsers that several commands share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use jiff::SignedDuration;

use crate::model::TimeRange;

/// Where a new recording goes, and what it is labelled.
#[derive(clap::Args)]
pub(crate) struct Destination {
    /// Where to write the recording
    #[arg(short, long, value_name = "PATH")]
    pub(crate) output: Option<PathBuf>,
    /// Replace an existing recording
    #[arg(long)]
    pub(crate) force: bool,
    /// Label the recording, for `--where` and `--by`; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl Destination {
    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        self.labels.iter().cloned().collect()
    }
}

/// The part of a recording to read.
#[derive(clap::Args)]
pub(crate) struct Times {
    /// Start at this time from the run's origin, such as 90s
    #[arg(long, value_name = "TIME", value_parser = time_ns, allow_hyphen_values = true)]
    from: Option<i64>,
    /// Stop at this time from the run's origin
    #[arg(long, value_name = "TIME", value_parser = time_ns, allow_hyphen_values = true)]
    to: Option<i64>,
}

impl Times {
    pub(crate) fn range(&self) -> anyhow::Result<TimeRange> {
        let range = TimeRange::new(self.from.unwrap_or(i64::MIN), self.to.unwrap_or(i64::MAX));
        ensure!(range.start < range.end, "--from must be earlier than --to");
        Ok(range)
    }
}

pub(crate) fn label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.ok_or("expected KEY=VALUE, such as rack=a3")?;
    Ok((key.into(), value.into()))
}

/// Nanoseconds, of either sign, from `1.5s`, `100ms`, `1h30m`, `2d` or a bare number of seconds.
pub(crate) fn time_ns(text: &str) -> Result<i64, String> {
    let scaled = |number: &str, unit: f64| {
        SignedDuration::try_from_secs_f64(number.parse::<f64>().ok()? * unit).ok()
    };
    let parsed = (scaled(text, 1.0))
        .or_else(|| scaled(text.strip_suffix('d')?, 86_400.0))
        .or_else(|| text.parse().ok());
    let ns = parsed.and_then(|time: SignedDuration| i64::try_from(time.as_nanos()).ok());
    ns.filter(|ns| ns.unsigned_abs() < 1 << 61)
        .ok_or_else(|| "expected a time such as 100ms, 10s, 5m or 1h30m".into())
}

pub(crate) fn duration_or_zero(text: &str) -> Result<Duration, String> {
    let ns = u64::try_from(time_ns(text)?).map_err(|_| "must not be negative")?;
    Ok(Duration::from_nanos(ns))
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    Some(duration_or_zero(text)?)
        .filter(|d| !d.is_zero())
        .ok_or_else(|| "must be above zero".into())
}

/// A percentage, with or without its sign.
pub(crate) fn percent(text: &str) -> Result<f64, String> {
    let value = text.trim_end_matches('%').parse::<f64>().ok();
    (value.filter(|value| (0.0..=100.0).contains(value)))
        .ok_or_else(|| "expected a percentage from 0 to 100, such as 5 or 5%".into())
}

/// GPU indices, from `0,2,4-7`.
#[derive(Debug, Clone)]
pub(crate) struct GpuList(pub(crate) Vec<u32>);

pub(crate) fn gpu_list(text: &str) -> Result<GpuList, String> {
    let mut gpus = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
            (Ok(first), Ok(last)) if first <= last => gpus.extend((first..=last).map(u32::from)),
            _ => {
                return Err("expected GPU indices as nvidia-smi shows them, such as 0,2,4-7".into());
            }
        }
    }
    gpus.sort_unstable();
    gpus.dedup();
    Ok(GpuList(gpus))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_units_or_mean_seconds() {
        assert_eq!(time_ns("100ms"), Ok(100_000_000));
        assert_eq!(time_ns("1.5"), Ok(1_500_000_000));
        assert_eq!(time_ns("-0.250s"), Ok(-250_000_000));
        assert_eq!(time_ns("1h30m"), time_ns("0.0625d"));
        for bad in ["", "fast", "nan", "1e30"] {
            assert!(time_ns(bad).is_err(), "{bad}");
        }
        assert!(duration("0s").is_err());
    }

    #[test]
    fn gpu_lists_take_ranges() {
        assert_eq!(gpu_list("4-6,0,5").unwrap().0, [0, 4, 5, 6]);
        assert!(gpu_list("3-1").is_err());
    }
}
