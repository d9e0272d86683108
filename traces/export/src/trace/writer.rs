//! Writes consecutive time segments, and counts the spans that each one omits.

use std::sync::Arc;
use std::time::SystemTime;

use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use thunkscope_model::INFEED;
use thunkscope_recorder::{NO_THUNK, Outcome, Record, SpanKind};
use thunkscope_traces::views::SeekDirection;
use thunkscope_traces::{
    DurationSum, Snapshot, query_records, query_retained_iteration_records, text,
};

use super::describe::SpanDescriber;
use super::forest::{SpanForest, ThreadRecord};
use super::layout::Interval;
use super::select::select_spans;
use super::span_builder::{OpenTransfers, SpanAddress, SpanBuilder, add_aggregate_attributes};
use super::span_key::SpanKey;
use super::{MAX_UNSAMPLED_SPANS, get_transfer_key};
use crate::ExportStats;
use crate::attributes::Attributes;
use crate::exporter::SpanExporter;

/// The limits on single and aggregate spans in one long segment. With [`MAIN_TRACE_CAPACITY`] they
/// keep every trace under the 20,000 spans at which Jaeger's UI begins to stall.
const MAX_SINGLE_SPANS: usize = 7_000;
const MAX_AGGREGATE_SPANS: usize = 2_000;
/// The limit on enqueue searches in one segment; each reads thousands of spans.
const MAX_ENQUEUE_SEARCHES: usize = 64;
/// No further run is added to the main trace once it has this many spans.
const MAIN_TRACE_CAPACITY: usize = 6_000;

/// State shared by the segment writers and the phase processor of one export.
#[derive(Debug, Default)]
pub struct ExportProgress {
    /// Every field except `delivery` is maintained here.
    pub stats: ExportStats,
    pub main_span_count: usize,
    /// Runs that start after this have no phases in the main trace.
    pub main_closed_at: Option<SystemTime>,
}

pub struct SegmentWriter<O> {
    pub exporter: O,
    progress: Arc<Mutex<ExportProgress>>,
    /// The parent span of the current run. If `None`, each segment is a separate trace.
    pub parent: Option<SpanAddress>,
    /// The root of the latest trace other than the main trace.
    previous_part: Option<SpanAddress>,
    /// Spans that ended by this tick are already exported or counted; they sum to
    /// `exported_totals`.
    exported_until: u64,
    exported_totals: FxHashMap<SpanKey, DurationSum>,
    transfers: OpenTransfers,
}

/// The store counts these kinds without their thunk.
fn get_totals_key(span_key: SpanKey) -> SpanKey {
    match span_key.kind {
        SpanKind::StreamBorrow | SpanKind::StreamWait | SpanKind::Paused => {
            SpanKey::new(span_key.kind, NO_THUNK)
        }
        _ => span_key,
    }
}

/// The spans of one time interval, ready to be written.
#[derive(Default)]
pub struct Segment<'a> {
    pub singles: Vec<ThreadRecord>,
    pub aggregates: Vec<(SpanKey, DurationSum)>,
    pub interval: Interval,
    /// Present if a run ended with this segment.
    pub outcome: Option<&'a Outcome>,
    /// Forces a separate trace even if the main trace has capacity.
    pub is_separate_trace: bool,
}

impl<O: SpanExporter> SegmentWriter<O> {
    pub fn new(
        exporter: O,
        progress: Arc<Mutex<ExportProgress>>,
        parent: Option<SpanAddress>,
    ) -> Self {
        Self {
            exporter,
            progress,
            parent,
            previous_part: None,
            exported_until: 0,
            exported_totals: FxHashMap::default(),
            transfers: OpenTransfers::default(),
        }
    }

    /// Writes the root span of the main trace.
    pub fn write_root(&mut self, root: Span) {
        self.progress.lock().stats.added += 1;
        self.exporter.export_spans(vec![root]);
    }

    pub fn is_main_trace_open(&self) -> bool {
        self.progress.lock().main_closed_at.is_none()
    }

    pub fn has_main_trace_capacity(&self) -> bool {
        self.progress.lock().main_span_count < MAIN_TRACE_CAPACITY
    }

