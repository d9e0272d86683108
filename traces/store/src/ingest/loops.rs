//! A loop's trip counts, and the iterations whose spans are all retained.

use thunkscope_recorder::Record;
use thunkscope_recorder::clock::Timebase;

use crate::Iteration;
use crate::spans::Interval;

/// The number of slowest iterations tracked for each loop.
const MAX_SLOWEST_ITERATIONS: usize = 5;

#[derive(Clone, Default)]
pub(super) struct LoopTracker {
    pub trip_range: Option<(u64, u64)>,
    /// Slowest first, each with its duration in ticks, excluding pauses.
    slowest: Vec<(u64, Record)>,
    first: Option<Interval>,
    /// The last iteration of an early execution.
    pub last: Option<Interval>,
}

impl LoopTracker {
    #[inline]
    pub fn add_execution(&mut self, trips: u64) {
        let (min_trips, max_trips) = self.trip_range.unwrap_or((trips, trips));
        self.trip_range = Some((min_trips.min(trips), max_trips.max(trips)));
    }

    /// Returns whether the iteration should be retained.
    pub fn add_iteration(&mut self, record: &Record, ticks: u64) -> bool {
        if ticks < self.get_slow_threshold() {
            return false;
        }
        self.first
            .get_or_insert(Interval::new(record.start, record.end));
        let rank = self.slowest.partition_point(|&(slower, _)| slower >= ticks);
        self.slowest.insert(rank, (ticks, *record));
        self.slowest.truncate(MAX_SLOWEST_ITERATIONS);
        true
    }

    /// The minimum duration, in ticks, for an iteration to rank among the slowest.
    pub fn get_slow_threshold(&self) -> u64 {
        let lowest = self.slowest.get(MAX_SLOWEST_ITERATIONS - 1);
        lowest.map_or(0, |(ticks, _)| ticks.saturating_add(1))
    }

    pub fn get_retained_iterations(&self) -> impl Iterator<Item = Interval> {
        let slowest = self.slowest.iter();
        slowest
            .map(|(_, record)| Interval::new(record.start, record.end))
            .chain(self.first)
            .chain(self.last)
    }

    pub fn get_slowest_iterations(&self, timebase: &Timebase) -> Vec<Iteration> {
        let iteration = |(_, record): &(u64, Record)| Iteration {
            number: record.arg,
            device: record.device,
            start_ns: timebase.relative_ns(record.start),
            end_ns: timebase.relative_ns(record.end),
            is_complete: false,
        };
        self.slowest.iter().map(iteration).collect()
    }
}
