//! The contents of `run.json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::plan::StressPlan;
use super::{Table, TimeRange};

pub(crate) const FORMAT_NAME: &str = "gputape";
pub(crate) const FORMAT_MAJOR: u32 = 1;
const FORMAT_MINOR: u32 = 0;

/// Where a recording is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It is still being written.
    Recording,
    /// Its writer sealed it.
    Complete,
    /// Its writer died, or could write no more.
    Interrupted,
}

impl std::fmt::Display for Status {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(match self {
            Self::Recording => "recording",
            Self::Complete => "complete",
            Self::Interrupted => "interrupted",
        })
    }
}

/// A GPU, with what does not change during a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// Its key in this recording: NVML's index, or the imported file's.
    pub index: u32,
    /// The model.
    pub name: Option<String>,
    /// What identifies it across recordings.
    pub uuid: Option<String>,
    /// Its PCI address.
    pub bus_id: Option<String>,
    pub(crate) serial: Option<String>,
    pub(crate) vbios: Option<String>,
    /// NVML's product line in lower case: `geforce`, `tesla`, `nvidia_rtx`.
    pub(crate) brand: Option<String>,
    /// As `9.0`.
    pub(crate) compute_capability: Option<String>,
    /// Its streaming multiprocessors, against which a kernel's grid is judged.
    pub sm_count: Option<i64>,
    pub(crate) vram_total_mib: Option<f64>,
    /// The peak that the memory's clock and bus width allow, 10⁹ bytes a second.
    pub memory_bandwidth_gb_s: Option<f64>,
    pub(crate) max_clock_mhz: Option<f64>,
    /// The limit in force when the run began.
    pub(crate) power_limit_w: Option<f64>,
    pub(crate) default_power_limit_w: Option<f64>,
    /// What the card's firmware aims to hold; desktop cards have one.
    pub(crate) target_temp_c: Option<f64>,
    pub(crate) max_operating_temp_c: Option<f64>,
    pub(crate) slowdown_temp_c: Option<f64>,
    pub(crate) shutdown_temp_c: Option<f64>,
    /// The most that this card and its slot allow together.
    pub(crate) max_pcie_gen: Option<i64>,
    pub(crate) max_pcie_width: Option<i64>,
    /// The NVLinks that it has, up or down.
    pub(crate) nvlinks: Option<i64>,
    /// The bits of `throttle_reasons` that the source can report; the others are unknown.
    pub(crate) throttle_bits_known: Option<i64>,
    /// The UUIDs of its MIG instances, where MIG is on.
    pub(crate) mig_uuids: Option<Vec<String>>,
}

impl Device {
    /// A GPU of the given model.
    pub fn new(index: u32, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::unnamed(index) }
    }

    pub(crate) fn unnamed(index: u32) -> Self {
        Self { index, ..Self::default() }
    }

    /// Whether the absence of these throttle bits means anything.
    pub(crate) fn reports_throttle(&self, bits: i64) -> bool {
        self.throttle_bits_known.is_none_or(|known| known & bits != 0)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunMeta {
    pub(crate) format: String,
    /// As `MAJOR.MINOR`.
    pub(crate) format_version: String,
    pub(crate) run_id: String,
    pub(crate) status: Status,
    pub(crate) writer: Option<String>,
    #[serde(default)]
    pub(crate) source: Source,
    pub(crate) anchor: Option<Anchor>,
    /// `finished`, `duration`, `command_exited`, `recovered`, or a signal's name, as `SIGINT`.
    pub(crate) end_reason: Option<String>,
    /// The time between ticks that was asked for.
    pub(crate) interval_ns: Option<i64>,
    #[serde(default)]
    pub(crate) host: HostInfo,
    /// By component: `driver`, `nvml`, `cuda`, `cublaslt`, `cupti`, `nccl`.
    #[serde(default)]
    pub(crate) versions: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) devices: Vec<Device>,
    #[serde(default)]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) job: Job,
    pub(crate) command: Option<CommandInfo>,
    pub(crate) stress: Option<StressPlan>,
    /// Whether a tracer was in the job, which costs it a little time.
    #[serde(default)]
    pub(crate) traced: bool,
    /// Events that the tracer could not keep.
    pub(crate) dropped_events: Option<i64>,
    #[serde(default)]
    pub(crate) environment: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) unavailable: Vec<Unavailable>,
    /// What a reader of the figures should know, such as rows that an import skipped.
    #[serde(default)]
    pub(crate) warnings: Vec<String>,
    #[serde(default)]
    pub(crate) parts: Vec<Part>,
}

