//! Ingests events: runs, outcomes and samples of the live state.

use std::sync::Arc;

use thunkscope_recorder::{Event, LiveState};

use super::Ingester;
use crate::spans::Interval;
use crate::summary::{SummaryBin, Track, TrackKind};
use crate::{FinishedRun, RejectedTransfer, verify};

/// The number of finished runs retained from the start; one to two times as many are retained from
/// the end.
const RETAINED_RUNS: usize = 256;
const MAX_NOTES: usize = 1000;

impl Ingester {
    /// Ignores an event that refers to an id that the program lacks.
    pub(super) fn ingest_event(&mut self, event: &Event) {
        if verify::verify_event(&self.metadata.program, event).is_err() {
            return;
        }
        let timebase = self.metadata.setup.timebase;
        match event {
            Event::ThreadRegistered { thread_id, name } => {
                Arc::make_mut(&mut self.thread_names).insert(*thread_id, name.clone());
            }
            &Event::RunStarted { run, ticks } => {
                self.extent.include(ticks);
                self.run_start = ticks;
                self.base_totals.runs.started += 1;
                self.base_totals.runs.current = Some((run, timebase.relative_ns(ticks)));
            }
            Event::RunFinished {
                run,
                ticks,
                run_s,
                outcome,
                state,
            } => {
                self.extent.include(*ticks);
                self.finish_run(FinishedRun {
                    run: *run,
                    start_ticks: self.run_start,
                    end_ticks: *ticks,
                    run_s: *run_s,
                    outcome: outcome.clone(),
                });
                self.ingest_live_state(state);
            }
            Event::Live(state) => self.ingest_live_state(state),
            Event::TransferFailed {
                queue,
                device,
                number,
                ticks,
                message,
            } => self
                .get_queue_mut(*device, *queue)
                .add_rejection(RejectedTransfer {
                    number: *number,
                    at_ns: timebase.relative_ns(*ticks),
                    message: message.clone(),
                }),
            Event::Comparison(comparison) => {
                self.base_totals.comparison = Some(Arc::new(comparison.clone()));
            }
            Event::Note { message } => {
                if self.base_totals.notes.len() < MAX_NOTES
                    && !self.base_totals.notes.contains(message)
                {
                    self.base_totals.notes.push(message.clone());
                }
            }
            Event::WarmedUp { run_count } => self.base_totals.runs.warmup_count = *run_count,
            Event::RecordsWritten { count } => {
                self.base_totals.lost_spans = count.saturating_sub(self.base_totals.spans);
            }
            Event::ModuleUsage(usage) => self.base_totals.module_usage = Some(Arc::clone(usage)),
            Event::SampledProfile(profile) => {
                self.base_totals.sampled_profile = Some(Arc::clone(profile));
            }
            Event::Closed { .. } => self.base_totals.closed = true,
        }
    }

    fn finish_run(&mut self, run: FinishedRun) {
        let runs = &mut self.base_totals.runs;
        runs.finished += 1;
        runs.current = None;
        runs.total_s += run.run_s;
        if runs.seconds.len() < self.max_run_times {
            Arc::make_mut(&mut runs.seconds).push(run.run_s);
        }
        if runs.retained.len() == 3 * RETAINED_RUNS {
            runs.retained.drain(RETAINED_RUNS..2 * RETAINED_RUNS);
        }
        runs.retained.push(run);
    }

    fn ingest_live_state(&mut self, state: &LiveState) {
        self.extent.to = self.extent.to.max(state.ticks);
        let traced = self.metadata.setup.traced;
        for (device, device_state) in (0..).zip(&state.devices) {
            self.streams
                .observe_borrowed_count(device, device_state.streams.len() as u32);
            self.base_totals.peak_ready = self.base_totals.peak_ready.max(device_state.ready_count);
            for (id, queue_state) in device_state.queues.iter_enumerated() {
                let queue = self.get_queue_mut(device, id);
                queue.add_sample(queue_state);
                if !traced {
                    queue.set_depth(state.ticks, queue_state.depth);
                }
            }
        }
        self.summarize_live_state(state);
        self.base_totals.live.clone_from(state);
        let now_ns = self.metadata.setup.timebase.relative_ns(self.extent.to);
        if let Some(mut history) = self.history.take() {
            history.checkpoint_if_due(now_ns, || self.compute_totals());
            self.history = Some(history);
        }
    }

    /// Adds to the summary the data that only live-state samples provide.
    fn summarize_live_state(&mut self, state: &LiveState) {
        let Some(summary) = &mut self.summary else {
            return;
        };
        let (metadata, previous) = (&self.metadata, &self.base_totals.live);
        let since = Interval::new(previous.ticks.max(self.run_start), state.ticks);
        for (device, device_state) in (0..).zip(&state.devices) {
            let previous_state = previous.devices.get(usize::from(device));
            let mut add_depth = |kind, id, depth| {
                let bin = SummaryBin::from_depth(state.ticks, depth).into_sampled();
                summary
                    .open_page
                    .add_bin(Track::new(kind, device, id, 0), bin);
            };
            for held in previous_state
                .iter()
                .flat_map(|previous_state| &previous_state.streams)
            {
                let stream = held.borrow.stream;
                if held.pending > 0
                    && device_state
                        .streams
                        .iter()
                        .all(|held| held.borrow.stream != stream)
                {
                    add_depth(TrackKind::StreamDepth, stream, 0);
                }
            }
            for held in &device_state.streams {
                add_depth(TrackKind::StreamDepth, held.borrow.stream, held.pending);
            }
            for (id, queue) in device_state.queues.iter_enumerated() {
                if !metadata.setup.traced && queue.enqueued > 0 {
                    add_depth(TrackKind::QueueDepth, id.raw(), queue.depth);
                }
            }
            // The tracks persist, so that the track groups below do not shift as thunks start and
            // end.
            for &(thunk, _) in &device_state.open {
                summary
                    .open_page
                    .declare_track(metadata.layout.get_open_span_track(thunk, device));
            }
            for &id in &self.spanless_conditionals {
                let thunk = &metadata.program.thunks[id];
                let previous_counts = previous_state
                    .and_then(|previous_state| thunk.get_counters(&previous_state.counters));
                let counts = thunk
                    .get_counters(&device_state.counters)
                    .unwrap_or_default();
                for (branch, count) in counts.iter().take(thunk.children.len()).enumerate() {
                    let taken_count = count.saturating_sub(
                        previous_counts.map_or(0, |previous_counts| previous_counts[branch]),
                    );
                    if taken_count > 0 {
                        let track = Track::for_branch(id, branch as u32);
                        summary
                            .open_page
                            .add_bin(track, SummaryBin::from_count(since, taken_count));
                    }
                }
            }
        }
        summary.seal_page_if_full();
    }
}
