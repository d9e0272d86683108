//! The low-frequency messages of a run, which may contain text.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thunkscope_model::{ModuleUsage, QueueId, SampledProfile, ThunkId};
use ts_rs::TS;

use crate::clock::Timebase;
use crate::{LaneId, LiveState, ResultComparison};

/// Where a run's inputs came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct InputOrigin {
    /// A user-facing label: `inputs.npz`, `XLA's snapshot`, `seeded values`.
    pub label: String,
    /// Whether the inputs are synthetic. Every view and export must say so when they are.
    #[serde(rename = "made_up")]
    pub is_synthetic: bool,
}

/// How a program is being run; the same for all of its repeats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSetup {
    pub timebase: Timebase,
    /// `cpu`, or `cuda:0` and the GPU's model name.
    pub device: String,
    /// Thunks have [`crate::SpanKind::DeviceExecution`] spans, which hold their real times.
    pub device_timed: bool,
    pub workers: u32,
    pub inputs: InputOrigin,
    /// Thunks inside small loops have spans.
    pub open_loops: bool,
    /// With this off there are no records, only events and counters.
    pub traced: bool,
    pub queue_capacity: Option<u32>,
    pub max_streams: Option<u32>,
    /// Reading, lowering, compiling, and reading or seeding the inputs.
    pub load_s: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Outcome {
    Done,
    Failed {
        message: String,
        thunk: Option<ThunkId>,
    },
    /// Nothing can unblock the run; the message lists each waiter and what it waited for.
    Deadlocked {
        message: String,
        thunk: Option<ThunkId>,
    },
    /// The message names what was still open.
    TimedOut {
        message: String,
        thunk: Option<ThunkId>,
    },
    Stopped {
        message: String,
        thunk: Option<ThunkId>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// Precedes every record of the thread. Names are like `worker 0` and `feeder 0`.
    #[serde(rename = "lane")]
    ThreadRegistered {
        #[serde(rename = "lane")]
        thread_id: LaneId,
        name: String,
    },
    /// Runs count from zero. Feeders may have records before it.
    RunStarted { run: u64, ticks: u64 },
    /// Follows every record of the run. `run_s` lasts until the results were ready and those
    /// records counted; `state` has the counters and the remaining queue depths.
    RunFinished {
        run: u64,
        ticks: u64,
        run_s: f64,
        outcome: Outcome,
        state: LiveState,
    },
    /// Sent about 20 times a second during a run.
    Live(LiveState),
    /// A transfer was rejected; the queue remains usable.
    TransferFailed {
        queue: QueueId,
        device: u16,
        number: u64,
        ticks: u64,
        message: String,
    },
    /// How the results compare with XLA's, as data. An [`Event::Note`] has the text.
    Comparison(ResultComparison),
    /// A message for the report, such as how the results compare with XLA's.
    Note { message: String },
    /// Comes before the first run, if `run_count` unrecorded runs were completed before it.
    WarmedUp { run_count: u64 },
    /// The writers' own count of their records so far. It follows those records, so a sink that has
    /// received fewer has lost the difference. Sent with [`Event::Live`] and before [`Event::Closed`].
    RecordsWritten { count: u64 },
    /// What a watched script has done with the program so far.
    ModuleUsage(Arc<ModuleUsage>),
    /// The sum of XLA's profile windows of the program so far.
    SampledProfile(Arc<SampledProfile>),
    /// The last event.
    Closed { ticks: u64 },
}
