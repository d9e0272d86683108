//! Measures time against a timeout, leaving out the time for which the process was suspended.

use std::time::{Duration, Instant};

/// The longest interval between two readings that its callers should allow.
pub(crate) const POLL_PERIOD: Duration = Duration::from_millis(10);

/// An interval between two readings that is longer than this means that the process was suspended.
/// No clock of the system stops for SIGSTOP, a debugger or a frozen container.
const MAX_INTERVAL: Duration = Duration::from_millis(100);

/// Must be read about every 10 ms or more often.
pub struct Stopwatch {
    elapsed: Duration,
    last_reading: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self {
            elapsed: Duration::ZERO,
            last_reading: Instant::now(),
        }
    }

    /// Returns the time since the start for which the process was running.
    pub fn read_elapsed(&mut self) -> Duration {
        let interval = self.skip_interval();
        self.elapsed += if interval > MAX_INTERVAL {
            POLL_PERIOD
        } else {
            interval
        };
        self.elapsed
    }

    /// Leaves out the time since the last reading, and returns it.
    pub(crate) fn skip_interval(&mut self) -> Duration {
        let now = Instant::now();
        now - std::mem::replace(&mut self.last_reading, now)
    }
}
