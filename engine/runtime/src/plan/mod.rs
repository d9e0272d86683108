//! How each thunk and sequence of a program will be run, with every address resolved.

mod compiled_loops;
mod kernels;
mod layout;
mod schedule;

use thunkscope_backend::{Capabilities, CompiledLoop, KernelId};
use thunkscope_kernels::{Kernel, Stage};
use thunkscope_model::{IndexVec, SequenceId, ThunkId};
use thunkscope_thunks::Program;

use crate::{CompileOptions, Error};

pub(crate) use layout::ArenaLayout;
pub(crate) use schedule::{GraphPlan, MultiStreamPlan};

/// The arena offsets of a thunk's arrays, and its kernel if it has one.
#[derive(Default)]
pub(crate) struct ThunkPlan {
    pub(crate) has_span: bool,
    /// The offset of each array operand, then of each array result.
    pub(crate) args: Vec<usize>,
    pub(crate) work: ThunkWork,
}

#[derive(Default)]
pub(crate) enum ThunkWork {
    /// The thunk's action alone determines its execution.
    #[default]
    Plain,
    Kernel(KernelId),
    /// A kernel with exchange or RNG stages, which the executor performs. Its scratch must outlive
    /// a wait, so it is in the arena.
    Staged {
        kernel: KernelId,
        scratch: usize,
        channel: Option<u64>,
        asynchronous: bool,
    },
    /// Fails the run when it is reached.
    Unsupported(String),
}

/// One thunk for the executor, or several as a native function.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PlanItem {
    Thunk(ThunkId),
    CompiledLoop(usize),
}

pub(crate) enum SequencePlan {
    Serial(Vec<PlanItem>),
    Graph(GraphPlan),
    /// Small thunks alongside a queue thunk: run serially, unless the queue would block.
    SerialUnlessWaiting {
        serial: Vec<PlanItem>,
        graph: GraphPlan,
        infeed: bool,
        outfeed: bool,
    },
    /// Launched in order onto several streams.
    MultiStream(MultiStreamPlan),
}

pub(crate) struct ExecutionPlan {
    pub(crate) layout: ArenaLayout,
    pub(crate) thunk_plans: IndexVec<ThunkId, ThunkPlan>,
    pub(crate) sequences: IndexVec<SequenceId, SequencePlan>,
    pub(crate) kernels: IndexVec<KernelId, Kernel>,
    /// The kernels that the executor launches itself.
    pub(crate) standalone_kernels: Vec<KernelId>,
    pub(crate) compiled_loops: Vec<CompiledLoop>,
}

impl ExecutionPlan {
    pub(crate) fn new(
        program: &Program,
        options: &CompileOptions,
        capabilities: Capabilities,
    ) -> Result<Self, Error> {
        let info = program.info();
        let mut layout = ArenaLayout::new(program)?;
        let (kernels, mut thunk_plans) = kernels::lower_kernels(
            program,
            &mut layout,
            capabilities.kernel_target,
            options.threads,
        )?;
        for (thunk_plan, thunk) in thunk_plans.iter_mut().zip(&info.thunks) {
            thunk_plan.has_span = options.traced && (options.open_loops || !thunk.in_small_loop);
        }
        let modes =
            schedule::choose_modes(program, info, &thunk_plans, options.threads, capabilities)?;
        let (sequences, compiled_loops, standalone) = compiled_loops::build_sequence_plans(
            program,
            info,
            &thunk_plans,
            modes,
            capabilities.compiles_loops,
        );
        Ok(Self {
            layout,
            thunk_plans,
            sequences,
            kernels,
            standalone_kernels: standalone,
            compiled_loops,
        })
    }
}

fn needs_staged_execution(kernel: &Kernel) -> bool {
    kernel
        .stages
        .iter()
        .any(|stage| matches!(stage, Stage::Exchange(_) | Stage::RngStateUpdate(_)))
}
