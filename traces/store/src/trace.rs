//! Many programs on one time base: a store for each, and the spans between them.

use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use thunkscope_model::{ProgramId, ProgramInfo, XlaProfile};
use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::{RunSetup, Sink};

use crate::budget::MemoryBudget;
use crate::container::RecordingError;
use crate::container::file::RecordingFile;
use crate::recording::{LiveRecording, RecordingHandle};
use crate::script::{ScriptSpan, ScriptSpanKey, ScriptSpanKind, ScriptSpans, TimeOrigin};
use crate::snapshot::TraceMetadata;
use crate::{Counter, CounterBin, DurationSum, RecordingErrorKind, Retention, Store, recording};

/// The part of the memory budget that is reserved for script spans, as a divisor.
const SCRIPT_BUDGET_DIVISOR: usize = 8;

#[derive(Default)]
struct State {
    stores: Vec<Store>,
    has_sinks: bool,
    /// The file being written, until [`Trace::finish_recording`].
    recording: Option<Arc<LiveRecording>>,
}

struct Shared {
    timebase: Timebase,
    retention: Retention,
    budget: Arc<MemoryBudget>,
    state: Mutex<State>,
    script_spans: Mutex<ScriptSpans>,
    /// The file that the trace was opened from.
    file: Option<Arc<RecordingFile>>,
}

/// Everything that is known about one script. Clones share it.
#[derive(Clone)]
pub struct Trace(Arc<Shared>);

impl Trace {
    /// Enough for one program to use all of [`Retention::VIEWING`].
    pub const DEFAULT_BUDGET_BYTES: usize = 160 << 20;

    /// An empty trace whose time base starts now.
    pub fn new(retention: Retention) -> Self {
        Self::with_budget(
            Timebase::starting_now(),
            retention,
            Self::DEFAULT_BUDGET_BYTES,
        )
    }

    /// `budget_bytes` bounds the single spans, summaries and checkpoints of all programs together.
    /// Totals are always exact, and are not counted.
    pub fn with_budget(timebase: Timebase, retention: Retention, budget_bytes: usize) -> Self {
        Self::from_parts(timebase, retention, budget_bytes, None)
    }

    fn from_parts(
        timebase: Timebase,
        retention: Retention,
        budget_bytes: usize,
        file: Option<Arc<RecordingFile>>,
    ) -> Self {
        let script_bytes = budget_bytes / SCRIPT_BUDGET_DIVISOR;
        Self(Arc::new(Shared {
            timebase,
            retention,
            budget: MemoryBudget::new(budget_bytes - script_bytes),
            state: Mutex::default(),
            script_spans: Mutex::new(ScriptSpans::new(timebase.ns_per_tick, script_bytes)),
            file,
        }))
    }

    /// Opens a recording of any released format, with every program in it.
    pub fn open(path: &Path) -> Result<Self, RecordingError> {
        let opened = recording::open(path, Self::DEFAULT_BUDGET_BYTES)?;
        let trace = Self::from_parts(
            opened.timebase,
            Retention::VIEWING,
            Self::DEFAULT_BUDGET_BYTES,
            Some(Arc::clone(&opened.file)),
        );
        opened.read_script_spans(&mut trace.0.script_spans.lock());
        trace.0.state.lock().stores = (opened.programs.into_iter())
            .map(Store::from_recording)
            .collect();
        Ok(trace)
    }

    pub fn timebase(&self) -> Timebase {
        self.0.timebase
    }

    pub fn retention(&self) -> Retention {
        self.0.retention
    }

    /// Streams every program to a recording at `path`, with the spans that are added from now on.
    /// It must be called before the first [`Self::create_sink`].
    pub fn record_to(&self, path: &Path) -> io::Result<RecordingHandle> {
        let mut state = self.0.state.lock();
        if state.has_sinks {
            return Err(io::Error::other(
                "a recording must start before the trace's first sink is created",
            ));
        }
        let programs: Vec<_> = state.stores.iter().map(Store::metadata).collect();
        let recording = LiveRecording::create(path, self.0.timebase, &programs)?;
        Ok(state.recording.insert(recording).handle())
    }

    /// Completes the recording, as soon as the sink of each program has received its last event.
    /// Dropping the trace does the same.
    pub fn finish_recording(&self) {
        let recording = self.0.state.lock().recording.take();
        drop(recording);
    }

    /// Adds an empty store. The trace's time base replaces that of `setup`.
    /// `origin` is what measures the program's spans.
    pub fn add_program(
        &self,
        program: Arc<ProgramInfo>,
        setup: RunSetup,
        xla_profile: Option<Arc<XlaProfile>>,
        origin: TimeOrigin,
    ) -> Store {
        let mut state = self.0.state.lock();
        let setup = RunSetup {
            timebase: self.0.timebase,
            ..setup
        };
        let metadata = TraceMetadata {
            id: ProgramId::new(state.stores.len()),
            origin,
            ..TraceMetadata::new(program, setup, xla_profile)
        };
        let store = Store::with_budget(metadata, self.0.retention, Arc::clone(&self.0.budget));
        state.stores.push(store.clone());
        if let Some(recording) = &state.recording {
            recording.write_description(store.metadata());
        }
        store
    }

    /// The sink that feeds `store`, which must be one of this trace's, and the recording if there is one.
    pub fn create_sink(&self, store: &Store) -> Box<dyn Sink> {
        let mut state = self.0.state.lock();
        state.has_sinks = true;
        match &state.recording {
            Some(recording) => Box::new(store.create_recording_sink(Arc::clone(recording))),
            None => Box::new(store.sink()),
        }
    }