    pub fn close_main_trace(&self) {
        let closed_at = &mut self.progress.lock().main_closed_at;
        closed_at.get_or_insert_with(SystemTime::now);
    }

    /// The retained spans that are not yet exported or counted and that ended by `until`.
    pub fn get_unexported_spans(
        &self,
        snapshot: &Snapshot,
        until: u64,
        direction: SeekDirection,
    ) -> Vec<ThreadRecord> {
        query_records(
            snapshot,
            self.exported_until + 1..=until,
            MAX_UNSAMPLED_SPANS + 1,
            direction,
        )
    }

    /// Builds a segment of exactly the spans in `singles`.
    pub fn build_complete_segment<'a>(
        &mut self,
        snapshot: &Snapshot,
        singles: Vec<ThreadRecord>,
    ) -> Segment<'a> {
        let mut interval = (u64::MAX, 0);
        for (_, record) in &singles {
            interval = (interval.0.min(record.start), interval.1.max(record.end));
            if let Some(span_key) = SpanKey::from_record(record) {
                let exported = self
                    .exported_totals
                    .entry(get_totals_key(span_key))
                    .or_default();
                exported.count += 1;
                exported.ns += snapshot.setup().timebase.duration_ns(record.ticks());
            }
        }
        self.exported_until = self.exported_until.max(interval.1);
        Segment {
            singles,
            interval: (interval.0.min(interval.1), interval.1),
            ..Segment::default()
        }
    }

    /// Builds a segment of all spans that `snapshot` has counted and no earlier segment contains.
    /// `first_spans` are its earliest spans, which the store may have evicted.
    pub fn build_remaining_segment<'a>(
        &mut self,
        snapshot: &Snapshot,
        first_spans: Vec<ThreadRecord>,
    ) -> Segment<'a> {
        let since = self.exported_until;
        let mut candidates = self.get_unexported_spans(snapshot, u64::MAX, SeekDirection::Later);
        let counted: u64 = self.exported_totals.values().map(|sum| sum.count).sum();
        let is_long = snapshot.totals().spans.saturating_sub(counted) > MAX_UNSAMPLED_SPANS as u64;
        if is_long {
            candidates.extend(self.get_unexported_spans(
                snapshot,
                u64::MAX,
                SeekDirection::Earlier,
            ));
            let retained_iterations = query_retained_iteration_records(snapshot).into_iter();
            candidates.extend(retained_iterations.filter(|(_, record)| record.end > since));
        }
        candidates.extend(first_spans);
        candidates.sort_by_key(|(_, r)| (r.end, r.start, r.kind, r.subject, r.device, r.arg));
        candidates.dedup();
        let last_end = candidates.last().map_or(since, |(_, record)| record.end);
        if is_long {
            candidates = select_spans(snapshot.program(), candidates, MAX_SINGLE_SPANS);
            candidates.extend(self.find_missing_enqueues(snapshot, &candidates));
        }
        let mut segment = self.build_complete_segment(snapshot, candidates);
        self.exported_until = self.exported_until.max(last_end);
        segment.interval = (segment.interval.0.max(since), self.exported_until);
        for (kind, subject, total) in snapshot.totals().get_span_sums() {
            let span_key = SpanKey::new(kind, subject);
            let exported = self.exported_totals.entry(span_key).or_default();
            if total.count > exported.count {
                let (count, ns) = (
                    total.count - exported.count,
                    (total.ns - exported.ns).max(0.0),
                );
                segment
                    .aggregates
                    .push((span_key, DurationSum { count, ns }));
                *exported = total;
            }
        }
        segment
    }

    /// Finds the enqueues missing from `selected`: the infeed transfer that a slow iteration
    /// dequeues was enqueued before the iteration began.
    fn find_missing_enqueues(
        &self,
        snapshot: &Snapshot,
        selected: &[ThreadRecord],
    ) -> Vec<ThreadRecord> {
        let transfers = |kind| {
            let records = selected.iter().map(|(_, record)| record);
            records.filter(move |record| record.kind() == Some(kind) && record.queue_id() == INFEED)
        };
        let present: FxHashSet<_> = transfers(SpanKind::Enqueue).map(get_transfer_key).collect();
        let find_enqueue = |dequeue: &Record| {
            let mut before = self
                .get_unexported_spans(snapshot, dequeue.end, SeekDirection::Earlier)
                .into_iter();
            before.find(|(_, r)| {
                r.kind != dequeue.kind && get_transfer_key(r) == get_transfer_key(dequeue)
            })
        };
        transfers(SpanKind::Dequeue)
            .filter(|dequeue| !present.contains(&get_transfer_key(dequeue)))
            .take(MAX_ENQUEUE_SEARCHES)
            .filter_map(find_enqueue)
            .collect()
    }

    /// Returns the number of spans passed to the exporter.
    pub fn write_segment(&mut self, snapshot: &Snapshot, segment: Segment) -> usize {
        let (singles, mut aggregates) = (segment.singles, segment.aggregates);
        if singles.is_empty() && aggregates.is_empty() {
            return 0;
        }
        let single_count = singles.iter().filter(|s| s.1.kind().is_some()).count();
        let folded_count: u64 = aggregates.iter().map(|(_, sum)| sum.count).sum();
        let mut overflow = DurationSum::default();
        if aggregates.len() > MAX_AGGREGATE_SPANS {
            aggregates.sort_by(|a, b| b.1.ns.total_cmp(&a.1.ns));
            overflow = aggregates
                .drain(MAX_AGGREGATE_SPANS..)
                .map(|(_, sum)| sum)
                .sum();
            aggregates.sort_by_key(|(span_key, _)| (span_key.subject, span_key.kind as u8));
        }
        let main_parent = self
            .parent
            .filter(|_| !segment.is_separate_trace && self.is_main_trace_open());
        let (is_separate_trace, parent) = (
            main_parent.is_none(),
            main_parent.unwrap_or_else(SpanAddress::in_new_trace),
        );
        let describer = SpanDescriber::from_snapshot(snapshot);
        let mut builder = SpanBuilder {
            snapshot,
            describer,
            outcome: segment.outcome,
            transfers: &mut self.transfers,
        };
        let forest = SpanForest::new(describer.program, singles, &aggregates);
        let mut spans = builder.build_spans(&forest, segment.interval, parent);
        let unix_ns = spans.iter().fold((u64::MAX, 0), |(start, end), span| {
            let start = start.min(span.start_time_unix_nano);
            (start, end.max(span.end_time_unix_nano))
        });
        if overflow.count > 0 {
            let name = format!("{} other spans folded", text::format_count(overflow.count));
            let mut attributes = Attributes::default();
            add_aggregate_attributes(overflow, &mut attributes);
            spans.push(Span {
                attributes: attributes.0,
                ..parent
                    .new_in_same_trace()
                    .make_span(Some(parent), &name, unix_ns)
            });
        }
        let previous = self
            .previous_part
            .map(|part| part.make_link("previous part"));
        if is_separate_trace {
            spans.insert(0, self.build_part_root(parent, describer, unix_ns));
        }
        spans[0].links.extend(previous);

        let written_count = spans.len();
        let mut progress = self.progress.lock();
        progress.main_span_count += if is_separate_trace { 0 } else { written_count };
        let stats = &mut progress.stats;
        stats.recorded += single_count as u64 + folded_count;
        stats.added += (written_count - single_count) as u64;
        stats.folded += folded_count;
        let main = self.parent.unwrap_or(parent).trace_id.to_string();
        let main = stats.trace_id.get_or_insert(main);
        stats.linked_traces += u64::from(*main != parent.trace_id.to_string());
        drop(progress);
        self.exporter.export_spans(spans);
        written_count
    }

    fn build_part_root(
        &mut self,
        root: SpanAddress,
        describer: SpanDescriber,
        unix_ns: (u64, u64),
    ) -> Span {
        self.previous_part = Some(root);
        let mut attributes = Attributes::default();
        if let Some(main) = self.parent {
            attributes.add_text("thunkscope.main_trace", &main.trace_id.to_string());
        }
        attributes.add_number(
            "thunkscope.part",
            self.progress.lock().stats.linked_traces + 1,
        );
        let name = format!("part of {}", describer.get_key_name(SpanKey::RUN));
        Span {
            attributes: attributes.0,
            links: Vec::from_iter(self.parent.map(|main| main.make_link("main trace"))),
            ..root.make_span(None, &name, unix_ns)
        }
    }
}
