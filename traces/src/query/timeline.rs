//! Lays out a window's bins in track groups and rows, and links them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use thunkscope_analysis::get_analysis;
use thunkscope_model::{QueueId, ThunkId};
use thunkscope_recorder::{FAILED, LaneId, NO_THUNK, Record, SpanKind, Transfer, UNFINISHED};
use thunkscope_store::layout::{BORROW_ROW, RUN_ROW};
use thunkscope_store::summary::{SummaryBin, Track, TrackKind};
use thunkscope_store::window_data::{MAX_LINKS, WindowData, collect_window};

use super::get_thread_name;
use super::queues::get_queue_name;
use super::spans::find_edge;
use super::streams::get_stream_name;
use crate::Snapshot;
use crate::views::{
    ItemIndex, Link, TimeWindow, Timeline, TimelineItem, TrackGroup, TrackGroupKind,
};

/// The maximum number of rows for the overlapping spans of one track; beyond that they overlap.
const MAX_SUBROWS: usize = 16;

/// The track group of `track`, identified by the track of its first row.
fn get_group_track(track: Track) -> Option<Track> {
    let kind = match track.kind {
        TrackKind::ReadyDepth => TrackKind::Device,
        TrackKind::StreamDepth => TrackKind::Stream,
        TrackKind::QueueDepth => TrackKind::Queue,
        TrackKind::Branch | TrackKind::All => return None,
        kind => kind,
    };
    Some(Track::new(kind, track.device, track.id, 0))
}

pub(super) fn format_group_key(
    Track {
        kind, device, id, ..
    }: Track,
) -> String {
    match kind {
        TrackKind::Worker => format!("worker-{id}"),
        TrackKind::Stream => format!("stream-{device}-{id}"),
        TrackKind::Queue => format!("queue-{device}-{id}"),
        _ => format!("device-{device}"),
    }
}

pub fn query_timeline(snapshot: &Snapshot, window: TimeWindow) -> Timeline {
    let window_data = collect_window(snapshot, window, |track| get_group_track(track).is_some());
    let open = get_open_bins(snapshot);
    let mut tracks: BTreeMap<Track, BTreeSet<Track>> = BTreeMap::new();
    let known = snapshot
        .aggregates()
        .pages
        .iter()
        .flat_map(|page| page.tracks.keys());
    for &track in known
        .chain(window_data.page.tracks.keys())
        .chain(open.iter().map(|(track, _)| track))
    {
        if let Some(group) = get_group_track(track) {
            tracks.entry(group).or_default().insert(track);
        }
    }
    let groups: Vec<TrackGroup> = (tracks.iter())
        .map(|(&group, tracks)| build_track_group(snapshot, group, tracks, &window_data, &open))
        .collect();
    let gaps = snapshot.spans().gaps.get_covered(window_data.interval);
    Timeline {
        window: window_data.window,
        links: build_links(snapshot, &groups, &window_data.blocked),
        lanes: groups,
        summary_only: gaps
            .map(|gap| {
                (
                    snapshot.ns_from_ticks(gap.from),
                    snapshot.ns_from_ticks(gap.to),
                )
            })
            .collect(),
    }
}

/// The bins of the run in progress and of the thunks that have not ended.
pub(super) fn get_open_bins(snapshot: &Snapshot) -> Vec<(Track, SummaryBin)> {
    let totals = &snapshot.aggregates().totals;
    let Some((run, start_ns)) = totals.runs.current else {
        return Vec::new();
    };
    let open = |kind, subject, device, start, end, arg| {
        SummaryBin::from_span(&Record {
            flags: UNFINISHED,
            ..Record::new(kind, subject, device, start, end, arg)
        })
    };
    let (start, now) = (
        snapshot.ticks_from_ns(start_ns),
        snapshot.ticks_from_ns(totals.now_ns),
    );
    let mut bins = Vec::new();
    for device in 0..snapshot.program().devices as u16 {
        let track = Track::new(TrackKind::Device, device, 0, RUN_ROW);
        bins.push((
            track,
            open(SpanKind::Run, NO_THUNK, device, start, now, run),
        ));
    }
    let sample_ticks = totals.live.ticks;
    for (device, state) in (0..)
        .zip(&totals.live.devices)
        .filter(|_| sample_ticks >= start)
    {
        for &(thunk, since) in &state.open {
            let track = snapshot.layout().get_open_span_track(thunk, device);
            bins.push((
                track,
                open(SpanKind::Thunk, thunk, device, since, sample_ticks, 0),
            ));
        }
        for held in &state.streams {
            let track = Track::new(TrackKind::Stream, device, held.borrow.stream, BORROW_ROW);
            let (holder, arg) = (held.thunk.unwrap_or(NO_THUNK), held.borrow.pack());
            bins.push((
                track,
                open(
                    SpanKind::StreamBorrow,
                    holder,
                    device,
                    held.since,
                    sample_ticks,
                    arg,
                ),
            ));
        }
    }
    bins
}

fn build_track_group(
    snapshot: &Snapshot,
    group: Track,
    tracks: &BTreeSet<Track>,
    window_data: &WindowData,
    open: &[(Track, SummaryBin)],
) -> TrackGroup {
    let (kind, name) = match group.kind {
        TrackKind::Worker => (
            TrackGroupKind::Worker,
            get_thread_name(snapshot, LaneId::from_raw(group.id)),
        ),
        TrackKind::Stream => (
            TrackGroupKind::Stream,
            get_stream_name(snapshot, group.device, group.id),
        ),
        TrackKind::Queue => (
            TrackGroupKind::Queue,
            get_queue_name(snapshot, group.device, QueueId::from_raw(group.id)),
        ),
        _ => (TrackGroupKind::Device, format!("device {}", group.device)),
    };
    let mut rows = Vec::new();
    for &track in tracks.iter().filter(|track| track.kind.is_row()) {
        let bins = window_data.iter_bins_with_open(track, open);
        rows.extend(assign_rows(bins.map(|bin| build_item(snapshot, bin))));
    }
    let depth = tracks.iter().find(|track| track.kind.is_depth());
    TrackGroup {
        key: format_group_key(group),
        name,
        kind,
        rows,
        depth: depth.map(|&track| window_data.build_depth_series(track)),
    }
}

