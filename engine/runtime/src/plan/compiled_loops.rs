//! Groups the thunks of hot loops into compiled loops, each of which becomes one native function.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use thunkscope_backend as backend;
use thunkscope_model::{IndexSlice, IndexVec, ProgramInfo, SequenceId, ThunkId, index_vec};
use thunkscope_thunks::{Action, Program};

use super::schedule::{ExecutionMode, ExecutionModes, GraphPlan};
use super::{PlanItem, SequencePlan, ThunkPlan, ThunkWork};

/// A loop with fewer trips in a run does not amortize its compile time.
const MIN_HOT_TRIPS: u64 = 16;

/// A loop whose thunks each take this long is not compiled: the executor's overhead is negligible
/// there.
const SLOW_THUNK_NS: f64 = 20_000.0;

/// Compile time grows faster than a function's length.
const MAX_STEPS: usize = 4096;

struct PlanBuilder<'a> {
    program: &'a Program,
    info: &'a ProgramInfo,
    thunk_plans: &'a IndexSlice<ThunkId, [ThunkPlan]>,
    /// By thunk: its number of steps in a compiled loop; `None` if it cannot be part of one.
    step_counts: IndexVec<ThunkId, Option<usize>>,
    /// By thunk: whether it runs often, or holds a loop that does.
    is_hot: IndexVec<ThunkId, bool>,
    compiled_loops: Vec<backend::CompiledLoop>,
    /// Keyed by first and last thunk, because a sequence with two plans requests its loops twice.
    loop_indices: FxHashMap<(ThunkId, ThunkId), usize>,
    standalone_kernels: BTreeSet<backend::KernelId>,
    /// The sequences that the executor itself will enter.
    is_interpreted: IndexVec<SequenceId, bool>,
}

pub(super) fn build_sequence_plans(
    program: &Program,
    info: &ProgramInfo,
    steps: &IndexSlice<ThunkId, [ThunkPlan]>,
    modes: ExecutionModes,
    native: bool,
) -> (
    IndexVec<SequenceId, SequencePlan>,
    Vec<backend::CompiledLoop>,
    Vec<backend::KernelId>,
) {
    let mut builder = PlanBuilder {
        program,
        info,
        thunk_plans: steps,
        step_counts: if native {
            compute_step_counts(program, info, steps, &modes)
        } else {
            index_vec![None; steps.len()]
        },
        is_hot: find_hot_thunks(info, &modes.cost_ns),
        compiled_loops: Vec::new(),
        loop_indices: FxHashMap::default(),
        standalone_kernels: BTreeSet::new(),
        is_interpreted: index_vec![false; info.sequences.len()],
    };
    builder.is_interpreted[0] = true;
    // Sequences are in pre-order, so `is_interpreted` is final for each one by the time it is
    // planned.
    let plans = modes
        .by_sequence
        .into_iter()
        .enumerate()
        .map(|(id, mode)| builder.plan_sequence(id, mode))
        .collect();
    (
        plans,
        builder.compiled_loops,
        builder.standalone_kernels.into_iter().collect(),
    )
}

fn compute_step_counts(
    program: &Program,
    info: &ProgramInfo,
    steps: &IndexSlice<ThunkId, [ThunkPlan]>,
    modes: &ExecutionModes,
) -> IndexVec<ThunkId, Option<usize>> {
    let mut sizes: IndexVec<ThunkId, _> = index_vec![None; steps.len()];
    for (id, thunk) in program.thunks().iter_enumerated().rev() {
        let sequence_size = |&child: &SequenceId| match modes.by_sequence[child] {
            ExecutionMode::Serial => info.sequences[child]
                .thunks
                .iter()
                .map(|&inner| sizes[inner])
                .sum::<Option<usize>>(),
            _ => None,
        };
        sizes[id] = match (&thunk.action, &steps[id].work) {
            (Action::Kernel, ThunkWork::Kernel(_)) | (Action::Copy, _) => Some(1),
            (Action::Call { .. } | Action::Conditional { .. } | Action::While { .. }, _) => {
                let nested: Option<usize> =
                    info.thunks[id].children.iter().map(sequence_size).sum();
                nested
                    .map(|nested| nested + 1)
                    .filter(|&size| size <= MAX_STEPS)
            }
            _ => None,
        };
    }
    sizes
}

fn find_hot_thunks(
    info: &ProgramInfo,
    cost_ns: &IndexSlice<ThunkId, [f64]>,
) -> IndexVec<ThunkId, bool> {
    let mut trips: IndexVec<SequenceId, _> = index_vec![1_u64; info.sequences.len()];
    let mut hot: IndexVec<ThunkId, _> = index_vec![false; info.thunks.len()];
    for (id, sequence) in info.sequences.iter_enumerated() {
        let Some(parent) = sequence.parent.map(|parent| &info.thunks[parent]) else {
            continue;
        };
        let is_loop = parent.kind == thunkscope_recorder::ThunkKind::While;
        trips[id] = trips[parent.sequence].saturating_mul(if is_loop {
            parent.trip_count.unwrap_or(MIN_HOT_TRIPS)
        } else {
            1
        });
        let fast_thunk_count = sequence
            .thunks
            .iter()
            .filter(|&&thunk| cost_ns[thunk] < SLOW_THUNK_NS)
            .count();
        if trips[id] >= MIN_HOT_TRIPS && fast_thunk_count > 0 {
            sequence.thunks.iter().for_each(|&thunk| hot[thunk] = true);
        }
    }
    for (id, thunk) in info.thunks.iter_enumerated().rev() {
        if let (true, Some(parent)) = (hot[id], info.sequences[thunk.sequence].parent) {
            hot[parent] = true;
        }
    }
    hot
}

