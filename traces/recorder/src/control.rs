//! The interface through which a dashboard reads the live state and controls a run.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use thunkscope_model::{IndexVec, QueueId, ThunkId, ValueId};
use ts_rs::TS;

use crate::BorrowInfo;

/// The state that finished spans do not show. Times are raw ticks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LiveState {
    pub ticks: u64,
    pub paused: Option<Pause>,
    pub devices: Vec<DeviceState>,
}

/// The run is paused before `thunk`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct Pause {
    pub thunk: ThunkId,
    pub device: u16,
    /// The breakpoint that caused the pause, if any.
    pub breakpoint: Option<Breakpoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceState {
    /// Thunks that have started and not ended, outermost first, with their start.
    pub open: Vec<(ThunkId, u64)>,
    pub waits: Vec<Wait>,
    /// Totals over all runs so far; see [`crate::ThunkInfo::counters`].
    pub counters: Vec<u64>,
    pub queues: IndexVec<QueueId, QueueState>,
    /// The streams that are currently borrowed.
    pub streams: Vec<HeldStream>,
    /// The number of thunks that are ready and waiting for a worker.
    #[serde(rename = "ready")]
    pub ready_count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// `None` for a run that waits for its main stream, or a feeder or drainer.
    pub thunk: Option<ThunkId>,
    pub since: u64,
    pub cause: WaitCause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(tag = "on", rename_all = "kebab-case")]
pub enum WaitCause {
    EmptyQueue {
        queue: QueueId,
    },
    FullQueue {
        queue: QueueId,
    },
    Stream,
    Ranks {
        arrived: Vec<u16>,
        missing: Vec<u16>,
    },
    /// An `async-done` waits for the work of `start`.
    Async {
        start: ThunkId,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueState {
    pub depth: u32,
    pub enqueued: u64,
    pub dequeued: u64,
    /// Feeders of the infeed, or drainers of the outfeed, that have not finished.
    #[serde(rename = "host_ends")]
    pub host_endpoint_count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldStream {
    pub borrow: BorrowInfo,
    pub thunk: Option<ThunkId>,
    pub since: u64,
    /// The number of unfinished work items on the stream.
    pub pending: u32,
}

/// Pauses before `thunk`, or, with `branch`, when that conditional has chosen that branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct Breakpoint {
    pub thunk: ThunkId,
    pub branch: Option<u32>,
}

/// A summary of a value's current contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct BufferSummary {
    pub shape: String,
    /// Over the elements that are not NaN, as text because JSON has no infinity.
    pub min: Option<String>,
    pub max: Option<String>,
    #[ts(type = "number")]
    pub nan_count: u64,
    /// The first elements, in logical order.
    pub first: Vec<String>,
}

/// Why a request failed, with a user-facing message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControlError {
    /// The request is invalid, or invalid in the current state.
    Rejected(String),
    /// The queue stayed full or empty until the timeout.
    TimedOut,
}

impl std::fmt::Display for ControlError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rejected(reason) => f.write_str(reason),
            Self::TimedOut => f.write_str("the queue operation timed out"),
        }
    }
}

impl std::error::Error for ControlError {}

/// Controls a program across its repeats. Only `send_infeed` and `receive_outfeed` block.
pub trait Control: Send + Sync {
    /// Pauses before the next thunk, or at the next back edge of a loop that has no spans inside.
    fn pause(&self);
    /// Lets one more thunk start, then pauses.
    fn step(&self);
    fn resume(&self);
    /// Ends this run and all repeats.
    fn stop(&self);
    fn breakpoints(&self) -> Vec<Breakpoint>;
    fn set_breakpoints(&self, breakpoints: Vec<Breakpoint>) -> Result<(), ControlError>;
    /// The built-in feeder's rate in transfers per second; `None` is unlimited.
    fn infeed_rate(&self) -> Option<f64>;
    fn set_infeed_rate(&self, per_second: Option<f64>) -> Result<(), ControlError>;
    /// Rejected unless the run is paused.
    fn inspect_buffer(&self, device: u16, value: ValueId) -> Result<BufferSummary, ControlError>;
    /// Adds one transfer to the infeed: an `.npz` file's bytes, holding `leaf0`, `leaf1`, ...
    fn send_infeed(&self, device: u16, npz: &[u8], timeout: Duration) -> Result<(), ControlError>;
    /// Dequeues one transfer from the outfeed, in the same format.
    fn receive_outfeed(&self, device: u16, timeout: Duration) -> Result<Vec<u8>, ControlError>;
}

impl Wait {
    /// False for a feeder that waits for capacity, or a drainer that waits for a transfer.
    pub fn blocks_program(&self) -> bool {
        self.thunk.is_some() || self.cause == WaitCause::Stream
    }
}

/// What can end a thunk's wait on a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueWaitOutlook {
    /// A feeder or a drainer must make progress.
    DependsOnHost,
    /// An outfeed with no drainer discards its transfers.
    EndsByItself,
    /// An infeed with no feeder stays empty.
    NeverEnds,
}

impl WaitCause {
    /// Returns `None` unless this is a wait on a queue. `count_endpoints` gives the number of
    /// feeders or drainers that a queue has.
    pub fn predict_queue_wait(
        &self,
        count_endpoints: impl FnOnce(QueueId) -> u32,
    ) -> Option<QueueWaitOutlook> {
        let (queue, without_host) = match *self {
            Self::EmptyQueue { queue } => (queue, QueueWaitOutlook::NeverEnds),
            Self::FullQueue { queue } => (queue, QueueWaitOutlook::EndsByItself),
            _ => return None,
        };
        Some(match count_endpoints(queue) {
            0 => without_host,
            _ => QueueWaitOutlook::DependsOnHost,
        })
    }
}
