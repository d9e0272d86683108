//! Longest paths through a program's nested sequences.
//!
//! All thunks of a sequence run equally often, so a path can be weighted with totals: a loop's body
//! weighs its mean iteration times the trip count, and a branch counts as often as it is taken.

use thunkscope_model::{
    Edge, EdgeReason, IndexSlice, IndexVec, ProgramInfo, SequenceId, SequenceInfo, ThunkId,
    ThunkInfo, index_vec,
};

use super::PathStep;
use super::counts::sum_nested;

/// Calls `visit` with each predecessor of `thunk`, excluding edges of `ignored_reason`.
pub(super) fn visit_predecessors(
    thunk: &ThunkInfo,
    ignored_reason: Option<EdgeReason>,
    mut visit: impl FnMut(ThunkId),
) {
    let edges = thunk.after.iter();
    let is_dropped = |edge: &Edge| Some(edge.reason) == ignored_reason;
    if ignored_reason == Some(EdgeReason::Reuse) {
        return thunk.needs.iter().copied().for_each(visit);
    }
    edges
        .clone()
        .filter(|edge| !is_dropped(edge))
        .for_each(|edge| visit(edge.from));
    if ignored_reason.is_some() {
        // The transitive reduction removed data edges that the dropped ones implied; `needs` has
        // them.
        let dropped: Vec<ThunkId> = edges
            .filter(|edge| is_dropped(edge))
            .map(|edge| edge.from)
            .collect();
        thunk
            .needs
            .iter()
            .copied()
            .filter(|need| !dropped.contains(need))
            .for_each(visit);
    }
}

/// Computes each sequence's length bottom-up. `length` receives a sequence and the weights of its
/// thunks, nested sequences included. Returns those weights and the lengths.
pub(super) fn fold_sequences(
    program: &ProgramInfo,
    own_ns: &IndexSlice<ThunkId, [f64]>,
    mut length: impl FnMut(SequenceId, &SequenceInfo, &IndexSlice<ThunkId, [f64]>) -> f64,
) -> (IndexVec<ThunkId, f64>, IndexVec<SequenceId, f64>) {
    let mut weights = own_ns.to_vec();
    let mut lengths: IndexVec<SequenceId, _> = index_vec![0.0; program.sequences.len()];
    for (id, thunk) in program.thunks.iter_enumerated().rev() {
        weights[id] += sum_nested(thunk, &lengths);
        // In reverse pre-order a sequence's first thunk is the last to get its weight.
        let sequence = &program.sequences[thunk.sequence];
        if sequence.thunks.first() == Some(&id) {
            lengths[thunk.sequence] = length(thunk.sequence, sequence, &weights);
        }
    }
    (weights, lengths)
}

/// Writes each thunk's end time with unlimited workers to `ends`, and returns the maximum.
pub(super) fn compute_earliest_ends(
    program: &ProgramInfo,
    sequence: &SequenceInfo,
    weights: &IndexSlice<ThunkId, [f64]>,
    ignored_reason: Option<EdgeReason>,
    ends: &mut IndexSlice<ThunkId, [f64]>,
) -> f64 {
    let mut length = 0.0_f64;
    for &id in &sequence.thunks {
        let end = get_earliest_start(&program.thunks[id], ignored_reason, ends) + weights[id];
        ends[id] = end;
        length = length.max(end);
    }
    length
}

/// The latest end among a thunk's predecessors.
pub(super) fn get_earliest_start(
    thunk: &ThunkInfo,
    ignored_reason: Option<EdgeReason>,
    ends: &IndexSlice<ThunkId, [f64]>,
) -> f64 {
    let mut latest = 0.0_f64;
    visit_predecessors(thunk, ignored_reason, |from| {
        latest = latest.max(ends[from])
    });
    latest
}

pub(super) fn compute_serial_length(
    sequence: &SequenceInfo,
    weights: &IndexSlice<ThunkId, [f64]>,
) -> f64 {
    sequence.thunks.iter().map(|&id| weights[id]).sum()
}

/// Whether XLA compiles the sequence into one kernel with its loop.
pub(super) fn is_in_small_loop(program: &ProgramInfo, sequence: &SequenceInfo) -> bool {
    sequence
        .thunks
        .first()
        .is_some_and(|&id| program.thunks[id].in_small_loop)
}

pub(super) struct LongestPaths {
    /// Each thunk's weight, including the longest paths of its child sequences.
    pub weights: IndexVec<ThunkId, f64>,
    /// When each thunk ends at the earliest, from the start of its sequence.
    pub ends: IndexVec<ThunkId, f64>,
    /// The longest path of each sequence.
    pub lengths: IndexVec<SequenceId, f64>,
}

impl LongestPaths {
    pub fn new(
        program: &ProgramInfo,
        own_ns: &IndexSlice<ThunkId, [f64]>,
        ignored_reason: Option<EdgeReason>,
    ) -> Self {
        let mut ends: IndexVec<ThunkId, _> = index_vec![0.0; own_ns.len()];
        let (weights, lengths) = fold_sequences(program, own_ns, |_, sequence, weights| {
            compute_earliest_ends(program, sequence, weights, ignored_reason, &mut ends)
        });
        Self {
            weights,
            ends,
            lengths,
        }
    }

    pub fn get_critical_length(&self) -> f64 {
        self.lengths.first().copied().unwrap_or(0.0)
    }

    /// The longest path of `sequence`, last thunk first, each with the reason of its incoming edge.
    pub fn trace_longest_path(
        &self,
        program: &ProgramInfo,
        sequence: &SequenceInfo,
    ) -> Vec<(ThunkId, Option<EdgeReason>)> {
        let end = |id: ThunkId| self.ends[id];
        let mut path = Vec::new();
        let mut next = sequence
            .thunks
            .iter()
            .copied()
            .max_by(|&a, &b| end(a).total_cmp(&end(b)));
        while let Some(id) = next {
            // On a tie, prefer the data edge, which no buffer assignment could remove.
            let edge = program.thunks[id].after.iter().max_by(|a, b| {
                end(a.from)
                    .total_cmp(&end(b.from))
                    .then(b.reason.cmp(&a.reason))
            });
            path.push((id, edge.map(|edge| edge.reason)));
            next = edge.map(|edge| edge.from);
        }
        path
    }

    /// The critical path in pre-order, through the sequences that take any time.
    pub fn collect_steps(&self, program: &ProgramInfo) -> Vec<PathStep> {
        let mut steps = Vec::new();
        let mut sequences = vec![(0, 0)];
        while let Some((sequence, depth)) = sequences.pop() {
            if self
                .lengths
                .get(sequence)
                .is_none_or(|&length| length <= 0.0)
            {
                continue;
            }
            for (thunk, reason) in self.trace_longest_path(program, &program.sequences[sequence]) {
                steps.push(PathStep {
                    thunk,
                    depth,
                    ns: self.weights[thunk],
                    reason,
                });
                let children = &program.thunks[thunk].children;
                sequences.extend(children.iter().map(|&child| (child.index(), depth + 1)));
            }
        }
        steps.sort_unstable_by_key(|step| step.thunk);
        steps
    }
}
