//! The display text of enum variants.

use thunkscope_analysis::diff::DiffScope;
use thunkscope_analysis::{Cause, TimeSource};
use thunkscope_model::{CommandBufferOrigin, Direction};
use thunkscope_recorder::{Outcome, StreamPurpose};
use thunkscope_store::TimeOrigin;
use thunkscope_store::timeline::TrackGroupKind;

pub trait Label: Copy {
    /// A few words for a table cell or a sentence.
    fn label(self) -> &'static str;
}

/// Also the exported value of `thunkscope.basis`.
impl Label for TimeSource {
    fn label(self) -> &'static str {
        match self {
            Self::Structure => "structure",
            Self::Clock => "our clock",
            Self::XlaProfile => "XLA's profile",
            Self::Prediction => "prediction",
            Self::Estimate => "estimate",
        }
    }
}

impl Label for CommandBufferOrigin {
    fn label(self) -> &'static str {
        match self {
            Self::Dump => "from XLA's dump",
            Self::DefaultRule => "by XLA's default rule",
        }
    }
}

/// Also the exported value of `thunkscope.wait.cause`.
impl Label for Cause {
    fn label(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Reuse => "reuse",
            Self::Token => "token",
            Self::Communicator => "communicator",
            Self::EmptyQueue { .. } => "empty queue",
            Self::FullQueue { .. } => "full queue",
            Self::Stream => "stream",
            Self::Rank { .. } => "another rank",
            Self::Async => "async work",
            Self::Worker => "no free worker",
        }
    }
}

/// The heading of a message about how a run ended.
impl Label for &Outcome {
    fn label(self) -> &'static str {
        match self {
            Outcome::Done => "Done",
            Outcome::Failed { .. } => "Failed",
            Outcome::Deadlocked { .. } => "Deadlocked",
            Outcome::TimedOut { .. } => "Timed out",
            Outcome::Stopped { .. } => "Stopped",
        }
    }
}

/// The heading of a section of a comparison.
impl Label for DiffScope {
    fn label(self) -> &'static str {
        match self {
            Self::Program => "One run",
            Self::Loop => "Loops",
            Self::Branch => "Branches",
            Self::Operation => "Operations, in one run",
        }
    }
}

impl Label for TimeOrigin {
    fn label(self) -> &'static str {
        match self {
            Self::Engine => TimeSource::Clock.label(),
            Self::XlaProfile => TimeSource::XlaProfile.label(),
            Self::Hook => "the hook",
        }
    }
}

impl Label for Direction {
    fn label(self) -> &'static str {
        match self {
            Self::Infeed => "infeed",
            Self::Outfeed => "outfeed",
        }
    }
}

/// The borrower of a stream.
impl Label for StreamPurpose {
    fn label(self) -> &'static str {
        match self {
            Self::Main => "run",
            Self::Async => "async operation",
            Self::Chain => "parallel chain",
            Self::Feeder => "feeder",
            Self::Drainer => "drainer",
        }
    }
}

/// The component that requires a stream borrow for `purpose`.
pub fn get_requester_label(purpose: StreamPurpose) -> &'static str {
    match purpose.is_required_by_xla() {
        true => "XLA",
        false => "this engine",
    }
}

/// The state of a program that waits on a queue of this `direction`.
pub fn get_queue_wait_label(direction: Direction) -> &'static str {
    match direction {
        Direction::Infeed => "starved",
        Direction::Outfeed => "backed up",
    }
}

/// What the depth series of a timeline lane counts.
pub fn get_lane_depth_label(kind: TrackGroupKind) -> &'static str {
    match kind {
        TrackGroupKind::Queue => "depth",
        TrackGroupKind::Stream => "work",
        TrackGroupKind::Device | TrackGroupKind::Worker => "ready",
    }
}
