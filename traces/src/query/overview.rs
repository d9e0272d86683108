//! The overview, and the conflicts view, which is independent of the time window.

use thunkscope_analysis::describe_shared_resource;
use thunkscope_analysis::{Conflict, get_analysis};
use thunkscope_store::summary::{Track, TrackKind};
use thunkscope_store::window_data::{WindowData, collect_window};

use super::control_flow::build_branch_views;
use super::queues::{build_queue_view, iter_used_queues};
use super::status::query_status;
use super::streams::{build_streams_view, is_borrow_track};
use super::thunks::query_thunks;
use super::{get_thunk_name, get_thunk_source};
use crate::Snapshot;
use crate::views::{ConflictRow, ConflictsView, Overview, SortBy, ThunkQuery, TimeWindow};

/// Entries in each of the overview's lists.
const MAX_LIST_ENTRIES: usize = 24;

pub fn query_overview(snapshot: &Snapshot, window: TimeWindow) -> Overview {
    let window_data = collect_window(snapshot, window, |track| {
        matches!(
            track.kind,
            TrackKind::QueueDepth | TrackKind::Branch | TrackKind::All
        ) || is_borrow_track(track)
    });
    let costliest = query_thunks(
        snapshot,
        &ThunkQuery {
            sort: SortBy::Own,
            flat: true,
            limit: Some(MAX_LIST_ENTRIES as u32),
            ..ThunkQuery::default()
        },
    );
    Overview {
        status: query_status(snapshot),
        window: window_data.window,
        findings: get_analysis(snapshot).findings.clone(),
        costliest: costliest
            .rows
            .into_iter()
            .filter(|row| row.own_ns.is_some())
            .collect(),
        queues: iter_used_queues(snapshot)
            .map(|totals| build_queue_view(snapshot, totals, &window_data))
            .collect(),
        branches: build_branch_views(snapshot, &window_data, MAX_LIST_ENTRIES),
        conflicts: build_conflicts_view(snapshot, MAX_LIST_ENTRIES),
        streams: build_streams_view(snapshot, &window_data),
        span_rate: compute_span_rate(&window_data),
    }
}

/// Spans per second, for each pixel.
pub fn query_span_rate(snapshot: &Snapshot, window: TimeWindow) -> Vec<f64> {
    compute_span_rate(&collect_window(snapshot, window, |track| {
        track == Track::ALL_SPANS
    }))
}

pub fn query_conflicts(snapshot: &Snapshot) -> ConflictsView {
    build_conflicts_view(snapshot, usize::MAX)
}

fn build_conflicts_view(snapshot: &Snapshot, limit: usize) -> ConflictsView {
    let row = |conflict: &Conflict| ConflictRow {
        earlier_name: get_thunk_name(snapshot, conflict.edge.from),
        earlier_source: get_thunk_source(snapshot, conflict.edge.from),
        later_name: get_thunk_name(snapshot, conflict.thunk),
        later_source: get_thunk_source(snapshot, conflict.thunk),
        shared: describe_shared_resource(snapshot.program(), &conflict.edge),
        conflict: conflict.clone(),
    };
    ConflictsView {
        totals: get_analysis(snapshot).conflict_totals.clone(),
        ranked: get_analysis(snapshot)
            .conflicts
            .iter()
            .take(limit)
            .map(row)
            .collect(),
    }
}

fn compute_span_rate(window_data: &WindowData) -> Vec<f64> {
    let counts = window_data
        .count_spans_per_pixel(Track::ALL_SPANS)
        .into_iter();
    counts
        .map(|count| count * 1e9 / window_data.ns_per_pixel())
        .collect()
}
