//! A live run or a recording, behind one handle.

mod recording_sink;

pub use recording_sink::RecordingSink;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use thunkscope_model::{ProgramId, ProgramInfo, XlaProfile};
use thunkscope_recorder::{Event, LaneId, Outcome, Record, RunSetup, Sink};

use crate::budget::{MemoryBudget, Shrinkable};
use crate::container::RecordingError;
use crate::ingest::Ingester;
use crate::recording::{LiveRecording, Recording, RecordingHandle};
use crate::retention::Retention;
use crate::script::TimeOrigin;
use crate::snapshot::{Provenance, TraceMetadata};
use crate::{Snapshot, recording};

/// While a large program runs, a snapshot is reused for this long per thunk and device. Viewers,
/// however many, then hold the lock for only a few percent of the time.
const REUSE_PER_THUNK: Duration = Duration::from_micros(5);
const LARGE_PROGRAM_THUNKS: usize = 1000;

enum StoreSource {
    Live(Arc<LiveStore>),
    Recording(Box<Recording>),
}

struct LiveStore {
    ingester: Mutex<Ingester>,
    revision: AtomicU64,
    /// Incremented when the program pauses, steps, fails or finishes. No snapshot is reused across
    /// such a change.
    state_change_count: AtomicU64,
    is_recorded: AtomicBool,
    budget: Arc<MemoryBudget>,
    /// The bytes charged to `budget`; written with `ingest` locked.
    retained_bytes: AtomicUsize,
    is_shrinkable: AtomicBool,
}

impl LiveStore {
    /// Changes the ingest state, and updates its charge to the budget.
    fn update_ingest(&self, update: impl FnOnce(&mut Ingester)) {
        let mut ingest = self.ingester.lock();
        update(&mut ingest);
        let new_bytes = ingest.get_retained_bytes();
        self.budget.update(
            self.retained_bytes.swap(new_bytes, Ordering::Relaxed),
            new_bytes,
        );
    }
}

struct CachedSnapshot {
    snapshot: Snapshot,
    revision: u64,
    state_change_count: u64,
    created_at: Instant,
}

struct StoreInner {
    id: u64,
    metadata: Arc<TraceMetadata>,
    source: StoreSource,
    cached: Mutex<Option<CachedSnapshot>>,
}

impl Shrinkable for StoreInner {
    fn get_reclaimable_bytes(&self) -> Option<usize> {
        let StoreSource::Live(live) = &self.source else {
            return None;
        };
        (live.is_shrinkable.load(Ordering::Relaxed))
            .then(|| live.retained_bytes.load(Ordering::Relaxed))
    }

    fn shrink(&self) {
        let StoreSource::Live(live) = &self.source else {
            return;
        };
        live.update_ingest(|ingest| live.is_shrinkable.store(ingest.shrink(), Ordering::Relaxed));
        live.revision.fetch_add(1, Ordering::Release);
        // The cached snapshot shares the blocks and pages that were just dropped.
        *self.cached.lock() = None;
    }
}

/// Everything that is known about the runs of one program. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<StoreInner>);

impl Store {
    /// An empty store, to be fed through [`Self::sink`] or [`Self::record_to`].
    pub fn new(
        program: Arc<ProgramInfo>,
        setup: RunSetup,
        xla_profile: Option<Arc<XlaProfile>>,
        retention: Retention,
    ) -> Self {
        let metadata = TraceMetadata::new(program, setup, xla_profile);
        Self::with_budget(metadata, retention, MemoryBudget::new(usize::MAX))
    }

    pub(crate) fn with_budget(
        metadata: TraceMetadata,
        retention: Retention,
        budget: Arc<MemoryBudget>,
    ) -> Self {
        let metadata = Arc::new(metadata);
        let live = LiveStore {
            ingester: Mutex::new(Ingester::new(Arc::clone(&metadata), retention)),
            revision: AtomicU64::new(0),
            state_change_count: AtomicU64::new(0),
            is_recorded: AtomicBool::new(false),
            budget: Arc::clone(&budget),
            retained_bytes: AtomicUsize::new(0),
            is_shrinkable: AtomicBool::new(true),
        };
        let store = Self::from_source(metadata, StoreSource::Live(Arc::new(live)));
        budget.add_member(Arc::<StoreInner>::downgrade(&store.0));
        store
    }

    pub(crate) fn from_recording(recording: Recording) -> Self {
        Self::from_source(
            Arc::clone(&recording.metadata),
            StoreSource::Recording(Box::new(recording)),
        )
    }

