//! The durations of thunks and iterations. This is the fast path, which nearly every record takes.
//!
//! On each device a thunk has two slots: for its spans, and for its iterations. A slot has a range
//! of durations for which counting is two additions. A record outside the range goes to
//! [`DurationSlots::add_record`], which also widens the range.

use std::sync::LazyLock;

use thunkscope_model::{ProgramInfo, ThunkId, ThunkKind};
use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::{Record, SpanKind};

use crate::container::packing::get_kind_flags_and_device;
use crate::spans::Interval;
use crate::summary::{BIN_TICKS, SummaryBin};
use crate::{Histogram, Stats};

/// The maximum number of records counted in one batch.
pub(super) const MAX_BATCH_RECORDS: usize = 4096;

/// In [`SlotCounter::pending`], the count is above this bit and the ticks are below it.
const COUNT_SHIFT: u32 = 30;
const _: () = assert!(
    MAX_BATCH_RECORDS as u64 * BIN_TICKS <= 1 << COUNT_SHIFT && BIN_TICKS <= u16::MAX as u64
);

/// The bucket of each duration below [`BIN_TICKS`].
static BUCKET_TABLE: LazyLock<[u8; BIN_TICKS as usize]> = LazyLock::new(|| {
    let mut buckets = [0; BIN_TICKS as usize];
    for bucket in 0..Histogram::get_bucket_index(BIN_TICKS - 1) + 1 {
        let edge =
            |bucket| (Histogram::get_lower_bound(bucket).ceil() as usize).min(BIN_TICKS as usize);
        buckets[edge(bucket)..edge(bucket + 1)].fill(bucket as u8);
    }
    buckets
});

/// A record for the slow path: its index, and whether it has been counted.
#[derive(Clone, Copy, Default)]
pub(super) struct SlowPathEntry(u16);

impl SlowPathEntry {
    const UNCOUNTED: u16 = 1 << 15;

    pub fn index(self) -> usize {
        usize::from(self.0 & !Self::UNCOUNTED)
    }

    pub fn is_counted(self) -> bool {
        self.0 & Self::UNCOUNTED == 0
    }
}

/// The part of a slot that every record touches.
#[derive(Clone, Default)]
#[repr(align(32))]
struct SlotCounter {
    /// The packed count and ticks not yet flushed to [`DurationStats`].
    pending: u64,
    buckets: Box<[u64]>,
    first_bucket: u8,
    /// Whether the slot's records go to the slow path even when they were counted.
    needs_slow_path: bool,
    /// The range of durations that the fast path accepts.
    range_start: u16,
    range_width: u16,
    /// The index of the last pending record.
    last_index: u16,
}

#[derive(Clone)]
struct DurationStats {
    count: u64,
    ticks: u64,
    min: u64,
    max: u64,
    /// The longest duration below [`BIN_TICKS`].
    max_short: u64,
    /// The durations of at least [`BIN_TICKS`].
    long_histogram: Histogram,
    first_start: u64,
    slowest_start: u64,
    latest: Interval,
}

/// The merged durations of several slots.
#[derive(Default)]
pub(super) struct SlotTiming {
    pub stats: Stats,
    pub first_at_ns: Option<f64>,
    pub slowest_at_ns: Option<f64>,
}

/// The work that remains after the fast path has counted one batch of records.
pub(super) struct RecordBatch {
    /// The number of records consumed.
    pub len: usize,
    slow_path_entries: [SlowPathEntry; MAX_BATCH_RECORDS],
    slow_path_count: usize,
    /// The index of the first record of each slot that has a pending count.
    first_indices: [u16; MAX_BATCH_RECORDS],
    touched_slot_count: usize,
}

