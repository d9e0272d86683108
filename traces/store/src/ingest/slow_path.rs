//! The slow path: records that need more than counting, processed one at a time in order of end
//! time.

use thunkscope_model::{QueueId, ThunkId, ThunkKind};
use thunkscope_recorder::{FAILED, LaneId, Record, SpanKind};

use super::Ingester;
use super::branches::BranchTracker;
use super::queues::QueueAccumulator;
use crate::spans::Interval;
use crate::{DurationSum, Stats, WaitTotals};

impl Ingester {
    /// Processes `entries`: each is a thread, a record, and whether the fast path has counted it.
    #[inline(never)]
    pub(super) fn process_slow_path<'a>(
        &mut self,
        entries: impl Iterator<Item = (LaneId, &'a Record, bool)>,
    ) {
        for (thread_id, record, is_counted) in entries {
            if !is_counted {
                self.count_record(thread_id, record);
                continue;
            }
            let trackers = &mut self.thunks[record.subject as usize].branch_trackers;
            if let Some(Some(trackers)) = trackers.get_mut(usize::from(record.device)) {
                trackers.add_execution(record.arg, record.end.wrapping_sub(record.start));
            } else {
                self.track_thunk_span(record, record.ticks());
            }
        }
    }

    /// A conditional reaches this only if the fast path did not count it, so the summary already
    /// has its branch.
    #[inline(never)]
    fn track_thunk_span(&mut self, record: &Record, ticks: u64) {
        let (id, device) = (record.thunk_id(), usize::from(record.device));
        let program = &self.metadata.program;
        let (info, thunk) = (&program.thunks[id], &mut self.thunks[id]);
        match info.kind {
            // An unfinished or failed span has no valid branch or trip count.
            ThunkKind::Conditional | ThunkKind::While if record.flags != 0 => {}
            ThunkKind::Conditional => {
                thunk.branch_trackers.resize(program.devices as usize, None);
                let new_tracker = || Box::new(BranchTracker::new(info.children.len(), record.arg));
                thunk.branch_trackers[device]
                    .get_or_insert_with(new_tracker)
                    .add_execution(record.arg, ticks)
                    .summarized_count += 1;
            }
            ThunkKind::While => {
                let loop_tracker = thunk.loop_tracker.get_or_insert_default();
                loop_tracker.add_execution(record.arg);
                if loop_tracker.last.is_none()
                    && let Some(latest) = self.slots.get_latest_iteration(id, record.device)
                    && Interval::new(record.start, record.end).overlaps(latest)
                {
                    loop_tracker.last = Some(latest);
                    self.slice.changed_loops.push(id);
                }
            }
            _ => {
                for &queue in &info.queues {
                    self.queues[device * program.queues.len() + queue.index()]
                        .attribute_to_thunk(id);
                }
            }
        }
    }

