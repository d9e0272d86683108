//! Records in memory, with the threads that wrote them.

use std::sync::OnceLock;

use thunkscope_recorder::{LaneId, Record};

use super::Interval;

#[derive(Clone, Debug, Default)]
pub(crate) struct RecordBlock {
    records: Vec<Record>,
    /// Each run of consecutive records from one thread, with its end index.
    thread_runs: Vec<(LaneId, usize)>,
    /// Contains the end time of every record.
    pub ends: Interval,
    /// The first result of [`Self::count_records`], since successive snapshots repeat the query.
    cached_count: OnceLock<(Interval, usize)>,
}

impl RecordBlock {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.thread_runs.clear();
        self.ends = Interval::EMPTY;
        self.cached_count.take();
    }

    pub fn reserve(&mut self, capacity: usize) {
        self.records.reserve_exact(capacity);
    }

    /// `ends` must contain the end time of each of `records`.
    pub fn append(&mut self, thread_id: LaneId, records: &[Record], ends: Interval) {
        self.records.extend_from_slice(records);
        self.thread_runs.pop_if(|(last, _)| *last == thread_id);
        self.thread_runs.push((thread_id, self.records.len()));
        self.ends = self.ends.hull(ends);
    }

    pub fn push(&mut self, thread_id: LaneId, record: Record) {
        self.append(thread_id, &[record], Interval::new(record.end, record.end));
    }

    pub fn iter_thread_runs(&self) -> impl Iterator<Item = (LaneId, &[Record])> {
        let mut from = 0;
        self.thread_runs.iter().map(move |&(thread_id, to)| {
            (
                thread_id,
                &self.records[std::mem::replace(&mut from, to)..to],
            )
        })
    }

    /// How many records end in `ends`, once the block is complete.
    pub fn count_records(&self, ends: Interval) -> usize {
        let records = self.records.iter();
        let count = || {
            records
                .clone()
                .filter(|record| ends.contains(record.end))
                .count()
        };
        match *self.cached_count.get_or_init(|| (ends, count())) {
            (cached_ends, cached_count) if cached_ends == ends => cached_count,
            _ => count(),
        }
    }

    /// Visits the records that end in `ends`.
    pub fn visit_records(&self, ends: Interval, mut visit: impl FnMut(LaneId, &Record)) {
        for (thread_id, records) in self.iter_thread_runs() {
            for record in records.iter().filter(|record| ends.contains(record.end)) {
                visit(thread_id, record);
            }
        }
    }
}