    pub fn add_span(&self, span: ScriptSpan) {
        // The lock is held throughout, so the recording and the totals have the same order.
        let state = self.0.state.lock();
        if let Some(recording) = &state.recording {
            recording.append_to_script_chunk(|chunk| chunk.add_span(&span));
        }
        self.0.script_spans.lock().add_span(span);
    }

    /// Adds `sum` to the total of `key`, with no single span.
    pub fn add_total(&self, key: &Arc<ScriptSpanKey>, sum: DurationSum) {
        let state = self.0.state.lock();
        if let Some(recording) = &state.recording {
            recording.append_to_script_chunk(|chunk| chunk.add_omitted(key, sum));
        }
        self.0.script_spans.lock().add_omitted(key, sum);
    }

    /// Adds a sentence for the script's report, which shows equal messages once.
    pub fn add_note(&self, origin: TimeOrigin, message: impl Into<String>) {
        let key = ScriptSpanKey {
            detail: Some(message.into()),
            ..ScriptSpanKey::new(ScriptSpanKind::Note, origin, "")
        };
        self.add_total(&Arc::new(key), DurationSum { count: 1, ns: 0.0 });
    }

    pub fn add_counter_bin(&self, counter: Counter, bin: CounterBin) {
        let state = self.0.state.lock();
        if let Some(recording) = &state.recording {
            recording.append_to_script_chunk(|chunk| chunk.add_counter_bin(counter, bin));
        }
        self.0.script_spans.lock().add_counter_bin(counter, bin);
    }

    /// Bins that cover all samples of `counter`, in the order in which they were added.
    pub fn get_counter_bins(&self, counter: Counter) -> Vec<CounterBin> {
        let script_spans = self.0.script_spans.lock();
        (script_spans.counters.get(&counter)).map_or_default(|series| series.bins.clone())
    }

    /// Whether this is the trace of a watched command, as opposed to one of programs that the engine ran.
    pub fn is_script(&self) -> bool {
        (self.0.script_spans.lock().iter_totals()).any(|(key, _)| key.origin == TimeOrigin::Hook)
    }

    /// Whether the recording that the trace was opened from is truncated or has a corrupt chunk.
    pub fn is_damaged(&self) -> bool {
        (self.0.file.as_ref()).is_some_and(|file| file.is_damaged())
    }

    /// One store for each program, in the order in which they were added.
    pub fn get_stores(&self) -> Vec<Store> {
        self.0.state.lock().stores.clone()
    }

    /// The store of the program whose runs took the most time. For a script's module, that is the
    /// time of all its calls, and its replays are preferred to XLA's spans.
    pub fn find_busiest_store(&self) -> Option<Store> {
        let rank_store = |store: Store| {
            let snapshot = store.snapshot();
            let totals = snapshot.totals();
            let time_ns = (totals.module_usage.as_ref())
                .map_or(totals.runs.total_s * 1e9, |usage| usage.get_total_ns());
            let has_engine_runs =
                store.time_origin() == TimeOrigin::Engine && totals.runs.started > 0;
            (time_ns, has_engine_runs, store)
        };
        let ranked = self.get_stores().into_iter().rev().map(rank_store);
        let busiest = ranked.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        busiest.map(|(_, _, store)| store)
    }

    /// The exact count and time of the script spans of each key, in the order of first use.
    pub fn get_script_totals(&self) -> Vec<(Arc<ScriptSpanKey>, DurationSum)> {
        self.0.script_spans.lock().iter_totals().collect()
    }

    /// The merged top level of the timeline: the retained script spans, and the retained runs of
    /// every program as calls, that overlap `ticks`. They are ordered by their starts.
    pub fn query_timeline(&self, ticks: RangeInclusive<u64>) -> Vec<ScriptSpan> {
        let overlaps = |span: &ScriptSpan| {
            span.start_ticks <= *ticks.end() && *ticks.start() <= span.end_ticks
        };
        let mut spans: Vec<ScriptSpan> = (self.0.script_spans.lock().iter_retained())
            .filter(|span| overlaps(span))
            .cloned()
            .collect();
        for store in self.get_stores() {
            let key = Arc::new(ScriptSpanKey {
                program: Some(store.program_id()),
                ..ScriptSpanKey::new(
                    ScriptSpanKind::Call,
                    store.time_origin(),
                    &store.program().name,
                )
            });
            let snapshot = store.snapshot();
            let calls = snapshot
                .totals()
                .runs
                .retained
                .iter()
                .map(|run| ScriptSpan {
                    key: Arc::clone(&key),
                    start_ticks: run.start_ticks,
                    end_ticks: run.end_ticks,
                    index: run.run,
                });
            spans.extend(calls.filter(overlaps));
        }
        spans.sort_by_key(|span| (span.start_ticks, !span.end_ticks));
        spans
    }

    /// The bytes that the live stores charge to the memory budget.
    pub fn get_retained_bytes(&self) -> usize {
        self.0.budget.used_bytes()
    }

    /// Writes a recording of what the trace holds: exact totals, and the retained spans.
    /// A file at `path` is replaced only once the new one is complete.
    pub fn save(&self, path: &Path) -> Result<(), RecordingError> {
        if let Some(file) = &self.0.file {
            return recording::copy_file(file, path);
        }
        let snapshots = self
            .get_stores()
            .into_iter()
            .map(|store| store.fresh_snapshot());
        let script_spans = self.0.script_spans.lock().clone();
        recording::save_snapshot(self.0.timebase, snapshots, Some(&script_spans), path)
    }
}

impl Store {
    /// Opens the program of a recording that took the most time; [`Trace::open`] opens them all.
    /// What is missing from the file or damaged is told by [`Snapshot::notices`].
    pub fn open(path: &Path) -> Result<Self, RecordingError> {
        (Trace::open(path)?.find_busiest_store())
            .ok_or_else(|| RecordingErrorKind::NoProgram.with_path(path))
    }
}
