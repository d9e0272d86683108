//! Intervals and sets of timestamps, in ticks.

use serde::{Deserialize, Serialize};

/// The timestamps from `from` to `to`, inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub from: u64,
    pub to: u64,
}

impl Default for Interval {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Interval {
    pub const ALL: Self = Self::new(0, u64::MAX);
    /// Its hull with any interval is that interval.
    pub const EMPTY: Self = Self::new(u64::MAX, 0);

    pub const fn new(from: u64, to: u64) -> Self {
        Self { from, to }
    }

    pub fn is_empty(self) -> bool {
        self.from > self.to
    }

    pub fn ticks(self) -> u64 {
        self.to.saturating_sub(self.from)
    }

    pub fn contains(self, timestamp: u64) -> bool {
        self.from <= timestamp && timestamp <= self.to
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.from.min(other.from), self.to.max(other.to))
    }

    pub fn include(&mut self, timestamp: u64) {
        *self = self.hull(Self::new(timestamp, timestamp));
    }

    pub fn intersect(self, other: Self) -> Self {
        Self::new(self.from.max(other.from), self.to.min(other.to))
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.intersect(other).is_empty()
    }
}

/// Sorted intervals that are neither overlapping nor adjacent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Interval>")]
pub struct IntervalSet(Vec<Interval>);

impl IntervalSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, new: Interval) {
        if new.is_empty() {
            return;
        }
        let affected = self.find_overlapping(Interval::new(
            new.from.saturating_sub(1),
            new.to.saturating_add(1),
        ));
        let merged = self.0[affected.clone()].iter().fold(new, |a, &b| a.hull(b));
        self.0.splice(affected, [merged]);
    }

    pub fn remove(&mut self, old: Interval) {
        let affected = self.find_overlapping(old);
        let removed = Self(vec![old]);
        let remainder: Vec<_> = self.0[affected.clone()]
            .iter()
            .flat_map(|&interval| removed.get_uncovered(interval))
            .collect();
        self.0.splice(affected, remainder);
    }

    /// The parts of `interval` that are in the set.
    pub fn get_covered(&self, interval: Interval) -> impl Iterator<Item = Interval> {
        let overlapping = self.0[self.find_overlapping(interval)].iter();
        overlapping.map(move |part| part.intersect(interval))
    }

    /// The parts of `interval` that are not in the set.
    pub fn get_uncovered(&self, interval: Interval) -> Vec<Interval> {
        let mut parts = Vec::new();
        let mut from = Some(interval.from);
        for covered in self.get_covered(interval) {
            let before = from.zip(covered.from.checked_sub(1));
            parts.extend(before.map(|(from, to)| Interval::new(from, to)));
            from = covered.to.checked_add(1);
        }
        parts.extend(from.map(|from| Interval::new(from, interval.to)));
        parts.retain(|part| !part.is_empty());
        parts
    }

    pub fn contains(&self, timestamp: u64) -> bool {
        self.overlaps(Interval::new(timestamp, timestamp))
    }

    pub fn overlaps(&self, interval: Interval) -> bool {
        !self.find_overlapping(interval).is_empty()
    }

    fn find_overlapping(&self, interval: Interval) -> std::ops::Range<usize> {
        let first = self.0.partition_point(|part| part.to < interval.from);
        if interval.is_empty() {
            return first..first;
        }
        first..first + self.0[first..].partition_point(|part| part.from <= interval.to)
    }
}

impl From<Vec<Interval>> for IntervalSet {
    fn from(mut intervals: Vec<Interval>) -> Self {
        intervals.sort_unstable();
        let mut set = Self::default();
        intervals.into_iter().for_each(|next| set.insert(next));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interval_set_matches_bitmap() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (mut set, mut bits) = (IntervalSet::default(), [false; 64]);
        for _ in 0..2000 {
            let from = rng.u64(0..64);
            let interval = Interval::new(from, (from + rng.u64(0..9)).min(63));
            let add = rng.bool();
            match add {
                true => set.insert(interval),
                false => set.remove(interval),
            }
            bits[interval.from as usize..=interval.to as usize].fill(add);
            let outside = set.get_uncovered(Interval::new(0, 63));
            for (timestamp, &bit) in (0..).zip(&bits) {
                assert_eq!(set.contains(timestamp), bit);
                assert_eq!(outside.iter().any(|part| part.contains(timestamp)), !bit);
            }
            assert!(set.0.is_sorted_by(|a, b| a.to + 1 < b.from));
        }
    }
}
