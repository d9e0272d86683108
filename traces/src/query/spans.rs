//! Single spans: finding one, and the spans that it is linked to.

use std::ops::RangeInclusive;

use thunkscope_analysis::describe_edge;
use thunkscope_model::{Edge, ThunkId};
use thunkscope_recorder::{LaneId, NO_THUNK, Record, SpanKind, Transfer};
use thunkscope_store::spans::{Interval, IntervalSet, MAX_EXCERPT_RECORDS};
use thunkscope_store::summary::{SummaryBin, Track};

use super::timeline::{build_item, format_group_key, get_open_bins};
use crate::Snapshot;
use crate::labels::format_item_label;
use crate::views::{Blocker, LaneSpan, SeekDirection, SpanDetail, SpanRef};

/// The maximum number of records scanned for a related span, and for a thunk's next span.
const MAX_LINK_SCAN_RECORDS: usize = 200_000;
const MAX_SEEK_SCAN_RECORDS: usize = 4_000_000;

/// A span and the track that it is drawn on.
type TrackedSpan = (Track, Record);

/// The retained spans that end in `ends`, in raw ticks, ordered by end time: the first `limit`
/// of them, or with [`SeekDirection::Earlier`] the last.
pub fn query_records(
    snapshot: &Snapshot,
    ends: RangeInclusive<u64>,
    limit: usize,
    seek: SeekDirection,
) -> Vec<(LaneId, Record)> {
    let ends = Interval::new(*ends.start(), *ends.end());
    let is_valid = |record: &Record| snapshot.layout().is_valid_record(record);
    snapshot
        .spans()
        .search_records(ends, seek, limit, usize::MAX, is_valid)
}

/// The spans that end during each loop's first, last and slowest iterations, ordered by end
/// time. Omits iterations that are not completely retained, or have more than 16,384 spans.
pub fn query_retained_iteration_records(snapshot: &Snapshot) -> Vec<(LaneId, Record)> {
    let (mut records, mut covered) = (Vec::new(), IntervalSet::default());
    let retained_iterations = snapshot.aggregates().retained_iterations.iter();
    for &iteration in
        retained_iterations.filter(|&&iteration| !snapshot.spans().gaps.overlaps(iteration))
    {
        let mut iteration_records = query_records(
            snapshot,
            iteration.from..=iteration.to,
            MAX_EXCERPT_RECORDS + 1,
            SeekDirection::Later,
        );
        if iteration_records.len() <= MAX_EXCERPT_RECORDS {
            iteration_records.retain(|(_, record)| !covered.contains(record.end));
            records.append(&mut iteration_records);
            covered.insert(iteration);
        }
    }
    records.sort_by_key(|(_, record)| (record.end, !record.start));
    records
}

/// The span matching `predicate` that ends nearest to one side of `ends`, whether retained or
/// unaggregated in the summary.
fn find_span(
    snapshot: &Snapshot,
    ends: Interval,
    seek: SeekDirection,
    max_scanned: usize,
    predicate: impl Fn(&Record) -> bool,
) -> Option<TrackedSpan> {
    let predicate =
        |record: &Record| predicate(record) && snapshot.layout().is_valid_record(record);
    let retained = snapshot
        .spans()
        .search_records(ends, seek, 1, max_scanned, predicate)
        .pop();
    let retained = retained.and_then(|(thread_id, record)| {
        Some((
            snapshot.layout().get_span_track(thread_id, &record)?,
            record,
        ))
    });
    let ends = match (retained, seek) {
        (Some((_, found)), SeekDirection::Later) => Interval::new(ends.from, found.end),
        (Some((_, found)), SeekDirection::Earlier) => Interval::new(found.end, ends.to),
        (None, _) => ends,
    };
    let pages = snapshot
        .aggregates()
        .pages
        .iter()
        .filter(|page| page.ends.overlaps(ends));
    let rows = pages
        .flat_map(|page| &page.tracks)
        .filter(|(track, _)| track.kind.is_row());
    let summarized = rows
        .flat_map(|(&track, bins)| bins.iter().map(move |bin| (track, bin)))
        .filter(|(_, bin)| bin.count == 1 && ends.contains(bin.span.end) && predicate(&bin.span))
        .map(|(track, bin)| (track, bin.span));
    let candidates = summarized.chain(retained);
    match seek {
        SeekDirection::Later => candidates.min_by_key(|(_, record)| record.end),
        SeekDirection::Earlier => candidates.max_by_key(|(_, record)| record.end),
    }
}

