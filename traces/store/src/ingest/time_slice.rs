//! Ingests a batch in time slices, each across all threads.
//!
//! The fast path counts most of a slice's records and defers the rest to the slow path, which
//! processes them in order of end time. A slice is one bin of the summary.

use thunkscope_model::ThunkId;
use thunkscope_recorder::{LaneId, Record};

use super::Ingester;
use super::slots::{MAX_BATCH_RECORDS, RecordBatch};
use crate::spans::Interval;
use crate::summary::{BIN_TICKS, SummaryBin, Track};

/// The state of the current time slice. Reused to avoid allocation.
#[derive(Default)]
pub(super) struct TimeSlice {
    /// Absent while it is in use.
    batch: Option<Box<RecordBatch>>,
    /// One thread's bins, indexed by row; `used_rows` lists the rows that have one.
    row_bins: Vec<Option<SummaryBin>>,
    used_rows: Vec<u32>,
    /// The bins of conditionals' spans.
    conditional_bins: Vec<SummaryBin>,
    /// Contains the end time of each record.
    pub ends: Interval,
    /// The loops whose retained iterations changed.
    pub changed_loops: Vec<ThunkId>,
}

/// A thread's records, and how many of them the current slice has consumed.
struct ThreadCursor<'a> {
    thread_id: LaneId,
    records: &'a [Record],
    consumed_count: usize,
}

impl Ingester {
    pub(super) fn ingest_batch(&mut self, batch: &[(LaneId, &[Record])]) {
        let cursor = |&(thread_id, records)| ThreadCursor {
            thread_id,
            records,
            consumed_count: 0,
        };
        let mut cursors: Vec<ThreadCursor> = batch.iter().map(cursor).collect();
        let mut record_batch = self.slice.batch.take().unwrap_or_else(RecordBatch::new);
        let mut slow_path_entries = Vec::new();
        while let Some(cutoff) = self.find_next_cutoff(&mut cursors) {
            let is_active = |cursor: &ThreadCursor| cursor.records[0].end <= cutoff;
            let is_single_thread = cursors.iter().filter(|cursor| is_active(cursor)).count() == 1;
            for cursor in cursors.iter_mut().filter(|cursor| is_active(cursor)) {
                let (thread_id, records) = (cursor.thread_id, cursor.records);
                self.count_records(thread_id, records, cutoff, &mut record_batch);
                cursor.consumed_count = record_batch.len;
                let entries = record_batch
                    .slow_path_entries()
                    .iter()
                    .map(|entry| (thread_id, &records[entry.index()], entry.is_counted()));
                match is_single_thread {
                    true => self.process_slow_path(entries),
                    false => slow_path_entries.extend(entries),
                }
            }
            slow_path_entries.sort_by_key(|(_, record, _)| record.end);
            self.process_slow_path(slow_path_entries.drain(..));
            self.finish_slice(&mut cursors);
        }
        self.slice.batch = Some(record_batch);
    }

    /// The last timestamp of the next slice, if any records remain.
    fn find_next_cutoff(&self, cursors: &mut Vec<ThreadCursor>) -> Option<u64> {
        cursors.retain(|cursor| !cursor.records.is_empty());
        let earliest = cursors.iter().map(|cursor| cursor.records[0].end).min()?;
        let width = if self.summary.is_some() {
            BIN_TICKS - 1
        } else {
            u64::MAX
        };
        let capacity_limits = cursors
            .iter()
            .filter_map(|cursor| cursor.records.get(MAX_BATCH_RECORDS - 1));
        let cutoff = capacity_limits.fold(earliest.saturating_add(width), |cutoff, last| {
            cutoff.min(last.end)
        });
        Some(cutoff.max(earliest))
    }

    fn count_records(
        &mut self,
        thread_id: LaneId,
        records: &[Record],
        cutoff: u64,
        record_batch: &mut RecordBatch,
    ) {
        let (layout, slice, is_summarized) = (
            &self.metadata.layout,
            &mut self.slice,
            self.summary.is_some(),
        );
        self.slots
            .count_records(records, cutoff, record_batch, |first, bin| {
                slice.ends = slice.ends.hull(Interval::new(first.end, bin.span.end));
                if !is_summarized {
                    return;
                }
                let row = layout.get_worker_row(first);
                if slice.row_bins.len() <= row as usize {
                    slice.row_bins.resize(row as usize + 1, None);
                }
                match &mut slice.row_bins[row as usize] {
                    Some(existing_bin) => existing_bin.merge(&bin),
                    empty => {
                        *empty = Some(bin);
                        slice.used_rows.push(row);
                    }
                }
                if layout.get_branch_track(first).is_some() {
                    slice.conditional_bins.push(bin);
                }
            });
        for row in slice.used_rows.drain(..) {
            if let (Some(summary), Some(bin)) =
                (&mut self.summary, slice.row_bins[row as usize].take())
            {
                summary
                    .open_page
                    .add_bin(Track::for_worker(thread_id, row), bin);
            }
        }
    }

    fn finish_slice(&mut self, cursors: &mut [ThreadCursor]) {
        let ends = std::mem::take(&mut self.slice.ends);
        let mut span_count = 0;
        for cursor in cursors {
            let consumed;
            (consumed, cursor.records) = cursor
                .records
                .split_at(std::mem::take(&mut cursor.consumed_count));
            span_count += consumed.len() as u64;
            if let Some(span_retention) = &mut self.span_retention {
                span_retention.append(cursor.thread_id, consumed, ends);
            }
        }
        self.base_totals.spans += span_count;
        self.extent = self.extent.hull(ends);
        self.summarize_slice(ends, span_count);

        let changed = &mut self.slice.changed_loops;
        changed.sort_unstable();
        changed.dedup();
        for id in changed.drain(..) {
            if let (Some(span_retention), Some(loop_tracker)) =
                (&mut self.span_retention, &self.thunks[id].loop_tracker)
            {
                span_retention.retain_iterations(id, loop_tracker.get_retained_iterations());
            }
        }
    }

    fn summarize_slice(&mut self, ends: Interval, span_count: u64) {
        let Some(summary) = &mut self.summary else {
            return;
        };
        for bin in self.slice.conditional_bins.drain(..) {
            let (id, device) = (bin.span.thunk_id(), usize::from(bin.span.device));
            let trackers = self.thunks[id].branch_trackers[device].iter_mut();
            for (branch_index, branch) in
                (0..).zip(trackers.flat_map(|trackers| &mut trackers.branches))
            {
                let count =
                    branch.count - std::mem::replace(&mut branch.summarized_count, branch.count);
                if count > 0 {
                    summary.open_page.add_bin(
                        Track::for_branch(id, branch_index),
                        SummaryBin { count, ..bin },
                    );
                }
            }
        }
        summary
            .open_page
            .add_bin(Track::ALL_SPANS, SummaryBin::from_count(ends, span_count));
        summary.seal_page_if_full();
    }
}
