//! Estimates the mean call of a watched module from profile windows and replays, which sample only
//! some calls, or parts of them.

use thunkscope_model::{
    IndexSlice, IndexVec, ModuleUsage, Platform, ProgramInfo, SampledProfile, SequenceId,
    SequenceInfo, ThunkId, ThunkInfo, ThunkKind, XlaProfile, index_vec,
};
use thunkscope_store::Snapshot;

use super::counts::{ExecutionCounts, sum_by_sequence, sum_nested};
use super::model::CostModel;
use super::{RunData, divide_or_zero};

/// The time that XLA:CPU's profiler adds inside a thunk's event, for a module that has no tiny
/// thunk to measure it on.
const DEFAULT_PROFILER_COST_NS: f64 = 500.0;
const MAX_PROFILER_COST_NS: f64 = 2_000.0;
/// A thunk with less estimated work measures only the profiler's cost.
const TINY_WORK_NS: f64 = 10.0;
/// The largest plausible ratio of XLA's time to an estimate of it.
pub(super) const MAX_SLOWDOWN: f64 = 200.0;

/// The executions of each sequence in a sample, or `None` where the sample cannot show them.
type SequenceCounts = IndexVec<SequenceId, Option<f64>>;

/// How well the executions of a watched module's thunks are known, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CountAccuracy {
    Exact,
    /// Some loop or conditional was seen only in parts of calls.
    LowerBound,
    /// Some loop or conditional was counted by no profile window and no replay.
    Assumed,
}

/// What is known about a module of a watched script.
#[derive(Clone, Copy)]
pub(super) struct ModuleSamples<'a> {
    pub usage: &'a ModuleUsage,
    pub profile: Option<&'a SampledProfile>,
}

impl<'a> ModuleSamples<'a> {
    pub fn from_snapshot(snapshot: &'a Snapshot) -> Option<Self> {
        let totals = snapshot.totals();
        Some(Self {
            usage: totals.module_usage.as_deref()?,
            profile: totals.sampled_profile.as_deref(),
        })
    }

    /// The executions of each sequence in one call, and how well they are known.
    ///
    /// Data-dependent counts come from the first source that shows them: whole calls in the profile,
    /// then replays, then parts of calls in the profile, which give lower bounds for loops.
    pub fn estimate_sequence_runs(
        &self,
        program: &ProgramInfo,
    ) -> (IndexVec<SequenceId, f64>, CountAccuracy) {
        let sum_ns =
            |times: &XlaProfile| -> f64 { times.thunks.values().map(|it| it.total_ns).sum() };
        let complete = (self.profile)
            .filter(|it| 2.0 * sum_ns(&it.complete_call_times) >= sum_ns(&it.times))
            .map(|profile| {
                let mut counts = count_sequence_executions(program, &profile.complete_call_times);
                counts[SequenceId::ENTRY] = Some(profile.complete_call_count as f64);
                counts
            });
        let replayed = (self.usage.replayed_call_count > 0).then(|| {
            let entry_count =
                self.usage.replayed_call_count as f64 * f64::from(program.devices.max(1));
            let runs = program.count_sequence_runs(&self.usage.replay_counters, entry_count);
            runs.into_iter().map(Some).collect::<SequenceCounts>()
        });
        let partial = (self.profile).map(|it| count_sequence_executions(program, &it.times));
        let assumed = program.count_sequence_runs(&[], 1.0);

        let mut runs = index_vec![0.0; program.sequences.len()];
        runs[SequenceId::ENTRY] = 1.0;
        let mut accuracy = CountAccuracy::Exact;
        for thunk in program.thunks.iter().filter(|it| !it.children.is_empty()) {
            let executions = runs[thunk.sequence];
            let mut ratios = None;
            if has_data_dependent_count(thunk) && executions > 0.0 {
                ratios = (complete.iter().chain(&replayed))
                    .find_map(|counts| compute_exact_ratios(program, thunk, counts));
                if ratios.is_none() {
                    ratios = (partial.as_ref()).and_then(|it| compute_partial_ratios(thunk, it));
                    accuracy = accuracy.max(match ratios {
                        Some(_) => CountAccuracy::LowerBound,
                        None => CountAccuracy::Assumed,
                    });
                }
            }
            for (index, &child) in thunk.children.iter().enumerate() {
                runs[child] = executions
                    * ratios.as_ref().map_or_else(
                        || divide_or_zero(assumed[child], assumed[thunk.sequence]),
                        |ratios| ratios[index],
                    );
            }
        }
        (runs, accuracy)
    }

