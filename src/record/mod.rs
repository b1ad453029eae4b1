//! The recorder and its sources.

pub(crate) mod cgroup;
mod command;
mod heap;
mod host;
mod identity;
pub(crate) mod libraries;
#[cfg(target_os = "linux")]
mod marks;
mod monitor;
mod nvml;
mod recorder;
mod signals;
#[cfg(target_os = "linux")]
mod socket;
#[cfg_attr(not(target_os = "linux"), path = "taps_elsewhere.rs")]
mod taps;
mod ticks;
#[cfg(target_os = "linux")]
mod trace;
mod tree;

pub(crate) use command::{Ending, Relay};
pub(crate) use heap::keep_large_blocks;
pub(crate) use identity::this_host;
pub(crate) use monitor::{Monitor, MonitorOptions, default_path};
pub(crate) use nvml::driver_is_broken;
pub use recorder::{Recorder, Span};
pub(crate) use signals::Signals;
pub(crate) use taps::{Taps, find_cupti, send_mark};
pub(crate) use ticks::within;

/// How a job is to be traced.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux traces"))]
pub(crate) struct TraceOptions {
    /// The library to use, or its folder, in place of any that would be found.
    pub(crate) cupti: Option<std::path::PathBuf>,
    /// Keep paths, which can name the user, out of the recording.
    pub(crate) anonymous: bool,
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
