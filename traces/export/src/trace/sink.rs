//! Receives a run's spans as they are recorded, and decides when a segment is written.

use std::cmp::Reverse;

use thunkscope_recorder::{Event, LaneId, Outcome, Record, Sink};
use thunkscope_traces::Store;

use super::forest::ThreadRecord;
use super::span_builder::SpanAddress;
use super::writer::{Segment, SegmentWriter};
use super::{Detail, MAX_UNSAMPLED_SPANS};
use crate::exporter::SpanExporter;

/// The flush interval for a run in progress.
const FLUSH_PERIOD_S: f64 = 10.0;
/// The token bucket's capacity: [`Detail::Folded`] exports send this many spans without throttling,
/// and then [`SPANS_PER_S`].
pub const BURST_SPANS: f64 = 100_000.0;
const SPANS_PER_S: f64 = 1_000.0;
/// The minimum number of tokens that a segment costs, which also bounds the number of traces.
pub const MIN_SEGMENT_COST: usize = 100;

/// A [`Sink`] that comes after the store's own sink, and reads from the store the spans that it
/// does not buffer.
pub struct ExportSink<O> {
    store: Store,
    writer: SegmentWriter<O>,
    detail: Detail,
    /// The first spans since the last segment, or with [`Detail::AllSpans`] all of them.
    pending: Vec<ThreadRecord>,
    /// Whether `pending` has every span since the last segment, in which case the totals are not
    /// needed.
    is_pending_complete: bool,
    tokens: f64,
    last_refill_s: f64,
    last_flush_s: Option<f64>,
    /// If set, each run is a child of the `tracing` span that it starts in.
    is_live: bool,
}

impl<O: SpanExporter> ExportSink<O> {
    pub fn new(store: Store, writer: SegmentWriter<O>, detail: Detail, is_live: bool) -> Self {
        Self {
            store,
            writer,
            detail,
            pending: Vec::new(),
            is_pending_complete: true,
            tokens: BURST_SPANS,
            last_refill_s: 0.0,
            last_flush_s: None,
            is_live,
        }
    }

    pub fn into_writer(mut self) -> SegmentWriter<O> {
        self.flush(None, false);
        self.writer
    }

    fn ticks_to_seconds(&self, ticks: u64) -> f64 {
        self.store.setup().timebase.relative_ns(ticks) / 1e9
    }

    fn check_rate_limit(&mut self, now_s: f64) -> bool {
        let new_tokens = (now_s - self.last_refill_s).max(0.0) * SPANS_PER_S;
        self.tokens = BURST_SPANS.min(self.tokens + new_tokens);
        self.last_refill_s = now_s;
        self.detail == Detail::AllSpans
            || (self.tokens > 0.0 && !self.writer.exporter.is_backlogged())
    }

    fn flush(&mut self, outcome: Option<&Outcome>, is_separate_trace: bool) {
        if self.pending.is_empty() {
            return;
        }
        let snapshot = self.store.fresh_snapshot();
        let pending = std::mem::take(&mut self.pending);
        let segment = match std::mem::replace(&mut self.is_pending_complete, true) {
            true => self.writer.build_complete_segment(&snapshot, pending),
            false => self.writer.build_remaining_segment(&snapshot, pending),
        };
        let segment = Segment {
            outcome,
            is_separate_trace,
            ..segment
        };
        let written_count = self.writer.write_segment(&snapshot, segment);
        self.tokens -= written_count.max(MIN_SEGMENT_COST) as f64;
    }

    /// Writes traces of at most [`MAX_UNSAMPLED_SPANS`] spans until at most that many are pending.
    fn flush_full_segments(&mut self) {
        if self.pending.len() <= MAX_UNSAMPLED_SPANS {
            return;
        }
        // In this order a span comes after all of its descendants.
        self.pending.sort_by_key(|(_, r)| (r.end, Reverse(r.start)));
        let snapshot = self.store.snapshot();
        let mut start_index = 0;
        while self.pending.len() - start_index > MAX_UNSAMPLED_SPANS {
            // Splitting after the longest span near the limit separates the fewest parents from
            // their children.
            let near_limit =
                start_index + MAX_UNSAMPLED_SPANS * 3 / 4..start_index + MAX_UNSAMPLED_SPANS;
            let last = near_limit.max_by_key(|&index| self.pending[index].1.ticks());
            let end_index = last.map_or(start_index + MAX_UNSAMPLED_SPANS, |last| last + 1);
            let segment = Segment {
                is_separate_trace: true,
                ..self.writer.build_complete_segment(
                    &snapshot,
                    self.pending[start_index..end_index].to_vec(),
                )
            };
            self.writer.write_segment(&snapshot, segment);
            start_index = end_index;
        }
        self.pending.drain(..start_index);
    }
}

impl<O: SpanExporter> Sink for ExportSink<O> {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        let capacity = match self.detail {
            Detail::Folded => MAX_UNSAMPLED_SPANS - self.pending.len(),
            Detail::AllSpans => usize::MAX,
        };
        self.is_pending_complete &=
            batch.iter().map(|thread| thread.1.len()).sum::<usize>() <= capacity;
        let spans = batch
            .iter()
            .flat_map(|&(thread, records)| records.iter().map(move |&record| (thread, record)));
        self.pending.extend(spans.take(capacity));
        self.flush_full_segments();
    }

    fn event(&mut self, event: &Event) {
        match event {
            Event::RunStarted { ticks, .. } => {
                self.last_flush_s = Some(self.ticks_to_seconds(*ticks));
                if self.is_live && self.writer.is_main_trace_open() {
                    self.writer.parent = SpanAddress::current().or(self.writer.parent);
                }
            }
            Event::RunFinished { ticks, outcome, .. } => {
                self.last_flush_s = None;
                let should_flush = self.check_rate_limit(self.ticks_to_seconds(*ticks))
                    || *outcome != Outcome::Done;
                if should_flush {
                    self.flush(Some(outcome), false);
                }
                if !should_flush || !self.writer.has_main_trace_capacity() {
                    self.writer.close_main_trace();
                }
            }
            Event::Live(state) if self.is_live => {
                let now_s = self.ticks_to_seconds(state.ticks);
                let is_due = self
                    .last_flush_s
                    .is_some_and(|s| now_s - s >= FLUSH_PERIOD_S);
                if is_due && self.check_rate_limit(now_s) {
                    self.last_flush_s = Some(now_s);
                    self.flush(None, !self.writer.has_main_trace_capacity());
                }
            }
            Event::Closed { .. } => self.flush(None, false),
            _ => {}
        }
    }
}
