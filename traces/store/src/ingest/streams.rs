//! Totals of stream borrows, and the peak number of concurrent borrows.

use std::collections::BTreeMap;

use thunkscope_recorder::{BorrowInfo, Record, SpanKind};

use crate::{DurationSum, StreamTotals};

#[derive(Default)]
pub(super) struct StreamAccumulator {
    /// By device and packed borrow.
    uses: BTreeMap<(u16, u64), StreamTotals>,
    overlaps: BTreeMap<u16, OverlapTracker>,
}

impl StreamAccumulator {
    /// Adds the span of a borrow, or of the wait for one.
    pub fn add_span(&mut self, record: &Record, ns: f64) {
        let Some(borrow) = BorrowInfo::unpack(record.arg) else {
            return;
        };
        let totals = (self.uses.entry((record.device, borrow.pack()))).or_insert(StreamTotals {
            device: record.device,
            stream: borrow.stream,
            priority: borrow.priority,
            purpose: borrow.purpose,
            held: DurationSum::default(),
            waited: DurationSum::default(),
        });
        if record.kind == SpanKind::StreamWait as u8 {
            totals.waited.add_span(ns);
        } else {
            totals.held.add_span(ns);
            let overlap = self.overlaps.entry(record.device).or_default();
            overlap.add_interval(record.start, record.end);
        }
    }

    /// Updates the peak with the number of borrows that have not ended.
    pub fn observe_borrowed_count(&mut self, device: u16, borrowed_count: u32) {
        let overlap = self.overlaps.entry(device).or_default();
        overlap.peak = overlap.peak.max(borrowed_count);
    }

    pub fn get_totals(&self) -> Vec<StreamTotals> {
        self.uses.values().copied().collect()
    }

    pub fn get_peak(&self, device: u16) -> u32 {
        self.overlaps.get(&device).map_or(0, |overlap| overlap.peak)
    }
}

/// The maximum overlap among intervals that arrive in order of end time.
#[derive(Default)]
struct OverlapTracker {
    /// End times, each with the number of intervals known to cover it. A future interval that
    /// covers an earlier end also covers the later ones, so only ends with decreasing counts are
    /// retained.
    ends: Vec<(u64, u32)>,
    peak: u32,
}

impl OverlapTracker {
    fn add_interval(&mut self, start: u64, end: u64) {
        let first_overlapped = self.ends.partition_point(|&(earlier, _)| earlier <= start);
        self.ends.push((end, 0));
        self.ends[first_overlapped..]
            .iter_mut()
            .for_each(|(_, count)| *count += 1);
        if first_overlapped > 0
            && self.ends[first_overlapped - 1].1 <= self.ends[first_overlapped].1
        {
            self.ends.remove(first_overlapped - 1);
        }
        self.peak = self.peak.max(self.ends[0].1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peak_overlap_matches_brute_force() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let mut intervals: Vec<(u64, u64)> = (0..30)
                .map(|_| (rng.u64(0..300), rng.u64(1..60)))
                .map(|(start, ticks)| (start, start + ticks))
                .collect();
            intervals.sort_by_key(|&(_, end)| end);
            let mut overlap = OverlapTracker::default();
            intervals
                .iter()
                .for_each(|&(start, end)| overlap.add_interval(start, end));
            let overlap_at = |t| {
                intervals
                    .iter()
                    .filter(|&&(start, end)| (start..end).contains(&t))
                    .count()
            };
            assert_eq!(Some(overlap.peak as usize), (0..360).map(overlap_at).max());
            assert!(overlap.ends.len() <= overlap.peak as usize);
        }
    }
}
