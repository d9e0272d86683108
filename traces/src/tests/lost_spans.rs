//! A live store counts the records that were written and never reached it.

use thunkscope_recorder::{Event, LaneId, NO_THUNK, Record, Recorder, Sink, SpanKind, clock};
use thunkscope_store::synthetic;

use crate::{Retention, Store, StoreSink};

/// Drops the first `drop_count` records.
struct LossySink {
    inner: StoreSink,
    drop_count: usize,
}

impl Sink for LossySink {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        for &(lane, records) in batch {
            let dropped = self.drop_count.min(records.len());
            self.drop_count -= dropped;
            self.inner.records(&[(lane, &records[dropped..])]);
        }
    }

    fn event(&mut self, event: &Event) {
        self.inner.event(event);
    }
}

#[test]
fn records_that_a_sink_drops_are_counted_as_lost() {
    // More than a ring holds.
    const RECORD_COUNT: u64 = 150_000;
    for drop_count in [0, 7] {
        let program = synthetic::make_program().into();
        let store = Store::new(program, synthetic::make_setup(), None, Retention::REPORT);
        let inner = store.sink();
        let recorder = Recorder::new(Box::new(LossySink { inner, drop_count })).unwrap();
        let mut lane = recorder.register_thread("writer").unwrap();
        for run in 0..RECORD_COUNT {
            let now = clock::now();
            lane.push(Record::new(SpanKind::Run, NO_THUNK, 0, now, now, run));
        }
        drop((lane, recorder));
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("saved.tsr");
        store.save(&path).unwrap();
        for store in [store, Store::open(&path).unwrap()] {
            let counts = store.snapshot().get_span_counts();
            assert_eq!(
                (counts.emitted, counts.lost),
                (RECORD_COUNT, drop_count as u64)
            );
        }
    }
}
