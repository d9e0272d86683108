//! The writing end of a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use crate::Record;
use crate::collector::CollectorState;
use crate::reader::RecorderState;
use crate::ring::{MAX_OVERRUN_RECORDS, RingBuffer, WriteCursor};

/// The writing end of a ring. A full ring is drained by its writer, so no record is ever lost.
pub struct ThreadBuffer {
    pub(crate) ring: Arc<RingBuffer>,
    pub(crate) collector: Arc<CollectorState>,
    /// The recorder that currently reads the ring.
    pub(crate) owner: Arc<Mutex<Arc<RecorderState>>>,
}

/// Names a buffer for [`crate::Recorder::adopt_buffer`], while another thread holds its writing end.
pub struct BufferHandle {
    pub(crate) ring: Arc<RingBuffer>,
    pub(crate) owner: Arc<Mutex<Arc<RecorderState>>>,
}

impl ThreadBuffer {
    pub fn create_handle(&self) -> BufferHandle {
        BufferHandle {
            ring: Arc::clone(&self.ring),
            owner: Arc::clone(&self.owner),
        }
    }

    /// Writes into the slack past the limit before it refills, so that a caller that times its work
    /// can refill between two spans, with [`Self::make_room`].
    #[inline]
    pub fn push(&mut self, record: Record) {
        if self.is_past_limit(MAX_OVERRUN_RECORDS / 2) {
            self.advance_limit();
        }
        let cursor = &self.ring.cursor;
        let next = cursor.next.load(Ordering::Relaxed);
        // SAFETY: `next` is less than `SLACK` past the limit, so it is inside the ring and not the reader's.
        unsafe { next.write(record) };
        cursor.next.store(next.wrapping_add(1), Ordering::Release);
    }

    #[inline]
    fn is_past_limit(&self, margin: usize) -> bool {
        let cursor = &self.ring.cursor;
        let limit = cursor.limit.load(Ordering::Relaxed);
        cursor.next.load(Ordering::Relaxed) >= limit.wrapping_add(margin)
    }

    /// Brings `next` below the limit, by moving either. Returns whether that took a refill, which can
    /// wake the collector, fault pages in and drain the ring: the next span must start after it.
    #[inline]
    pub fn ensure_capacity(&mut self) -> bool {
        let needs_refill = self.is_past_limit(0);
        if needs_refill {
            self.advance_limit();
        }
        needs_refill
    }

    /// Moves the limit ahead; `next` may move too.
    #[cold]
    pub fn advance_limit(&mut self) {
        let owner = self.owner.lock();
        self.collector.wake_thread();
        while !self.ring.open_window() {
            owner.drain();
        }
    }

    /// The cursor through which generated code writes to this buffer.
    pub fn cursor(&mut self) -> *const WriteCursor {
        &self.ring.cursor
    }
}
