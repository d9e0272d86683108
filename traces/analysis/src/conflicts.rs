//! Resource conflicts, ranked by the time that they add to the critical path.

use thunkscope_model::{
    Edge, EdgeReason, IndexSlice, IndexVec, ProgramInfo, ThunkId, ValueId, index_vec,
};
use thunkscope_text as text;

use super::path::{LongestPaths, get_earliest_start};
use super::{Analysis, Conflict, ConflictTotal, PathStep, divide_or_zero};

pub(super) const CONFLICT_REASONS: [EdgeReason; 3] = [
    EdgeReason::Reuse,
    EdgeReason::Token,
    EdgeReason::Communicator,
];

/// How long `edge` delays `thunk` after its dependencies of other reasons have finished.
pub(super) fn compute_delay_ns(
    program: &ProgramInfo,
    paths: &LongestPaths,
    thunk: ThunkId,
    edge: &Edge,
) -> f64 {
    let ready_ns = get_earliest_start(&program.thunks[thunk], Some(edge.reason), &paths.ends);
    (paths.ends[edge.from] - ready_ns).max(0.0)
}

/// Removing one edge rarely helps, since the next one then becomes critical. So the total time that
/// the edges of a reason add is divided among those on the critical path, in proportion to their
/// delays.
pub(super) fn rank_conflicts(
    program: &ProgramInfo,
    own_ns: &IndexSlice<ThunkId, [f64]>,
    paths: &LongestPaths,
    steps: &[PathStep],
) -> (Vec<Conflict>, Vec<ConflictTotal>) {
    let mut path_reasons: IndexVec<ThunkId, _> = index_vec![None; program.thunks.len()];
    for step in steps {
        path_reasons[step.thunk] = step.reason;
    }
    let (mut conflicts, mut totals) = (Vec::new(), Vec::new());
    for reason in CONFLICT_REASONS {
        let first = conflicts.len();
        for (id, thunk) in program.thunks.iter_enumerated() {
            let mut edges = thunk
                .after
                .iter()
                .filter(|edge| edge.reason == reason)
                .peekable();
            if edges.peek().is_none() {
                continue;
            }
            let ready_ns = get_earliest_start(thunk, Some(reason), &paths.ends);
            let start = get_earliest_start(thunk, None, &paths.ends);
            let mut on_path = path_reasons[id] == Some(reason);
            for &edge in edges {
                let end = paths.ends[edge.from];
                let delay_ns = (end - ready_ns).max(0.0);
                let is_binding = end >= start && std::mem::take(&mut on_path);
                let added_ns = if is_binding { delay_ns } else { 0.0 };
                conflicts.push(Conflict {
                    thunk: id,
                    edge,
                    added_ns,
                    delay_ns,
                    description: String::new(),
                });
            }
        }
        let reason_conflicts = &mut conflicts[first..];
        if reason_conflicts.is_empty() {
            continue;
        }
        let added_ns = (paths.get_critical_length()
            - LongestPaths::new(program, own_ns, Some(reason)).get_critical_length())
        .max(0.0);
        let total_delay_ns: f64 = reason_conflicts
            .iter()
            .map(|conflict| conflict.added_ns)
            .sum();
        for conflict in reason_conflicts.iter_mut() {
            conflict.added_ns = added_ns * divide_or_zero(conflict.added_ns, total_delay_ns);
        }
        totals.push(ConflictTotal {
            reason,
            edges: reason_conflicts.len() as u32,
            added_ns,
        });
    }
    conflicts.sort_by(|a, b| {
        b.added_ns
            .total_cmp(&a.added_ns)
            .then(b.delay_ns.total_cmp(&a.delay_ns))
    });
    conflicts.truncate(Analysis::MAX_CONFLICTS);
    for conflict in &mut conflicts {
        conflict.description = describe_edge(program, conflict.thunk, &conflict.edge);
    }
    totals.sort_by(|a, b| b.added_ns.total_cmp(&a.added_ns));
    (conflicts, totals)
}

/// Explains why `thunk` must follow `edge.from`, as a sentence without its final period.
pub fn describe_edge(program: &ProgramInfo, thunk: ThunkId, edge: &Edge) -> String {
    let [later, earlier] = [thunk, edge.from].map(|id| text::format_thunk(program, id));
    format!(
        "{later} follows {earlier}: {}",
        describe_shared_resource(program, edge)
    )
}

pub fn describe_shared_resource(program: &ProgramInfo, edge: &Edge) -> String {
    let value = |id: ValueId| match program.values.get(id) {
        Some(value) => format!("{} ({})", value.name, value.shape),
        None => "a value".into(),
    };
    let group = |id: ValueId| program.values.get(id).map(|value| value.group);
    let byte_range = edge.bytes.map_or("the same bytes".into(), |slice| {
        format!(
            "bytes {}..{} of allocation {}",
            slice.offset,
            slice.end(),
            slice.allocation
        )
    });
    match (edge.reason, edge.values) {
        (EdgeReason::Data, Some((earlier, _))) => format!("both use {}", value(earlier)),
        (EdgeReason::Data, None) => "it needs that result".into(),
        (EdgeReason::Reuse, Some((earlier, later))) if group(earlier) == group(later) => {
            format!(
                "{} is overwritten in place, in {byte_range}",
                value(earlier)
            )
        }
        (EdgeReason::Reuse, Some((earlier, later))) => {
            format!(
                "{} and {} are unrelated but share {byte_range}",
                value(earlier),
                value(later)
            )
        }
        (EdgeReason::Reuse, None) => format!("unrelated values share {byte_range}"),
        (EdgeReason::Token, _) => "a token orders their effects".into(),
        (EdgeReason::Communicator, _) => "collectives take the communicator one at a time".into(),
    }
}
