//! Turns records and events into totals, a summary and the retained individual spans.

mod branches;
mod events;
mod loops;
mod queues;
mod slots;
mod slow_path;
mod streams;
mod time_slice;
mod totals;
mod transfer_log;

use std::collections::BTreeMap;
use std::sync::Arc;

use thunkscope_model::{IndexVec, ThunkId, ThunkKind, index_vec};
use thunkscope_recorder::{Event, LaneId, Record, Sink};

use self::branches::BranchTracker;
use self::loops::LoopTracker;
use self::queues::QueueAccumulator;
use self::slots::DurationSlots;
use self::streams::StreamAccumulator;
use self::time_slice::TimeSlice;
use crate::history::CheckpointHistory;
use crate::snapshot::{Aggregates, TraceMetadata};
use crate::spans::{Interval, IntervalSet, SpanIndex, SpanRetention};
use crate::summary::Summary;
use crate::{Retention, Stats, Totals, WaitTotals};

/// A thunk's accumulated data other than its durations. It is empty for most thunks.
#[derive(Clone, Default)]
struct ThunkAccumulator {
    wait_totals: Option<Box<WaitTotals>>,
    /// By device.
    device_stats: Vec<Stats>,
    branch_trackers: Vec<Option<Box<BranchTracker>>>,
    loop_tracker: Option<Box<LoopTracker>>,
}

pub(crate) struct Ingester {
    metadata: Arc<TraceMetadata>,
    /// The fields that are accumulated directly; [`Self::compute_totals`] fills in the others.
    base_totals: Totals,
    /// From the earliest start to the latest known timestamp.
    extent: Interval,
    thread_names: Arc<BTreeMap<LaneId, String>>,
    slots: DurationSlots,
    thunks: IndexVec<ThunkId, ThunkAccumulator>,
    /// In the order of [`Totals::queues`].
    queues: Vec<QueueAccumulator>,
    streams: StreamAccumulator,
    pauses: IntervalSet,
    run_start: u64,
    max_run_times: usize,
    /// The conditionals whose branch counts come only from their counters.
    spanless_conditionals: Vec<ThunkId>,
    slice: TimeSlice,
    summary: Option<Summary>,
    history: Option<CheckpointHistory>,
    span_retention: Option<SpanRetention>,
}

impl Sink for Ingester {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        self.ingest_batch(batch);
    }

    fn event(&mut self, event: &Event) {
        self.ingest_event(event);
    }
}

impl Ingester {
    pub fn new(metadata: Arc<TraceMetadata>, retention: Retention) -> Self {
        let program = &metadata.program;
        let queues = (0..program.devices).flat_map(|device| {
            let queues = program.queues.iter_enumerated();
            queues.map(move |(id, info)| QueueAccumulator::new(id, device as u16, info))
        });
        let spanless = |&id: &ThunkId| metadata.is_spanless(id);
        let conditionals = metadata.iter_thunks_of_kind(ThunkKind::Conditional);
        let mut ingester = Self {
            base_totals: Totals::default(),
            extent: Interval::EMPTY,
            thread_names: Arc::default(),
            slots: DurationSlots::new(program),
            thunks: index_vec![ThunkAccumulator::default(); program.thunks.len()],
            queues: queues.collect(),
            streams: StreamAccumulator::default(),
            pauses: IntervalSet::default(),
            run_start: 0,
            max_run_times: retention.max_run_times,
            spanless_conditionals: conditionals.filter(spanless).collect(),
            slice: TimeSlice::default(),
            summary: None,
            history: None,
            span_retention: (retention.retains_spans)
                .then(|| SpanRetention::new(metadata.setup.timebase.ns_per_tick)),
            metadata: Arc::clone(&metadata),
        };
        if retention.retains_spans {
            ingester.enable_summary();
        }
        ingester
    }

    /// Starts maintaining the summary and the checkpoints, which a timeline needs besides
    /// individual spans.
    pub fn enable_summary(&mut self) {
        self.summary.get_or_insert_with(Summary::new);
        self.history.get_or_insert_default();
    }

    /// The memory of the single spans, the summary and the checkpoints.
    pub fn get_retained_bytes(&self) -> usize {
        self.span_retention
            .as_ref()
            .map_or(0, SpanRetention::get_retained_bytes)
            + self.summary.as_ref().map_or(0, Summary::get_retained_bytes)
            + self
                .history
                .as_ref()
                .map_or(0, CheckpointHistory::get_retained_bytes)
    }

    /// Halves every retention limit. Returns false if all were already at their minimum.
    pub fn shrink(&mut self) -> bool {
        self.span_retention = self.span_retention.take().and_then(SpanRetention::shrink);
        self.history = self.history.take().and_then(CheckpointHistory::shrink);
        self.summary.as_mut().is_some_and(Summary::shrink)
    }

    /// The aggregates and the retained spans for a snapshot.
    pub fn build_aggregates(&self) -> (Aggregates, SpanIndex) {
        let loops = self
            .thunks
            .iter()
            .filter_map(|thunk| thunk.loop_tracker.as_ref());
        let aggregates = Aggregates {
            totals: Arc::new(self.compute_totals()),
            checkpoints: self
                .history
                .as_ref()
                .map(CheckpointHistory::checkpoints)
                .unwrap_or_default(),
            start_ticks: self.extent.from.min(self.extent.to),
            thread_names: Arc::clone(&self.thread_names),
            retained_iterations: loops
                .flat_map(|loop_tracker| loop_tracker.get_retained_iterations())
                .collect(),
            pages: self
                .summary
                .as_ref()
                .map(Summary::get_pages)
                .unwrap_or_default(),
        };
        (
            aggregates,
            self.span_retention
                .as_ref()
                .map_or_else(SpanIndex::empty, SpanRetention::build_span_index),
        )
    }
}
