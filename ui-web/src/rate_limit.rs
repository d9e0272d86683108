//! Rate limit for polling the workbench and sending updates to pages.
//!
//! Each update makes every page query and redraw, on cores that the run may need. So occasional
//! changes are sent immediately, and continuous changes at a rate that scales with the core count.

use std::time::Duration;

/// Without a GPU, an update takes about 20 ms of a core, so this uses under a tenth of the machine.
const UPDATES_PER_CORE_SECOND: f64 = 4.0;
const MAX_UPDATES_PER_SECOND: f64 = 25.0;
const BURST_UPDATES: f64 = 8.0;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const CLOCK_PERIOD: Duration = Duration::from_millis(500);

/// How a state differs from the last one sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateChange {
    Unchanged,
    /// Only time has passed.
    Clock,
    /// There are new spans.
    Progress,
    /// A pause, a step, a hang, the end of the run, or a module change.
    Transition,
}

pub(crate) struct UpdateRateLimiter {
    updates_per_second: f64,
    tokens: f64,
    time_since_send: Duration,
}

impl UpdateRateLimiter {
    pub(crate) fn new(core_count: usize) -> Self {
        Self {
            updates_per_second: MAX_UPDATES_PER_SECOND
                .min(UPDATES_PER_CORE_SECOND * core_count as f64),
            tokens: BURST_UPDATES,
            time_since_send: Duration::ZERO,
        }
    }

    /// The delay before the next poll. Polling also slows the run, so it waits until a token is
    /// available to send the result.
    pub(crate) fn get_poll_interval(&self) -> Duration {
        let missing_tokens = (1.0 - self.tokens).max(0.0);
        MIN_POLL_INTERVAL.max(Duration::from_secs_f64(
            missing_tokens / self.updates_per_second,
        ))
    }

    /// Whether to send the state of a poll that found `change`, `elapsed` after the previous poll.
    pub(crate) fn should_send(&mut self, change: StateChange, elapsed: Duration) -> bool {
        self.tokens =
            BURST_UPDATES.min(self.tokens + self.updates_per_second * elapsed.as_secs_f64());
        self.time_since_send += elapsed;
        match change {
            StateChange::Transition => {}
            StateChange::Progress => self.tokens = (self.tokens - 1.0).max(0.0),
            StateChange::Clock if self.time_since_send >= CLOCK_PERIOD => {}
            StateChange::Clock | StateChange::Unchanged => return false,
        }
        self.time_since_send = Duration::ZERO;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of updates sent in ten seconds, if each poll finds `change`.
    fn count_sent_updates(limiter: &mut UpdateRateLimiter, change: StateChange) -> f64 {
        let (mut time, mut sent_count) = (Duration::ZERO, 0.0);
        while time < Duration::from_secs(10) {
            let interval = limiter.get_poll_interval();
            time += interval;
            sent_count += f64::from(limiter.should_send(change, interval));
        }
        sent_count
    }

    #[test]
    fn continuous_progress_is_rate_limited_by_core_count() {
        for (core_count, per_second) in [
            (2, 2.0 * UPDATES_PER_CORE_SECOND),
            (64, MAX_UPDATES_PER_SECOND),
        ] {
            let mut limiter = UpdateRateLimiter::new(core_count);
            count_sent_updates(&mut limiter, StateChange::Progress);
            assert!(
                (count_sent_updates(&mut limiter, StateChange::Progress) - 10.0 * per_second).abs()
                    <= 1.0
            );
        }
    }

    #[test]
    fn progress_after_idle_period_is_sent_immediately() {
        let mut limiter = UpdateRateLimiter::new(1);
        count_sent_updates(&mut limiter, StateChange::Progress);
        assert_eq!(
            count_sent_updates(&mut limiter, StateChange::Unchanged),
            0.0
        );
        assert_eq!(count_sent_updates(&mut limiter, StateChange::Clock), 20.0);
        assert!(limiter.should_send(StateChange::Progress, Duration::ZERO));
        assert_eq!(limiter.get_poll_interval(), MIN_POLL_INTERVAL);
    }
}
