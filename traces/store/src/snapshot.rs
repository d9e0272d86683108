//! A consistent snapshot of a store. Queries run on it without a lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thunkscope_model::{ProgramId, ProgramInfo, ThunkId, ThunkKind, XlaProfile};
use thunkscope_recorder::{LaneId, RunSetup};
use ts_rs::TS;

use crate::Totals;
use crate::cache::TypedCache;
use crate::layout::TimelineLayout;
use crate::script::TimeOrigin;
use crate::spans::{Interval, SpanIndex};
use crate::summary::SummaryPage;
use crate::timeline::TimeWindow;

/// The immutable metadata of a store.
pub(crate) struct TraceMetadata {
    /// The program's index in its trace.
    pub id: ProgramId,
    pub origin: TimeOrigin,
    pub program: Arc<ProgramInfo>,
    pub setup: RunSetup,
    pub xla_profile: Option<Arc<XlaProfile>>,
    pub layout: TimelineLayout,
}

impl TraceMetadata {
    pub fn new(
        program: Arc<ProgramInfo>,
        setup: RunSetup,
        xla_profile: Option<Arc<XlaProfile>>,
    ) -> Self {
        Self {
            id: ProgramId::default(),
            origin: TimeOrigin::Engine,
            layout: TimelineLayout::new(&program),
            program,
            setup,
            xla_profile,
        }
    }

    pub fn is_spanless(&self, thunk: ThunkId) -> bool {
        !self.setup.traced || (self.program.thunks[thunk].in_small_loop && !self.setup.open_loops)
    }

    pub fn iter_thunks_of_kind(&self, kind: ThunkKind) -> impl Iterator<Item = ThunkId> {
        let thunks = self.program.thunks.iter_enumerated();
        thunks.filter_map(move |(id, thunk)| (thunk.kind == kind).then_some(id))
    }

    /// The tick nearest to `ns`, a time relative to the origin.
    pub fn ticks_from_ns(&self, ns: f64) -> u64 {
        let timebase = &self.setup.timebase;
        (timebase.origin_ticks).saturating_add((ns / timebase.ns_per_tick).round() as u64)
    }
}

/// All that is derived from the records and events. A recording ends with a copy of it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Aggregates {
    pub totals: Arc<Totals>,
    /// Oldest first.
    #[serde(rename = "earlier")]
    pub checkpoints: Vec<Arc<Totals>>,
    pub start_ticks: u64,
    #[serde(rename = "lanes")]
    pub thread_names: Arc<BTreeMap<LaneId, String>>,
    /// The first, last and slowest iterations of each loop.
    #[serde(rename = "landmarks")]
    pub retained_iterations: Vec<Interval>,
    /// Too large for JSON, so stored separately.
    #[serde(skip)]
    pub pages: Vec<Arc<SummaryPage>>,
}

/// The source file of a snapshot's data, if any, and the problems found in it.
#[derive(Clone, Default)]
pub struct Provenance {
    pub file: Option<String>,
    pub notices: Vec<RecordingNotice>,
    pub lost_spans: u64,
    /// Whether a live store's spans are all written to a recording too.
    pub is_recorded: bool,
}

pub(crate) struct SnapshotData {
    pub metadata: Arc<TraceMetadata>,
    pub aggregates: Aggregates,
    pub spans: SpanIndex,
    pub provenance: Provenance,
    /// One cache for the totals of each checkpoint, then one for the latest.
    derived: Vec<TypedCache>,
}

/// `emitted` is the sum of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, TS)]
pub struct SpanCounts {
    #[ts(type = "number")]
    pub emitted: u64,
    /// Spans available individually, here or in the recording that is being written.
    #[ts(type = "number")]
    pub kept: u64,
    /// Spans that are only in the totals and the summary.
    #[ts(type = "number")]
    pub folded: u64,
    /// Spans that are counted nowhere, because they were in corrupt chunks of a recording.
    #[ts(type = "number")]
    pub lost: u64,
}

/// A store's state at one point in time. It is cheap to clone, and holding it freezes a view.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) data: Arc<SnapshotData>,
    /// The checkpoint whose totals are shown; one past the last for the latest.
    checkpoint_index: usize,
}

