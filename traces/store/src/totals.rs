//! Everything that is counted exactly, as plain data.
//!
//! Values cover all runs and devices so far. Times are nanoseconds, timestamps are relative to the
//! timebase's origin, and durations exclude the time for which the user paused the program.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thunkscope_model::{Direction, IndexVec, ModuleUsage, QueueId, SampledProfile, ThunkId};
use thunkscope_recorder::{
    LaneId, LiveState, NO_THUNK, Outcome, Priority, SpanKind, StreamPurpose,
};
use ts_rs::TS;

use crate::{DurationSum, Stats};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// The latest known timestamp.
    pub now_ns: f64,
    /// Spans taken in.
    pub spans: u64,
    /// Spans that were written and did not reach the store.
    pub lost_spans: u64,
    /// The number of spans that refer to a thunk, queue or device that the program lacks, and so
    /// count nowhere else.
    #[serde(rename = "stray_spans")]
    pub invalid_span_count: u64,
    /// The result is indexed by [`ThunkId`].
    pub thunks: IndexVec<ThunkId, ThunkTotals>,
    /// Every queue of the first device, then those of the next.
    pub queues: IndexVec<QueueId, QueueTotals>,
    /// One for each stream, priority and purpose that was borrowed.
    pub streams: Vec<StreamTotals>,
    /// By device: the peak number of streams borrowed at once.
    pub peak_streams: Vec<u32>,
    /// The peak number of thunks that were ready and waiting for a worker.
    pub peak_ready: u32,
    pub paused: DurationSum,
    pub runs: RunTotals,
    /// The latest state, with the counters. Its times are raw ticks.
    pub live: LiveState,
    pub notes: Vec<String>,
    /// Present once a run on XLA's arguments has completed.
    pub comparison: Option<Arc<thunkscope_recorder::ResultComparison>>,
    /// Present for a module of a watched script.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module_usage: Option<Arc<ModuleUsage>>,
    /// Present once a profile window of a watched script has had thunks of the program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled_profile: Option<Arc<SampledProfile>>,
    /// Whether the recorder has closed, so that no more data will arrive.
    pub closed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThunkTotals {
    /// The number of executions, computed from the counters for a thunk that has no spans.
    pub count: u64,
    /// Its spans; on a device with its own clock, the work there and not the launch.
    pub time: Stats,
    /// The start of its first and of its slowest span.
    pub first_at_ns: Option<f64>,
    pub slowest_at_ns: Option<f64>,
    /// `time` by device; empty if there is only one.
    pub by_device: Vec<DurationSum>,
    /// Read it through [`Self::wait_totals`]; most thunks have none.
    #[serde(rename = "extras")]
    pub wait_totals: Option<Box<WaitTotals>>,
    /// Present for every conditional.
    pub conditional: Option<Box<ConditionalTotals>>,
    /// Present for every while.
    #[serde(rename = "looping")]
    pub loop_totals: Option<Box<LoopTotals>>,
}

impl ThunkTotals {
    pub fn wait_totals(&self) -> &WaitTotals {
        static EMPTY: std::sync::LazyLock<WaitTotals> =
            std::sync::LazyLock::new(WaitTotals::default);
        self.wait_totals.as_deref().unwrap_or(&EMPTY)
    }
}

