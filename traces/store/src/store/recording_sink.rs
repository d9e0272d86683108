//! The sink that feeds both a store and its recording.

use std::sync::Arc;

use thunkscope_recorder::{Event, LaneId, Record, Sink};

use crate::recording::LiveRecording;
use crate::recording::aggregates::AggregatesChunk;
use crate::spans::IntervalSet;
use crate::{Store, StoreSink};

/// Feeds a store and a recording. A slow disk slows the run; a failed one leaves the store fed.
/// The program's totals are written at [`Event::Closed`].
pub struct RecordingSink {
    store: Store,
    store_sink: StoreSink,
    /// Present until the program is closed.
    recording: Option<Arc<LiveRecording>>,
}

impl RecordingSink {
    /// The description of the store's program must already be in `recording`.
    pub(crate) fn new(store: Store, recording: Arc<LiveRecording>) -> Self {
        Self {
            store_sink: store.sink(),
            store,
            recording: Some(recording),
        }
    }
}

impl Sink for RecordingSink {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        self.store_sink.records(batch);
        if let Some(recording) = &self.recording {
            recording
                .writer
                .lock()
                .as_sink(self.store.program_id())
                .records(batch);
        }
    }

    fn event(&mut self, event: &Event) {
        self.store_sink.event(event);
        let Some(recording) = &self.recording else {
            return;
        };
        let program = self.store.program_id();
        recording.writer.lock().as_sink(program).event(event);
        if let Event::Closed { .. } = event {
            let aggregates = self.store.snapshot().data.aggregates.clone();
            (recording.writer.lock()).finish_program(
                program,
                AggregatesChunk::new(aggregates, IntervalSet::default()),
            );
            self.recording = None;
        }
    }
}
