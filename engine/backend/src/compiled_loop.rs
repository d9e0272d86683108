//! The control-flow tree of a loop that a back end compiles as a whole.

use thunkscope_model::ThunkId;

thunkscope_model::define_id! {
    /// An index into [`CompilationUnit::kernels`](crate::CompilationUnit::kernels).
    KernelId
}

/// Steps that are compiled to one function. Every offset is in bytes from the base of the device's
/// arena.
pub type CompiledLoop = Vec<Step>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub thunk: ThunkId,
    /// Whether the step is timed, recorded and shown as open. If not, no nested step has a span.
    pub has_span: bool,
    pub op: StepOp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepOp {
    /// A kernel with no collective stage or RNG state update, and the offset of each argument.
    Kernel {
        kernel: KernelId,
        args: Vec<usize>,
    },
    /// The two ranges may overlap.
    Copy {
        from: usize,
        to: usize,
        bytes: usize,
    },
    Call {
        steps: Vec<Step>,
    },
    Conditional {
        index: usize,
        index_type: IndexType,
        branches: Vec<Vec<Step>>,
        /// The index of the first counter. There is one per branch, then one for out-of-range
        /// indices. Such an index also counts toward the last branch, which it runs.
        first_counter: u32,
    },
    While {
        predicate: usize,
        /// If this is known, `condition` never runs.
        trip_count: Option<u64>,
        condition: Vec<Step>,
        body: Vec<Step>,
        /// The index of the first of two counters: executions, then trips.
        first_counter: u32,
    },
}

impl StepOp {
    /// The direct child steps that are reachable.
    pub fn children(&self) -> impl Iterator<Item = &Step> {
        let (lists, trailing_steps): (&[Vec<Step>], &[Step]) = match self {
            Self::Kernel { .. }
            | Self::Copy { .. }
            | Self::While {
                trip_count: Some(0),
                ..
            } => (&[], &[]),
            Self::Call { steps }
            | Self::While {
                trip_count: Some(_),
                body: steps,
                ..
            } => (&[], steps),
            Self::Conditional { branches, .. } => (branches, &[]),
            Self::While {
                condition, body, ..
            } => (std::slice::from_ref(condition), body),
        };
        lists.iter().flatten().chain(trailing_steps)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexType {
    /// True runs branch 0 and false runs branch 1.
    Pred,
    /// An out-of-range index runs the last branch.
    S32,
}
