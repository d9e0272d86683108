//! The thunks as a table or a tree, sorted and filtered.

use std::cmp::Ordering;

use rustc_hash::FxHashSet;
use thunkscope_analysis::{find_stalls, get_analysis};
use thunkscope_model::{IndexVec, SequenceId, ThunkId, ThunkKind, index_vec};

use super::get_thunk_source;
use crate::Snapshot;
use crate::views::{SortBy, ThunkQuery, ThunkRow, ThunkTable};

/// Each thunk's total and self time, which depend on its nested thunks.
pub(crate) struct ThunkTimes {
    total_ns: IndexVec<ThunkId, f64>,
    self_ns: IndexVec<ThunkId, f64>,
    total_self_ns: f64,
}

fn get_thunk_times(snapshot: &Snapshot) -> &ThunkTimes {
    snapshot.get_or_compute(|| {
        let (program, thunks) = (snapshot.program(), &snapshot.totals().thunks);
        let zeros: IndexVec<ThunkId, f64> = index_vec![0.0; thunks.len()];
        let [mut total_ns, mut self_ns, mut nested_ns, mut hung_ns] = std::array::repeat(zeros);
        // The time of a hang is attributed to the stalled thunk, although its span has not
        // ended.
        for stall in find_stalls(snapshot) {
            if let (Some(thunk), Some(_)) = (stall.thunk, snapshot.totals().runs.current) {
                hung_ns[thunk] += stall.waited_ns;
            }
        }
        // A thunk that is still open has no span yet, but took at least as long as anything in it.
        for (id, thunk) in thunks.iter_enumerated().rev() {
            let iterations_ns = thunk
                .loop_totals
                .as_ref()
                .map_or(0.0, |loop_totals| loop_totals.iteration.total_ns);
            total_ns[id] = total_ns[id]
                .max(thunk.time.total_ns + hung_ns[id])
                .max(iterations_ns);
            self_ns[id] = (total_ns[id] - nested_ns[id]).max(0.0);
            let outer = program.get_parent(id);
            if let Some(outer) =
                outer.filter(|&outer| program.thunks[outer].kind != ThunkKind::AsyncStart)
            {
                total_ns[outer] = total_ns[outer].max(total_ns[id]);
                nested_ns[outer] += total_ns[id];
            }
        }
        ThunkTimes {
            total_self_ns: self_ns.iter().sum(),
            total_ns,
            self_ns,
        }
    })
}

fn get_wait_ns(snapshot: &Snapshot, thunk: ThunkId) -> Option<f64> {
    let wait = get_analysis(snapshot).thunks[thunk].wait.as_ref()?;
    Some(wait.blocked_ns + wait.ready_ns + wait.stalled_ns)
}

pub(super) fn build_thunk_row(snapshot: &Snapshot, thunk: ThunkId) -> ThunkRow {
    let (id, times) = (thunk.index(), get_thunk_times(snapshot));
    let (info, totals) = (
        &snapshot.program().thunks[id],
        &snapshot.totals().thunks[id],
    );
    let analysis = &get_analysis(snapshot).thunks[id];
    let has_time = totals.time.count > 0 || times.total_ns[id] > 0.0;
    ThunkRow {
        thunk,
        name: info.name.clone(),
        kind: info.kind,
        operation: info.operation.clone(),
        source: get_thunk_source(snapshot, thunk),
        depth: snapshot.layout().get_depth(thunk),
        role: get_role(snapshot, thunk),
        has_children: iter_children(snapshot, Some(thunk)).next().is_some(),
        count: totals.count,
        total_ns: has_time.then_some(times.total_ns[id]),
        own_ns: has_time.then_some(times.self_ns[id]),
        share: super::divide_or_zero(times.self_ns[id], times.total_self_ns),
        p50_ns: totals.time.quantile_ns(0.5),
        p99_ns: totals.time.quantile_ns(0.99),
        wait_ns: get_wait_ns(snapshot, thunk),
        cause: analysis.wait.as_ref().and_then(|wait| wait.cause),
        critical: analysis.on_critical_path,
        xla_mean_ns: analysis.xla_mean_ns,
    }
}

fn get_role(snapshot: &Snapshot, thunk: ThunkId) -> Option<String> {
    let thunks = &snapshot.program().thunks;
    let outer = &thunks[snapshot.program().get_parent(thunk)?];
    let child_index = outer
        .children
        .iter()
        .position(|&child| child == thunks[thunk].sequence)?;
    match (outer.kind, child_index) {
        (ThunkKind::While, 0) => Some("condition".into()),
        (ThunkKind::While, _) => Some("body".into()),
        (ThunkKind::Conditional, _) => Some(format!("branch {child_index}")),
        _ => None,
    }
}

