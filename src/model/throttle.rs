//! Groups of bits in NVML's clock event reasons. Several are set at once, so test bits.

/// The software power cap, which is normal at full load.
pub(crate) const POWER: i64 = 0x04;
/// Software or hardware thermal slowdown.
pub(crate) const THERMAL: i64 = 0x60;
/// Hardware slowdown or the power brake.
pub(crate) const HARDWARE: i64 = 0x88;
/// Every reason that lowers the clocks of a busy GPU.
pub(crate) const ANY: i64 = THERMAL | POWER | HARDWARE;
