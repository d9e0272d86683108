//! One store's sink, shared by threads and by consecutive sessions.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use thunkscope_recorder::{Event, LaneId, LiveState, Record, Sink, SpanKind, Transfer, clock};

/// Forwards the messages of consecutive sessions as those of one: each session counts its runs,
/// transfers and counters from zero, and the store expects totals. A session's [`Event::Closed`]
/// does not close the store; [`Self::close`] does. Clones share the sink.
#[derive(Clone)]
pub struct SharedSink(Arc<Mutex<SinkState>>);

struct SinkState {
    /// Absent once it is closed.
    sink: Option<Box<dyn Sink>>,
    /// The totals of the sessions that have ended.
    base: SessionTotals,
    /// `base` plus the current session so far.
    latest: SessionTotals,
}

#[derive(Clone, Default)]
struct SessionTotals {
    run_count: u64,
    record_count: u64,
    state: LiveState,
}

impl SharedSink {
    pub fn new(sink: Box<dyn Sink>) -> Self {
        Self(Arc::new(Mutex::new(SinkState {
            sink: Some(sink),
            base: SessionTotals::default(),
            latest: SessionTotals::default(),
        })))
    }

    /// Sends `last_events` and closes the store. Later messages are discarded.
    pub fn close(&self, last_events: &[Event]) {
        if let Some(mut sink) = self.lock_state().sink.take() {
            last_events.iter().for_each(|event| sink.event(event));
            let ticks = clock::now();
            sink.event(&Event::Closed { ticks });
        }
    }

    /// The number of records that the sessions have written.
    pub fn get_record_count(&self) -> u64 {
        self.lock_state().latest.record_count
    }

    fn lock_state(&self) -> MutexGuard<'_, SinkState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SessionTotals {
    fn offset_record(&self, mut record: Record) -> Record {
        match record.kind() {
            Some(SpanKind::Run) => record.arg += self.run_count,
            Some(SpanKind::Enqueue | SpanKind::Dequeue) => {
                let mut transfer = Transfer::unpack(record.arg);
                let device = self.state.devices.get(usize::from(record.device));
                let queue = device.and_then(|device| device.queues.get(record.queue_id()));
                transfer.number += queue.map_or(0, |queue| queue.enqueued);
                record.arg = transfer.pack();
            }
            _ => {}
        }
        record
    }

    fn offset_state(&self, state: &mut LiveState) {
        for (device, base) in state.devices.iter_mut().zip(&self.state.devices) {
            for (counter, base) in device.counters.iter_mut().zip(&base.counters) {
                *counter += base;
            }
            for (queue, base) in device.queues.iter_mut().zip(&base.queues) {
                queue.enqueued += base.enqueued;
                queue.dequeued += base.dequeued;
            }
        }
    }
}

impl Sink for SharedSink {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        let SinkState { sink, base, .. } = &mut *self.lock_state();
        let Some(sink) = sink else { return };
        if base.run_count == 0 {
            return sink.records(batch);
        }
        let offset_records: Vec<Vec<Record>> = (batch.iter())
            .map(|(_, records)| records.iter().map(|&it| base.offset_record(it)).collect())
            .collect();
        let lanes = batch.iter().map(|&(lane, _)| lane);
        sink.records(&Vec::from_iter(
            lanes.zip(offset_records.iter().map(Vec::as_slice)),
        ));
    }

    fn event(&mut self, event: &Event) {
        let SinkState { sink, base, latest } = &mut *self.lock_state();
        let Some(sink) = sink else { return };
        let mut event = event.clone();
        match &mut event {
            Event::RunStarted { run, .. } => {
                *run += base.run_count;
                latest.run_count = *run + 1;
            }
            Event::RunFinished { run, state, .. } => {
                *run += base.run_count;
                base.offset_state(state);
                latest.state.clone_from(state);
            }
            Event::Live(state) => base.offset_state(state),
            Event::RecordsWritten { count } => {
                *count += base.record_count;
                latest.record_count = *count;
            }
            Event::Closed { .. } => return base.clone_from(latest),
            _ => {}
        }
        sink.event(&event);
    }
}