/// The thunks directly nested in `thunk`, or with `None` those of the entry sequence.
fn iter_children(snapshot: &Snapshot, thunk: Option<ThunkId>) -> impl Iterator<Item = ThunkId> {
    let program = snapshot.program();
    let nested = thunk.map_or(&[SequenceId::ENTRY][..], |thunk| {
        &program.thunks[thunk].children
    });
    let sequences = nested.iter().filter_map(|&id| program.sequences.get(id));
    sequences.flat_map(|sequence| sequence.thunks.iter().copied())
}

pub fn query_thunks(snapshot: &Snapshot, query: &ThunkQuery) -> ThunkTable {
    let filter = query.filter.to_lowercase();
    let terms: Vec<&str> = filter.split_whitespace().collect();
    let ids = snapshot.program().thunks.indices();
    let mut is_visible: IndexVec<ThunkId, bool> = ids
        .clone()
        .map(|thunk| matches_filter(snapshot, thunk, &terms))
        .collect();
    let mut order = Vec::new();
    if query.flat {
        order = sort_thunks(snapshot, ids.filter(|&thunk| is_visible[thunk]), query);
    } else {
        for thunk in ids.rev() {
            if let Some(outer) = snapshot.program().get_parent(thunk) {
                is_visible[outer] |= is_visible[thunk];
            }
        }
        let collapsed: FxHashSet<&ThunkId> = query
            .collapsed
            .iter()
            .filter(|_| terms.is_empty())
            .collect();
        let sorted_children = |thunk| {
            let children = iter_children(snapshot, thunk).filter(|&child| is_visible[child]);
            sort_thunks(snapshot, children, query).into_iter().rev()
        };
        let mut stack: Vec<ThunkId> = sorted_children(None).collect();
        while let Some(thunk) = stack.pop() {
            order.push(thunk);
            if !collapsed.contains(&thunk) {
                stack.extend(sorted_children(Some(thunk)));
            }
        }
    }
    let page = (order.iter().skip(query.offset as usize))
        .take(query.limit.map_or(usize::MAX, |limit| limit as usize));
    ThunkTable {
        total_rows: order.len() as u32,
        position: order
            .iter()
            .position(|&thunk| Some(thunk) == query.locate)
            .map(|index| index as u32),
        rows: page
            .map(|&thunk| build_thunk_row(snapshot, thunk))
            .collect(),
    }
}

fn matches_filter(snapshot: &Snapshot, thunk: ThunkId, terms: &[&str]) -> bool {
    if terms.is_empty() {
        return true;
    }
    let info = &snapshot.program().thunks[thunk];
    let source = get_thunk_source(snapshot, thunk).unwrap_or_default();
    let text = [
        &info.name,
        info.kind.name(),
        &info.operation,
        &info.op_name,
        &source,
    ]
    .join(" ")
    .to_lowercase();
    terms.iter().all(|term| text.contains(term))
}

/// Ties stay in the order of the schedule.
fn sort_thunks(
    snapshot: &Snapshot,
    thunks: impl Iterator<Item = ThunkId>,
    query: &ThunkQuery,
) -> Vec<ThunkId> {
    let sort_key = |thunk: ThunkId| {
        let totals = &snapshot.totals().thunks[thunk];
        match query.sort {
            SortBy::Schedule | SortBy::Name => Some(-f64::from(thunk.raw())),
            SortBy::Count => Some(totals.count as f64),
            SortBy::Total => Some(get_thunk_times(snapshot).total_ns[thunk]),
            SortBy::Own => Some(get_thunk_times(snapshot).self_ns[thunk]),
            SortBy::P50 => totals.time.quantile_ns(0.5),
            SortBy::P99 => totals.time.quantile_ns(0.99),
            SortBy::Wait => get_wait_ns(snapshot, thunk),
        }
    };
    let name = |thunk: ThunkId| &snapshot.program().thunks[thunk].name;
    let mut keyed: Vec<(ThunkId, f64)> = thunks
        .map(|thunk| (thunk, sort_key(thunk).unwrap_or(f64::MIN)))
        .collect();
    keyed.sort_by(|a, b| {
        let by_name = if query.sort == SortBy::Name {
            name(a.0).cmp(name(b.0))
        } else {
            Ordering::Equal
        };
        let order = by_name.then(b.1.total_cmp(&a.1));
        if query.reverse {
            order.reverse()
        } else {
            order
        }
    });
    keyed.into_iter().map(|(thunk, _)| thunk).collect()
}