fn build_located_span(snapshot: &Snapshot, (track, record): TrackedSpan) -> LaneSpan {
    let item = build_item(snapshot, &SummaryBin::from_span(&record));
    LaneSpan {
        lane: format_group_key(track),
        label: format_item_label(snapshot.program(), &item),
        item,
    }
}

/// The nearest individual span of `thunk` that starts at or after `from_ns`, or that ends by
/// then.
pub fn seek_span(
    snapshot: &Snapshot,
    thunk: ThunkId,
    from_ns: f64,
    seek: SeekDirection,
) -> Option<LaneSpan> {
    let from = snapshot.ticks_from_ns(from_ns);
    let is_match =
        |record: &Record| record.kind == SpanKind::Thunk as u8 && record.thunk_id() == thunk;
    let found = match seek {
        SeekDirection::Later => {
            let later = Interval::new(from, u64::MAX);
            find_span(snapshot, later, seek, MAX_SEEK_SCAN_RECORDS, |record| {
                is_match(record) && record.start >= from
            })
        }
        SeekDirection::Earlier => find_span(
            snapshot,
            Interval::new(0, from),
            seek,
            MAX_SEEK_SCAN_RECORDS,
            is_match,
        ),
    };
    found.map(|found| build_located_span(snapshot, found))
}

pub fn query_span_detail(snapshot: &Snapshot, span: SpanRef) -> Option<SpanDetail> {
    let start = snapshot.ticks_from_ns(span.start_ns);
    let is_match = |record: &Record| {
        (record.kind, record.device, record.start) == (span.kind as u8, span.device, start)
            && (span.kind == SpanKind::Run
                || record.subject == span.subject.unwrap_or(NO_THUNK.raw()))
    };
    let open = || {
        let mut open = get_open_bins(snapshot).into_iter();
        open.find(|(_, bin)| is_match(&bin.span))
            .map(|(track, bin)| (track, bin.span))
    };
    let found = find_span(
        snapshot,
        Interval::new(start, u64::MAX),
        SeekDirection::Later,
        MAX_LINK_SCAN_RECORDS,
        is_match,
    )
    .or_else(open)?;
    let record = &found.1;
    let wait = |kind| find_preceding_wait(snapshot, record, kind);
    let is_thunk = span.kind == SpanKind::Thunk;
    Some(SpanDetail {
        blocker: is_thunk
            .then(|| find_blocker(snapshot, record, wait(SpanKind::Blocked)))
            .flatten(),
        ready_ns: (is_thunk.then(|| wait(SpanKind::Ready)).flatten())
            .map(|ready| snapshot.setup().timebase.duration_ns(ready.ticks())),
        partner: find_paired_span(snapshot, record)
            .map(|paired| build_located_span(snapshot, paired)),
        span: build_located_span(snapshot, found),
    })
}

/// The wait of `kind` between the thunk's previous execution and `execution`.
fn find_preceding_wait(snapshot: &Snapshot, execution: &Record, kind: SpanKind) -> Option<Record> {
    let is_match = |record: &Record| {
        (record.subject, record.device) == (execution.subject, execution.device)
            && (record.kind == kind as u8
                || (record.kind == SpanKind::Thunk as u8 && record.start < execution.start))
    };
    let spans = &snapshot.spans();
    let (_, found) = spans
        .search_records(
            Interval::new(0, execution.start),
            SeekDirection::Earlier,
            1,
            MAX_LINK_SCAN_RECORDS,
            is_match,
        )
        .pop()?;
    let is_contiguous = !spans
        .gaps
        .overlaps(Interval::new(found.end, execution.start));
    (found.kind == kind as u8 && is_contiguous && snapshot.layout().is_valid_record(&found))
        .then_some(found)
}