impl RecordBatch {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            len: 0,
            slow_path_entries: [SlowPathEntry::default(); MAX_BATCH_RECORDS],
            slow_path_count: 0,
            first_indices: [0; MAX_BATCH_RECORDS],
            touched_slot_count: 0,
        })
    }

    pub fn slow_path_entries(&self) -> &[SlowPathEntry] {
        &self.slow_path_entries[..self.slow_path_count]
    }

    /// Consumes `records` from index `len`, for as long as they are on `device` and end by
    /// `cutoff`.
    #[inline(never)]
    fn count_device_records(
        &mut self,
        records: &[Record],
        cutoff: u64,
        device: u16,
        counters: &mut [SlotCounter],
    ) {
        let buckets = &*BUCKET_TABLE;
        let (mut index, mut slow_path_count) = (self.len, self.slow_path_count);
        while let Some(record) = records.get(index)
            && record.end <= cutoff
        {
            // Zero for a thunk and one for an iteration, if it has no flags and is on this device.
            let kind = get_kind_flags_and_device(record) ^ u32::from(device) << 16;
            let ticks = record.end.wrapping_sub(record.start);
            if kind <= 1
                && let Some(counter) = counters.get_mut(record.subject as usize * 2 + kind as usize)
                && ticks.wrapping_sub(counter.range_start.into()) < counter.range_width.into()
            {
                if counter.pending == 0 {
                    std::hint::cold_path();
                    self.first_indices[self.touched_slot_count] = index as u16;
                    self.touched_slot_count += 1;
                }
                counter.pending += ticks + (1 << COUNT_SHIFT);
                counter.last_index = index as u16;
                let bucket = buckets[(ticks % BIN_TICKS) as usize];
                counter.buckets[usize::from(bucket - counter.first_bucket)] += 1;
                // Branchless: the next thunk is as unpredictable as the program's own branches.
                self.slow_path_entries[slow_path_count % MAX_BATCH_RECORDS] =
                    SlowPathEntry(index as u16);
                slow_path_count += usize::from(counter.needs_slow_path);
            } else if record.device == device {
                std::hint::cold_path();
                self.slow_path_entries[slow_path_count] =
                    SlowPathEntry(index as u16 | SlowPathEntry::UNCOUNTED);
                slow_path_count += 1;
            } else {
                break;
            }
            index += 1;
        }
        (self.len, self.slow_path_count) = (index, slow_path_count);
    }
}

pub(super) struct DurationSlots {
    slots_per_device: usize,
    counters: Vec<SlotCounter>,
    /// Allocated when a slot is first used.
    duration_stats: Vec<Option<Box<DurationStats>>>,
}

impl DurationSlots {
    pub fn new(program: &ProgramInfo) -> Self {
        let counters = program.thunks.iter().flat_map(|thunk| {
            let shares_a_queue =
                (thunk.queues.iter()).any(|&queue| program.queues[queue].users.len() > 1);
            let spans = SlotCounter {
                needs_slow_path: shares_a_queue
                    || matches!(thunk.kind, ThunkKind::While | ThunkKind::Conditional),
                ..SlotCounter::default()
            };
            [spans, SlotCounter::default()]
        });
        let counters: Vec<SlotCounter> = (0..program.devices)
            .flat_map(|_| counters.clone())
            .collect();
        Self {
            slots_per_device: 2 * program.thunks.len(),
            duration_stats: vec![None; counters.len()],
            counters,
        }
    }

    fn get_slot_index(&self, thunk: ThunkId, kind: u8, device: u16) -> usize {
        usize::from(device) * self.slots_per_device + thunk.index() * 2 + usize::from(kind)
    }

    /// Consumes up to [`MAX_BATCH_RECORDS`] records, until one ends after `cutoff`. Calls
    /// `emit_bin` for each slot with the aggregate of its counted records.
    #[inline]
    pub fn count_records(
        &mut self,
        records: &[Record],
        cutoff: u64,
        batch: &mut RecordBatch,
        mut emit_bin: impl FnMut(&Record, SummaryBin),
    ) {
        let records = &records[..records.len().min(MAX_BATCH_RECORDS)];
        (batch.len, batch.slow_path_count, batch.touched_slot_count) = (0, 0, 0);
        while let Some(next) = records.get(batch.len).filter(|next| next.end <= cutoff) {
            let first = self.get_slot_index(ThunkId::new(0), 0, next.device);
            let counters = self.counters.get_mut(first..first + self.slots_per_device);
            batch.count_device_records(records, cutoff, next.device, counters.unwrap_or_default());
        }
        for &first in &batch.first_indices[..batch.touched_slot_count] {
            let first = &records[usize::from(first)];
            let slot = self.get_slot_index(first.thunk_id(), first.kind, first.device);
            let counter = &mut self.counters[slot];
            let (pending, last) = (
                std::mem::take(&mut counter.pending),
                &records[usize::from(counter.last_index)],
            );
            let (count, ticks) = (pending >> COUNT_SHIFT, pending % (1 << COUNT_SHIFT));
            if let Some(durations) = &mut self.duration_stats[slot] {
                durations.count += count;
                durations.ticks = durations.ticks.saturating_add(ticks);
                durations.latest = Interval::new(last.start, last.end);
            }
            emit_bin(
                first,
                SummaryBin::from_span_range(first, last, count, ticks),
            );
        }
    }

