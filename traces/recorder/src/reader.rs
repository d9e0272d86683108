//! Drains a recorder's rings into its sink.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::ring::RingBuffer;
use crate::{Event, LaneId, LiveState, Record, clock};

/// Receives everything that a run emits, from one thread at a time. A slow sink slows the run.
pub trait Sink: Send {
    /// Each thread's records are in the order written; a thread may appear twice, older part first.
    /// A span that ended before another one began, or inside it, is in the same batch or an earlier
    /// one.
    fn records(&mut self, batch: &[(LaneId, &[Record])]);
    fn event(&mut self, event: &Event);
}

impl Sink for Vec<Box<dyn Sink>> {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        self.iter_mut().for_each(|sink| sink.records(batch));
    }

    fn event(&mut self, event: &Event) {
        self.iter_mut().for_each(|sink| sink.event(event));
    }
}

pub(crate) type Probe = Arc<dyn Fn() -> Option<LiveState> + Send + Sync>;

pub(crate) struct RingReader {
    pub(crate) rings: Vec<Arc<RingBuffer>>,
    /// Every buffer that the sink has been told of.
    pub(crate) lane_names: BTreeMap<LaneId, String>,
    pub(crate) sink: Box<dyn Sink>,
    /// Records written to rings that have been removed from `rings`.
    pub(crate) retired_record_count: u64,
    /// Records that were not meant for `sink`.
    pub(crate) discarded_record_count: u64,
    /// The count in the last [`Event::RecordsWritten`].
    pub(crate) reported_record_count: u64,
}

impl RingReader {
    pub(crate) fn add_ring(&mut self, ring: &Arc<RingBuffer>) {
        if let Entry::Vacant(entry) = self.lane_names.entry(ring.id) {
            let name = entry.insert(ring.name.clone()).clone();
            self.sink.event(&Event::ThreadRegistered {
                thread_id: ring.id,
                name,
            });
        }
        self.discarded_record_count += ring.count_written();
        self.rings.push(Arc::clone(ring));
    }

    pub(crate) fn remove_ring(&mut self, ring: &Arc<RingBuffer>) {
        self.drain_until(u64::MAX);
        self.rings.retain(|other| !Arc::ptr_eq(other, ring));
        self.retired_record_count += ring.count_written();
    }

    pub(crate) fn drain(&mut self) {
        self.drain_until(clock::now());
    }

    /// As [`Self::drain_until`], then reports how many records had been written before it.
    pub(crate) fn drain_and_report_count(&mut self, cut: impl FnOnce() -> u64) {
        let in_rings: u64 = self.rings.iter().map(|ring| ring.count_written()).sum();
        let count =
            (self.retired_record_count + in_rings).saturating_sub(self.discarded_record_count);
        self.drain_until(cut());
        if count > self.reported_record_count {
            self.reported_record_count = count;
            self.sink.event(&Event::RecordsWritten { count });
        }
    }

    /// Passes the sink the records that ended by the tick `cut`.
    pub(crate) fn drain_until(&mut self, cut: u64) {
        let mut batch = Vec::new();
        let mut owners = Vec::new();
        for ring in &self.rings {
            // SAFETY: `&mut self` makes this the one reader, and the sink cannot keep the slices.
            for records in unsafe { ring.get_unread(cut) } {
                if !records.is_empty() {
                    batch.push((ring.id, records));
                    owners.push(ring);
                }
            }
        }
        if !batch.is_empty() {
            self.sink.records(&batch);
        }
        for (ring, (_, records)) in owners.into_iter().zip(batch) {
            ring.release(records);
        }
        let is_finished = |ring: &mut Arc<RingBuffer>| {
            Arc::get_mut(ring).is_some_and(|abandoned| abandoned.is_empty())
        };
        for ring in self.rings.extract_if(.., is_finished) {
            self.retired_record_count += ring.count_written();
        }
    }
}

pub(crate) struct RecorderState {
    pub(crate) reader: Mutex<RingReader>,
    pub(crate) probe: Mutex<Option<Probe>>,
    pub(crate) probe_requested: AtomicBool,
}

impl RecorderState {
    pub(crate) fn drain(&self) {
        self.reader.lock().drain();
    }

    /// The collector's periodic work: drains the buffers, and sends [`Event::Live`] if it is due.
    pub(crate) fn poll_buffers(&self, is_live_due: bool) {
        let mut reader = self.reader.lock();
        reader.drain();
        if self.probe_requested.swap(false, Ordering::Relaxed) || is_live_due {
            reader.drain_and_report_count(clock::now);
            let probe = self.probe.lock().clone();
            if let Some(state) = probe.and_then(|probe| probe()) {
                reader.sink.event(&Event::Live(state));
            }
        }
    }
}
