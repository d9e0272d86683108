//! The clock for all records. Records hold raw ticks, which are converted to nanoseconds later.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// The shortest interval over which the tick rate is measured; accurate to about ten parts per
/// million.
const MIN_CALIBRATION_INTERVAL: Duration = Duration::from_millis(2);

/// Reads the clock. Never zero, so zero can stand for "not open".
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: every x86-64 processor has `rdtsc`, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Reads the clock. Never zero, so zero can stand for "not open".
#[cfg(not(target_arch = "x86_64"))]
#[inline]
pub fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64 + 1
}

/// Simultaneous readings of `Instant` and the tick clock, from the narrowest of a few samples.
fn read_both_clocks() -> (Instant, u64) {
    let reading = || {
        let (before, instant, after) = (now(), Instant::now(), now());
        (after.abs_diff(before), instant, before.midpoint(after))
    };
    let (_, instant, ticks) = (0..8).fold(reading(), |best, _| best.min(reading()));
    (instant, ticks)
}

static FIRST_READING: LazyLock<(Instant, u64)> = LazyLock::new(read_both_clocks);

/// Starts measuring the tick rate, so that a later [`Timebase::starting_now`] need not wait.
pub fn start_calibration() {
    LazyLock::force(&FIRST_READING);
}

/// Nanoseconds in one tick.
pub fn ns_per_tick() -> f64 {
    static RATE: LazyLock<f64> = LazyLock::new(|| {
        let (first_instant, first_ticks) = *FIRST_READING;
        std::thread::sleep(MIN_CALIBRATION_INTERVAL.saturating_sub(first_instant.elapsed()));
        let (instant, ticks) = read_both_clocks();
        (instant - first_instant).as_nanos() as f64 / (ticks - first_ticks) as f64
    });
    *RATE
}

/// Converts the ticks of one recorder to time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timebase {
    pub origin_ticks: u64,
    pub origin_unix_ns: u64,
    pub ns_per_tick: f64,
}

impl Timebase {
    pub fn starting_now() -> Self {
        let ns_per_tick = ns_per_tick();
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            origin_ticks: now(),
            origin_unix_ns: unix.as_nanos() as u64,
            ns_per_tick,
        }
    }

    /// Converts a duration in ticks to nanoseconds.
    #[inline]
    pub fn duration_ns(&self, ticks: u64) -> f64 {
        ticks as f64 * self.ns_per_tick
    }

    /// Converts a clock reading to nanoseconds since the origin.
    #[inline]
    pub fn relative_ns(&self, ticks: u64) -> f64 {
        self.duration_ns(ticks.saturating_sub(self.origin_ticks))
    }

    pub fn unix_ns(&self, ticks: u64) -> u64 {
        self.origin_unix_ns
            .saturating_add(self.relative_ns(ticks) as u64)
    }
}
