//! Predictions for a run without buffer reuse or with more workers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use thunkscope_model::{
    EdgeReason, IndexSlice, IndexVec, Platform, ProgramInfo, SequenceId, SequenceInfo, ThunkId,
    ThunkKind, index_vec,
};

use super::counts::{ExecutionCounts, sum_by_sequence};
use super::model::{CostModel, MIN_GAIN_NS};
use super::path::{compute_serial_length, fold_sequences, is_in_small_loop, visit_predecessors};
use super::{WhatIf, divide_or_zero};

/// The least work that is worth handing to another worker, as a whole thunk or as part of a kernel.
const MIN_TASK_NS: f64 = 10_000.0;

/// `own_ns` was measured with `workers` workers, shared among the devices.
pub(super) fn predict_what_ifs(
    program: &ProgramInfo,
    counts: &ExecutionCounts,
    own_ns: &IndexSlice<ThunkId, [f64]>,
    workers: u32,
) -> Vec<WhatIf> {
    let per_device = |workers: u32| (workers / program.devices.max(1)).max(1);
    let model = OverlapModel::new(program, counts, own_ns, per_device(workers));
    let predict_run = |no_reuse: bool, threads: u32| {
        let mut scheduler = Scheduler::new(program, no_reuse.then_some(EdgeReason::Reuse));
        let (_, lengths) = fold_sequences(program, own_ns, |id, _, weights| {
            model.predict_length(&mut scheduler, id, weights, per_device(threads))
        });
        lengths.first().copied().unwrap_or(0.0)
    };
    let baseline_ns = predict_run(false, workers);
    let predict = |(no_reuse, threads)| {
        let predicted_ns = predict_run(no_reuse, threads);
        let flag = if no_reuse { "--no-reuse " } else { "" };
        WhatIf {
            no_reuse,
            workers: threads,
            predicted_ns,
            baseline_ns,
            baseline_options: format!("--threads {workers}"),
            speedup: divide_or_zero(baseline_ns, predicted_ns),
            options: format!("{flag}--threads {threads}"),
        }
    };
    let mut edges = program.thunks.iter().flat_map(|thunk| &thunk.after);
    let has_reuse = edges.any(|edge| edge.reason == EdgeReason::Reuse);
    let increased_workers = workers.saturating_mul(4);
    let options = [
        (true, workers),
        (false, increased_workers),
        (true, increased_workers),
    ];
    let is_applicable =
        |&(no_reuse, _): &(bool, u32)| baseline_ns > 0.0 && (has_reuse || !no_reuse);
    options
        .into_iter()
        .filter(is_applicable)
        .map(predict)
        .collect()
}

/// Predicts what running thunks concurrently gains. Each thunk keeps its own time, small thunks
/// overlap nothing, and a large kernel already occupies several workers.
pub(super) struct OverlapModel<'a> {
    program: &'a ProgramInfo,
    counts: &'a ExecutionCounts,
    /// By thunk: its shapes show that it is shorter than [`MIN_TASK_NS`], whatever was measured.
    is_small_kernel: IndexVec<ThunkId, bool>,
    /// By sequence: each thunk's time multiplied by the workers that it occupies.
    worker_ns: IndexVec<SequenceId, f64>,
}

impl<'a> OverlapModel<'a> {
    /// `own_ns` is each thunk's time with `worker_count` workers.
    pub fn new(
        program: &'a ProgramInfo,
        counts: &'a ExecutionCounts,
        own_ns: &IndexSlice<ThunkId, [f64]>,
        worker_count: u32,
    ) -> Self {
        use ThunkKind::{Convolution, Copy, Dot, Kernel, LibraryFusion};
        let cost_model = CostModel::for_platform(Platform::Cpu);
        let (is_small_kernel, worker_ns): (IndexVec<ThunkId, bool>, IndexVec<ThunkId, f64>) =
            (program.thunks.iter())
                .zip(own_ns)
                .map(|(thunk, &ns)| match thunk.kind {
                    Kernel | Copy | Dot | Convolution | LibraryFusion => {
                        let task_count = (cost_model.estimate_work_ns(thunk) / MIN_TASK_NS).floor();
                        (
                            task_count < 1.0,
                            ns * task_count.clamp(1.0, worker_count.into()),
                        )
                    }
                    _ => (false, ns),
                })
                .unzip();
        Self {
            program,
            counts,
            is_small_kernel,
            worker_ns: sum_by_sequence(program, &worker_ns),
        }
    }

