//! Detects a straggler: a rank that the others wait for.
//!
//! Devices that share a few cores wait for each other anyway, so a wait alone is not evidence. The
//! late rank must also have more work: more iterations, other branches, or slower thunks.

use thunkscope_model::{IndexVec, ThunkId, ThunkInfo, ThunkKind};
use thunkscope_recorder::Outcome;
use thunkscope_store::DurationSum;
use thunkscope_text as text;

use super::{CLOCK_FLOOR_NS, FindingContext, MIN_SHARE};
use crate::counts::{ExecutionCounts, sum_by_sequence, sum_nested};
use crate::{Finding, FindingKind, RunData, TimeSource, divide_or_zero};

pub(super) fn add_findings(context: &FindingContext, run: RunData, findings: &mut Vec<Finding>) {
    let (devices, runs) = (run.totals.live.devices.len(), &run.totals.runs);
    let has_hang = findings
        .iter()
        .any(|finding| finding.kind == FindingKind::Hang);
    // During a run, ranks differ merely by their progress. That matters little after a few runs, or
    // if collectives keep them synchronized.
    let collectives = context.program.iter_thunks_of_kind(ThunkKind::Collective);
    let is_synchronized = collectives
        .map(|(id, _)| context.counts.thunks[id])
        .any(|executions| executions >= 8.0);
    let is_complete = runs.current.is_none() && runs.last_outcome() == Some(&Outcome::Done);
    if devices > 1 && !has_hang && (is_complete || is_synchronized || runs.finished > 4) {
        findings.extend(find_straggler(context, run));
    }
}

/// The work of one rank in one run.
struct RankLoad {
    counts: ExecutionCounts,
    /// Each thunk's own work, leaving out the collectives, which all ranks share.
    own_ns: IndexVec<ThunkId, f64>,
    total_ns: f64,
}

fn compute_rank_load(context: &FindingContext, run: RunData, rank: usize) -> RankLoad {
    let runs = run.totals.runs.started as f64;
    let counts = ExecutionCounts::new(
        context.program,
        &run.totals.live.devices[rank].counters,
        runs,
    );
    let own = |(id, thunk): (ThunkId, &ThunkInfo)| {
        let on_rank = run.totals.thunks[id]
            .by_device
            .get(rank)
            .and_then(DurationSum::mean_ns);
        let is_opaque = thunk.kind == ThunkKind::Custom
            || (run.setup.device_timed && thunk.children.is_empty());
        let mean_ns = match on_rank {
            _ if thunk.kind == ThunkKind::Collective => 0.0,
            Some(ns) if is_opaque && ns >= CLOCK_FLOOR_NS => ns,
            _ => divide_or_zero(context.cost_ns[id], context.counts.thunks[id]),
        };
        mean_ns * counts.thunks[id]
    };
    let own_ns: IndexVec<ThunkId, f64> =
        context.program.thunks.iter_enumerated().map(own).collect();
    RankLoad {
        total_ns: own_ns.iter().sum(),
        counts,
        own_ns,
    }
}

fn find_straggler(context: &FindingContext, run: RunData) -> Option<Finding> {
    let program = context.program;
    let totals: Vec<f64> = (0..run.totals.live.devices.len())
        .map(|rank| compute_rank_load(context, run, rank).total_ns)
        .collect();
    let mut order: Vec<usize> = (0..totals.len()).collect();
    order.sort_by(|&a, &b| totals[a].total_cmp(&totals[b]));
    let (&rank, &lightest) = (order.last()?, order.first()?);
    let others_ns = (totals.iter().sum::<f64>() - totals[rank]) / (totals.len() - 1) as f64;
    let share = divide_or_zero(totals[rank] - others_ns, totals[rank]);
    if share < 1.0 / 3.0 || context.compute_share(totals[rank]) < MIN_SHARE / 4.0 {
        return None;
    }

    // The innermost thunk that holds most of the difference.
    let (slow, fast) = (
        compute_rank_load(context, run, rank),
        compute_rank_load(context, run, lightest),
    );
    let extra_ns: IndexVec<ThunkId, f64> = slow
        .own_ns
        .iter()
        .zip(&fast.own_ns)
        .map(|(slow, fast)| slow - fast)
        .collect();
    let sums = sum_by_sequence(program, &extra_ns);
    let extra = |&id: &ThunkId| extra_ns[id] + sum_nested(context.get_thunk(id), &sums);
    // A thunk is the cause, rather than nested in the cause, only if both ranks execute it equally
    // often.
    let has_equal_executions = |&id: &ThunkId| {
        (slow.counts.thunks[id] - fast.counts.thunks[id]).abs()
            <= 1.0f64.max(0.1 * fast.counts.thunks[id])
            && fast.counts.thunks[id] > 0.0
    };
    let candidates = || program.thunks.indices().filter(has_equal_executions);
    let most = candidates().map(|id| extra(&id)).fold(0.0, f64::max);
    let id = candidates().rfind(|id| extra(id) >= 0.75 * most)?;

    let thunk = context.get_thunk(id);
    let (evidence, basis) = match thunk.kind {
        ThunkKind::While => {
            let [most, least] = [&slow, &fast]
                .map(|load| text::format_mean(load.counts.get_iteration_count(thunk)));
            (
                format!(
                    "runs {most} iterations of the {} where rank {lightest} runs {least}",
                    context.format_thunk_name("loop", id)
                ),
                TimeSource::Structure,
            )
        }
        ThunkKind::Conditional => (
            format!(
                "takes costlier branches of the {} than rank {lightest}",
                context.format_thunk_name("cond", id)
            ),
            TimeSource::Structure,
        ),
        _ => (
            format!(
                "spends {} more in {} than rank {lightest}",
                text::format_duration(extra(&id)),
                text::format_thunk(program, id)
            ),
            TimeSource::Clock,
        ),
    };
    let get_wait_totals = |id: ThunkId| run.totals.thunks[id].wait_totals();
    let collectives = || {
        program
            .iter_thunks_of_kind(ThunkKind::Collective)
            .map(|(id, _)| id)
    };
    let collective = collectives().max_by(|&a, &b| {
        get_wait_totals(a)
            .rank_wait
            .ns
            .total_cmp(&get_wait_totals(b).rank_wait.ns)
    });
    let consequence = match collective.filter(|&id| get_wait_totals(id).rank_wait.count > 0) {
        Some(collective) => {
            let per_rank =
                |ns: f64| text::format_duration(ns / run.count_entry_executions(program));
            format!(
                "; by our clock a rank waits {} for the slowest in {}, apart from {} of transfer",
                per_rank(get_wait_totals(collective).rank_wait.ns),
                text::format_thunk(program, collective),
                per_rank(get_wait_totals(collective).rank_transfer.ns),
            )
        }
        None => ", and the others wait for it".into(),
    };
    let message = format!(
        "Rank {rank} {evidence}{consequence}. Spread the work evenly over the shards, or let them meet less often."
    );
    Some(context.create_finding(FindingKind::Straggler, Some(id), share, basis, message))
}
