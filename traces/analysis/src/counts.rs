//! Execution counts of thunks and their total costs, from structure and counters alone.

use std::ops::AddAssign;

use thunkscope_model::{
    IndexSlice, IndexVec, Platform, ProgramInfo, SequenceId, ThunkId, ThunkInfo, ThunkKind,
    index_vec,
};

use super::sampling::CountAccuracy;
use super::{ModuleSamples, RunData, model};
use crate::model::CostTotals;

/// XLA:GPU wraps its copies in fusions.
pub fn is_copy(thunk: &ThunkInfo) -> bool {
    thunk.kind == ThunkKind::Copy
        || (thunk.operation == "copy"
            && thunk.flops == 0
            && thunk.bytes_read == thunk.bytes_written)
}

/// Counts and costs for one run on one device.
pub(super) struct ExecutionCounts {
    /// Executions, by [`SequenceId`].
    pub sequences: IndexVec<SequenceId, f64>,
    /// Executions, by [`ThunkId`].
    pub thunks: IndexVec<ThunkId, f64>,
    /// By thunk, excluding nested thunks.
    pub self_costs: IndexVec<ThunkId, CostTotals>,
    /// By sequence, including nested sequences.
    pub sequence_costs: IndexVec<SequenceId, CostTotals>,
    /// [`CountAccuracy::Exact`] except for a watched module.
    pub accuracy: CountAccuracy,
}

impl ExecutionCounts {
    pub fn from_samples(program: &ProgramInfo, samples: ModuleSamples) -> Self {
        let (sequences, accuracy) = samples.estimate_sequence_runs(program);
        Self {
            accuracy,
            ..Self::from_sequence_runs(program, sequences)
        }
    }

    pub fn from_run(program: &ProgramInfo, run: Option<RunData>) -> Self {
        let Some(run) = run else {
            return Self::new(program, &[], 1.0);
        };
        let mut counters = vec![0_u64; program.counters as usize];
        // The totals are newer than the live state's counters, which are sampled periodically.
        for (thunk, totals) in program.thunks.iter().zip(&run.totals.thunks) {
            let counted = match (&totals.conditional, &totals.loop_totals) {
                (Some(conditional), _) => &conditional.counts[..],
                (_, Some(loop_totals)) => &[totals.count, loop_totals.trips],
                _ => continue,
            };
            let slots = counters
                .iter_mut()
                .skip(thunk.counters.map_or(usize::MAX, |first| first as usize));
            slots.zip(counted).for_each(|(slot, &count)| *slot = count);
        }
        Self::new(program, &counters, run.count_entry_executions(program))
    }

    /// `counters` cover `entry_count` executions of the entry sequence. If it is empty, counts are
    /// assumed.
    pub fn new(program: &ProgramInfo, counters: &[u64], entry_count: f64) -> Self {
        let mut sequences = program.count_sequence_runs(counters, entry_count);
        sequences.iter_mut().for_each(|runs| *runs /= entry_count);
        Self::from_sequence_runs(program, sequences)
    }

    fn from_sequence_runs(program: &ProgramInfo, sequences: IndexVec<SequenceId, f64>) -> Self {
        let runs = |sequence: SequenceId| sequences[sequence];
        let thunks: IndexVec<ThunkId, f64> =
            program.thunks.iter().map(|t| runs(t.sequence)).collect();
        let compute_costs = |(id, thunk): (ThunkId, &ThunkInfo)| {
            let executions = thunks[id];
            let is_dispatched = !thunk.in_small_loop && program.is_launched_by_host(id);
            let leaf_executions = if thunk.children.is_empty() {
                executions
            } else {
                0.0
            };
            CostTotals {
                thunks: executions,
                dispatches: if is_dispatched { executions } else { 0.0 },
                bytes: leaf_executions * model::get_bytes_accessed(thunk),
                copied_bytes: if is_copy(thunk) {
                    leaf_executions * thunk.bytes_written as f64
                } else {
                    0.0
                },
                flops: leaf_executions * thunk.flops as f64,
                syncs: match (program.compiled_for, thunk.kind, thunk.children.first()) {
                    (Platform::Cpu, ..) => 0.0,
                    // The device evaluates the predicates in a command buffer.
                    _ if thunk.command_buffer.is_some() => 0.0,
                    (_, ThunkKind::Conditional | ThunkKind::HostCallback, _) => executions,
                    (_, ThunkKind::While, Some(&condition)) => runs(condition),
                    _ => 0.0,
                },
            }
        };
        let self_costs: IndexVec<ThunkId, CostTotals> = program
            .thunks
            .iter_enumerated()
            .map(compute_costs)
            .collect();
        let sequence_costs = sum_by_sequence(program, &self_costs);
        Self {
            sequences,
            thunks,
            self_costs,
            sequence_costs,
            accuracy: CountAccuracy::Exact,
        }
    }

    /// The costs of everything nested in `thunk`, plus the synchronisations for a while's
    /// condition.
    pub fn sum_nested_costs(&self, program: &ProgramInfo, thunk: ThunkId) -> CostTotals {
        let mut costs = sum_nested(&program.thunks[thunk], &self.sequence_costs);
        costs.syncs += self.self_costs[thunk].syncs;
        costs
    }

    /// The iteration count of the while `thunk`.
    pub fn get_iteration_count(&self, thunk: &ThunkInfo) -> f64 {
        thunk
            .children
            .last()
            .map_or(0.0, |&body| self.sequences[body])
    }
}

/// Sums `self_values` over each sequence, including nested sequences.
pub(super) fn sum_by_sequence<T: AddAssign + Copy + Default>(
    program: &ProgramInfo,
    self_values: &IndexSlice<ThunkId, [T]>,
) -> IndexVec<SequenceId, T> {
    let mut sums = index_vec![T::default(); program.sequences.len()];
    // In reverse pre-order, a thunk comes after everything inside it.
    for (thunk, &self_values) in program.thunks.iter().zip(self_values).rev() {
        let mut sum = sum_nested(thunk, &sums);
        sum += self_values;
        sums[thunk.sequence] += sum;
    }
    sums
}

pub(super) fn sum_nested<T: AddAssign + Copy + Default>(
    thunk: &ThunkInfo,
    by_sequence: &IndexSlice<SequenceId, [T]>,
) -> T {
    let mut sum = T::default();
    for &child in &thunk.children {
        sum += by_sequence[child];
    }
    sum
}

/// `body of while.3`, `branch 1 of cond.2`, `entry`.
pub fn format_sequence_label(program: &ProgramInfo, sequence: SequenceId) -> String {
    let Some(parent) = program.sequences[sequence].parent else {
        return "entry".into();
    };
    let parent = &program.thunks[parent];
    let child_index = parent
        .children
        .iter()
        .position(|&child| child == sequence)
        .unwrap_or(0);
    match parent.kind {
        ThunkKind::While if child_index == 0 => format!("condition of {}", parent.name),
        ThunkKind::Conditional => format!("branch {child_index} of {}", parent.name),
        _ => format!("body of {}", parent.name),
    }
}
