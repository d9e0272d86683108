//! The per-iteration cost of each loop, and the branch counts of each conditional.

use thunkscope_model::{ProgramInfo, SequenceId, ThunkId, ThunkInfo, ThunkKind};

use super::counts::ExecutionCounts;
use super::{BranchSummary, LoopSummary, RunData, divide_or_zero};

pub(super) fn summarize_loops(
    program: &ProgramInfo,
    counts: &ExecutionCounts,
    run: Option<RunData>,
) -> Vec<LoopSummary> {
    let summary = |(id, thunk): (ThunkId, &ThunkInfo)| {
        let nested_totals = counts.sum_nested_costs(program, id);
        let iterations = counts.get_iteration_count(thunk);
        let totals = run.map(|run| &run.totals.thunks[id]);
        let loop_totals = totals.and_then(|totals| totals.loop_totals.as_deref());
        // If iterations have no spans, use the span of the enclosing small-loop kernel.
        let kernel_iteration_ns =
            run.zip(program.sequences[thunk.sequence].parent)
                .and_then(|(run, parent)| {
                    let is_kernel = program.thunks[parent].kind == ThunkKind::SmallLoop;
                    let time = run.totals.thunks[parent]
                        .time
                        .mean_ns()
                        .filter(|_| is_kernel)?;
                    (iterations > 0.0).then(|| time * counts.thunks[parent] / iterations)
                });
        let summary = LoopSummary {
            thunk: id,
            iterations: loop_totals
                .map(|loop_totals| loop_totals.trips)
                .or(thunk.trip_count),
            trips_per_execution: match run {
                Some(_) => Some(divide_or_zero(iterations, counts.thunks[id])),
                None => thunk.trip_count.map(|trips| trips as f64),
            },
            thunks_per_iteration: divide_or_zero(nested_totals.thunks, iterations),
            bytes_per_iteration: divide_or_zero(nested_totals.bytes, iterations),
            copied_bytes_per_iteration: divide_or_zero(nested_totals.copied_bytes, iterations),
            flops_per_iteration: divide_or_zero(nested_totals.flops, iterations),
            syncs_per_iteration: divide_or_zero(nested_totals.syncs, iterations),
            ns_per_iteration: loop_totals
                .and_then(|loop_totals| loop_totals.iteration.mean_ns())
                .or(kernel_iteration_ns),
            one_kernel: thunk.in_small_loop,
        };
        (nested_totals.thunks, summary)
    };
    sort_by_weight_descending(program.iter_thunks_of_kind(ThunkKind::While).map(summary))
}

pub(super) fn summarize_branches(
    program: &ProgramInfo,
    counts: &ExecutionCounts,
    run: Option<RunData>,
) -> Vec<BranchSummary> {
    let summary = |(id, thunk): (ThunkId, &ThunkInfo)| {
        let totals = run.and_then(|run| run.totals.thunks[id].conditional.as_deref());
        let branches = 0..thunk.children.len();
        let branch_counts: Vec<u64> = (branches.clone())
            .map(|branch| {
                totals
                    .and_then(|totals| totals.counts.get(branch))
                    .copied()
                    .unwrap_or(0)
            })
            .collect();
        let execution_count: f64 = branch_counts.iter().map(|&count| count as f64).sum();
        let copied = |&child: &SequenceId| {
            divide_or_zero(
                counts.sequence_costs[child].copied_bytes,
                counts.sequences[child],
            )
        };
        let summary = BranchSummary {
            thunk: id,
            name: thunk.name.clone(),
            counts: branch_counts,
            out_of_range: totals.map_or(0, |totals| totals.out_of_range),
            flip_rate: totals
                .and_then(|totals| totals.transition_count)
                .map(|transition_count| {
                    divide_or_zero(transition_count as f64, execution_count - 1.0)
                }),
            mean_ns: branches
                .map(|branch| totals?.time.get(branch)?.mean_ns())
                .collect(),
            copied_bytes: thunk.children.iter().map(copied).collect(),
        };
        (counts.thunks[id], summary)
    };
    sort_by_weight_descending(
        program
            .iter_thunks_of_kind(ThunkKind::Conditional)
            .map(summary),
    )
}

fn sort_by_weight_descending<T>(weighted: impl Iterator<Item = (f64, T)>) -> Vec<T> {
    let mut weighted: Vec<_> = weighted.collect();
    weighted.sort_by(|a, b| b.0.total_cmp(&a.0));
    weighted.into_iter().map(|(_, item)| item).collect()
}
