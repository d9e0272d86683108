//! One transfer in a queue: its payload, completion callback and errors.

use smallvec::SmallVec;
use thunkscope_backend::PendingDownload;
use thunkscope_model::ThunkId;

use crate::Lent;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransferError {
    #[error("infeed transfer {number} is {actual}, but {thunk} takes {expected}")]
    WrongShape {
        number: u64,
        actual: String,
        expected: String,
        thunk: String,
    },
    #[error("the transfer was dropped before the program took it")]
    Abandoned,
    #[error("the queue was closed")]
    Closed,
    #[error("the queue operation timed out")]
    TimedOut,
    #[error(transparent)]
    Device(#[from] crate::DeviceError),
}

type Callback = Box<dyn FnOnce(Result<(), TransferError>) + Send>;

/// A callback that is invoked exactly once, and never under a queue's lock: with the outcome, or
/// with `Abandoned` on drop.
#[derive(Default)]
pub(crate) struct Completion(Option<Callback>);

impl Completion {
    pub(crate) fn new(callback: impl FnOnce(Result<(), TransferError>) + Send + 'static) -> Self {
        Self(Some(Box::new(callback)))
    }

    pub(crate) fn invoke(&mut self, outcome: Result<(), TransferError>) {
        if let Some(callback) = self.0.take() {
            callback(outcome);
        }
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.invoke(Err(TransferError::Abandoned));
        }
    }
}

/// A few scalars are stored inline in the queue, which saves producer and consumer a cache miss
/// each.
pub(crate) type PayloadBytes = SmallVec<u8, 32>;

/// A transfer's leaves, while they are stored outside [`QueueEntry::bytes`].
pub(crate) enum ExternalPayload {
    /// Being copied from an accelerator.
    Downloading(Box<dyn PendingDownload>),
    /// Still in the sender's memory, in the layouts that the program requires.
    Lent(Box<dyn Lent>),
}

/// A whole tuple, which is enqueued and dequeued atomically.
#[derive(Default)]
pub(crate) struct QueueEntry {
    /// The thunk whose shapes and layouts the payload has.
    pub(crate) layout_thunk: ThunkId,
    /// Whether only `layout_thunk` may dequeue it.
    pub(crate) is_targeted: bool,
    /// The concatenated leaves.
    pub(crate) bytes: PayloadBytes,
    pub(crate) external: Option<Box<ExternalPayload>>,
    pub(crate) completion: Completion,
}

impl QueueEntry {
    /// Copies an external payload into `bytes`.
    pub(crate) fn materialize_payload(&mut self) -> Result<(), TransferError> {
        let Some(external) = self.external.take() else {
            return Ok(());
        };
        let mut bytes = std::mem::take(&mut self.bytes).into_vec();
        match *external {
            ExternalPayload::Downloading(download) => download.append_to(&mut bytes)?,
            ExternalPayload::Lent(lent) => {
                (lent.leaves().iter()).for_each(|leaf| bytes.extend_from_slice(leaf.bytes));
            }
        }
        self.bytes = bytes.into();
        Ok(())
    }
}
