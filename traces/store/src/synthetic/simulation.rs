//! Emits what a recorder would for the synthetic program, with seeded times.

use std::collections::VecDeque;

use thunkscope_model::{INFEED, OUTFEED, ThunkId, index_vec};
use thunkscope_recorder::{
    BorrowInfo, DeviceState, Event, FAILED, HeldStream, LaneId, LiveState, NO_THUNK, Outcome,
    Pause, Priority, QueueState, Record, Sink, SpanKind, StreamPurpose, SubjectId, Transfer, Wait,
    WaitCause,
};

use super::ids::*;
use super::program::COUNTERS;

pub(super) const QUEUE_CAPACITY: usize = 8;

const THREAD_NAMES: [&str; 4] = ["worker 0", "worker 1", "feeder 0", "drainer 0"];
const WORKER: usize = 0;
const HELPER: usize = 1;
const FEEDER: usize = 2;
const DRAINER: usize = 3;

const ITERATIONS_IN_BATCH: u64 = 64;
const LIVE_PERIOD: u64 = 50_000_000;

const MAIN_STREAM: BorrowInfo = BorrowInfo {
    stream: 0,
    priority: Priority::Default,
    purpose: StreamPurpose::Main,
};
const CHAIN_STREAM: BorrowInfo = BorrowInfo {
    stream: 1,
    priority: Priority::Default,
    purpose: StreamPurpose::Chain,
};

