//! The detail view of one thunk.

use thunkscope_analysis::{describe_edge, explain_wait, get_analysis};
use thunkscope_model::{Edge, ThunkId, ValueId};
use thunkscope_store::summary::TrackKind;
use thunkscope_store::window_data::collect_window;
use thunkscope_text as text;

use super::control_flow::{build_branch_view, build_loop_view};
use super::get_thunk_name;
use super::spans::find_edge;
use super::thunks::build_thunk_row;
use crate::Snapshot;
use crate::views::{BufferView, EdgeView, ThunkDetail, TimeWindow};

/// `window` applies to a conditional's branch strip.
pub fn query_thunk_detail(
    snapshot: &Snapshot,
    thunk: ThunkId,
    window: TimeWindow,
) -> Option<ThunkDetail> {
    let program = snapshot.program();
    let info = program.thunks.get(thunk)?;
    let totals = &snapshot.totals().thunks[thunk];
    let wait = get_analysis(snapshot).thunks[thunk].wait.clone();
    let siblings = program.sequences[info.sequence].thunks.iter();
    let successors = siblings.filter_map(|&later| {
        Some(build_edge_view(
            snapshot,
            later,
            later,
            find_edge(snapshot, thunk, later)?,
        ))
    });
    let mut ancestors: Vec<ThunkId> = snapshot.program().iter_ancestors(thunk).collect();
    ancestors.reverse();
    let mut values: Vec<ValueId> = [&info.reads[..], &info.writes].concat();
    values.sort_unstable();
    values.dedup();
    let buffer = |value: ValueId| BufferView {
        value,
        info: program.values[value].clone(),
        read: info.reads.contains(&value),
        written: info.writes.contains(&value),
    };
    let has_spans = totals.time.count > 0;
    Some(ThunkDetail {
        row: build_thunk_row(snapshot, thunk),
        info: info.into(),
        ancestors,
        min_ns: has_spans.then_some(totals.time.min_ns),
        mean_ns: totals.time.mean_ns(),
        max_ns: has_spans.then_some(totals.time.max_ns),
        histogram: totals.time.iter_buckets().collect(),
        first_at_ns: totals.first_at_ns,
        slowest_at_ns: totals.slowest_at_ns,
        by_device: totals.by_device.clone(),
        why: wait.as_ref().map(|wait| explain_wait(program, thunk, wait)),
        wait,
        extras: totals.wait_totals().clone(),
        predecessors: info
            .after
            .iter()
            .map(|edge| build_edge_view(snapshot, edge.from, thunk, edge))
            .collect(),
        successors: successors.collect(),
        buffers: values.into_iter().map(buffer).collect(),
        source: text::get_thunk_frame(program, thunk).cloned(),
        stack: info
            .stack
            .iter()
            .map(|&frame| program.frames[frame].clone())
            .collect(),
        branches: totals.conditional.as_ref().and_then(|_| {
            let window_data = collect_window(snapshot, window, |track| {
                track.kind == TrackKind::Branch && track.id == thunk.raw()
            });
            build_branch_view(snapshot, thunk, &window_data)
        }),
        looping: build_loop_view(snapshot, thunk),
    })
}

/// The view of `edge`, which leads to `later`, from the endpoint that is not `other`.
fn build_edge_view(snapshot: &Snapshot, other: ThunkId, later: ThunkId, edge: &Edge) -> EdgeView {
    let blockers = &snapshot.totals().thunks[later].wait_totals().blockers;
    let blocked = blockers.iter().find(|(blocker, _)| *blocker == edge.from);
    EdgeView {
        other,
        other_name: get_thunk_name(snapshot, other),
        edge: *edge,
        description: describe_edge(snapshot.program(), later, edge),
        blocked: blocked.map(|&(_, sum)| sum).unwrap_or_default(),
    }
}
