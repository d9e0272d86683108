//! Queues, branches, loops, conflicts and streams, and the overview that has some of each.

use serde::Serialize;
use thunkscope_analysis::{Conflict, ConflictTotal, Finding, LoopSummary};
use thunkscope_model::{Direction, QueueId, ThunkId};
use thunkscope_recorder::BorrowInfo;
use ts_rs::TS;

use crate::views::{DepthSeries, OpenWait, Status, ThunkRow, TimeWindow};
use crate::{BranchRun, DurationSum, Iteration, RejectedTransfer, StreamTotals};

/// The first screen. Lists hold only the top entries, and queues have no transfer log.
#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct Overview {
    pub status: Status,
    pub window: TimeWindow,
    pub findings: Vec<Finding>,
    /// Sorted by self time.
    pub costliest: Vec<ThunkRow>,
    pub queues: Vec<QueueView>,
    pub branches: Vec<BranchView>,
    pub conflicts: ConflictsView,
    pub streams: StreamsView,
    /// Spans per second, for each pixel.
    pub span_rate: Vec<f64>,
}

/// One queue of one device. Queues that the program does not use are left out.
#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct QueueView {
    pub queue: QueueId,
    pub device: u16,
    /// `infeed`, or `infeed 2` among several devices.
    pub name: String,
    pub direction: Direction,
    pub capacity: Option<u32>,
    #[ts(type = "number")]
    pub depth: u64,
    pub max_depth: u32,
    pub mean_depth: f64,
    pub series: DepthSeries,
    #[ts(type = "number")]
    pub enqueued: u64,
    #[ts(type = "number")]
    pub dequeued: u64,
    /// Transfers that one run left in the queue, and that were discarded before the next.
    #[ts(type = "number")]
    pub dropped: u64,
    /// Feeders or drainers that have not finished.
    pub host_ends: u32,
    pub in_queue_mean_ns: Option<f64>,
    pub in_queue_p99_ns: Option<f64>,
    /// The consumer's waits on an empty queue. A wait in progress is included in the time, but not
    /// yet in the count.
    pub starved: DurationSum,
    /// The producer's waits on a full queue.
    pub blocked: DurationSum,
    /// The fraction of the runs' time in which the program waited on this queue, from 0 to 1.
    pub program_wait_share: f64,
    /// The current waits on this queue.
    pub waits: Vec<OpenWait>,
    /// The first and the latest transfers, by number.
    pub ledger: Vec<TransferRow>,
    pub refused: Vec<RejectedTransfer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct TransferRow {
    #[ts(type = "number")]
    pub number: u64,
    pub shape: Option<String>,
    /// A thunk's name, or a thread's such as `feeder 0`.
    pub producer: Option<String>,
    /// Absent while the transfer is in the queue; `dropped` if no run ever took it.
    pub consumer: Option<String>,
    pub thunk: Option<ThunkId>,
    /// The end of its enqueue and the start of its dequeue.
    pub entered_ns: Option<f64>,
    pub left_ns: Option<f64>,
}

/// One conditional. A list holds the 200 most frequently executed.
#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct BranchView {
    pub thunk: ThunkId,
    pub name: String,
    pub source: Option<String>,
    #[ts(type = "number")]
    pub choices: u64,
    pub branches: Vec<BranchShare>,
    #[ts(type = "number")]
    pub out_of_range: u64,
    /// Absent if the conditional has no spans; so are the branch runs.
    pub flip_rate: Option<f64>,
    pub first: Vec<BranchRun>,
    /// Oldest first.
    pub latest: Vec<BranchRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct BranchShare {
    /// The HLO computation.
    pub name: String,
    #[ts(type = "number")]
    pub count: u64,
    pub share: f64,
    pub mean_ns: Option<f64>,
    /// The bytes copied in one execution.
    pub copied_bytes: f64,
    /// How often the branch was taken in each pixel of the window; an aggregate is distributed
    /// evenly over its pixels.
    pub strip: Vec<f32>,
}

/// One while.
#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct LoopView {
    pub thunk: ThunkId,
    pub name: String,
    pub source: Option<String>,
    #[ts(type = "number")]
    pub executions: u64,
    #[ts(type = "number")]
    pub trips: u64,
    /// The minimum and maximum trips of one execution.
    #[ts(type = "[number, number] | null")]
    pub trip_range: Option<(u64, u64)>,
    /// The mean duration of one iteration.
    pub mean_ns: Option<f64>,
    pub p50_ns: Option<f64>,
    pub p99_ns: Option<f64>,
    pub slowest: Vec<Iteration>,
    pub summary: Option<LoopSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct ConflictsView {
    pub totals: Vec<ConflictTotal>,
    /// By the time that they add to the critical path.
    pub ranked: Vec<ConflictRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct ConflictRow {
    pub conflict: Conflict,
    pub earlier_name: String,
    pub earlier_source: Option<String>,
    pub later_name: String,
    pub later_source: Option<String>,
    /// `4.0 KiB at 128 in allocation 7`, `token` or `communicator`.
    pub shared: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct StreamsView {
    pub cap: Option<u32>,
    /// The peak number of streams borrowed at once on one device.
    pub peak: u32,
    pub streams: Vec<StreamView>,
    /// The current waits at the stream cap.
    pub waits: Vec<OpenWait>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct StreamView {
    pub device: u16,
    pub stream: u32,
    /// `stream 1`, or `stream 2.1` among several devices.
    pub name: String,
    pub holder: Option<StreamHolder>,
    /// Over all of `uses`.
    pub held: DurationSum,
    pub waited: DurationSum,
    pub uses: Vec<StreamTotals>,
    /// The fraction of each pixel in which the stream was borrowed, from 0 to 1.
    pub busy: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct StreamHolder {
    pub borrow: BorrowInfo,
    pub thunk: Option<ThunkId>,
    /// The thunk's name, or `run`, `feeder` or `drainer`.
    pub name: String,
    pub start_ns: f64,
    pub pending: u32,
}
