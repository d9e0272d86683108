//! The hook's protocol, as `docs/hook.md` describes it. Times are those of the monotonic clock.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum HookEvent {
    Source {
        id: u32,
        source: String,
    },
    Function {
        id: u32,
        name: String,
        source: Option<u32>,
    },
    Module {
        id: u32,
        function: u32,
        program: Option<PathBuf>,
    },
    Compilation(Compilation),
    Calls {
        rows: Vec<CallRow>,
    },
    Pending(PendingCall),
    Intervals {
        kind: IntervalKind,
        rows: Vec<IntervalRow>,
    },
    Eager {
        /// A source and an operation count.
        rows: Vec<(Option<u32>, u64)>,
    },
    Memory {
        time_ns: u64,
        bytes: u64,
    },
    Profile {
        path: PathBuf,
        start_ns: u64,
        end_ns: u64,
        pending: Option<CallId>,
    },
    Retained {
        module: u32,
        function: u32,
        index: u64,
        reason: RetentionReason,
        directory: PathBuf,
    },
    NotRetained {
        function: u32,
        index: u64,
        reason: String,
    },
    Warning {
        message: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Debug, Deserialize)]
pub struct Compilation {
    /// Absent for an operation outside `jit`.
    pub function: Option<u32>,
    pub phase: CompilationPhase,
    pub start_ns: u64,
    pub end_ns: u64,
    pub source: Option<u32>,
    pub reason: Option<String>,
    #[serde(default)]
    pub cache_hit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CompilationPhase {
    Trace,
    Lower,
    Compile,
}

/// Deserialized from an array, so the order of the fields is part of the protocol.
#[derive(Debug, Deserialize)]
pub struct CallRow {
    pub function: u32,
    pub module: Option<u32>,
    pub index: u64,
    pub source: Option<u32>,
    pub dispatch_start_ns: u64,
    pub dispatch_end_ns: u64,
    pub device_start_ns: u64,
    pub device_end_ns: u64,
}

#[derive(Debug, Deserialize)]
pub struct PendingCall {
    pub function: u32,
    pub module: Option<u32>,
    pub index: u64,
    pub source: Option<u32>,
    pub start_ns: u64,
    pub now_ns: u64,
}

#[derive(Debug, Deserialize)]
pub struct CallId {
    pub module: Option<u32>,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IntervalKind {
    BlockingRead,
    Transfer,
    Callback,
    Python,
}

/// Deserialized from an array, like [`CallRow`].
#[derive(Debug, Deserialize)]
pub struct IntervalRow {
    pub source: Option<u32>,
    pub start_ns: u64,
    pub end_ns: u64,
}

/// Why the hook kept a call's arguments, from the least important reason to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RetentionReason {
    Sample,
    Slowest,
    Stuck,
    Requested,
}
