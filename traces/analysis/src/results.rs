//! The analysis results that the views present. Times are nanoseconds for one run on one device,
//! averaged over runs and devices, unless a field is documented as a total.

use serde::{Deserialize, Serialize};
use thunkscope_model::{Edge, EdgeReason, FrameId, IndexVec, QueueId, ThunkId, TripBound, ValueId};
use ts_rs::TS;

/// The source of a metric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum TimeSource {
    /// Thunks, edges, bytes, trip counts and branch counts.
    #[default]
    Structure,
    /// Measured by this engine.
    Clock,
    /// Measured by XLA's profiler.
    XlaProfile,
    /// Computed by the cost model, not measured.
    Prediction,
    /// A fusion's measured time, divided among its lines by their estimated cost.
    Estimate,
}

/// All analysis results for one program. Lists other than `thunks` have the most important entry
/// first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct Analysis {
    /// The source of the times that weight the critical path, conflicts, what-ifs, lines and
    /// scopes.
    #[serde(rename = "basis")]
    pub time_source: TimeSource,
    pub findings: Vec<Finding>,
    #[ts(as = "Vec<ThunkAnalysis>")]
    pub thunks: IndexVec<ThunkId, ThunkAnalysis>,
    /// The counted loops that an unfinished run is in, outermost first.
    pub loop_progress: Vec<LoopProgress>,
    pub critical_path: CriticalPath,
    /// At most [`Analysis::MAX_CONFLICTS`]; `conflict_totals` covers them all.
    pub conflicts: Vec<Conflict>,
    pub conflict_totals: Vec<ConflictTotal>,
    pub what_if: Vec<WhatIf>,
    pub loops: Vec<LoopSummary>,
    pub branches: Vec<BranchSummary>,
    pub lines: Vec<LineTime>,
    pub scopes: Vec<ScopeTime>,
    pub memory: MemoryPeak,
    pub xla_profile: Option<ProfileMatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    Hang,
    #[serde(rename = "refused-transfer")]
    RejectedTransfer,
    DispatchBound,
    CopyBound,
    HostSync,
    HostCallback,
    BufferReuse,
    CommunicatorOrder,
    TokenOrder,
    SerialInXla,
    QueueStarved,
    QueueBackedUp,
    StreamStarved,
    ConstantPredicate,
    Straggler,
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hang => "hang",
            Self::RejectedTransfer => "refused-transfer",
            Self::DispatchBound => "dispatch-bound",
            Self::CopyBound => "copy-bound",
            Self::HostSync => "host-sync",
            Self::HostCallback => "host-callback",
            Self::BufferReuse => "buffer-reuse",
            Self::CommunicatorOrder => "communicator-order",
            Self::TokenOrder => "token-order",
            Self::SerialInXla => "serial-in-xla",
            Self::QueueStarved => "queue-starved",
            Self::QueueBackedUp => "queue-backed-up",
            Self::StreamStarved => "stream-starved",
            Self::ConstantPredicate => "constant-predicate",
            Self::Straggler => "straggler",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct Finding {
    pub kind: FindingKind,
    /// One or two sentences: the line, the evidence and what to try.
    pub message: String,
    /// The thunk's name in the HLO.
    pub thunk: Option<String>,
    pub thunk_id: Option<ThunkId>,
    /// `path/to/file.py:12`.
    pub source: Option<String>,
    /// The fraction of the run that is affected, from 0 to 1, by which findings are ranked.
    pub share: f64,
    /// The source of the evidence.
    #[serde(rename = "basis")]
    pub time_source: TimeSource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct LoopProgress {
    pub thunk: ThunkId,
    /// Counts from 1 in the loop's current execution.
    #[ts(type = "number")]
    pub iteration: u64,
    pub bound: TripBound,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct ThunkAnalysis {
    /// Executions in one run, also for thunks with no spans. Without a run, an unknown trip count
    /// is taken as 20 and branches as equally likely.
    pub executions: f64,
    /// The thunk's self time plus that of all nested thunks.
    pub work_ns: f64,
    pub on_critical_path: bool,
    /// `None` if the thunk has no spans.
    pub wait: Option<WaitSplit>,
    /// The mean time of one execution in XLA's profile.
    pub xla_mean_ns: Option<f64>,
}

/// A thunk's time from the start of its sequence until its own end, in totals over all executions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct WaitSplit {
    /// Time until the last predecessor finished.
    pub blocked_ns: f64,
    /// Time from the end of the last predecessor until the thunk started.
    pub ready_ns: f64,
    /// Time inside the thunk's span spent waiting on a queue, a stream, other ranks or async work.
    pub stalled_ns: f64,
    pub running_ns: f64,
    /// The edge from the predecessor that finished last, most of the time.
    pub last_blocker: Option<Edge>,
    /// The last cause of waiting, ignoring waits that are small relative to the others.
    pub cause: Option<Cause>,
    /// The sequence ran serially, so `blocked_ns` and `ready_ns` are derived from the graph and the
    /// measured times of the preceding thunks.
    #[serde(rename = "derived")]
    pub is_derived: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(tag = "on", rename_all = "kebab-case")]
pub enum Cause {
    Data,
    Reuse,
    Token,
    Communicator,
    EmptyQueue { queue: QueueId },
    FullQueue { queue: QueueId },
    Stream,
    Rank { last: u16 },
    Async,
    Worker,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct CriticalPath {
    pub path_ns: f64,
    /// The sum of all thunks' times.
    pub work_ns: f64,
    /// `work_ns / path_ns`: the maximum speedup from running thunks concurrently.
    pub parallelism: f64,
    /// In the program's pre-order, so a loop comes before the steps inside it.
    pub steps: Vec<PathStep>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct PathStep {
    pub thunk: ThunkId,
    /// The number of enclosing steps.
    pub depth: u32,
    /// The step's contribution to the path, including nested steps.
    pub ns: f64,
    /// The reason of the edge from the previous step in the same sequence.
    pub reason: Option<EdgeReason>,
}

/// An edge that is not a data dependency.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct Conflict {
    /// The thunk that waits.
    pub thunk: ThunkId,
    pub edge: Edge,
    /// This edge's share of the time that all conflicts with its reason add to the critical path.
    pub added_ns: f64,
    /// How long the edge delays `thunk` after its inputs are ready, on or off the critical path.
    pub delay_ns: f64,
    /// Text that names both thunks and the values, bytes or resource that they share.
    pub description: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct ConflictTotal {
    pub reason: EdgeReason,
    pub edges: u32,
    /// The reduction of the critical path if these edges are removed.
    pub added_ns: f64,
}

/// A prediction, from scheduling the graph with each thunk's mean time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct WhatIf {
    pub no_reuse: bool,
    pub workers: u32,
    pub predicted_ns: f64,
    /// The same model's prediction for the actual run.
    pub baseline_ns: f64,
    /// The options of the actual run: `--threads 2`.
    pub baseline_options: String,
    /// `baseline_ns` over `predicted_ns`.
    pub speedup: f64,
    /// The options that measure it: `--no-reuse --threads 8`.
    pub options: String,
}

/// A while loop. Per-iteration metrics include nested loops, and branches weighted by their
/// frequency.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct LoopSummary {
    pub thunk: ThunkId,
    /// Total iterations, or one execution's `known_trip_count` if there was no run.
    #[ts(type = "number | null")]
    pub iterations: Option<u64>,
    pub trips_per_execution: Option<f64>,
    pub thunks_per_iteration: f64,
    pub bytes_per_iteration: f64,
    pub copied_bytes_per_iteration: f64,
    pub flops_per_iteration: f64,
    /// The number of XLA:GPU host synchronisations.
    pub syncs_per_iteration: f64,
    /// Measured by this engine.
    pub ns_per_iteration: Option<f64>,
    /// XLA:CPU compiles it into one kernel.
    pub one_kernel: bool,
}

/// A conditional. Counts are totals, and all zero if there was no run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct BranchSummary {
    pub thunk: ThunkId,
    pub name: String,
    #[ts(type = "number[]")]
    pub counts: Vec<u64>,
    #[ts(type = "number")]
    pub out_of_range: u64,
    /// The fraction of executions that take a different branch than the previous one; `None`
    /// without spans.
    pub flip_rate: Option<f64>,
    /// The mean time of one execution of each branch, measured by this engine.
    pub mean_ns: Vec<Option<f64>>,
    /// For one execution of each branch.
    pub copied_bytes: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct LineTime {
    /// Absent for the thunks that have no location.
    pub frame: Option<FrameId>,
    /// `train.py:12`.
    pub source: String,
    pub ns: f64,
    /// The fraction of all work.
    pub share: f64,
    pub thunks: u32,
    pub costliest: ThunkId,
    /// `ns` includes part of a fusion that was divided among its lines by estimated cost.
    pub is_estimate: bool,
}

/// A `jax.named_scope`, with the scopes inside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct ScopeTime {
    /// `encoder/attention`.
    pub scope: String,
    pub ns: f64,
    /// The fraction of all work.
    pub share: f64,
    pub thunks: u32,
    /// As in [`LineTime`].
    pub is_estimate: bool,
}

/// The point in XLA's schedule with the most live bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct MemoryPeak {
    #[ts(type = "number")]
    pub allocated_bytes: u64,
    #[ts(type = "number")]
    pub peak_bytes: u64,
    pub thunk: Option<ThunkId>,
    /// One value for each buffer that is live at the peak, largest first.
    pub values: Vec<ValueId>,
}

/// How much of XLA's profile belongs to this program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct ProfileMatch {
    pub matched: u32,
    /// Thunks that XLA's profiler could have seen: those that ran, outside small loops.
    pub thunks: u32,
    /// Names in the profile that no thunk has.
    pub unknown: u32,
    /// Whether enough thunks matched for the analysis to use the profile's times.
    pub used: bool,
}

/// One wait in a stalled run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct Stall {
    pub device: u16,
    pub thunk: Option<ThunkId>,
    pub waited_ns: f64,
    /// Names the waiter, what it waits for, the duration, and whether the wait can still end.
    pub message: String,
    /// No producer, consumer or rank remains that could end the wait.
    #[serde(rename = "hopeless")]
    pub is_deadlocked: bool,
}