    fn from_source(metadata: Arc<TraceMetadata>, source: StoreSource) -> Self {
        static NEXT_STORE_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(StoreInner {
            id: NEXT_STORE_ID.fetch_add(1, Ordering::Relaxed),
            metadata,
            source,
            cached: Mutex::new(None),
        }))
    }

    /// A sink that feeds the store. The sink of an opened recording discards its input.
    pub fn sink(&self) -> StoreSink {
        StoreSink {
            live: self.as_live().cloned(),
            paused: false,
        }
    }

    /// In place of [`Self::sink`]: feeds the store, and writes every span to a recording at `path`.
    pub fn record_to(&self, path: &Path) -> io::Result<(RecordingSink, RecordingHandle)> {
        let recording = LiveRecording::create(path, self.setup().timebase, &[self.metadata()])?;
        let handle = recording.handle();
        Ok((self.create_recording_sink(recording), handle))
    }

    /// The description of the program must already be in `recording`.
    pub(crate) fn create_recording_sink(&self, recording: Arc<LiveRecording>) -> RecordingSink {
        if let Some(live) = self.as_live() {
            live.ingester.lock().enable_summary();
            live.is_recorded.store(true, Ordering::Relaxed);
        }
        RecordingSink::new(self.clone(), recording)
    }

    /// Writes a recording of the store's contents: exact totals, and the retained spans. A file at
    /// `path` is replaced only once the new one is complete.
    pub fn save(&self, path: &Path) -> Result<(), RecordingError> {
        match &self.0.source {
            StoreSource::Live(_) => {
                recording::save_snapshot(self.setup().timebase, [self.fresh_snapshot()], None, path)
            }
            StoreSource::Recording(recording) => recording.copy_to(path),
        }
    }

    /// Sends `sink` every record and event of a recording, or those that a live store has retained.
    pub fn replay(&self, sink: &mut dyn Sink) -> Result<(), RecordingError> {
        match &self.0.source {
            StoreSource::Live(_) => recording::replay_snapshot(&self.fresh_snapshot(), sink),
            StoreSource::Recording(recording) => recording.replay(sink),
        }
        Ok(())
    }

    /// Checks every chunk of a recording, which opening does only for a small one.
    pub fn verify_chunks(&self) {
        if let StoreSource::Recording(recording) = &self.0.source {
            recording.verify_chunks();
        }
    }

    /// An id that is unique among the stores of this process.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Changes whenever a new snapshot might differ.
    pub fn revision(&self) -> u64 {
        match &self.0.source {
            StoreSource::Live(live) => live.revision.load(Ordering::Acquire),
            StoreSource::Recording(recording) => recording.revision(),
        }
    }

    /// The program's index in its trace.
    pub fn program_id(&self) -> ProgramId {
        self.0.metadata.id
    }

    /// What measured the program's spans.
    pub fn time_origin(&self) -> TimeOrigin {
        self.0.metadata.origin
    }

    pub fn program(&self) -> &Arc<ProgramInfo> {
        &self.0.metadata.program
    }

    pub fn setup(&self) -> &RunSetup {
        &self.0.metadata.setup
    }

    pub fn xla_profile(&self) -> Option<&XlaProfile> {
        self.0.metadata.xla_profile.as_deref()
    }

    /// The store's current state, which may be slightly stale while a program of thousands of
    /// thunks is running.
    pub fn snapshot(&self) -> Snapshot {
        let program = self.program();
        let size = program.thunks.len() * program.devices as usize;
        self.snapshot_with_max_age(
            REUSE_PER_THUNK * size.saturating_sub(LARGE_PROGRAM_THUNKS) as u32,
        )
    }

    /// A snapshot that is never stale, regardless of its cost to the run.
    pub fn fresh_snapshot(&self) -> Snapshot {
        self.snapshot_with_max_age(Duration::ZERO)
    }

    fn snapshot_with_max_age(&self, max_age: Duration) -> Snapshot {
        let mut cached = self.0.cached.lock();
        let revision = self.revision();
        let state_change_count = self.as_live().map_or(revision, |live| {
            live.state_change_count.load(Ordering::Acquire)
        });
        if let Some(cached) = &*cached
            && (cached.revision == revision
                || (cached.state_change_count == state_change_count
                    && cached.created_at.elapsed() < max_age))
        {
            return cached.snapshot.clone();
        }
        let snapshot = match &self.0.source {
            StoreSource::Live(live) => {
                let ingester = live.ingester.lock();
                let (aggregates, spans) = ingester.build_aggregates();
                MutexGuard::unlock_fair(ingester);
                let provenance = Provenance {
                    is_recorded: live.is_recorded.load(Ordering::Relaxed),
                    ..Provenance::default()
                };
                Snapshot::new(Arc::clone(&self.0.metadata), aggregates, spans, provenance)
            }
            StoreSource::Recording(recording) => recording.build_snapshot(),
        };
        *cached = Some(CachedSnapshot {
            snapshot: snapshot.clone(),
            revision,
            state_change_count,
            created_at: Instant::now(),
        });
        snapshot
    }

    fn as_live(&self) -> Option<&Arc<LiveStore>> {
        match &self.0.source {
            StoreSource::Live(live) => Some(live),
            StoreSource::Recording(_) => None,
        }
    }

    pub(crate) fn metadata(&self) -> &TraceMetadata {
        &self.0.metadata
    }
}

/// Feeds a [`Store`].
pub struct StoreSink {
    live: Option<Arc<LiveStore>>,
    paused: bool,
}

impl Sink for StoreSink {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        if let Some(live) = &self.live {
            live.update_ingest(|ingester| ingester.records(batch));
            live.revision.fetch_add(1, Ordering::Release);
            live.budget.enforce_limit();
        }
    }

    fn event(&mut self, event: &Event) {
        let Some(live) = &self.live else { return };
        live.update_ingest(|ingester| ingester.event(event));
        live.budget.enforce_limit();
        let has_state_changed = match event {
            Event::Live(state) => {
                let paused = state.paused.is_some();
                std::mem::replace(&mut self.paused, paused) || paused
            }
            Event::RunFinished { outcome, .. } => *outcome != Outcome::Done,
            Event::Closed { .. } | Event::Note { .. } => true,
            _ => false,
        };
        live.state_change_count
            .fetch_add(has_state_changed.into(), Ordering::Release);
        live.revision.fetch_add(1, Ordering::Release);
    }
}