impl PlanBuilder<'_> {
    fn plan_sequence(&mut self, sequence: usize, mode: ExecutionMode) -> SequencePlan {
        if !self.is_interpreted[sequence] {
            return SequencePlan::Serial(Vec::new());
        }
        let thunks = &self.info.sequences[sequence].thunks;
        match mode {
            ExecutionMode::Serial => SequencePlan::Serial(self.plan_serial(thunks)),
            ExecutionMode::Graph(graph) => SequencePlan::Graph(self.plan_graph(graph)),
            ExecutionMode::SerialUnlessWaiting {
                graph,
                infeed,
                outfeed,
            } => SequencePlan::SerialUnlessWaiting {
                serial: self.plan_serial(thunks),
                graph: self.plan_graph(graph),
                infeed,
                outfeed,
            },
            ExecutionMode::MultiStream(multi_stream) => {
                thunks
                    .iter()
                    .for_each(|&thunk| self.mark_interpreted(thunk));
                SequencePlan::MultiStream(multi_stream)
            }
        }
    }

    fn get_hot_step_count(&self, thunk: ThunkId) -> Option<usize> {
        self.step_counts[thunk].filter(|_| self.is_hot[thunk])
    }

    fn plan_serial(&mut self, mut thunks: &[ThunkId]) -> Vec<PlanItem> {
        let mut items = Vec::new();
        while !thunks.is_empty() {
            let mut size = 0;
            let fits = |&&thunk: &&ThunkId| {
                self.get_hot_step_count(thunk).is_some_and(|added_size| {
                    size += added_size;
                    size <= MAX_STEPS
                })
            };
            let (group, rest) = thunks.split_at(thunks.iter().take_while(fits).count().max(1));
            items.push(self.plan_item(group));
            thunks = rest;
        }
        items
    }

    fn plan_graph(&mut self, mut graph: GraphPlan) -> GraphPlan {
        for node in &mut graph.nodes {
            node.item = self.plan_item(&[node.thunk]);
        }
        graph
    }

    /// `group` is one thunk, or several that can all be in a compiled loop.
    fn plan_item(&mut self, group: &[ThunkId]) -> PlanItem {
        if let &[thunk] = group
            && self.get_hot_step_count(thunk).is_none_or(|size| size == 1)
        {
            self.mark_interpreted(thunk);
            return PlanItem::Thunk(thunk);
        }
        let key = (group[0], group[group.len() - 1]);
        if !self.loop_indices.contains_key(&key) {
            self.loop_indices.insert(key, self.compiled_loops.len());
            self.compiled_loops.push(self.translate_thunks(group));
        }
        PlanItem::CompiledLoop(self.loop_indices[&key])
    }

    fn mark_interpreted(&mut self, thunk: ThunkId) {
        if let ThunkWork::Kernel(kernel) | ThunkWork::Staged { kernel, .. } =
            self.thunk_plans[thunk].work
        {
            self.standalone_kernels.insert(kernel);
        }
        for &child in &self.info.thunks[thunk].children {
            self.is_interpreted[child] = true;
        }
    }

    fn translate_thunks(&self, thunks: &[ThunkId]) -> Vec<backend::Step> {
        let nested =
            |sequence: SequenceId| self.translate_thunks(&self.info.sequences[sequence].thunks);
        let translate = |&id: &ThunkId| {
            let (thunk, step) = (&self.program.thunks()[id], &self.thunk_plans[id]);
            let counters = self.info.thunks[id].counters.unwrap_or_default();
            let first_bytes = || self.program.get_value(thunk.operands[0]).byte_size() as usize;
            let action = match (&thunk.action, &step.work) {
                (_, &ThunkWork::Kernel(kernel)) => backend::StepOp::Kernel {
                    kernel,
                    args: step.args.clone(),
                },
                (Action::Copy, _) => backend::StepOp::Copy {
                    from: step.args[0],
                    to: step.args[1],
                    bytes: first_bytes(),
                },
                (&Action::Call { body, .. }, _) => backend::StepOp::Call {
                    steps: nested(body),
                },
                (Action::Conditional { branches }, _) => backend::StepOp::Conditional {
                    index: step.args[0],
                    index_type: if first_bytes() == 1 {
                        backend::IndexType::Pred
                    } else {
                        backend::IndexType::S32
                    },
                    branches: branches.iter().map(|&branch| nested(branch)).collect(),
                    first_counter: counters,
                },
                (
                    &Action::While {
                        condition,
                        body,
                        trip_count,
                    },
                    _,
                ) => backend::StepOp::While {
                    predicate: step.args[0],
                    trip_count,
                    condition: if trip_count.is_some() {
                        Vec::new()
                    } else {
                        nested(condition)
                    },
                    body: nested(body),
                    first_counter: counters,
                },
                _ => unreachable!("only thunks with a step count are put in compiled loops"),
            };
            backend::Step {
                thunk: id,
                has_span: step.has_span,
                op: action,
            }
        };
        thunks.iter().map(translate).collect()
    }
}
