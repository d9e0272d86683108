//! Times work on the GPU without blocking the host.
//!
//! Two events bracket each work item. They are read once complete, when the stream next receives
//! work or is synchronized. The GPU measures only the time between two events, so an anchor (an
//! event whose host time is known) maps its clock to the recorder's.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use thunkscope_backend::{DeviceResult, LaunchContext};
use thunkscope_model::ThunkId;
use thunkscope_recorder::{Priority, Record, SpanKind, clock};

use crate::driver::{Context, Event, Stream};

/// The clocks drift apart by microseconds a second, and the driver gives times as `f32`.
const ANCHOR_TTL_NS: f64 = 2e8;

/// A query costs about as much as a small launch, so finished work is polled only at this interval.
const POLL_INTERVAL_NS: f64 = 1e5;

fn ticks_from_ns(ns: f64) -> u64 {
    (ns / clock::ns_per_tick()) as u64
}

struct ClockAnchor {
    event: Event,
    tick: u64,
}

pub struct GpuClock {
    context: Arc<Context>,
    /// Has no other work, so an event in it completes immediately.
    idle_stream: Stream,
    anchor: Mutex<Option<Arc<ClockAnchor>>>,
}

impl GpuClock {
    pub fn new(context: &Arc<Context>) -> DeviceResult<Self> {
        Ok(Self {
            context: Arc::clone(context),
            idle_stream: Stream::new(context, Priority::Highest)?,
            anchor: Mutex::default(),
        })
    }

    fn get_anchor(&self) -> DeviceResult<Arc<ClockAnchor>> {
        let mut current = self.anchor.lock();
        if let Some(anchor) = current
            .as_ref()
            .filter(|anchor| clock::now() < anchor.tick + ticks_from_ns(ANCHOR_TTL_NS))
        {
            return Ok(Arc::clone(anchor));
        }
        let event = Event::with_timing(&self.context)?;
        self.idle_stream.record_event(&event)?;
        event.synchronize()?;
        Ok(Arc::clone(current.insert(Arc::new(ClockAnchor {
            event,
            tick: clock::now(),
        }))))
    }
}

/// A timed work item that has been enqueued.
pub struct PendingWork {
    thunk: ThunkId,
    launch_tick: u64,
    anchor: Arc<ClockAnchor>,
    start: Event,
    end: Event,
}

/// The timed work of one stream, oldest first.
#[derive(Default)]
pub struct Timeline {
    pending: VecDeque<PendingWork>,
    free_events: Vec<Event>,
    last_end_tick: u64,
    last_poll_tick: u64,
}

impl Timeline {
    /// Must be called just before the work is enqueued.
    pub fn begin_work(
        &mut self,
        launch_context: &mut LaunchContext,
        stream: &Stream,
        clock: &GpuClock,
    ) -> DeviceResult<PendingWork> {
        if clock::now() > self.last_poll_tick + ticks_from_ns(POLL_INTERVAL_NS) {
            self.record_finished(launch_context, launch_context.stream)?;
        }
        let mut event = || {
            self.free_events
                .pop()
                .map_or_else(|| Event::with_timing(&clock.context), Ok)
        };
        let (start, end, anchor) = (event()?, event()?, clock.get_anchor()?);
        let launch_tick = clock::now();
        stream.record_event(&start)?;
        Ok(PendingWork {
            thunk: launch_context.thunk,
            launch_tick,
            anchor,
            start,
            end,
        })
    }

    /// Must be called just after the work is enqueued.
    pub fn end_work(&mut self, stream: &Stream, work: PendingWork) -> DeviceResult {
        stream.record_event(&work.end)?;
        self.pending.push_back(work);
        Ok(())
    }

    /// Returns the number of unfinished work items. After a fault it is zero, since none will
    /// finish.
    pub fn count_unfinished(&self) -> usize {
        self.pending.len()
            - self
                .pending
                .partition_point(|work| work.end.is_complete().unwrap_or(true))
    }

    /// Records a span for all work that has finished.
    pub fn record_finished(
        &mut self,
        launch_context: &mut LaunchContext,
        stream: u32,
    ) -> DeviceResult {
        for _ in self.count_unfinished()..self.pending.len() {
            let Some(work) = self.pending.pop_front() else {
                break;
            };
            let (start, duration) = (
                ticks_from_ns(work.start.elapsed_ns_since(&work.anchor.event)?),
                ticks_from_ns(work.end.elapsed_ns_since(&work.start)?),
            );
            // An anchor's tick is late by the host's latency in observing it, so clamp to the known
            // bounds: work starts after its launch and after the previous work, and has ended by
            // `now`.
            let now = clock::now();
            let start = (work.anchor.tick + start)
                .min(now.saturating_sub(duration))
                .max(work.launch_tick)
                .max(self.last_end_tick);
            self.last_end_tick = (start + duration).min(now).max(start);
            if let Some(thread_buffer) = &mut launch_context.thread_buffer {
                thread_buffer.push(Record::new(
                    SpanKind::DeviceExecution,
                    work.thunk,
                    launch_context.device,
                    start,
                    self.last_end_tick,
                    stream.into(),
                ));
            }
            self.free_events.extend([work.start, work.end]);
        }
        self.last_poll_tick = clock::now();
        Ok(())
    }
}