    /// The mean time of one execution of each thunk that must have run but is in no window.
    ///
    /// A thunk that is longer than a window is always cut off, so unless some call was profiled
    /// whole, these thunks share the part of the mean call time that the others do not explain.
    pub fn estimate_unprofiled_means(
        &self,
        program: &ProgramInfo,
        counts: &ExecutionCounts,
        xla_mean_ns: &IndexSlice<ThunkId, [Option<f64>]>,
        run: Option<RunData>,
    ) -> IndexVec<ThunkId, Option<f64>> {
        let cost_model = CostModel::for_platform(program.compiled_for);
        let modelled_ns: IndexVec<ThunkId, f64> = (program.thunks.iter().zip(&counts.self_costs))
            .map(|(thunk, costs)| cost_model.estimate_cost_ns(thunk, costs))
            .collect();
        let nested_ns = sum_by_sequence(program, &modelled_ns);
        let mut means = index_vec![None; program.thunks.len()];
        let (mut profiled_ns, mut estimated_ns) = (0.0, 0.0);
        for (id, thunk) in program.thunks.iter_enumerated() {
            let executions = counts.thunks[id];
            if !is_xla_leaf(thunk) || executions <= 0.0 {
                continue;
            }
            if let Some(mean_ns) = xla_mean_ns[id] {
                profiled_ns += mean_ns * executions;
                continue;
            }
            let replayed_ns = run
                .filter(|_| program.compiled_for == Platform::Cpu)
                .and_then(|run| run.totals.thunks[id].time.quantile_ns(0.5));
            let mean_ns = replayed_ns
                .unwrap_or_else(|| (modelled_ns[id] + sum_nested(thunk, &nested_ns)) / executions);
            estimated_ns += mean_ns * executions;
            means[id] = Some(mean_ns);
        }
        // The unexplained time may then be that of further iterations.
        let is_undercounted = counts.accuracy == CountAccuracy::LowerBound;
        let has_complete_call = self.profile.is_some_and(|it| it.complete_call_count > 0);
        if program.compiled_for == Platform::Cpu && !has_complete_call && !is_undercounted {
            let call_ns = divide_or_zero(self.usage.device_ns, self.usage.call_count as f64);
            let scale =
                divide_or_zero(call_ns - profiled_ns, estimated_ns).clamp(1.0, MAX_SLOWDOWN);
            means.iter_mut().flatten().for_each(|ns| *ns *= scale);
        }
        means
    }
}

/// Whether only a run can tell how often the sequences nested in `thunk` are executed.
pub fn has_data_dependent_count(thunk: &ThunkInfo) -> bool {
    match thunk.kind {
        ThunkKind::While => thunk.trip_count.is_none(),
        kind => kind == ThunkKind::Conditional,
    }
}

/// Whether XLA executes `thunk` without dispatching other thunks.
fn is_xla_leaf(thunk: &ThunkInfo) -> bool {
    !thunk.in_small_loop && (thunk.children.is_empty() || thunk.kind == ThunkKind::SmallLoop)
}

