//! Decides whether the first run is a warm-up, and hides warm-up runs from the recorder's sink.
//!
//! The first run is speculative: its records and events are buffered. If it completes within the
//! budget, they are discarded and it was a warm-up. If it fails or outlasts the budget, they are
//! committed to the sink and it was the first repeat, so a long or failing program runs only once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use thunkscope_model::ProgramInfo;
use thunkscope_recorder::{Event, LaneId, Outcome, Record, Recorder, Sink};
use thunkscope_runtime::Handle;
use tracing::Span;

/// Caches and branch predictors gain nothing from more runs.
pub(crate) const MAX_WARMUP_RUNS: u64 = 8;

/// Buffering more would slow down the run that is being measured.
const MAX_BUFFERED_RECORDS: usize = 1 << 16;

/// A thunk whose bytes and floating-point operations add up to more may outlast the budget.
const MAX_SHORT_THUNK_COST: u64 = 1 << 28;

pub struct WarmupOptions {
    /// The time that all warm-up runs together may take.
    pub budget: Duration,
    /// Creates a throwaway sink of the same type as the recorder's. A run's time includes passing its
    /// records to the sink, so that code is warmed up too.
    pub create_scratch_sink: Box<dyn FnOnce() -> Box<dyn Sink> + Send>,
}

enum BufferedMessage {
    Records(Vec<(LaneId, Vec<Record>)>),
    /// With the span that was current, which an exporter takes as the run's parent.
    Event(Event, Span),
}

enum FilterMode {
    Buffering(Vec<BufferedMessage>),
    Committed,
    Discarding,
}

struct FilterState {
    mode: FilterMode,
    sink: Box<dyn Sink>,
    scratch_sink: Box<dyn Sink>,
    handle: Handle,
    deadline: Instant,
    /// Records that `sink` has not received.
    withheld_count: u64,
}

/// The sink that stands between the recorder and its own sink during warm-up.
#[derive(Clone)]
pub(crate) struct WarmupFilter(Arc<Mutex<FilterState>>);

impl WarmupFilter {
    pub(crate) fn install(recorder: &Recorder, handle: Handle, deadline: Instant) -> Self {
        let filter = Self(Arc::new(Mutex::new(FilterState {
            mode: FilterMode::Buffering(Vec::new()),
            sink: Box::new(Vec::new()),
            scratch_sink: Box::new(Vec::new()),
            handle,
            deadline,
            withheld_count: 0,
        })));
        recorder.replace_sink(|sink| {
            filter.lock().sink = sink;
            (Box::new(filter.clone()), 0)
        });
        filter
    }

    pub(crate) fn uninstall(self, recorder: &Recorder) {
        recorder.replace_sink(|_| {
            let mut state = self.lock();
            let sink = std::mem::replace(&mut state.sink, Box::new(Vec::new()));
            (sink, state.withheld_count)
        });
    }

    /// Whether the first run was the first repeat, and not a warm-up.
    pub(crate) fn is_committed(&self) -> bool {
        matches!(self.lock().mode, FilterMode::Committed)
    }

    pub(crate) fn set_scratch_sink(&self, sink: Box<dyn Sink>) {
        self.lock().scratch_sink = sink;
    }

    fn lock(&self) -> MutexGuard<'_, FilterState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A running thunk cannot be aborted.
fn has_long_thunk(program: &ProgramInfo) -> bool {
    let mut leaves = (program.thunks.iter()).filter(|thunk| thunk.children.is_empty());
    leaves.any(|thunk| {
        let bytes = thunk.bytes_read.saturating_add(thunk.bytes_written);
        bytes.saturating_add(thunk.flops) > MAX_SHORT_THUNK_COST
    })
}

fn mark_if_run_started(event: &Event, phase: &Span) {
    if let Event::RunStarted { .. } = event {
        phase.record("discarded", true);
    }
}

impl FilterState {
    fn take_buffer(&mut self, next_mode: FilterMode) -> Vec<BufferedMessage> {
        match std::mem::replace(&mut self.mode, next_mode) {
            FilterMode::Buffering(messages) => messages,
            FilterMode::Committed | FilterMode::Discarding => {
                unreachable!("the decision is made only once")
            }
        }
    }

    fn commit(&mut self) {
        self.withheld_count = 0;
        for message in self.take_buffer(FilterMode::Committed) {
            match message {
                BufferedMessage::Records(batches) => {
                    let batch = batches
                        .iter()
                        .map(|(thread_id, records)| (*thread_id, &records[..]));
                    self.sink.records(&Vec::from_iter(batch));
                }
                BufferedMessage::Event(event, phase) => phase.in_scope(|| self.sink.event(&event)),
            }
        }
    }

    fn discard(&mut self) {
        for message in self.take_buffer(FilterMode::Discarding) {
            if let BufferedMessage::Event(event, phase) = message {
                mark_if_run_started(&event, &phase);
            }
        }
    }

    fn check_deadline(&mut self) {
        match self.mode {
            FilterMode::Buffering(_) if Instant::now() >= self.deadline => self.commit(),
            FilterMode::Discarding if Instant::now() >= self.deadline => {
                self.handle.request_abort()
            }
            _ => {}
        }
    }
}

impl Sink for WarmupFilter {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        let state = &mut *self.lock();
        state.check_deadline();
        let record_count: usize = batch.iter().map(|(_, records)| records.len()).sum();
        if matches!(state.mode, FilterMode::Buffering(_))
            && state.withheld_count as usize + record_count > MAX_BUFFERED_RECORDS
        {
            // As a warm-up, the run is aborted at the deadline, which needs all its thunks to be short.
            match has_long_thunk(state.handle.executable().program().info()) {
                true => state.commit(),
                false => state.discard(),
            }
        }
        match &mut state.mode {
            FilterMode::Committed => return state.sink.records(batch),
            FilterMode::Discarding => state.scratch_sink.records(batch),
            FilterMode::Buffering(messages) => {
                let copies = batch
                    .iter()
                    .map(|&(thread_id, records)| (thread_id, records.to_vec()));
                messages.push(BufferedMessage::Records(copies.collect()));
            }
        }
        state.withheld_count += record_count as u64;
    }

    fn event(&mut self, event: &Event) {
        let state = &mut *self.lock();
        state.check_deadline();
        if let (FilterMode::Buffering(_), Event::RunFinished { outcome, .. }) = (&state.mode, event)
        {
            match outcome {
                Outcome::Done => state.discard(),
                _ => state.commit(),
            }
        }
        match (&mut state.mode, event) {
            // Thread registrations and notes outlive a run.
            (FilterMode::Committed, _)
            | (_, Event::ThreadRegistered { .. } | Event::Note { .. }) => {
                state.sink.event(event);
            }
            (FilterMode::Buffering(messages), _) => {
                messages.push(BufferedMessage::Event(event.clone(), Span::current()));
            }
            (FilterMode::Discarding, _) => {
                mark_if_run_started(event, &Span::current());
                state.scratch_sink.event(event);
            }
        }
    }
}