impl Snapshot {
    pub(crate) fn new(
        metadata: Arc<TraceMetadata>,
        mut aggregates: Aggregates,
        spans: SpanIndex,
        provenance: Provenance,
    ) -> Self {
        let thunks = &mut Arc::make_mut(&mut aggregates.totals).thunks;
        let loops = thunks
            .iter_mut()
            .filter_map(|thunk| thunk.loop_totals.as_mut());
        for iteration in loops.flat_map(|loop_totals| &mut loop_totals.slowest) {
            let interval = Interval::new(
                metadata.ticks_from_ns(iteration.start_ns),
                metadata.ticks_from_ns(iteration.end_ns),
            );
            iteration.is_complete = !spans.gaps.overlaps(interval);
        }
        let checkpoint_index = aggregates.checkpoints.len();
        let data = SnapshotData {
            metadata,
            aggregates,
            spans,
            provenance,
            derived: (0..=checkpoint_index)
                .map(|_| TypedCache::default())
                .collect(),
        };
        Self {
            data: Arc::new(data),
            checkpoint_index,
        }
    }

    pub fn program(&self) -> &Arc<ProgramInfo> {
        &self.data.metadata.program
    }

    pub fn setup(&self) -> &RunSetup {
        &self.data.metadata.setup
    }

    /// The sum of a watched script's profile windows, or else the profile that was loaded.
    pub fn xla_profile(&self) -> Option<&XlaProfile> {
        let sampled = self.totals().sampled_profile.as_ref();
        (sampled.map(|profile| &profile.times)).or(self.data.metadata.xla_profile.as_deref())
    }

    /// What measured the spans.
    pub fn time_origin(&self) -> TimeOrigin {
        self.data.metadata.origin
    }

    pub fn totals(&self) -> &Totals {
        let aggregates = &self.data.aggregates;
        aggregates
            .checkpoints
            .get(self.checkpoint_index)
            .unwrap_or(&aggregates.totals)
    }

    pub fn aggregates(&self) -> &Aggregates {
        &self.data.aggregates
    }

    /// The individual spans that are retained.
    pub fn spans(&self) -> &SpanIndex {
        &self.data.spans
    }

    pub fn provenance(&self) -> &Provenance {
        &self.data.provenance
    }

    /// Memoizes one value of type `T`, such as an analysis, for all clones that show these totals.
    pub fn get_or_compute<T: Send + Sync + 'static>(&self, compute: impl FnOnce() -> T) -> &T {
        self.data.derived[self.checkpoint_index].get_or_compute(compute)
    }

    /// The window from the first run's start to the latest known timestamp.
    pub fn get_full_window(&self, pixels: u32) -> TimeWindow {
        let aggregates = &self.data.aggregates;
        TimeWindow {
            start_ns: self.ns_from_ticks(aggregates.start_ticks),
            end_ns: aggregates.totals.now_ns,
            pixels,
        }
        .to_valid()
    }

    pub fn get_span_counts(&self) -> SpanCounts {
        let counted = self.totals().spans;
        // Totals that are rebuilt from a damaged file count its unreadable spans as lost too.
        let lost = (self.totals().lost_spans).max(self.data.provenance.lost_spans);
        let retained = match self.data.provenance.is_recorded {
            true => counted,
            false => self.data.spans.len().min(counted),
        };
        SpanCounts {
            emitted: counted.saturating_add(lost),
            kept: retained,
            folded: counted - retained,
            lost,
        }
    }

    /// The same timeline, with the totals of the last checkpoint up to `ns`, or else of the first.
    /// [`Totals::now_ns`] is that checkpoint's time.
    pub fn at_time(&self, ns: f64) -> Self {
        let Aggregates {
            checkpoints,
            totals,
            ..
        } = &self.data.aggregates;
        let checkpoint_index = match ns < totals.now_ns {
            true => (checkpoints.partition_point(|totals| totals.now_ns <= ns)).saturating_sub(1),
            false => checkpoints.len(),
        };
        Self {
            data: Arc::clone(&self.data),
            checkpoint_index,
        }
    }

    pub fn ns_from_ticks(&self, ticks: u64) -> f64 {
        self.setup().timebase.relative_ns(ticks)
    }

    pub fn ticks_from_ns(&self, ns: f64) -> u64 {
        self.data.metadata.ticks_from_ns(ns)
    }

    pub fn layout(&self) -> &TimelineLayout {
        &self.data.metadata.layout
    }
}

/// What qualifies the contents of an opened recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordingNotice {
    /// The file ends before its trailer, and holds the first `duration_ns`.
    Truncated {
        duration_ns: f64,
    },
    Corrupted {
        chunk_count: usize,
        first_offset: u64,
        unreadable_span_count: u64,
        are_totals_exact: bool,
    },
    OneOfSeveral {
        program_count: usize,
    },
    /// It was saved from a live store that had not retained every span.
    Partial {
        are_totals_exact: bool,
    },
}