pub struct Simulation {
    rng: fastrand::Rng,
    now: u64,
    thread_records: [Vec<Record>; THREAD_NAMES.len()],
    last_live: u64,
    run: u64,
    /// The start of the current run and of its loop, and the iterations so far.
    current: Option<(u64, u64, u64)>,
    counters: [u64; 10],
    /// When each transfer in the infeed arrived, and when the next one will.
    infeed: VecDeque<u64>,
    next_arrival: u64,
    enqueued_count: u64,
    drained_count: u64,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let now = super::make_setup().timebase.origin_ticks + 1000;
        Self {
            rng: fastrand::Rng::with_seed(seed),
            now,
            thread_records: Default::default(),
            last_live: now,
            run: 0,
            current: None,
            counters: [0; 10],
            infeed: VecDeque::new(),
            next_arrival: now + 5000,
            enqueued_count: 0,
            drained_count: 0,
        }
    }

    /// Finishes the current run, or simulates a complete one, with `iterations` more iterations.
    pub fn run(&mut self, sink: &mut dyn Sink, iterations: u64) {
        self.run_iterations(sink, iterations);
        let Some((_, loop_start, trips)) = self.current else {
            return;
        };
        self.emit_thunk(TEST, 200);
        self.emit_span(WORKER, SpanKind::Thunk, TRAIN, loop_start, trips);
        self.emit_thunk(POLISH, 9000);
        self.increment_counter(NEWTON, 0);
        for _ in 0..30 {
            let branch = self.rng.usize(0..2);
            self.increment_counter(NEWTON, 1);
            self.increment_counter(SIGN, branch);
        }
        self.finish_run(sink, Outcome::Done);
    }

    /// Starts or continues a run, and leaves it running.
    pub fn run_partially(&mut self, sink: &mut dyn Sink, iterations: u64) {
        self.run_iterations(sink, iterations);
        self.send_event(sink, Event::Live(self.get_live_state()));
    }

    pub fn pause(&mut self, sink: &mut dyn Sink) {
        let mut state = self.get_live_state();
        state.paused = Some(Pause {
            thunk: TEST,
            device: 0,
            breakpoint: None,
        });
        self.send_event(sink, Event::Live(state));
    }

    pub fn hang(&mut self, sink: &mut dyn Sink) {
        while !self.infeed.is_empty() {
            self.next_arrival = u64::MAX;
            self.run_iterations(sink, 1);
        }
        let since = self.now;
        self.now += 3_000_000_000;
        let mut state = self.get_live_state();
        state.devices[0].open.push((BATCH, since));
        state.devices[0].waits.push(Wait {
            thunk: Some(BATCH),
            since,
            cause: WaitCause::EmptyQueue { queue: INFEED },
        });
        self.send_event(sink, Event::Live(state));
    }

    pub fn fail(&mut self, sink: &mut dyn Sink) {
        let Some((_, loop_start, trips)) = self.current else {
            return;
        };
        self.emit_thunk(TEST, 200);
        self.emit_span(WORKER, SpanKind::Thunk, TRAIN, loop_start, trips);
        self.thread_records[WORKER]
            .iter_mut()
            .rev()
            .take(2)
            .for_each(|record| record.flags = FAILED);
        let message = "compare_fusion failed: an injected error".into();
        self.finish_run(
            sink,
            Outcome::Failed {
                message,
                thunk: Some(TEST),
            },
        );
    }

    pub fn close(&mut self, sink: &mut dyn Sink) {
        self.send_event(sink, Event::Closed { ticks: self.now });
    }

    fn run_iterations(&mut self, sink: &mut dyn Sink, iterations: u64) {
        let (start, loop_start, completed) = self.current.unwrap_or_else(|| self.start_run(sink));
        self.current = Some((start, loop_start, completed + iterations));
        for number in completed..completed + iterations {
            self.emit_iteration(number);
            if self.now - self.last_live >= LIVE_PERIOD {
                self.last_live = self.now;
                self.send_event(sink, Event::Live(self.get_live_state()));
            } else if number % ITERATIONS_IN_BATCH == 0 {
                self.flush(sink);
            }
        }
    }

    fn start_run(&mut self, sink: &mut dyn Sink) -> (u64, u64, u64) {
        for (thread_id, name) in (0..)
            .map(LaneId::new)
            .zip(THREAD_NAMES)
            .filter(|_| self.run == 0)
        {
            sink.event(&Event::ThreadRegistered {
                thread_id,
                name: name.into(),
            });
        }
        self.now += 2000;
        let (run, ticks) = (self.run, self.now);
        self.send_event(sink, Event::RunStarted { run, ticks });
        self.emit_thunk(INIT, 1500);
        self.increment_counter(TRAIN, 0);
        (ticks, self.now, 0)
    }

    fn finish_run(&mut self, sink: &mut dyn Sink, outcome: Outcome) {
        let Some((start, ..)) = self.current.take() else {
            return;
        };
        self.emit_span(
            WORKER,
            SpanKind::StreamBorrow,
            NO_THUNK,
            start,
            MAIN_STREAM.pack(),
        );
        self.emit_span(WORKER, SpanKind::Run, NO_THUNK, start, self.run);
        let finished = Event::RunFinished {
            run: self.run,
            ticks: self.now,
            run_s: (self.now - start) as f64 / 1e9,
            outcome,
            state: self.get_live_state(),
        };
        self.send_event(sink, finished);
        self.run += 1;
    }

    fn emit_iteration(&mut self, number: u64) {
        let start = self.now;
        self.emit_thunk(TEST, 200);
        let body = self.now;
        self.emit_infeed();

        // The norm is sent to the other worker while this one multiplies.
        let fork = self.now;
        self.emit_span(WORKER, SpanKind::Blocked, FORWARD, body, BATCH.raw().into());
        self.emit_span(HELPER, SpanKind::Blocked, NORM, body, BATCH.raw().into());
        self.now += 1200;
        self.emit_span(HELPER, SpanKind::Ready, NORM, fork, 1);
        let woken = self.now;
        self.now += self.jitter_ticks(26_000);
        self.emit_span(HELPER, SpanKind::Thunk, NORM, woken, 0);
        self.emit_span(
            HELPER,
            SpanKind::StreamBorrow,
            NORM,
            fork,
            CHAIN_STREAM.pack(),
        );
        let norm_end = std::mem::replace(&mut self.now, fork);
        self.emit_thunk(FORWARD, if number % 97 == 50 { 180_000 } else { 20_000 });
        let blocker = if norm_end > self.now { NORM } else { FORWARD };
        self.now = self.now.max(norm_end);
        self.emit_span(
            WORKER,
            SpanKind::Blocked,
            UPDATE,
            body,
            blocker.raw().into(),
        );
        self.emit_thunk(UPDATE, 6000);

        let (conditional_start, branch) = (self.now, usize::from(self.rng.u32(0..4) == 0));
        self.emit_thunk([KEEP, SCALE][branch], [1500, 4000][branch]);
        self.emit_span(
            WORKER,
            SpanKind::Thunk,
            CLIP,
            conditional_start,
            branch as u64,
        );
        self.increment_counter(CLIP, branch);
        self.emit_outfeed();
        self.emit_span(WORKER, SpanKind::Iteration, TRAIN, start, number);
        self.increment_counter(TRAIN, 1);
    }

    fn emit_infeed(&mut self) {
        let start = self.now;
        if self.infeed.is_empty() && self.next_arrival > start {
            self.now = self.next_arrival;
            self.emit_span(
                WORKER,
                SpanKind::QueueWait,
                BATCH,
                start,
                INFEED.raw().into(),
            );
        }
        self.fill_infeed();
        self.infeed.pop_front();
        let (copy_start, depth) = (self.now, self.infeed.len());
        self.now += 900;
        self.emit_span(
            WORKER,
            SpanKind::Dequeue,
            INFEED,
            copy_start,
            pack_transfer(self.enqueued_count - depth as u64 - 1, depth),
        );
        self.emit_span(WORKER, SpanKind::Thunk, BATCH, start, 0);
        if depth + 1 == QUEUE_CAPACITY && self.next_arrival < self.now {
            self.emit_span(FEEDER, SpanKind::HostWait, INFEED, self.next_arrival, 0);
            self.next_arrival = self.now + 800;
        }
    }

    /// The feeder alternates between faster and slower than the loop.
    fn fill_infeed(&mut self) {
        while self.next_arrival <= self.now && self.infeed.len() < QUEUE_CAPACITY {
            let end = self.next_arrival;
            self.infeed.push_back(end);
            let arg = pack_transfer(self.enqueued_count, self.infeed.len());
            self.thread_records[FEEDER].push(Record::new(
                SpanKind::Enqueue,
                INFEED,
                0,
                end - 800,
                end,
                arg,
            ));
            self.enqueued_count += 1;
            self.next_arrival += self.jitter_ticks(if self.enqueued_count % 100 < 50 {
                22_000
            } else {
                75_000
            });
        }
    }

    fn emit_outfeed(&mut self) {
        let start = self.now;
        self.now += 300;
        self.emit_span(
            WORKER,
            SpanKind::Enqueue,
            OUTFEED,
            start,
            pack_transfer(self.drained_count, 1),
        );
        self.now += 200;
        self.emit_span(
            DRAINER,
            SpanKind::Dequeue,
            OUTFEED,
            self.now - 100,
            pack_transfer(self.drained_count, 0),
        );
        self.emit_span(WORKER, SpanKind::Thunk, LOSS, start, 0);
        self.drained_count += 1;
    }

    fn jitter_ticks(&mut self, ticks: u64) -> u64 {
        self.rng.u64(ticks * 3 / 4..=ticks * 5 / 4)
    }

    fn emit_thunk(&mut self, thunk: ThunkId, ticks: u64) {
        let start = self.now;
        self.now += self.jitter_ticks(ticks);
        self.emit_span(WORKER, SpanKind::Thunk, thunk, start, 0);
    }

    /// A span that ends now.
    fn emit_span(
        &mut self,
        thread_id: usize,
        kind: SpanKind,
        subject: impl SubjectId,
        start: u64,
        arg: u64,
    ) {
        self.thread_records[thread_id].push(Record::new(kind, subject, 0, start, self.now, arg));
    }

    fn increment_counter(&mut self, thunk: ThunkId, counter: usize) {
        for (_, first) in COUNTERS.into_iter().filter(|&(owner, _)| owner == thunk) {
            self.counters[first + counter] += 1;
        }
    }

    fn get_live_state(&self) -> LiveState {
        let queue = |depth: usize, enqueued: u64| QueueState {
            depth: depth as u32,
            enqueued,
            dequeued: enqueued - depth as u64,
            host_endpoint_count: 1,
        };
        let main_stream = |(since, ..): (u64, u64, u64)| HeldStream {
            borrow: MAIN_STREAM,
            thunk: None,
            since,
            pending: 1,
        };
        let device = DeviceState {
            open: self
                .current
                .map(|(_, since, _)| (TRAIN, since))
                .into_iter()
                .collect(),
            counters: self.counters.to_vec(),
            queues: index_vec![
                queue(self.infeed.len(), self.enqueued_count),
                queue(0, self.drained_count)
            ],
            streams: self.current.map(main_stream).into_iter().collect(),
            ..DeviceState::default()
        };
        LiveState {
            ticks: self.now,
            paused: None,
            devices: vec![device],
        }
    }

    fn flush(&mut self, sink: &mut dyn Sink) {
        let threads = (0..)
            .map(LaneId::new)
            .zip(&self.thread_records)
            .filter(|(_, records)| !records.is_empty());
        let batch: Vec<(LaneId, &[Record])> = threads
            .map(|(thread_id, records)| (thread_id, &records[..]))
            .collect();
        if !batch.is_empty() {
            sink.records(&batch);
        }
        self.thread_records.iter_mut().for_each(Vec::clear);
    }

    fn send_event(&mut self, sink: &mut dyn Sink, event: Event) {
        self.flush(sink);
        sink.event(&event);
    }
}

fn pack_transfer(number: u64, depth: usize) -> u64 {
    let depth = depth as u32;
    Transfer { number, depth }.pack()
}
