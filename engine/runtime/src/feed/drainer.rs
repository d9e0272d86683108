//! The host's endpoint of an outfeed.

use std::sync::Arc;
use std::time::Instant;

use thunkscope_model::OUTFEED;
use thunkscope_recorder::{SpanKind, WaitCause};

use super::OutfeedTransfer;
use super::endpoint::HostEndpoint;
use crate::leaves::get_transfer_shapes;
use crate::queue::TransferQueue;
use crate::shared::SessionState;
use crate::transfer::TransferError;
use crate::{Error, arrays};

/// Receives transfers from a device's outfeed.
pub struct Drainer {
    endpoint: HostEndpoint,
}

impl Drainer {
    pub(crate) fn new(shared: &Arc<SessionState>, device: u16) -> Result<Self, Error> {
        Ok(Self {
            endpoint: HostEndpoint::new(shared, device, OUTFEED, "drainer")?,
        })
    }

    /// A receive that is still waiting at `deadline` fails with [`TransferError::TimedOut`].
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.endpoint.deadline = deadline;
    }

    /// Waits for the next transfer. Fails with [`TransferError::Closed`] once the outfeed has been
    /// closed, or the session dropped, and nothing is left in it.
    pub fn receive(&mut self) -> Result<OutfeedTransfer, TransferError> {
        self.endpoint.advance_timestamp();
        loop {
            if !self.endpoint.get_queue().poll_nonempty(None) {
                self.endpoint.wait_on_queue(
                    WaitCause::EmptyQueue { queue: OUTFEED },
                    TransferQueue::poll_nonempty,
                )?;
            }
            let received = self.endpoint.try_transfer(SpanKind::Dequeue, |endpoint| {
                let Some(mut delivery) = endpoint.get_queue().poll_pop(None, None) else {
                    return Ok(None);
                };
                delivery.entry.materialize_payload()?;
                let thunk = delivery.entry.layout_thunk;
                let shapes =
                    get_transfer_shapes(&endpoint.shared.executable.program, thunk, OUTFEED);
                let leaves = arrays::decode_literals(shapes, &delivery.entry.bytes);
                Ok(Some((delivery.transfer, OutfeedTransfer { thunk, leaves })))
            })?;
            if let Some(transfer) = received {
                return Ok(transfer);
            }
        }
    }
}
