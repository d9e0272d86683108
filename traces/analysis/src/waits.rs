//! Why each thunk waited.

use thunkscope_model::{
    Direction, Edge, EdgeReason, IndexVec, ProgramInfo, ThunkId, ThunkInfo, ThunkKind, index_vec,
};
use thunkscope_store::{DurationSum, ThunkTotals, Totals};
use thunkscope_text as text;

use super::conflicts::describe_shared_resource;
use super::times::get_stalled_ns;
use super::{Cause, WaitSplit};

/// A wait that is a smaller fraction of a thunk's total wait is not reported as the cause.
const MIN_CAUSE_SHARE: f64 = 0.2;

pub(super) fn split_waits(
    program: &ProgramInfo,
    totals: &Totals,
) -> IndexVec<ThunkId, Option<WaitSplit>> {
    let mut splits = index_vec![None; program.thunks.len()];
    let mut ends: IndexVec<ThunkId, _> = index_vec![0.0_f64; program.thunks.len()];
    for sequence in &program.sequences {
        let members = || {
            let with_totals = |&id: &ThunkId| (id, &program.thunks[id], &totals.thunks[id]);
            sequence.thunks.iter().map(with_totals)
        };
        let is_derived = members()
            .all(|(.., t)| t.wait_totals().blocked.count + t.wait_totals().ready.count == 0);
        let mut now = 0.0_f64;
        for (id, thunk, totals) in members() {
            let waits = totals.wait_totals();
            let (last_blocker, blocked_ns, ready_ns) = if is_derived {
                let edge = thunk.after.iter().max_by_key(|edge| edge.from);
                let blocked_ns = edge.map_or(0.0, |edge| ends[edge.from]);
                (edge.copied(), blocked_ns, (now - blocked_ns).max(0.0))
            } else {
                (
                    find_blocking_edge(thunk, &waits.blockers),
                    waits.blocked.ns,
                    waits.ready.ns,
                )
            };
            now += totals.time.total_ns;
            ends[id] = now;
            if totals.time.count == 0 {
                continue;
            }
            let stalled_ns = get_stalled_ns(thunk.kind, totals);
            let is_notable =
                |ns: f64| ns > 0.0 && ns >= MIN_CAUSE_SHARE * (blocked_ns + ready_ns + stalled_ns);
            let cause = if is_notable(stalled_ns) {
                find_stall_cause(program, thunk, totals)
            } else if is_notable(ready_ns) {
                Some(Cause::Worker)
            } else {
                last_blocker.map(|edge| match edge.reason {
                    EdgeReason::Data => Cause::Data,
                    EdgeReason::Reuse => Cause::Reuse,
                    EdgeReason::Token => Cause::Token,
                    EdgeReason::Communicator => Cause::Communicator,
                })
            };
            let running_ns = (totals.time.total_ns - stalled_ns).max(0.0);
            splits[id] = Some(WaitSplit {
                blocked_ns,
                ready_ns,
                stalled_ns,
                running_ns,
                last_blocker,
                cause,
                is_derived,
            });
        }
    }
    splits
}

/// The key under which the most time was spent.
pub(super) fn find_longest<K: Copy>(sums: &[(K, DurationSum)]) -> Option<K> {
    sums.iter()
        .max_by(|a, b| a.1.ns.total_cmp(&b.1.ns))
        .map(|&(key, _)| key)
}

fn find_blocking_edge(thunk: &ThunkInfo, blockers: &[(ThunkId, DurationSum)]) -> Option<Edge> {
    let from = find_longest(blockers)?;
    thunk.after.iter().find(|edge| edge.from == from).copied()
}

fn find_stall_cause(
    program: &ProgramInfo,
    thunk: &ThunkInfo,
    totals: &ThunkTotals,
) -> Option<Cause> {
    if thunk.kind == ThunkKind::AsyncDone {
        return Some(Cause::Async);
    }
    let waits = totals.wait_totals();
    let on_queue = find_longest(&waits.queue_waits).and_then(|queue| {
        Some(match program.queues.get(queue)?.direction {
            Direction::Infeed => Cause::EmptyQueue { queue },
            Direction::Outfeed => Cause::FullQueue { queue },
        })
    });
    let on_rank = find_longest(&waits.last_ranks).map(|last| Cause::Rank { last });
    find_longest(&[
        (on_queue, waits.queue_wait),
        (on_rank, waits.rank_wait),
        (Some(Cause::Stream), waits.stream_wait),
    ])?
}

/// Describes a thunk's waits in one or two sentences, in chronological order.
pub fn explain_wait(program: &ProgramInfo, thunk: ThunkId, wait: &WaitSplit) -> String {
    let mut parts = Vec::new();
    if let Some(edge) = &wait.last_blocker {
        parts.push(format!(
            "was blocked for {} until {} finished ({})",
            text::format_duration(wait.blocked_ns),
            text::format_thunk(program, edge.from),
            describe_shared_resource(program, edge),
        ));
    }
    if wait.ready_ns >= 0.5 {
        let reason = if wait.is_derived {
            "while its sequence ran on one thread"
        } else {
            "with no worker free"
        };
        parts.push(format!(
            "was ready for {} {reason}",
            text::format_duration(wait.ready_ns)
        ));
    }
    if wait.stalled_ns > 0.0 {
        let awaited = match wait.cause {
            Some(Cause::EmptyQueue { .. }) => "on the empty infeed".into(),
            Some(Cause::FullQueue { .. }) => "on the full outfeed".into(),
            Some(Cause::Stream) => "for a stream".into(),
            Some(Cause::Rank { last }) => format!("for other ranks, mostly rank {last}"),
            Some(Cause::Async) => "for its async work".into(),
            _ => "inside its span".to_owned(),
        };
        parts.push(format!(
            "waited {} {awaited}",
            text::format_duration(wait.stalled_ns)
        ));
    }
    if parts.is_empty() {
        parts.push("never waited".into());
    }
    parts.push(format!(
        "ran for {}",
        text::format_duration(wait.running_ns)
    ));
    let note = if wait.is_derived && wait.blocked_ns + wait.ready_ns > 0.0 {
        " Blocked and ready are worked out from the times of the thunks before it."
    } else {
        ""
    };
    let name = program.thunks.get(thunk).map_or("it", |thunk| &thunk.name);
    format!("In all, {name} {}.{note}", text::format_list(parts))
}