/// With no recorded wait the sequence ran in order, and the last predecessor finished last.
fn find_blocker(
    snapshot: &Snapshot,
    execution: &Record,
    blocked: Option<Record>,
) -> Option<Blocker> {
    let edges = &snapshot.program().thunks[execution.subject as usize].after;
    let thunk = blocked
        .map(|wait| ThunkId::from_raw(wait.arg as u32))
        .or(edges.iter().map(|edge| edge.from).max())?;
    let is_match = |record: &Record| {
        (record.kind, record.subject, record.device)
            == (SpanKind::Thunk as u8, thunk.raw(), execution.device)
    };
    let span = find_span(
        snapshot,
        Interval::new(0, execution.start),
        SeekDirection::Earlier,
        MAX_LINK_SCAN_RECORDS,
        is_match,
    );
    // Across a gap, a later execution of the blocker may be the one that is missing.
    let is_latest = |(_, span): &TrackedSpan| {
        let skipped = Interval::new(
            span.end.saturating_add(1),
            execution.start.saturating_sub(1),
        );
        !snapshot.spans().gaps.overlaps(skipped)
    };
    let edge = find_edge(snapshot, thunk, execution.thunk_id());
    Some(Blocker {
        thunk,
        reason: edge.map(|edge| edge.reason),
        description: edge
            .map(|edge| describe_edge(snapshot.program(), execution.thunk_id(), edge))
            .unwrap_or_default(),
        span: span
            .filter(is_latest)
            .map(|span| build_located_span(snapshot, span)),
    })
}

fn find_paired_span(snapshot: &Snapshot, span: &Record) -> Option<TrackedSpan> {
    let (kind, seek) = match span.kind()? {
        SpanKind::Enqueue => (SpanKind::Dequeue, SeekDirection::Later),
        SpanKind::Dequeue => (SpanKind::Enqueue, SeekDirection::Earlier),
        SpanKind::DeviceExecution => (SpanKind::Thunk, SeekDirection::Earlier),
        SpanKind::Thunk if snapshot.setup().device_timed => {
            (SpanKind::DeviceExecution, SeekDirection::Later)
        }
        _ => return None,
    };
    let is_transfer = matches!(kind, SpanKind::Enqueue | SpanKind::Dequeue);
    let number = |record: &Record| Transfer::unpack(record.arg).number;
    let is_paired = |other: &Record| {
        (other.kind, other.subject, other.device) == (kind as u8, span.subject, span.device)
            && (!is_transfer || number(other) == number(span))
    };
    let (before, after) = (
        Interval::new(0, span.end),
        Interval::new(span.start, u64::MAX),
    );
    match seek {
        SeekDirection::Later => find_span(snapshot, after, seek, MAX_LINK_SCAN_RECORDS, is_paired),
        // The clock may be read at the end of an enqueue only after the transfer has been taken.
        SeekDirection::Earlier => {
            find_span(snapshot, before, seek, MAX_LINK_SCAN_RECORDS, is_paired).or_else(|| {
                is_transfer.then(|| {
                    find_span(
                        snapshot,
                        after,
                        SeekDirection::Later,
                        MAX_LINK_SCAN_RECORDS,
                        is_paired,
                    )
                })?
            })
        }
    }
}

pub(super) fn find_edge(snapshot: &Snapshot, from: ThunkId, to: ThunkId) -> Option<&Edge> {
    snapshot.program().thunks[to]
        .after
        .iter()
        .find(|edge| edge.from == from)
}
