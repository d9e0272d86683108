//! One infeed or outfeed queue: a FIFO with at most one transfer in flight.

use std::collections::VecDeque;
use std::task::Waker;

use thunkscope_model::ThunkId;
use thunkscope_recorder::{QueueState, Transfer};

use crate::sync::{Mutex, Waiters};
use crate::transfer::{PayloadBytes, QueueEntry, TransferError};

/// The limit on the free list of payload buffers, which makes the steady state allocation-free.
const MAX_FREE_BYTES: usize = 64 << 20;
const MAX_FREE_BUFFERS: usize = 4096;

/// The transfers for one target thunk. Each subqueue has its own capacity, so it cannot block the
/// others.
struct Subqueue {
    target_thunk: Option<ThunkId>,
    entries: VecDeque<(u64, QueueEntry)>,
}

#[derive(Default)]
struct QueueInner {
    subqueues: Vec<Subqueue>,
    totals: QueueState,
    next_number: u64,
    has_in_flight: bool,
    /// Incremented each time the host endpoints are closed.
    generation: u64,
    free_buffers: Vec<PayloadBytes>,
    free_bytes: usize,
    producers: Waiters,
    consumers: Waiters,
}

impl QueueInner {
    #[inline]
    fn get_subqueue(&mut self, target_thunk: Option<ThunkId>) -> &mut VecDeque<(u64, QueueEntry)> {
        let position = self
            .subqueues
            .iter()
            .position(|subqueue| subqueue.target_thunk == target_thunk)
            .unwrap_or_else(|| {
                self.subqueues.push(Subqueue {
                    target_thunk,
                    entries: VecDeque::new(),
                });
                self.subqueues.len() - 1
            });
        &mut self.subqueues[position].entries
    }

    fn allocate_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    #[inline(always)]
    fn pop(&mut self, consumer: Option<ThunkId>) -> Option<(Transfer, QueueEntry)> {
        let eligible = self.subqueues.iter_mut().filter(|subqueue| {
            subqueue.target_thunk.is_none() || subqueue.target_thunk == consumer
        });
        let oldest = eligible
            .filter_map(|subqueue| Some((subqueue.entries.front()?.0, subqueue)))
            .min_by_key(|&(number, _)| number);
        let (number, entry) = oldest?.1.entries.pop_front()?;
        self.totals.depth -= 1;
        self.totals.dequeued += 1;
        Some((
            Transfer {
                number,
                depth: self.totals.depth,
            },
            entry,
        ))
    }

    fn recycle_buffer(&mut self, bytes: &mut PayloadBytes) {
        if !bytes.spilled() {
            return;
        }
        let is_within_limits = self.free_bytes + bytes.capacity() <= MAX_FREE_BYTES
            && self.free_buffers.len() < MAX_FREE_BUFFERS;
        if is_within_limits || self.free_buffers.is_empty() {
            bytes.clear();
            self.free_bytes += bytes.capacity();
            self.free_buffers.push(std::mem::take(bytes));
        }
    }

    fn take_free_buffer(&mut self) -> Option<PayloadBytes> {
        let bytes = self.free_buffers.pop()?;
        self.free_bytes -= bytes.capacity();
        Some(bytes)
    }
}

/// Aligned to prevent false sharing between its lock and read-only data.
#[repr(align(128))]
pub(crate) struct TransferQueue {
    capacity: Option<usize>,
    /// With a single consumer, the in-flight transfer need not be tracked.
    has_single_consumer: bool,
    state: Mutex<QueueInner>,
}

impl TransferQueue {
    pub(crate) fn new(capacity: Option<usize>, has_single_consumer: bool) -> Self {
        Self {
            capacity,
            has_single_consumer,
            state: Mutex::default(),
        }
    }

    fn is_full(&self, state: &mut QueueInner, target_thunk: Option<ThunkId>) -> bool {
        self.capacity
            .is_some_and(|capacity| state.get_subqueue(target_thunk).len() >= capacity)
    }

    /// Host side: moves `entry` into the queue and leaves an empty one in its place. Returns `None`
    /// if the queue is full, and fails if it was closed since `generation`.
    #[inline]
    pub(crate) fn try_push(
        &self,
        entry: &mut QueueEntry,
        generation: u64,
    ) -> Result<Option<Transfer>, TransferError> {
        let target_thunk = entry.is_targeted.then_some(entry.layout_thunk);
        let mut state = self.state.lock_with_backoff();
        if state.generation != generation {
            return Err(TransferError::Closed);
        }
        if self.is_full(&mut state, target_thunk) {
            return Ok(None);
        }
        let (transfer, consumers) = Self::push(&mut state, target_thunk, entry);
        drop(state);
        consumers.wake();
        Ok(Some(transfer))
    }

    #[inline(always)]
    fn push(
        state: &mut QueueInner,
        target_thunk: Option<ThunkId>,
        entry: &mut QueueEntry,
    ) -> (Transfer, Waiters) {
        let number = state.allocate_number();
        let is_large = entry.bytes.spilled();
        state
            .get_subqueue(target_thunk)
            .push_back((number, std::mem::take(entry)));
        if is_large && let Some(free_buffer) = state.take_free_buffer() {
            entry.bytes = free_buffer;
        }
        state.totals.depth += 1;
        state.totals.enqueued += 1;
        (
            Transfer {
                number,
                depth: state.totals.depth,
            },
            state.consumers.take(),
        )
    }

