//! The state of the program, for the line that every view shows.

use serde::Serialize;
use thunkscope_analysis::Stall;
use thunkscope_model::ThunkId;
use thunkscope_recorder::{InputOrigin, Outcome, Pause, WaitCause};
use thunkscope_store::SpanCounts;
use ts_rs::TS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// No run has started.
    Empty,
    Running,
    Paused,
    /// Running, with a long wait; see [`Status::stalls`].
    Hung,
    /// Done, stopped by the user, or at the end of a recording.
    Finished,
    /// See [`Status::outcome`].
    Failed,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Hung => "hung",
            Self::Finished => "finished",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct Status {
    pub name: String,
    pub phase: Phase,
    /// The file, if this is a recording.
    pub recording: Option<String>,
    pub device: String,
    pub devices: u32,
    pub workers: u32,
    pub inputs: InputOrigin,
    /// Caveats for the reader: a schedule that is not XLA's, a truncated or corrupt recording.
    pub notices: Vec<String>,
    /// The start of the first run or span.
    pub start_ns: f64,
    /// The timestamp that the totals describe.
    pub now_ns: f64,
    /// The latest known timestamp; later than `now_ns` when an earlier checkpoint is shown.
    pub end_ns: f64,
    /// The end of the latest span, which does not advance while the program is paused or hung.
    pub last_span_ns: f64,
    #[ts(type = "number")]
    pub runs_finished: u64,
    /// Over about the last second.
    pub runs_per_s: f64,
    pub spans_per_s: f64,
    pub last_run_s: Option<f64>,
    /// The start and end of the run in progress, or else of the last one.
    pub latest_run_ns: Option<(f64, f64)>,
    /// The outcome of the last run that finished.
    pub outcome: Option<Outcome>,
    pub spans: SpanCounts,
    pub pause: Option<Pause>,
    /// Outermost first on each device.
    pub open: Vec<OpenSpan>,
    pub waits: Vec<OpenWait>,
    pub stalls: Vec<Stall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, TS)]
pub struct OpenSpan {
    pub thunk: ThunkId,
    pub device: u16,
    pub start_ns: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct OpenWait {
    pub thunk: Option<ThunkId>,
    pub device: u16,
    pub start_ns: f64,
    pub cause: WaitCause,
}
