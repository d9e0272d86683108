//! Moves records from the per-thread buffers to one sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::collector::Collector;
use crate::reader::{RecorderState, RingReader, Sink};
use crate::ring::RingBuffer;
use crate::{BufferHandle, Event, LiveState, ThreadBuffer, clock};

/// Creates thread buffers and feeds one [`Sink`]. Dropping it drains them and sends
/// [`Event::Closed`].
pub struct Recorder {
    shared: Arc<RecorderState>,
    collector: Arc<Collector>,
}

impl Recorder {
    /// Starts a collector thread.
    pub fn new(sink: Box<dyn Sink>) -> std::io::Result<Self> {
        Ok(Self::with_collector(Arc::new(Collector::start()?), sink))
    }

    /// A recorder for another sink, on the same collector thread.
    pub fn create_sibling(&self, sink: Box<dyn Sink>) -> Self {
        Self::with_collector(Arc::clone(&self.collector), sink)
    }

    pub fn is_sibling_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.collector, &other.collector)
    }

    fn with_collector(collector: Arc<Collector>, sink: Box<dyn Sink>) -> Self {
        let shared = Arc::new(RecorderState {
            reader: Mutex::new(RingReader {
                rings: Vec::new(),
                lane_names: BTreeMap::new(),
                sink,
                retired_record_count: 0,
                discarded_record_count: 0,
                reported_record_count: 0,
            }),
            probe: Mutex::new(None),
            probe_requested: AtomicBool::new(false),
        });
        collector.state.add_recorder(&shared);
        Self { shared, collector }
    }

    pub fn register_thread(&self, name: &str) -> std::io::Result<ThreadBuffer> {
        let ring = Arc::new(RingBuffer::new(
            self.collector.state.allocate_lane_id(),
            name,
        )?);
        self.shared.reader.lock().add_ring(&ring);
        Ok(ThreadBuffer {
            ring,
            collector: Arc::clone(&self.collector.state),
            owner: Arc::new(Mutex::new(Arc::clone(&self.shared))),
        })
    }

    /// Takes over a buffer of a sibling: its records so far go to that sibling's sink, and later ones
    /// to this recorder's. Its writer must be idle meanwhile.
    pub fn adopt_buffer(&self, buffer: &BufferHandle) {
        let mut owner = buffer.owner.lock();
        if !Arc::ptr_eq(&owner, &self.shared) {
            owner.reader.lock().remove_ring(&buffer.ring);
            self.shared.reader.lock().add_ring(&buffer.ring);
            *owner = Arc::clone(&self.shared);
        }
    }

    /// Replaces the sink. The new one first receives an event for each registered thread.
    pub fn set_sink(&self, mut sink: Box<dyn Sink>) {
        let mut reader = self.shared.reader.lock();
        for (&lane, name) in &reader.lane_names {
            sink.event(&Event::ThreadRegistered {
                thread_id: lane,
                name: name.clone(),
            });
        }
        reader.sink = sink;
    }

    /// Passes every record written so far to the current sink, then replaces that sink with the
    /// result of `replace`. That also returns the number of records that were discarded on purpose,
    /// which [`Event::RecordsWritten`] leaves out from then on.
    pub fn replace_sink(&self, replace: impl FnOnce(Box<dyn Sink>) -> (Box<dyn Sink>, u64)) {
        let mut reader = self.shared.reader.lock();
        reader.drain_until(u64::MAX);
        let (sink, discarded_count) =
            replace(std::mem::replace(&mut reader.sink, Box::new(Vec::new())));
        reader.sink = sink;
        reader.discarded_record_count += discarded_count;
        reader.reported_record_count = 0;
    }

    /// Sets the source of [`Event::Live`]. The probe runs with the sink locked, so it must not take
    /// a lock that is held while writing to a thread buffer.
    pub fn set_probe(&self, probe: impl Fn() -> Option<LiveState> + Send + Sync + 'static) {
        *self.shared.probe.lock() = Some(Arc::new(probe));
    }

    /// Requests an [`Event::Live`] at the collector's next poll.
    pub fn request_probe(&self) {
        self.shared.probe_requested.store(true, Ordering::Relaxed);
    }

    /// Returns once the sink has every record written so far.
    pub fn flush(&self) {
        self.shared.drain();
    }

    /// Sends an event after every record written so far.
    pub fn emit_event(&self, event: &Event) {
        let mut reader = self.shared.reader.lock();
        reader.drain();
        reader.sink.event(event);
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        *self.shared.probe.lock() = None;
        (self.shared.reader.lock()).drain_and_report_count(|| u64::MAX);
        self.emit_event(&Event::Closed {
            ticks: clock::now(),
        });
        // A thread buffer that outlives its recorder must not keep the sink, or its file, open.
        self.set_sink(Box::new(Vec::new()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LaneId, Record, SpanKind};

    struct OrderCheckingSink(Arc<Mutex<Vec<u64>>>);

    impl Sink for OrderCheckingSink {
        fn records(&mut self, batch: &[(LaneId, &[Record])]) {
            let mut seen = self.0.lock();
            for &(thread_id, records) in batch {
                for record in records {
                    assert_eq!(record.arg, seen[thread_id.index()]);
                    seen[thread_id.index()] += 1;
                }
            }
        }

        fn event(&mut self, _: &Event) {}
    }

    #[test]
    fn records_arrive_once_and_in_order_across_ring_wraparounds() {
        let seen = Arc::new(Mutex::new(vec![0; 3]));
        let recorder = Recorder::new(Box::new(OrderCheckingSink(Arc::clone(&seen)))).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                let mut thread_buffer = recorder.register_thread("writer").unwrap();
                scope.spawn(move || {
                    for n in 0..700_000 {
                        thread_buffer.push(Record::new(SpanKind::Thunk, 0, 0, 1, clock::now(), n));
                    }
                });
            }
        });
        recorder.flush();
        assert_eq!(*seen.lock(), [700_000; 3]);
    }

    #[cfg(target_os = "linux")]
    fn count_page_faults() -> i64 {
        // SAFETY: all zeros is a valid `rusage`, and `getrusage` only writes to it.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage), 0);
            usage.ru_minflt
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn writing_a_record_causes_no_page_fault_in_any_lane() {
        let recorder = Recorder::new(Box::new(Vec::new())).unwrap();
        for _ in 0..8 {
            let mut lane = recorder.register_thread("writer").unwrap();
            let mut fault_count = 0;
            // A pass over the whole ring, which has 1,024 pages.
            for _ in 0..1400 {
                lane.ensure_capacity();
                let before = count_page_faults();
                for _ in 0..100 {
                    lane.push(Record::new(SpanKind::Thunk, 0, 0, 1, 2, 0));
                }
                fault_count += count_page_faults() - before;
            }
            // The test's own code and stack may fault.
            assert!(fault_count < 8, "{fault_count} page faults");
        }
    }
}
