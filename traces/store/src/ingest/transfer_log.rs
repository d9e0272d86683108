//! The enqueue and dequeue of individual transfers: the first ones, and those near the queue's head
//! and tail.

use std::collections::VecDeque;

use thunkscope_model::ThunkId;
use thunkscope_recorder::LaneId;
use thunkscope_recorder::clock::Timebase;

use crate::{CopySpan, TransferLogEntry};

/// The number of entries retained from the start, on each side of the queue's head, and at its
/// tail.
const RETAINED_ENTRIES: usize = 64;
/// The maximum number of transfers tracked at once.
const MAX_TRACKED: usize = 1 << 18;

/// A copy into or out of the queue, in ticks.
#[derive(Clone, Copy)]
pub(super) struct CopyTicks {
    pub thread_id: LaneId,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TransferRecord {
    pub enqueue: Option<CopyTicks>,
    pub dequeue: Option<CopyTicks>,
    pub thunk: Option<ThunkId>,
}

#[derive(Default)]
pub(super) struct TransferLog {
    /// The first transfers evicted from `tracked`, with their numbers.
    first: Vec<(u64, TransferRecord)>,
    /// The most recently dequeued transfers, then those in the queue, numbered from
    /// `oldest_number`.
    tracked: VecDeque<TransferRecord>,
    oldest_number: u64,
}

impl TransferLog {
    /// Starts tracking transfer `number`. Returns `None` if it was already evicted.
    #[inline]
    pub fn track_transfer(&mut self, number: u64) -> Option<&mut TransferRecord> {
        // Numbers are skipped only where a recording has lost or aggregated spans.
        if number > self.oldest_number + (self.tracked.len() + RETAINED_ENTRIES) as u64 {
            self.evict_below(u64::MAX);
            self.oldest_number = number;
        }
        while self.oldest_number + self.tracked.len() as u64 <= number {
            self.tracked.push_back(TransferRecord::default());
        }
        self.evict_below((number + 1).saturating_sub(MAX_TRACKED as u64));
        self.get_mut(number)
    }

    #[inline]
    pub fn get_mut(&mut self, number: u64) -> Option<&mut TransferRecord> {
        self.tracked
            .get_mut(number.checked_sub(self.oldest_number)? as usize)
    }

    /// Evicts all but the latest of the transfers below `head`, which are no longer in the queue.
    #[inline]
    pub fn advance_head(&mut self, head: u64) {
        let end = self.oldest_number + self.tracked.len() as u64;
        self.evict_below(head.min(end).saturating_sub(RETAINED_ENTRIES as u64));
    }

    #[inline]
    fn evict_below(&mut self, number: u64) {
        while self.oldest_number < number
            && let Some(transfer) = self.tracked.pop_front()
        {
            if self.first.len() < RETAINED_ENTRIES {
                self.first.push((self.oldest_number, transfer));
            }
            self.oldest_number += 1;
        }
    }

    /// A transfer below `removed_until` that was never dequeued is reported as dropped.
    pub fn get_entries(&self, removed_until: u64, timebase: &Timebase) -> Vec<TransferLogEntry> {
        let head = self.tracked.len().min(2 * RETAINED_ENTRIES);
        let tail = self
            .tracked
            .len()
            .saturating_sub(RETAINED_ENTRIES)
            .max(head);
        let retained = (0..head).chain(tail..self.tracked.len());
        let retained =
            retained.map(|index| (self.oldest_number + index as u64, self.tracked[index]));
        let to_copy_span = |copy: CopyTicks| CopySpan {
            thread_id: copy.thread_id,
            start_ns: timebase.relative_ns(copy.start),
            end_ns: timebase.relative_ns(copy.end),
        };
        (self.first.iter().copied().chain(retained))
            .filter(|(_, transfer)| transfer.enqueue.is_some() || transfer.dequeue.is_some())
            .map(|(number, transfer)| TransferLogEntry {
                number,
                enqueue: transfer.enqueue.map(to_copy_span),
                dequeue: transfer.dequeue.map(to_copy_span),
                dropped: transfer.dequeue.is_none() && number < removed_until,
                thunk: transfer.thunk,
            })
            .collect()
    }
}