    #[inline(never)]
    fn count_record(&mut self, thread_id: LaneId, record: &Record) {
        self.slice.ends.include(record.end);
        let layout = &self.metadata.layout;
        let Some(kind) = record.kind().filter(|_| layout.is_valid_record(record)) else {
            self.base_totals.invalid_span_count += 1;
            return;
        };
        if let Some(summary) = &mut self.summary {
            layout.emit_bins(thread_id, record, |track, bin| {
                summary.open_page.add_bin(track, bin)
            });
        }
        self.extent.include(record.start.min(record.end));
        let timebase = self.metadata.setup.timebase;
        let interval = Interval::new(record.start, record.end);
        let paused_ticks: u64 = self.pauses.get_covered(interval).map(Interval::ticks).sum();
        let ticks = record.ticks() - paused_ticks;
        let ns = timebase.duration_ns(ticks);
        match kind {
            SpanKind::Thunk => {
                self.slots.add_record(record, ticks, u64::MAX);
                self.track_thunk_span(record, ticks);
                if record.flags & FAILED != 0 {
                    self.get_wait_totals_mut(record).failed += 1;
                }
            }
            SpanKind::Iteration => {
                let loop_tracker = self.thunks[record.subject as usize]
                    .loop_tracker
                    .get_or_insert_default();
                if loop_tracker.add_iteration(record, ticks) {
                    self.slice.changed_loops.push(record.thunk_id());
                }
                self.slots
                    .add_record(record, ticks, loop_tracker.get_slow_threshold());
            }
            SpanKind::DeviceExecution => {
                let device_stats = &mut self.thunks[record.subject as usize].device_stats;
                device_stats.resize(self.metadata.program.devices as usize, Stats::default());
                device_stats[usize::from(record.device)].add_span(ticks, timebase.ns_per_tick);
            }
            SpanKind::Run => self.base_totals.runs.spans.add_span(ns),
            SpanKind::Paused => {
                self.base_totals.paused.add_span(ns);
                self.pauses.insert(interval);
            }
            SpanKind::Enqueue | SpanKind::Dequeue => {
                self.get_queue_mut(record.device, record.queue_id())
                    .add_transfer_span(thread_id, record, &timebase);
            }
            SpanKind::HostWait => self
                .get_queue_mut(record.device, record.queue_id())
                .totals
                .host_wait
                .add_span(ns),
            SpanKind::QueueWait => {
                let queue = QueueId::from_raw(record.arg as u32);
                self.get_queue_mut(record.device, queue)
                    .totals
                    .thunk_wait
                    .add_span(ns);
                let wait_totals = self.get_wait_totals_mut(record);
                wait_totals.queue_wait.add_span(ns);
                get_or_insert_sum(&mut wait_totals.queue_waits, queue).add_span(ns);
            }
            SpanKind::StreamBorrow | SpanKind::StreamWait => {
                self.streams.add_span(record, ns);
                if let Some(thunk) = self.thunks.get_mut(record.subject as usize) {
                    let wait_totals = thunk.wait_totals.get_or_insert_default();
                    match kind {
                        SpanKind::StreamWait => wait_totals.stream_wait.add_span(ns),
                        _ => wait_totals.stream_held.add_span(ns),
                    }
                }
            }
            SpanKind::Blocked => {
                let wait_totals = self.get_wait_totals_mut(record);
                wait_totals.blocked.add_span(ns);
                get_or_insert_sum(
                    &mut wait_totals.blockers,
                    ThunkId::from_raw(record.arg as u32),
                )
                .add_span(ns);
            }
            SpanKind::Ready => {
                self.base_totals.peak_ready = self.base_totals.peak_ready.max(record.arg as u32);
                self.get_wait_totals_mut(record).ready.add_span(ns);
            }
            SpanKind::RankWait => {
                let wait_totals = self.get_wait_totals_mut(record);
                wait_totals.rank_wait.add_span(ns);
                get_or_insert_sum(&mut wait_totals.last_ranks, record.arg as u16).add_span(ns);
            }
            SpanKind::RankTransfer => {
                let wait_totals = self.get_wait_totals_mut(record);
                wait_totals.rank_transfer.add_span(ns);
                wait_totals.rank_transfer_bytes =
                    wait_totals.rank_transfer_bytes.saturating_add(record.arg);
            }
            SpanKind::HostCopy => {
                let wait_totals = self.get_wait_totals_mut(record);
                wait_totals.host_copy.add_span(ns);
                wait_totals.host_copy_bytes =
                    wait_totals.host_copy_bytes.saturating_add(record.arg);
            }
            SpanKind::HostSync => self.get_wait_totals_mut(record).host_sync.add_span(ns),
        }
    }

    fn get_wait_totals_mut(&mut self, record: &Record) -> &mut WaitTotals {
        self.thunks[record.subject as usize]
            .wait_totals
            .get_or_insert_default()
    }

    pub(super) fn get_queue_mut(&mut self, device: u16, queue: QueueId) -> &mut QueueAccumulator {
        &mut self.queues[usize::from(device) * self.metadata.program.queues.len() + queue.index()]
    }
}

/// The sum for `key` in `sums`, which is sorted by key.
fn get_or_insert_sum<K: Ord + Copy>(sums: &mut Vec<(K, DurationSum)>, key: K) -> &mut DurationSum {
    let index = (sums.binary_search_by_key(&key, |&(key, _)| key)).unwrap_or_else(|index| {
        sums.insert(index, (key, DurationSum::default()));
        index
    });
    &mut sums[index].1
}
