//! The host's endpoint of an infeed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use thunkscope_hlo::ArrayShape;
use thunkscope_model::{INFEED, ThunkId};
use thunkscope_recorder::{SpanKind, WaitCause};

use super::endpoint::HostEndpoint;
use crate::leaves::{Leaf, Lent, format_tuple, get_transfer_shapes};
use crate::shared::SessionState;
use crate::transfer::{Completion, ExternalPayload, QueueEntry, TransferError};
use crate::{Error, arrays};

/// A thunk that dequeues from the infeed.
struct Consumer {
    thunk: ThunkId,
    /// Each leaf's shape, with its byte size in logical order.
    shapes: Vec<(ArrayShape, usize)>,
    /// Whether the thunk's buffers hold every array in logical order.
    has_logical_layout: bool,
}

impl Consumer {
    fn accepts_leaves(&self, leaves: &[Leaf]) -> bool {
        let matches_shape = |(leaf, (shape, bytes)): (&Leaf, &(ArrayShape, usize))| {
            leaf.ty == shape.ty && leaf.bytes.len() == *bytes && leaf.dims.iter().eq(&shape.dims)
        };
        leaves.len() == self.shapes.len() && leaves.iter().zip(&self.shapes).all(matches_shape)
    }
}

/// Sends transfers to a device's infeed.
pub struct Feeder {
    endpoint: HostEndpoint,
    /// In the order of the queue's users.
    consumers: Vec<Consumer>,
    target_thunk: Option<ThunkId>,
    entry: QueueEntry,
}

impl Feeder {
    pub(crate) fn new(shared: &Arc<SessionState>, device: u16) -> Result<Self, Error> {
        let program = &shared.executable.program;
        let consumer = |&(thunk, _): &(ThunkId, _)| {
            let with_byte_size =
                |shape: &ArrayShape| (shape.clone(), shape.element_count() * shape.ty.bytes());
            Consumer {
                thunk,
                shapes: get_transfer_shapes(program, thunk, INFEED)
                    .map(with_byte_size)
                    .collect(),
                has_logical_layout: get_transfer_shapes(program, thunk, INFEED)
                    .all(arrays::has_logical_layout),
            }
        };
        let users = &program.info().queues[INFEED].users;
        Ok(Self {
            endpoint: HostEndpoint::new(shared, device, INFEED, "feeder")?,
            consumers: users.iter().map(consumer).collect(),
            target_thunk: None,
            entry: QueueEntry::default(),
        })
    }

    /// Restricts later transfers to `thunk`. With `None`, any infeed thunk can consume them.
    pub fn set_target_thunk(&mut self, thunk: Option<ThunkId>) {
        self.target_thunk = thunk;
    }

    /// A send that is still waiting at `deadline` fails with [`TransferError::TimedOut`].
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.endpoint.deadline = deadline;
    }

    /// Whether the feeder has been closed, so that every send would fail.
    pub fn is_closed(&self) -> bool {
        self.endpoint.is_closed()
    }

    /// Enqueues `leaves` as one transfer, waiting while the queue is full. Returns the transfer's
    /// number.
    pub fn send(&mut self, leaves: &[Leaf]) -> Result<u64, TransferError> {
        let consumer = self.find_consumer(leaves)?;
        self.enqueue(consumer, leaves)
    }

    /// `completion` is called exactly once: when the program has taken the transfer, or with the
    /// reason why it never will.
    pub fn send_with(
        &mut self,
        leaves: &[Leaf],
        completion: impl FnOnce(Result<(), TransferError>) + Send + 'static,
    ) -> Result<u64, TransferError> {
        self.entry.completion = Completion::new(completion);
        let sent = self.send(leaves);
        if let Err(error) = &sent {
            self.entry.completion.invoke(Err(error.clone()));
        }
        sent
    }

    /// Like [`Self::send`], but the program copies directly from `transfer` unless it requires
    /// another layout.
    pub fn lend(&mut self, transfer: impl Lent + 'static) -> Result<u64, TransferError> {
        let leaves = transfer.leaves();
        let consumer = self.find_consumer(&leaves)?;
        if !self.consumers[consumer].has_logical_layout {
            return self.enqueue(consumer, &leaves);
        }
        self.entry.external = Some(Box::new(ExternalPayload::Lent(Box::new(transfer))));
        let sent = self.enqueue(consumer, &[]);
        self.entry.external = None;
        sent
    }

    /// Starts a transfer's span, and finds a consumer that accepts `leaves`. Fails immediately if
    /// there is none.
    #[inline]
    fn find_consumer(&mut self, leaves: &[Leaf]) -> Result<usize, TransferError> {
        self.endpoint.advance_timestamp();
        let accepts =
            |consumer: &Consumer| self.is_eligible(consumer) && consumer.accepts_leaves(leaves);
        let found = self.consumers.iter().position(accepts);
        found.ok_or_else(|| self.reject_transfer(leaves))
    }

    fn is_eligible(&self, consumer: &Consumer) -> bool {
        self.target_thunk
            .is_none_or(|thunk| thunk == consumer.thunk)
    }

    #[cold]
    fn reject_transfer(&self, leaves: &[Leaf]) -> TransferError {
        let (shared, number) = (
            &self.endpoint.shared,
            self.endpoint.get_queue().allocate_number(),
        );
        let actual = leaves
            .iter()
            .map(|leaf| ArrayShape::new(leaf.ty, leaf.dims));
        let users = &shared.executable.program.info().queues[INFEED].users;
        let first = self
            .consumers
            .iter()
            .position(|consumer| self.is_eligible(consumer));
        let (thunk, expected) = match first.map(|first| &users[first]) {
            Some((thunk, shapes)) => (shared.format_thunk_with_source(*thunk), shapes.clone()),
            None => ("the program".into(), "no infeed".into()),
        };
        let error = TransferError::WrongShape {
            number,
            actual: format_tuple(actual),
            expected,
            thunk,
        };
        shared.record_rejection(self.endpoint.device, number, &error);
        error
    }

    #[inline]
    fn enqueue(&mut self, consumer: usize, mut unpacked: &[Leaf]) -> Result<u64, TransferError> {
        let (consumer, entry, target_thunk) = (
            &self.consumers[consumer],
            &mut self.entry,
            self.target_thunk,
        );
        (entry.layout_thunk, entry.is_targeted) = (consumer.thunk, target_thunk.is_some());
        entry.bytes.clear();
        loop {
            let sent = self.endpoint.try_transfer(SpanKind::Enqueue, |endpoint| {
                for (leaf, (shape, _)) in std::mem::take(&mut unpacked).iter().zip(&consumer.shapes)
                {
                    match consumer.has_logical_layout {
                        true => entry.bytes.extend_from_slice_copy(leaf.bytes),
                        false => arrays::append_physical(shape, leaf.bytes, &mut entry.bytes),
                    }
                }
                if endpoint.shared.closed.load(Ordering::Relaxed) {
                    return Err(TransferError::Closed);
                }
                let enqueued = endpoint.get_queue().try_push(entry, endpoint.generation)?;
                Ok(enqueued.map(|transfer| (transfer, transfer.number)))
            })?;
            if let Some(number) = sent {
                return Ok(number);
            }
            self.endpoint
                .wait_on_queue(WaitCause::FullQueue { queue: INFEED }, |queue, waker| {
                    queue.poll_capacity(target_thunk, waker)
                })?;
        }
    }
}