    /// Program side: like [`Self::try_push`], and returns the enqueued transfer. Without a drainer
    /// the queue is never full: a transfer is dequeued immediately, and returned too.
    pub(crate) fn poll_push(
        &self,
        entry: &mut QueueEntry,
        waker: Option<&Waker>,
    ) -> Option<(Transfer, Option<Transfer>)> {
        let mut state = self.state.lock_with_backoff();
        let has_reader = state.totals.host_endpoint_count > 0;
        if has_reader && self.is_full(&mut state, None) {
            state.producers.register_waker(waker);
            return None;
        }
        let (enqueued, consumers) = Self::push(&mut state, None, entry);
        let drained = if has_reader { None } else { state.pop(None) };
        let dequeued = drained.map(|(transfer, mut drained)| {
            state.recycle_buffer(&mut drained.bytes);
            transfer
        });
        drop(state);
        consumers.wake();
        Some((enqueued, dequeued))
    }

    /// Whether the program could enqueue without blocking, with or without a drainer.
    pub(crate) fn has_capacity(&self) -> bool {
        let mut state = self.state.lock();
        state.totals.host_endpoint_count == 0 || !self.is_full(&mut state, None)
    }

    pub(crate) fn poll_capacity(
        &self,
        target_thunk: Option<ThunkId>,
        waker: Option<&Waker>,
    ) -> bool {
        let mut state = self.state.lock();
        let full = self.is_full(&mut state, target_thunk);
        if full {
            state.producers.register_waker(waker);
        }
        !full
    }

    pub(crate) fn poll_nonempty(&self, waker: Option<&Waker>) -> bool {
        let mut state = self.state.lock_with_backoff();
        let ready = state.totals.depth > 0 && !state.has_in_flight;
        if !ready {
            state.consumers.register_waker(waker);
        }
        ready
    }

    /// Dequeues the oldest transfer available to `consumer`, unless there is none or another is in
    /// flight.
    #[inline]
    pub(crate) fn poll_pop(
        &self,
        consumer: Option<ThunkId>,
        waker: Option<&Waker>,
    ) -> Option<InFlightTransfer<'_>> {
        let mut state = self.state.lock_with_backoff();
        let popped = if state.has_in_flight {
            None
        } else {
            state.pop(consumer)
        };
        let Some((transfer, entry)) = popped else {
            state.consumers.register_waker(waker);
            return None;
        };
        state.has_in_flight = !self.has_single_consumer;
        let producers = state.producers.take();
        drop(state);
        producers.wake();
        Some(InFlightTransfer {
            queue: self,
            transfer,
            entry,
        })
    }

    /// Counts a transfer that reaches its consumer without being stored. Returns it as enqueued and
    /// as dequeued.
    pub(crate) fn count_direct_transfer(&self) -> [Transfer; 2] {
        let mut state = self.state.lock();
        state.totals.enqueued += 1;
        state.totals.dequeued += 1;
        let (number, depth) = (state.allocate_number(), state.totals.depth);
        [depth + 1, depth].map(|depth| Transfer { number, depth })
    }

    /// Allocates the number of a transfer that is rejected without being enqueued.
    pub(crate) fn allocate_number(&self) -> u64 {
        self.state.lock().allocate_number()
    }

    pub(crate) fn get_totals(&self) -> QueueState {
        self.state.lock().totals.clone()
    }

    /// Numbers and counts transfers from zero again. The queue must be empty.
    pub(crate) fn reset_counts(&self) {
        let mut state = self.state.lock();
        (state.totals.enqueued, state.totals.dequeued) = (0, 0);
        state.next_number = 0;
    }

    /// Registers a feeder or drainer, and returns its generation.
    pub(crate) fn attach_endpoint(&self) -> u64 {
        let mut state = self.state.lock();
        state.totals.host_endpoint_count += 1;
        state.generation
    }

    pub(crate) fn detach_endpoint(&self) {
        self.update_and_wake(|state| state.totals.host_endpoint_count -= 1);
    }

    /// Closes the current host endpoints.
    pub(crate) fn close(&self) {
        self.update_and_wake(|state| state.generation += 1);
    }

    pub(crate) fn is_closed_since(&self, generation: u64) -> bool {
        self.state.lock().generation != generation
    }

    /// Drops all queued transfers.
    pub(crate) fn clear(&self) {
        drop(self.update_and_wake(|state| {
            state.totals.depth = 0;
            std::mem::take(&mut state.subqueues)
        }));
    }

    fn update_and_wake<T>(&self, update: impl FnOnce(&mut QueueInner) -> T) -> T {
        let mut state = self.state.lock();
        let result = update(&mut state);
        let waiters = [state.producers.take(), state.consumers.take()];
        drop(state);
        waiters.into_iter().for_each(Waiters::wake);
        result
    }
}

/// Guard for the in-flight transfer. Dropping it unblocks the next dequeue.
pub(crate) struct InFlightTransfer<'a> {
    queue: &'a TransferQueue,
    pub(crate) transfer: Transfer,
    pub(crate) entry: QueueEntry,
}

impl Drop for InFlightTransfer<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.queue.has_single_consumer && !self.entry.bytes.spilled() {
            return;
        }
        let mut state = self.queue.state.lock_with_backoff();
        state.has_in_flight = false;
        state.recycle_buffer(&mut self.entry.bytes);
        let consumers = state.consumers.take();
        drop(state);
        consumers.wake();
    }
}
