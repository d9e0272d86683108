//! Conditionals and loops.

use std::cmp::Reverse;

use thunkscope_analysis::get_analysis;
use thunkscope_model::{SequenceId, ThunkId, ThunkKind};
use thunkscope_store::summary::{Track, TrackKind};
use thunkscope_store::window_data::{WindowData, collect_window};

use super::{divide_or_zero, get_thunk_name, get_thunk_source};
use crate::Snapshot;
use crate::views::{BranchShare, BranchView, LoopView, TimeWindow};

const MAX_LISTED: usize = 200;

/// The conditionals, most frequently executed first.
pub fn query_branches(snapshot: &Snapshot, window: TimeWindow) -> Vec<BranchView> {
    let window_data = collect_window(snapshot, window, |track| track.kind == TrackKind::Branch);
    build_branch_views(snapshot, &window_data, MAX_LISTED)
}

pub(super) fn build_branch_views(
    snapshot: &Snapshot,
    window_data: &WindowData,
    limit: usize,
) -> Vec<BranchView> {
    let mut conditionals: Vec<ThunkId> = snapshot
        .program()
        .iter_thunks_of_kind(ThunkKind::Conditional)
        .map(|(id, _)| id)
        .collect();
    conditionals.sort_by_key(|&thunk| Reverse(snapshot.totals().thunks[thunk].count));
    let listed = conditionals.into_iter().take(limit);
    listed
        .filter_map(|thunk| build_branch_view(snapshot, thunk, window_data))
        .collect()
}

pub(super) fn build_branch_view(
    snapshot: &Snapshot,
    thunk: ThunkId,
    window_data: &WindowData,
) -> Option<BranchView> {
    let program = snapshot.program();
    let totals = snapshot.totals().thunks[thunk].conditional.as_ref()?;
    let summary = get_analysis(snapshot)
        .branches
        .iter()
        .find(|summary| summary.thunk == thunk);
    let execution_count = totals
        .counts
        .iter()
        .fold(0, |sum: u64, &count| sum.saturating_add(count));
    let share = |(branch, &sequence): (usize, &SequenceId)| BranchShare {
        name: program.sequences[sequence].name.clone(),
        count: totals.counts[branch],
        share: divide_or_zero(totals.counts[branch] as f64, execution_count as f64),
        mean_ns: totals.time[branch].mean_ns(),
        copied_bytes: summary
            .and_then(|summary| summary.copied_bytes.get(branch).copied())
            .unwrap_or(0.0),
        strip: (window_data
            .count_spans_per_pixel(Track::for_branch(thunk, branch as u32))
            .into_iter())
        .map(|count| count as f32)
        .collect(),
    };
    Some(BranchView {
        thunk,
        name: get_thunk_name(snapshot, thunk),
        source: get_thunk_source(snapshot, thunk),
        choices: execution_count,
        branches: program.thunks[thunk]
            .children
            .iter()
            .enumerate()
            .map(share)
            .collect(),
        out_of_range: totals.out_of_range,
        flip_rate: summary.and_then(|summary| summary.flip_rate),
        first: totals.first.clone(),
        latest: totals.latest.clone(),
    })
}

/// The 200 loops with the most trips, in descending order.
pub fn query_loops(snapshot: &Snapshot) -> Vec<LoopView> {
    let trips = |thunk: ThunkId| {
        snapshot.totals().thunks[thunk]
            .loop_totals
            .as_ref()
            .map(|totals| totals.trips)
    };
    let mut loops: Vec<ThunkId> = snapshot
        .program()
        .iter_thunks_of_kind(ThunkKind::While)
        .map(|(id, _)| id)
        .collect();
    loops.sort_by_key(|&thunk| Reverse(trips(thunk)));
    loops
        .into_iter()
        .take(MAX_LISTED)
        .filter_map(|thunk| build_loop_view(snapshot, thunk))
        .collect()
}

pub(super) fn build_loop_view(snapshot: &Snapshot, thunk: ThunkId) -> Option<LoopView> {
    let totals = &snapshot.totals().thunks[thunk];
    let loop_totals = totals.loop_totals.as_ref()?;
    Some(LoopView {
        thunk,
        name: get_thunk_name(snapshot, thunk),
        source: get_thunk_source(snapshot, thunk),
        executions: totals.count,
        trips: loop_totals.trips,
        trip_range: loop_totals.trip_range,
        mean_ns: loop_totals.iteration.mean_ns(),
        p50_ns: loop_totals.iteration.quantile_ns(0.5),
        p99_ns: loop_totals.iteration.quantile_ns(0.99),
        slowest: loop_totals.slowest.clone(),
        summary: get_analysis(snapshot)
            .loops
            .iter()
            .find(|summary| summary.thunk == thunk)
            .cloned(),
    })
}
