//! The synthetic program's small loop, opened and running as fast as the fastest real ones.

use std::sync::Arc;

use thunkscope_model::ThunkId;
use thunkscope_recorder::{
    Event, LaneId, LiveState, NO_THUNK, Outcome, Record, Sink, SpanKind, SubjectId,
};

use super::ids::{DOWN, NEWTON, NEWTON_TEST, POLISH, SIGN, UP};
use crate::{Retention, Store};

/// A 2.5 GHz clock, so a span ends about every 6 ns.
const NS_PER_TICK: f64 = 0.4;
const LIVE_PERIOD: u64 = (50e6 / NS_PER_TICK) as u64;

/// One run on one thread: the loop is executed repeatedly, with random trip counts and branches.
pub struct TightLoop {
    rng: fastrand::Rng,
    start: u64,
    now: u64,
    last_live: u64,
    batch: Vec<Record>,
}

impl TightLoop {
    pub fn make_store(retention: Retention) -> Store {
        let mut setup = super::make_setup();
        setup.timebase.ns_per_tick = NS_PER_TICK;
        setup.open_loops = true;
        Store::new(Arc::new(super::make_program()), setup, None, retention)
    }

    pub fn start(seed: u64, sink: &mut dyn Sink) -> Self {
        let now = super::make_setup().timebase.origin_ticks;
        let name = "worker 0".into();
        sink.event(&Event::ThreadRegistered {
            thread_id: LaneId::new(0),
            name,
        });
        sink.event(&Event::RunStarted { run: 0, ticks: now });
        Self {
            rng: fastrand::Rng::with_seed(seed),
            start: now,
            now,
            last_live: now,
            batch: Vec::new(),
        }
    }

    /// Generates the next batch for [`Self::send_batch`]: complete executions, with at least
    /// `min_spans` spans.
    pub fn prepare_batch(&mut self, min_spans: usize) -> &[Record] {
        self.batch.clear();
        while self.batch.len() < min_spans {
            let (start, trips) = (self.now, self.rng.u64(1..200));
            (0..trips).for_each(|number| self.emit_iteration(number));
            self.emit_thunk(NEWTON_TEST);
            self.emit_span(SpanKind::Thunk, NEWTON, start, trips);
        }
        &self.batch
    }

    pub fn send_batch(&mut self, sink: &mut dyn Sink) {
        sink.records(&[(LaneId::new(0), &self.batch)]);
        if self.now - self.last_live >= LIVE_PERIOD {
            self.last_live = self.now;
            sink.event(&Event::Live(self.get_live_state()));
        }
    }

    /// Ends the run with two more spans, and closes the sink.
    pub fn finish(mut self, sink: &mut dyn Sink) {
        self.batch.clear();
        self.emit_span(SpanKind::Thunk, POLISH, self.start, 0);
        self.emit_span(SpanKind::Run, NO_THUNK, self.start, 0);
        self.send_batch(sink);
        sink.event(&Event::RunFinished {
            run: 0,
            ticks: self.now,
            run_s: (self.now - self.start) as f64 * NS_PER_TICK / 1e9,
            outcome: Outcome::Done,
            state: self.get_live_state(),
        });
        sink.event(&Event::Closed { ticks: self.now });
    }

    fn get_live_state(&self) -> LiveState {
        LiveState {
            ticks: self.now,
            ..LiveState::default()
        }
    }

    fn emit_iteration(&mut self, number: u64) {
        let start = self.now;
        self.emit_thunk(NEWTON_TEST);
        let (conditional_start, branch) = (self.now, self.rng.u32(0..2));
        self.emit_thunk([DOWN, UP][branch as usize]);
        self.emit_span(SpanKind::Thunk, SIGN, conditional_start, branch.into());
        self.emit_span(SpanKind::Iteration, NEWTON, start, number);
    }

    /// Emits a thunk's span, occasionally lengthened by a simulated interrupt.
    fn emit_thunk(&mut self, thunk: ThunkId) {
        let (start, random) = (self.now, self.rng.u64(..));
        let interruption = if random >> 47 == 0 { random >> 32 } else { 0 };
        self.now += 24 + random % 13 + interruption;
        self.emit_span(SpanKind::Thunk, thunk, start, 0);
    }

    fn emit_span(&mut self, kind: SpanKind, subject: impl SubjectId, start: u64, arg: u64) {
        self.batch
            .push(Record::new(kind, subject, 0, start, self.now, arg));
    }
}
