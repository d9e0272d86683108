//! The code shared by feeders and drainers. Each borrows a stream during a transfer, and holds none
//! while it waits.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Instant;

use thunkscope_model::{INFEED, QueueId};
use thunkscope_recorder::{
    NO_THUNK, Priority, Record, SpanKind, StreamPurpose, SubjectId, ThreadBuffer, Transfer, Wait,
    WaitCause, clock,
};

use crate::queue::TransferQueue;
use crate::shared::SessionState;
use crate::transfer::TransferError;
use crate::waits::{HostActivity, Waiter, block_on};
use crate::{Error, Stream, StreamRequest};

pub(super) struct HostEndpoint {
    pub(super) shared: Arc<SessionState>,
    pub(super) device: u16,
    pub(super) queue: QueueId,
    pub(super) generation: u64,
    activity: Arc<HostActivity>,
    thread_buffer: Option<ThreadBuffer>,
    /// In use during a transfer, and parked otherwise.
    stream: Option<Stream>,
    pub(super) deadline: Option<Instant>,
    /// The last reading of the clock, or zero when nothing is traced.
    timestamp: u64,
}

impl HostEndpoint {
    pub(super) fn new(
        shared: &Arc<SessionState>,
        device: u16,
        queue: QueueId,
        role: &str,
    ) -> Result<Self, Error> {
        let state = shared.get_device(device)?;
        let recorder = shared
            .recorder
            .upgrade()
            .filter(|_| shared.executable.options.traced);
        let free_buffer = state.free_thread_buffers[queue.index()]
            .lock()
            .pop()
            .map(Ok);
        let thread_buffer = free_buffer
            .or_else(|| {
                recorder.map(|recorder| recorder.register_thread(&format!("{role} {device}")))
            })
            .transpose()?;
        let activity = Arc::<HostActivity>::default();
        state.host_endpoints.lock().push(Arc::clone(&activity));
        let generation = state.get_queue(queue).attach_endpoint();
        Ok(Self {
            shared: Arc::clone(shared),
            device,
            queue,
            generation,
            activity,
            thread_buffer,
            stream: None,
            deadline: None,
            timestamp: 0,
        })
    }

    #[inline]
    pub(super) fn get_queue(&self) -> &TransferQueue {
        self.shared.devices[usize::from(self.device)].get_queue(self.queue)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.shared.closed.load(Ordering::SeqCst)
            || self.get_queue().is_closed_since(self.generation)
    }

    /// Updates `timestamp` from the clock, and returns its previous value.
    #[inline]
    pub(super) fn advance_timestamp(&mut self) -> u64 {
        std::mem::replace(
            &mut self.timestamp,
            if self.thread_buffer.is_some() {
                clock::now()
            } else {
                0
            },
        )
    }

    #[inline]
    fn record_span(&mut self, kind: SpanKind, subject: impl SubjectId, start: u64, arg: u64) {
        if let Some(thread_buffer) = &mut self.thread_buffer {
            thread_buffer.push(Record::new(
                kind,
                subject,
                self.device,
                start,
                self.timestamp,
                arg,
            ));
        }
    }

    fn wait_until<T>(
        &self,
        cause: WaitCause,
        poll: impl FnMut(Option<&Waker>) -> Option<Result<T, TransferError>>,
    ) -> Result<T, TransferError> {
        let waiter = Waiter {
            device: self.device,
            on_host: true,
            wait: Wait {
                thunk: None,
                since: clock::now(),
                cause,
            },
        };
        block_on(
            &self.activity,
            self.deadline,
            self.shared.waits.wait_until(waiter, poll),
        )
        .ok_or(TransferError::TimedOut)?
    }

    pub(super) fn wait_on_queue(
        &mut self,
        cause: WaitCause,
        poll_ready: impl Fn(&TransferQueue, Option<&Waker>) -> bool,
    ) -> Result<(), TransferError> {
        let wait_result =
            self.wait_until(cause, |waker| match poll_ready(self.get_queue(), waker) {
                true => Some(Ok(())),
                // Poll again after the close, since the last transfer may have been enqueued just
                // before it.
                false => self.is_closed().then(|| {
                    if poll_ready(self.get_queue(), None) {
                        Ok(())
                    } else {
                        Err(TransferError::Closed)
                    }
                }),
            });
        let start = self.advance_timestamp();
        self.record_span(SpanKind::HostWait, self.queue, start, 0);
        wait_result
    }

    /// Runs `attempt` on a borrowed stream. If it moves a transfer, records the spans of the
    /// transfer and of the borrow.
    #[inline]
    pub(super) fn try_transfer<T>(
        &mut self,
        kind: SpanKind,
        attempt: impl FnOnce(&Self) -> Result<Option<(Transfer, T)>, TransferError>,
    ) -> Result<Option<T>, TransferError> {
        match &self.stream {
            Some(stream) => stream.unpark(self.timestamp),
            None => self.stream = self.borrow_stream()?,
        }
        let transfer_result = attempt(self);
        if let Ok(Some((transfer, _))) = &transfer_result {
            let start = self.advance_timestamp();
            self.record_span(kind, self.queue, start, transfer.pack());
            if let Some(stream) = &self.stream {
                self.record_span(
                    SpanKind::StreamBorrow,
                    NO_THUNK,
                    start,
                    stream.held.borrow.pack(),
                );
            }
        }
        if !self.stream.as_mut().is_some_and(Stream::park) {
            self.stream = None;
        }
        Ok(transfer_result?.map(|(_, result)| result))
    }

    fn borrow_stream(&mut self) -> Result<Option<Stream>, TransferError> {
        let purpose = match self.queue {
            INFEED => StreamPurpose::Feeder,
            _ => StreamPurpose::Drainer,
        };
        let Some(pool) = &self.shared.options.borrower else {
            return Ok(None);
        };
        let request = StreamRequest {
            device: self.device,
            priority: Priority::Default,
            purpose,
            thunk: None,
        };
        if let Some(stream) =
            pool.poll_borrow(self.shared.session_id, request, self.timestamp, None)
        {
            return Ok(Some(stream));
        }
        let stream = self.wait_until(WaitCause::Stream, |waker| {
            let stream = pool.poll_borrow(self.shared.session_id, request, clock::now(), waker);
            // A drainer must still receive the transfers that were queued before the close.
            stream.map(Ok).or_else(|| {
                (purpose == StreamPurpose::Feeder && self.is_closed())
                    .then_some(Err(TransferError::Closed))
            })
        })?;
        let start = self.advance_timestamp();
        self.record_span(
            SpanKind::StreamWait,
            NO_THUNK,
            start,
            stream.held.borrow.pack(),
        );
        Ok(Some(stream))
    }
}

impl Drop for HostEndpoint {
    fn drop(&mut self) {
        self.get_queue().detach_endpoint();
        let state = &self.shared.devices[usize::from(self.device)];
        state
            .host_endpoints
            .lock()
            .retain(|host| !Arc::ptr_eq(host, &self.activity));
        state.free_thread_buffers[self.queue.index()]
            .lock()
            .extend(self.thread_buffer.take());
    }
}