impl RunMeta {
    /// A run with a new id, of which nothing else is known yet.
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            format: FORMAT_NAME.into(),
            format_version: format!("{FORMAT_MAJOR}.{FORMAT_MINOR}"),
            run_id: uuid::Uuid::new_v4().to_string(),
            status: Status::Recording,
            writer: Some(concat!("gputape ", env!("CARGO_PKG_VERSION")).into()),
            source: Source { kind: origin, ..Source::default() },
            anchor: None,
            end_reason: None,
            interval_ns: None,
            host: HostInfo::default(),
            versions: BTreeMap::new(),
            devices: Vec::new(),
            labels: BTreeMap::new(),
            job: Job::default(),
            command: None,
            stress: None,
            traced: false,
            dropped_events: None,
            environment: BTreeMap::new(),
            unavailable: Vec::new(),
            warnings: Vec::new(),
            parts: Vec::new(),
        }
    }

    /// Whether its writer, or a recovery, has put all its rows in parts.
    pub(crate) fn is_sealed(&self) -> bool {
        self.status == Status::Complete || self.end_reason.is_some()
    }

    /// Whether its own writer sealed it, having closed every phase.
    pub(crate) fn ended_in_order(&self) -> bool {
        self.status == Status::Complete && self.end_reason.as_deref() != Some("recovered")
    }

    pub(crate) fn device(&self, index: u32) -> Option<&Device> {
        self.devices.iter().find(|device| device.index == index)
    }

    /// Adds a device, or replaces the one with its index.
    pub(crate) fn add_device(&mut self, device: Device) {
        match self.devices.binary_search_by_key(&device.index, |known| known.index) {
            Ok(at) => self.devices[at] = device,
            Err(at) => self.devices.insert(at, device),
        }
    }

    /// Keeps the first reason given for a reading.
    pub(crate) fn add_unavailable(&mut self, device: Option<u32>, reading: &str, reason: &str) {
        if self.why_unavailable(device, reading).is_none() {
            let (reading, reason) = (reading.into(), reason.into());
            self.unavailable.push(Unavailable { device, reading, reason });
        }
    }

    pub(crate) fn why_unavailable(&self, device: Option<u32>, reading: &str) -> Option<&str> {
        let mut entries = self.unavailable.iter();
        let entry = entries.find(|entry| entry.device == device && entry.reading == reading)?;
        Some(&entry.reason)
    }
}

/// What made the recording.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Record,
    Stress,
    Import,
    Library,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    #[serde(default)]
    pub(crate) kind: Origin,
    /// The name of the imported file.
    pub(crate) file: Option<String>,
    /// The imported file's format.
    pub(crate) format: Option<String>,
}

/// The wall-clock time of the run's origin.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Anchor {
    #[serde(with = "utc_text")]
    pub(crate) utc: Timestamp,
    /// The source named no zone, and its times were taken as UTC.
    #[serde(default)]
    pub(crate) zone_assumed: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HostInfo {
    pub(crate) name: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) boot_id: Option<String>,
    pub(crate) os: Option<String>,
    pub(crate) kernel: Option<String>,
    pub(crate) cpu_model: Option<String>,
    pub(crate) cpu_count: Option<i64>,
    /// The cores that the run could use, under its affinity and its cgroup's quota.
    pub(crate) cpu_allowance: Option<f64>,
    pub(crate) memory_total_mib: Option<f64>,
    /// The cgroup's limit, where it is below the total.
    pub(crate) memory_limit_mib: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) id: Option<String>,
    pub(crate) rank: Option<i64>,
    pub(crate) world_size: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CommandInfo {
    /// Null under `--anonymous`.
    pub(crate) argv: Option<Vec<String>>,
    pub(crate) start_ns: Option<i64>,
    pub(crate) end_ns: Option<i64>,
    /// 128 plus the signal where one killed it; null until it ends.
    pub(crate) exit_status: Option<i32>,
}

/// Why a reading is null.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unavailable {
    /// Null for the host, or for all GPUs.
    pub(crate) device: Option<u32>,
    /// A column's name, or `gpus`, `xid` or `trace`.
    pub(crate) reading: String,
    pub(crate) reason: String,
}

/// One Parquet file of a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) table: Table,
    pub(crate) index: u32,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
    /// The first start and the last end; null in a part without rows.
    pub(crate) start_ns: Option<i64>,
    pub(crate) end_ns: Option<i64>,
    pub(crate) crc32: u32,
}

impl Part {
    pub(crate) fn extent(&self) -> Option<TimeRange> {
        Some(TimeRange::new(self.start_ns?, self.end_ns?))
    }
}

mod utc_text {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(time: &Timestamp, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(time)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}