    /// The time of sequence `id`, whose thunks take `weights` with their nested sequences.
    pub fn predict_length(
        &self,
        scheduler: &mut Scheduler,
        id: SequenceId,
        weights: &IndexSlice<ThunkId, [f64]>,
        worker_count: u32,
    ) -> f64 {
        let (sequence, runs) = (&self.program.sequences[id], self.counts.sequences[id]);
        let serial_ns = compute_serial_length(sequence, weights);
        if is_in_small_loop(self.program, sequence) || serial_ns < MIN_GAIN_NS * runs {
            return serial_ns;
        }
        let get_task_ns = |thunk: ThunkId| match weights[thunk] {
            ns if self.is_small_kernel[thunk] || ns < MIN_TASK_NS * runs => 0.0,
            ns => ns,
        };
        let task_ns: f64 = sequence.thunks.iter().map(|&it| get_task_ns(it)).sum();
        let scheduled_ns =
            scheduler.simulate_sequence(sequence, get_task_ns, worker_count as usize);
        // A nested sequence was scheduled as if it had all workers to itself.
        let parallel_ns =
            (serial_ns - task_ns + scheduled_ns).max(self.worker_ns[id] / f64::from(worker_count));
        if serial_ns - parallel_ns < MIN_GAIN_NS * runs {
            serial_ns
        } else {
            parallel_ns
        }
    }
}

/// Gives each free worker the ready thunk that comes first in XLA's schedule. It can run each
/// sequence once.
pub(super) struct Scheduler {
    /// Thunk `t`'s successors are `successors[starts[t]..starts[t + 1]]`.
    starts: IndexVec<ThunkId, usize>,
    successors: Vec<ThunkId>,
    unfinished_predecessors: IndexVec<ThunkId, u32>,
}

impl Scheduler {
    pub fn new(program: &ProgramInfo, without: Option<EdgeReason>) -> Self {
        let mut starts: IndexVec<ThunkId, _> = index_vec![0; program.thunks.len() + 1];
        let mut unfinished_predecessors: IndexVec<ThunkId, _> = index_vec![0; program.thunks.len()];
        for (thunk, unfinished) in program.thunks.iter().zip(&mut unfinished_predecessors) {
            visit_predecessors(thunk, without, |from| {
                starts[from] += 1;
                *unfinished += 1;
            });
        }
        let mut edges = 0;
        for start in &mut starts {
            edges += *start;
            *start = edges;
        }
        let mut successors = vec![ThunkId::default(); edges];
        for (id, thunk) in program.thunks.iter_enumerated() {
            visit_predecessors(thunk, without, |from| {
                starts[from] -= 1;
                successors[starts[from]] = id;
            });
        }
        Self {
            starts,
            successors,
            unfinished_predecessors,
        }
    }

    fn simulate_sequence(
        &mut self,
        sequence: &SequenceInfo,
        get_ns: impl Fn(ThunkId) -> f64,
        workers: usize,
    ) -> f64 {
        let is_ready = |&&id: &&ThunkId| self.unfinished_predecessors[id] == 0;
        let mut ready: BinaryHeap<_> = sequence
            .thunks
            .iter()
            .filter(is_ready)
            .map(|&id| Reverse(id))
            .collect();
        // Times are never negative, so their bits sort as they do.
        let mut running = BinaryHeap::new();
        let mut now = 0.0;
        loop {
            while running.len() < workers
                && let Some(Reverse(id)) = ready.pop()
            {
                running.push(Reverse((f64::to_bits(now + get_ns(id)), id.index())));
            }
            let Some(Reverse((end, id))) = running.pop() else {
                return now;
            };
            now = f64::from_bits(end);
            for &next in &self.successors[self.starts[id]..self.starts[id + 1]] {
                let unfinished = &mut self.unfinished_predecessors[next];
                *unfinished -= 1;
                if *unfinished == 0 {
                    ready.push(Reverse(next));
                }
            }
        }
    }
}