/// All thunks of a sequence run equally often, but a sort shares its name with its copies, so the
/// smallest count applies.
pub(super) fn count_sequence_executions(
    program: &ProgramInfo,
    times: &XlaProfile,
) -> SequenceCounts {
    // A GPU's profile has nothing for the loops and branches around its kernels.
    let has_events = |thunk: &&ThunkInfo| match program.compiled_for {
        Platform::Cpu => !thunk.in_small_loop,
        Platform::Gpu => is_xla_leaf(thunk),
    };
    let count_executions = |sequence: &SequenceInfo| {
        let thunks = sequence.thunks.iter().map(|&id| &program.thunks[id]);
        let mut visible = thunks.filter(has_events).peekable();
        visible.peek()?;
        let counts = visible.filter_map(|thunk| Some(times.thunks.get(&thunk.name)?.count));
        Some(counts.min().unwrap_or(0) as f64)
    };
    program.sequences.iter().map(count_executions).collect()
}

/// The executions of each sequence nested in `thunk`. One that has no thunks counts as zero.
fn get_child_counts(
    program: &ProgramInfo,
    thunk: &ThunkInfo,
    counts: &SequenceCounts,
) -> Option<Vec<f64>> {
    let get_count = |&child: &SequenceId| {
        counts[child].or_else(|| program.sequences[child].thunks.is_empty().then_some(0.0))
    };
    thunk.children.iter().map(get_count).collect()
}

/// The executions of each sequence nested in `thunk`, for one execution of `thunk`.
fn compute_exact_ratios(
    program: &ProgramInfo,
    thunk: &ThunkInfo,
    counts: &SequenceCounts,
) -> Option<Vec<f64>> {
    let executions = counts[thunk.sequence].filter(|&count| count > 0.0)?;
    let child_counts = get_child_counts(program, thunk, counts)?;
    Some(
        child_counts
            .iter()
            .map(|count| count / executions)
            .collect(),
    )
}

/// As [`compute_exact_ratios`], from windows that may lie entirely inside `thunk`.
fn compute_partial_ratios(thunk: &ThunkInfo, counts: &SequenceCounts) -> Option<Vec<f64>> {
    let child_counts: Vec<f64> = (thunk.children.iter())
        .map(|&child| counts[child].unwrap_or(0.0))
        .collect();
    let child_total: f64 = child_counts.iter().sum();
    let min_executions = match thunk.kind {
        ThunkKind::Conditional => child_total,
        _ => 1.0,
    };
    let executions = counts[thunk.sequence].unwrap_or(0.0).max(min_executions);
    (child_total > 0.0).then(|| {
        child_counts
            .iter()
            .map(|count| count / executions)
            .collect()
    })
}

/// Subtracts the cost of XLA:CPU's profiler from each of `means`, down to the cost model's time.
pub(super) fn subtract_profiler_cost(
    program: &ProgramInfo,
    means: &mut IndexSlice<ThunkId, [Option<f64>]>,
) {
    if program.compiled_for != Platform::Cpu {
        return;
    }
    let cost_model = CostModel::for_platform(Platform::Cpu);
    let is_tiny = |thunk: &ThunkInfo| {
        matches!(thunk.kind, ThunkKind::Kernel | ThunkKind::Copy)
            && cost_model.estimate_work_ns(thunk) < TINY_WORK_NS
    };
    let tiny_means = (program.thunks.iter().zip(&*means))
        .filter_map(|(thunk, &mean)| mean.filter(|&ns| ns > 0.0 && is_tiny(thunk)));
    let cost_ns = (tiny_means.min_by(f64::total_cmp))
        .map_or(DEFAULT_PROFILER_COST_NS, |ns| ns.min(MAX_PROFILER_COST_NS));
    for (thunk, mean) in program.thunks.iter().zip(means) {
        if let Some(mean_ns) = mean {
            let modelled_ns = cost_model.dispatch_ns + cost_model.estimate_work_ns(thunk);
            *mean_ns = (*mean_ns - cost_ns).max(modelled_ns.min(*mean_ns));
        }
    }
}

#[cfg(test)]
mod tests;
