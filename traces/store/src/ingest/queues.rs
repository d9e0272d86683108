//! One queue on one device: its depth, copy times and queue latency.

use thunkscope_model::{Direction, QueueId, QueueInfo, ThunkId};
use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::{LaneId, QueueState, Record, SpanKind, Transfer};

use super::transfer_log::{CopyTicks, TransferLog};
use crate::{QueueTotals, RejectedTransfer};

const MAX_REJECTED: usize = 64;

pub(super) struct QueueAccumulator {
    pub totals: QueueTotals,
    direction: Direction,
    only_user: Option<ThunkId>,
    transfer_log: TransferLog,
    /// The number of the transfer that the program last enqueued or dequeued.
    last_program_transfer: u64,
    /// Transfers are dequeued in order, so those below this number were dequeued or dropped.
    dequeued_until: u64,
    /// The same bound, as of the last sample in which the dropped count grew.
    dropped_until: u64,
    /// The timestamps of the first and the last depth change, and the current depth.
    depth_changes: Option<(u64, u64, u32)>,
    depth_ticks: f64,
}

impl QueueAccumulator {
    pub fn new(queue: QueueId, device: u16, info: &QueueInfo) -> Self {
        Self {
            totals: QueueTotals {
                queue,
                device,
                ..QueueTotals::default()
            },
            direction: info.direction,
            only_user: match info.users[..] {
                [(thunk, _)] => Some(thunk),
                _ => None,
            },
            transfer_log: TransferLog::default(),
            last_program_transfer: 0,
            dequeued_until: 0,
            dropped_until: 0,
            depth_changes: None,
            depth_ticks: 0.0,
        }
    }

    /// Adds an enqueue or a dequeue. The two spans of one transfer may arrive in either order.
    pub fn add_transfer_span(&mut self, thread_id: LaneId, record: &Record, timebase: &Timebase) {
        let transfer = Transfer::unpack(record.arg);
        let is_enqueue = record.kind == SpanKind::Enqueue as u8;
        let ns = timebase.duration_ns(record.ticks());
        if is_enqueue {
            self.totals.enqueue.add_span(ns);
        } else {
            self.totals.dequeue.add_span(ns);
            self.dequeued_until = transfer.number + 1;
        }
        self.set_depth(record.end, transfer.depth);
        let is_program_side = is_enqueue == (self.direction == Direction::Outfeed);
        if is_program_side {
            self.last_program_transfer = transfer.number;
        }
        let thunk = self.only_user.filter(|_| is_program_side);
        let Some(tracked) = self.transfer_log.track_transfer(transfer.number) else {
            return;
        };
        tracked.thunk = tracked.thunk.or(thunk);
        let (start, end) = (record.start, record.end);
        let queue_latency = if is_enqueue {
            tracked.enqueue = Some(CopyTicks {
                thread_id,
                start,
                end,
            });
            tracked
                .dequeue
                .map(|dequeue| dequeue.start.saturating_sub(end))
        } else {
            tracked.dequeue = Some(CopyTicks {
                thread_id,
                start,
                end,
            });
            tracked
                .enqueue
                .map(|enqueue| start.saturating_sub(enqueue.end))
        };
        if let Some(ticks) = queue_latency {
            self.totals.in_queue.add_span(ticks, timebase.ns_per_tick);
            self.transfer_log.advance_head(self.dequeued_until);
        }
    }

    /// Attributes the program's last transfer to `thunk`, one of several users of the queue, whose
    /// span has just ended.
    pub fn attribute_to_thunk(&mut self, thunk: ThunkId) {
        if let Some(tracked) = self.transfer_log.get_mut(self.last_program_transfer) {
            tracked.thunk.get_or_insert(thunk);
        }
    }

    pub fn add_sample(&mut self, state: &QueueState) {
        let removed_until = state.enqueued.saturating_sub(state.depth.into());
        let dropped = removed_until.saturating_sub(state.dequeued);
        if dropped > self.totals.dropped {
            (self.totals.dropped, self.dropped_until) = (dropped, removed_until);
        }
        (self.totals.enqueued, self.totals.dequeued) = (state.enqueued, state.dequeued);
    }

    pub fn add_rejection(&mut self, transfer: RejectedTransfer) {
        self.totals.rejected_count += 1;
        if self.totals.rejected.len() < MAX_REJECTED {
            self.totals.rejected.push(transfer);
        }
    }

    pub fn set_depth(&mut self, timestamp: u64, depth: u32) {
        let (first, last, previous_depth) = self.depth_changes.unwrap_or((timestamp, timestamp, 0));
        self.depth_ticks += timestamp.saturating_sub(last) as f64 * f64::from(previous_depth);
        self.depth_changes = Some((first, last.max(timestamp), depth));
        self.totals.max_depth = self.totals.max_depth.max(depth);
    }

    pub fn compute_totals(&self, timebase: &Timebase) -> QueueTotals {
        let removed_until = self.dequeued_until.max(self.dropped_until);
        let dequeued = self.totals.dequeued.max(self.totals.dequeue.count);
        let (first, last, depth) = self.depth_changes.unwrap_or_default();
        QueueTotals {
            enqueued: self.totals.enqueued.max(self.totals.enqueue.count),
            dequeued,
            dropped: self
                .totals
                .dropped
                .max(self.dequeued_until.saturating_sub(dequeued)),
            mean_depth: match last - first {
                0 => depth.into(),
                ticks => self.depth_ticks / ticks as f64,
            },
            transfer_log: self.transfer_log.get_entries(removed_until, timebase),
            ..self.totals.clone()
        }
    }
}