/// A thunk's totals other than execution time: one entry for each [`SpanKind`] whose subject is a
/// thunk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(default)]
pub struct WaitTotals {
    /// Executions that ended with an error.
    #[ts(type = "number")]
    pub failed: u64,
    /// The host's spans, where the thunk's time is the device's.
    pub launch: DurationSum,
    pub blocked: DurationSum,
    /// `blocked` by the predecessor that finished last.
    pub blockers: Vec<(ThunkId, DurationSum)>,
    pub ready: DurationSum,
    pub queue_wait: DurationSum,
    /// `queue_wait` by queue.
    pub queue_waits: Vec<(QueueId, DurationSum)>,
    pub stream_wait: DurationSum,
    pub stream_held: DurationSum,
    pub rank_wait: DurationSum,
    /// `rank_wait` by the rank that arrived last.
    pub last_ranks: Vec<(u16, DurationSum)>,
    pub rank_transfer: DurationSum,
    #[ts(type = "number")]
    pub rank_transfer_bytes: u64,
    pub host_sync: DurationSum,
    pub host_copy: DurationSum,
    #[ts(type = "number")]
    pub host_copy_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConditionalTotals {
    /// By branch, with or without spans. An index out of range counts for the last branch.
    pub counts: Vec<u64>,
    pub out_of_range: u64,
    /// By branch: the conditional's spans that took it.
    pub time: Vec<DurationSum>,
    /// The number of executions whose branch differs from the previous one on their device; absent
    /// if the conditional has no spans.
    #[serde(rename = "flips")]
    pub transition_count: Option<u64>,
    /// The first and the latest branch runs on the first device that executed the conditional.
    pub first: Vec<BranchRun>,
    pub latest: Vec<BranchRun>,
}

/// One branch, chosen `length` times in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct BranchRun {
    pub branch: u32,
    #[ts(type = "number")]
    pub length: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoopTotals {
    /// Iterations of all executions, with or without spans.
    pub trips: u64,
    /// The minimum and maximum trips of one execution; absent until one with a span has ended.
    pub trip_range: Option<(u64, u64)>,
    pub iteration: Stats,
    /// Slowest first.
    pub slowest: Vec<Iteration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct Iteration {
    /// Counts from zero in each execution of the loop.
    #[ts(type = "number")]
    pub number: u64,
    pub device: u16,
    pub start_ns: f64,
    pub end_ns: f64,
    /// Whether every span inside the iteration is retained.
    #[serde(rename = "whole")]
    pub is_complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueTotals {
    pub queue: QueueId,
    pub device: u16,
    /// The numbers of transfers enqueued and dequeued, with or without spans.
    pub enqueued: u64,
    pub dequeued: u64,
    /// The number of transfers that one run left in the queue, and that were discarded before the
    /// next.
    pub dropped: u64,
    /// The copies in and out.
    pub enqueue: DurationSum,
    pub dequeue: DurationSum,
    pub max_depth: u32,
    /// Weighted by time, from the first transfer to the last.
    pub mean_depth: f64,
    /// From the end of a transfer's enqueue to the start of its dequeue.
    pub in_queue: Stats,
    /// The waits of thunks: for a transfer on the infeed, for capacity on the outfeed.
    pub thunk_wait: DurationSum,
    /// The waits of the feeder for capacity, or of the drainer for a transfer.
    pub host_wait: DurationSum,
    /// The first and the latest transfers, by number.
    #[serde(rename = "ledger")]
    pub transfer_log: Vec<TransferLogEntry>,
    #[serde(rename = "refused_count")]
    pub rejected_count: u64,
    /// The first rejected transfers.
    #[serde(rename = "refused")]
    pub rejected: Vec<RejectedTransfer>,
}

impl QueueTotals {
    /// The number of transfers currently in the queue.
    pub fn depth(&self) -> u64 {
        self.enqueued
            .saturating_sub(self.dequeued.saturating_add(self.dropped))
    }

    /// The waits of the consumer on an empty queue, and of the producer on a full one.
    pub fn get_starved_and_blocked(&self, direction: Direction) -> (DurationSum, DurationSum) {
        match direction {
            Direction::Infeed => (self.thunk_wait, self.host_wait),
            Direction::Outfeed => (self.host_wait, self.thunk_wait),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TransferLogEntry {
    pub number: u64,
    #[serde(rename = "entered")]
    pub enqueue: Option<CopySpan>,
    /// Absent while the transfer is in the queue, and if it was dropped.
    #[serde(rename = "left")]
    pub dequeue: Option<CopySpan>,
    pub dropped: bool,
    /// The thunk that enqueued or dequeued the transfer, once it is known.
    pub thunk: Option<ThunkId>,
}

/// A transfer's copy into or out of its queue.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopySpan {
    #[serde(rename = "lane")]
    pub thread_id: LaneId,
    pub start_ns: f64,
    pub end_ns: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct RejectedTransfer {
    #[ts(type = "number")]
    pub number: u64,
    pub at_ns: f64,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct StreamTotals {
    pub device: u16,
    pub stream: u32,
    pub priority: Priority,
    pub purpose: StreamPurpose,
    /// Borrows that have ended.
    pub held: DurationSum,
    /// Waits at the cap on streams that ended with this stream.
    pub waited: DurationSum,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunTotals {
    pub started: u64,
    pub finished: u64,
    /// Warm-up runs that were completed before the first run. No other total includes them.
    pub warmup_count: u64,
    /// The number and start time of the run in progress.
    pub current: Option<(u64, f64)>,
    /// The [`SpanKind::Run`] spans: one for each run and device.
    pub spans: DurationSum,
    /// All runs' `run_s`, added up.
    pub total_s: f64,
    /// Each finished run's `run_s`, up to the limit of the store's [`crate::Retention`].
    pub seconds: Arc<Vec<f64>>,
    /// The first and the latest finished runs, in order.
    #[serde(rename = "kept")]
    pub retained: Vec<FinishedRun>,
}

impl RunTotals {
    pub fn last_outcome(&self) -> Option<&Outcome> {
        self.retained.last().map(|run| &run.outcome)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinishedRun {
    pub run: u64,
    pub start_ticks: u64,
    pub end_ticks: u64,
    pub run_s: f64,
    pub outcome: Outcome,
}

impl Totals {
    /// Every span, by kind and subject. Kinds and subjects with no spans are left out.
    pub fn get_span_sums(&self) -> Vec<(SpanKind, u32, DurationSum)> {
        let mut span_sums = vec![
            (SpanKind::Run, NO_THUNK.raw(), self.runs.spans),
            (SpanKind::Paused, NO_THUNK.raw(), self.paused),
        ];
        for (id, thunk) in self.thunks.iter_enumerated() {
            let wait_totals = thunk.wait_totals();
            let (host, device) = match wait_totals.launch.count {
                0 => (thunk.time.sum(), DurationSum::default()),
                _ => (wait_totals.launch, thunk.time.sum()),
            };
            let iterations = thunk.loop_totals.as_ref().map(|l| l.iteration.sum());
            let sums = [
                (SpanKind::Thunk, host),
                (SpanKind::DeviceExecution, device),
                (SpanKind::Iteration, iterations.unwrap_or_default()),
                (SpanKind::Blocked, wait_totals.blocked),
                (SpanKind::Ready, wait_totals.ready),
                (SpanKind::QueueWait, wait_totals.queue_wait),
                (SpanKind::RankWait, wait_totals.rank_wait),
                (SpanKind::RankTransfer, wait_totals.rank_transfer),
                (SpanKind::HostCopy, wait_totals.host_copy),
                (SpanKind::HostSync, wait_totals.host_sync),
            ];
            let used = sums.into_iter().filter(|(_, sum)| sum.count > 0);
            span_sums.extend(used.map(|(kind, sum)| (kind, id.raw(), sum)));
        }
        let queue_ids = self.queues.iter().filter(|queue| queue.device == 0);
        for id in queue_ids.map(|queue| queue.queue) {
            let queues = || self.queues.iter().filter(move |queue| queue.queue == id);
            span_sums.extend([
                (
                    SpanKind::Enqueue,
                    id.raw(),
                    queues().map(|q| q.enqueue).sum(),
                ),
                (
                    SpanKind::Dequeue,
                    id.raw(),
                    queues().map(|q| q.dequeue).sum(),
                ),
                (
                    SpanKind::HostWait,
                    id.raw(),
                    queues().map(|q| q.host_wait).sum(),
                ),
            ]);
        }
        let held = self.streams.iter().map(|stream| stream.held).sum();
        let waited = self.streams.iter().map(|stream| stream.waited).sum();
        span_sums.push((SpanKind::StreamBorrow, NO_THUNK.raw(), held));
        span_sums.push((SpanKind::StreamWait, NO_THUNK.raw(), waited));
        span_sums.retain(|(_, _, sum)| sum.count > 0);
        span_sums
    }
}