pub(super) fn build_item(snapshot: &Snapshot, bin: &SummaryBin) -> TimelineItem {
    let span = &bin.span;
    let kind = span.kind().unwrap_or(SpanKind::Thunk);
    let is_work = matches!(
        kind,
        SpanKind::Thunk | SpanKind::Iteration | SpanKind::DeviceExecution
    );
    let thunk = get_analysis(snapshot).thunks.get(span.subject as usize);
    TimelineItem {
        start_ns: snapshot.ns_from_ticks(span.start),
        end_ns: snapshot.ns_from_ticks(span.end),
        count: bin.count,
        busy: ((bin.busy_ticks as f64 + 1.0) / (span.ticks() as f64 + 1.0)).min(1.0) as f32,
        kind,
        subject: (span.thunk_id() != NO_THUNK && kind != SpanKind::Run).then_some(span.subject),
        device: span.device,
        arg: match kind {
            SpanKind::Enqueue | SpanKind::Dequeue => Transfer::unpack(span.arg).number,
            _ => span.arg,
        },
        critical: is_work && thunk.is_some_and(|thunk| thunk.on_critical_path),
        failed: span.flags & FAILED != 0,
        open: span.flags & UNFINISHED != 0,
    }
}

fn build_links(snapshot: &Snapshot, groups: &[TrackGroup], blocked: &[Record]) -> Vec<Link> {
    let mut thunks: FxHashMap<(u32, u16), Vec<(&TimelineItem, ItemIndex)>> = FxHashMap::default();
    let mut transfers: BTreeMap<(u32, u16, u64), [Option<ItemIndex>; 2]> = BTreeMap::new();
    for (group, rows) in (0..).zip(groups.iter().map(|group| &group.rows)) {
        for (row, items) in (0..).zip(rows) {
            for (item_index, item) in (0..).zip(items).filter(|(_, item)| item.count == 1) {
                let (location, subject) = (
                    ItemIndex {
                        lane: group,
                        row,
                        item: item_index,
                    },
                    item.subject.unwrap_or(NO_THUNK.raw()),
                );
                match item.kind {
                    SpanKind::Thunk if !blocked.is_empty() => {
                        thunks
                            .entry((subject, item.device))
                            .or_default()
                            .push((item, location));
                    }
                    SpanKind::Enqueue | SpanKind::Dequeue => {
                        let ends = transfers
                            .entry((subject, item.device, item.arg))
                            .or_default();
                        ends[usize::from(item.kind == SpanKind::Dequeue)] = Some(location);
                    }
                    _ => {}
                }
            }
        }
    }
    let to_blocker = |wait: &Record| {
        let (start_ns, end_ns) = (
            snapshot.ns_from_ticks(wait.start),
            snapshot.ns_from_ticks(wait.end),
        );
        let spans_of = |thunk| thunks.get(&(thunk, wait.device)).into_iter().flatten();
        let blocker = spans_of(wait.arg as u32)
            .find(|(item, _)| item.start_ns >= start_ns && item.end_ns <= end_ns)?;
        let later = spans_of(wait.subject).filter(|(item, _)| item.start_ns >= end_ns);
        let waiter = later.min_by(|(a, _), (b, _)| a.start_ns.total_cmp(&b.start_ns))?;
        // If the span that waited is aggregated, the next individual span belongs to a later
        // execution.
        let is_next = |other: &Record| {
            (other.subject, other.device) == (wait.subject, wait.device)
                && other.end > wait.end
                && snapshot.ns_from_ticks(other.end) <= waiter.0.start_ns
        };
        (!blocked.iter().any(is_next)).then(|| Link {
            from: blocker.1,
            to: waiter.1,
            reason: find_edge(
                snapshot,
                ThunkId::from_raw(wait.arg as u32),
                wait.thunk_id(),
            )
            .map(|edge| edge.reason),
        })
    };
    let mut links = Vec::new();
    if blocked.len() <= MAX_LINKS {
        links.extend(blocked.iter().filter_map(to_blocker));
    }
    if transfers.len() <= MAX_LINKS {
        let pairs = transfers
            .into_values()
            .filter_map(|[from, to]| from.zip(to));
        links.extend(pairs.map(|(from, to)| Link {
            from,
            to,
            reason: None,
        }));
    }
    links
}

/// Assigns each item to the first row in which it overlaps no individual span. Returns at least one
/// row.
fn assign_rows(items: impl Iterator<Item = TimelineItem>) -> Vec<Vec<TimelineItem>> {
    let mut rows: Vec<Vec<TimelineItem>> = vec![Vec::new()];
    for item in items {
        let overlaps = |last: &TimelineItem| {
            last.end_ns > item.start_ns && (last.count == 1 || last.start_ns > item.start_ns)
        };
        match rows
            .iter()
            .position(|row| !row.last().is_some_and(overlaps))
        {
            Some(free) => rows[free].push(item),
            None if rows.len() < MAX_SUBROWS => rows.push(vec![item]),
            None => rows[MAX_SUBROWS - 1].push(item),
        }
    }
    rows
}