    /// Counts a record that [`Self::count_records`] skipped, with a duration of `ticks`. From now
    /// on the fast path also skips this slot's records that last `threshold` or more.
    pub fn add_record(&mut self, record: &Record, ticks: u64, threshold: u64) {
        let slot = self.get_slot_index(record.thunk_id(), record.kind, record.device);
        let counter = &mut self.counters[slot];
        let durations = self.duration_stats[slot].get_or_insert_with(|| {
            Box::new(DurationStats {
                count: 0,
                ticks: 0,
                min: ticks,
                max: 0,
                max_short: 0,
                long_histogram: Histogram::default(),
                first_start: record.start,
                slowest_start: 0,
                latest: Interval::EMPTY,
            })
        });
        if ticks >= durations.max {
            (durations.max, durations.slowest_start) = (ticks, record.start);
        }
        if record.end >= durations.latest.to {
            durations.latest = Interval::new(record.start, record.end);
        }
        durations.count += 1;
        durations.ticks = durations.ticks.saturating_add(ticks);
        durations.min = durations.min.min(ticks);
        let bucket = Histogram::get_bucket_index(ticks);
        if ticks < BIN_TICKS {
            durations.max_short = durations.max_short.max(ticks);
            *counter.get_bucket_mut(bucket as u8) += 1;
        } else {
            durations.long_histogram.add(bucket as u16, 1);
        }
        if durations.min < BIN_TICKS {
            counter.range_start = durations.min as u16;
            counter.range_width = threshold
                .min(durations.max_short + 1)
                .saturating_sub(durations.min) as u16;
        }
    }

    /// The latest iteration of a loop on a device.
    pub fn get_latest_iteration(&self, loop_thunk: ThunkId, device: u16) -> Option<Interval> {
        let slot = self.get_slot_index(loop_thunk, SpanKind::Iteration as u8, device);
        self.duration_stats[slot]
            .as_ref()
            .map(|durations| durations.latest)
    }

    /// The timing of a thunk's spans or iterations, as `kind` selects, on `devices`.
    pub fn compute_timing(
        &self,
        thunk: ThunkId,
        kind: SpanKind,
        devices: std::ops::Range<u32>,
        timebase: &Timebase,
    ) -> SlotTiming {
        let mut timing = SlotTiming::default();
        for slot in devices.map(|device| self.get_slot_index(thunk, kind as u8, device as u16)) {
            let (counter, Some(durations)) = (&self.counters[slot], &self.duration_stats[slot])
            else {
                continue;
            };
            let short = (counter.first_bucket.into()..).zip(counter.buckets.iter().copied());
            let counts = short.filter(|&(_, count)| count > 0);
            let stats = Stats {
                count: durations.count,
                total_ns: timebase.duration_ns(durations.ticks),
                min_ns: timebase.duration_ns(durations.min),
                max_ns: timebase.duration_ns(durations.max),
                histogram: Histogram {
                    ns_per_tick: timebase.ns_per_tick,
                    counts: counts
                        .chain(durations.long_histogram.counts.iter().copied())
                        .collect(),
                },
            };
            if stats.max_ns >= timing.stats.max_ns {
                timing.slowest_at_ns = Some(timebase.relative_ns(durations.slowest_start));
            }
            let first_at_ns = timebase.relative_ns(durations.first_start);
            timing.first_at_ns = Some(
                timing
                    .first_at_ns
                    .map_or(first_at_ns, |earlier_ns| earlier_ns.min(first_at_ns)),
            );
            timing.stats.merge(stats);
        }
        timing
    }
}

impl SlotCounter {
    /// The count of `bucket`, growing `buckets` to include it.
    fn get_bucket_mut(&mut self, bucket: u8) -> &mut u64 {
        if self.buckets.is_empty() {
            self.first_bucket = bucket;
        }
        let covered = self.first_bucket..self.first_bucket + self.buckets.len() as u8;
        if !covered.contains(&bucket) {
            let first = covered.start.min(bucket);
            let mut buckets = vec![0; usize::from(covered.end.max(bucket + 1) - first)];
            buckets[usize::from(covered.start - first)..][..self.buckets.len()]
                .copy_from_slice(&self.buckets);
            (self.first_bucket, self.buckets) = (first, buckets.into());
        }
        &mut self.buckets[usize::from(bucket - self.first_bucket)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucket_table_matches_histogram() {
        assert!(
            (0..BIN_TICKS).all(|ticks| u32::from(BUCKET_TABLE[ticks as usize])
                == Histogram::get_bucket_index(ticks))
        );
    }
}
