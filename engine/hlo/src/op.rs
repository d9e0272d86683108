//! Operations: XLA's opcodes with their attributes.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::attributes::*;
use crate::{ComputationId, Dims, Literal};

keywords! {
    /// Elementwise with one operand.
    UnaryOp {
        Abs = "abs", Acos = "acos", Acosh = "acosh", Asin = "asin", Asinh = "asinh", Atan = "atan",
        Atanh = "atanh", Cbrt = "cbrt", Ceil = "ceil", Clz = "count-leading-zeros", Cos = "cosine",
        Cosh = "cosh", Erf = "erf", Exp = "exponential", Exp2 = "exp2",
        Expm1 = "exponential-minus-one", Floor = "floor", Imag = "imag", IsFinite = "is-finite",
        Log = "log", Log1p = "log-plus-one", Log2 = "log2",
        Logistic = "logistic", Negate = "negate", Not = "not", Popcnt = "popcnt", Real = "real",
        RoundNearestAfz = "round-nearest-afz", RoundNearestEven = "round-nearest-even",
        Rsqrt = "rsqrt", Sign = "sign", Sin = "sine", Sinh = "sinh", Sqrt = "sqrt", Tan = "tan",
        Tanh = "tanh",
    }
}

keywords! {
    /// Elementwise with two operands of one type.
    BinaryOp {
        Add = "add", And = "and", Atan2 = "atan2", Complex = "complex", Divide = "divide",
        Maximum = "maximum", Minimum = "minimum", Mulhi = "mulhi", Multiply = "multiply", Or = "or",
        Power = "power", Remainder = "remainder", ShiftLeft = "shift-left",
        ShiftRightArithmetic = "shift-right-arithmetic", ShiftRightLogical = "shift-right-logical",
        Subtract = "subtract", Xor = "xor",
    }
}

/// What an instruction does. Operands are in XLA's order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter(usize),
    /// Always an array: a tuple constant is read as a tuple of constants. `None` if XLA elided it.
    Constant(Option<Arc<Literal>>),
    Iota {
        dimension: usize,
    },
    Tuple,
    GetTupleElement(usize),
    AfterAll,
    AddDependency,
    Domain,
    OptBarrier,

    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare {
        direction: Direction,
        total_order: bool,
    },
    /// The predicate may be a scalar.
    Select,
    /// (min, operand, max); either bound may be a scalar.
    Clamp,
    Fma,
    Convert,
    /// Between widths, the narrower side has one more dimension, the last.
    BitcastConvert,
    StochasticConvert,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    Map {
        to_apply: ComputationId,
    },

    /// The same bytes under another shape, layout or type.
    Bitcast,
    /// May change the layout, and may be of a tuple.
    Copy,
    Reshape,
    Broadcast {
        dimensions: Dims,
    },
    Transpose {
        dimensions: Dims,
    },
    Reverse {
        dimensions: Dims,
    },
    Slice(Vec<SliceDim>),
    /// (operand, one scalar start per dimension); the slice sizes are the result's dimensions.
    DynamicSlice,
    /// (operand, update, one scalar start per dimension)
    DynamicUpdateSlice,
    Concatenate {
        dimension: usize,
    },
    Pad(Vec<PadDim>),
    Gather(Box<Gather>),
    /// (operands..., indices, updates...)
    Scatter(Box<Scatter>),
    DynamicReshape,
    GetDimensionSize {
        dimension: usize,
    },
    SetDimensionSize {
        dimension: usize,
    },

    /// (inputs..., initial values...)
    Reduce {
        dimensions: Dims,
        to_apply: ComputationId,
    },
    /// (inputs..., initial values...)
    ReduceWindow {
        window: Vec<WindowDim>,
        to_apply: ComputationId,
    },
    /// (operand, source, initial value)
    SelectAndScatter {
        window: Vec<WindowDim>,
        select: ComputationId,
        scatter: ComputationId,
    },
    Scan(Scan),
    Sort {
        dimension: usize,
        is_stable: bool,
        comparator: ComputationId,
    },
    TopK {
        k: usize,
        largest: bool,
    },

    /// The operands' and the result's types may all differ.
    Dot(Box<DotDims>),
    /// (lhs, rhs, group sizes)
    RaggedDot {
        dims: Box<DotDims>,
        lhs_ragged_dim: usize,
        rhs_group_dim: Option<usize>,
    },
    /// (lhs, rhs, lhs scale, rhs scale)
    ScaledDot(Box<DotDims>),
    Convolution(Box<Convolution>),
    Fft {
        fft_type: FftType,
        lengths: Dims,
    },
    Cholesky {
        lower: bool,
    },
    TriangularSolve(TriangularSolve),
    BatchNormInference {
        epsilon_bits: u32,
        feature_index: usize,
    },
    BatchNormTraining {
        epsilon_bits: u32,
        feature_index: usize,
    },
    BatchNormGrad {
        epsilon_bits: u32,
        feature_index: usize,
    },

    Rng(RngDistribution),
    RngBitGenerator(RngAlgorithm),
    RngGetAndUpdateState {
        delta: i64,
    },

    Fusion {
        kind: FusionKind,
        computation: ComputationId,
        aliasing: Vec<OutputAlias>,
    },
    /// `is_small` is `xla_cpu_small_call`: XLA compiled the whole callee into one kernel.
    Call {
        computation: ComputationId,
        is_small: bool,
    },
    While {
        condition: ComputationId,
        body: ComputationId,
        known_trip_count: Option<u64>,
    },
    /// (index or predicate, one operand per branch); a true predicate runs branch 0.
    Conditional {
        branches: Vec<ComputationId>,
    },
    CustomCall(Box<CustomCall>),

    /// Every `X-start`, `all-reduce-start` and `copy-start` included, is read as this, with `X` as
    /// the root of `computation`. Its shape is `((operands...), result, context...)`.
    AsyncStart {
        computation: ComputationId,
    },
    AsyncUpdate,
    AsyncDone,

    Collective(Box<Collective>),
    PartitionId,
    ReplicaId,
    /// Takes (token) and returns (data, token).
    Infeed,
    /// Takes (data, token) and returns a token.
    Outfeed,
    Send(Channel),
    SendDone(Channel),
    Recv(Channel),
    RecvDone(Channel),

    /// An opcode that is not known here. Nothing about its shapes is verified.
    Unknown(String),
}

impl Op {
    /// The opcode as HLO text spells it.
    pub fn name(&self) -> &str {
        match self {
            Self::Parameter(_) => "parameter",
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Tuple => "tuple",
            Self::GetTupleElement(_) => "get-tuple-element",
            Self::AfterAll => "after-all",
            Self::AddDependency => "add-dependency",
            Self::Domain => "domain",
            Self::OptBarrier => "opt-barrier",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::Clamp => "clamp",
            Self::Fma => "fma",
            Self::Convert => "convert",
            Self::BitcastConvert => "bitcast-convert",
            Self::StochasticConvert => "stochastic-convert",
            Self::ReducePrecision { .. } => "reduce-precision",
            Self::Map { .. } => "map",
            Self::Bitcast => "bitcast",
            Self::Copy => "copy",
            Self::Reshape => "reshape",
            Self::Broadcast { .. } => "broadcast",
            Self::Transpose { .. } => "transpose",
            Self::Reverse { .. } => "reverse",
            Self::Slice(_) => "slice",
            Self::DynamicSlice => "dynamic-slice",
            Self::DynamicUpdateSlice => "dynamic-update-slice",
            Self::Concatenate { .. } => "concatenate",
            Self::Pad(_) => "pad",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::DynamicReshape => "dynamic-reshape",
            Self::GetDimensionSize { .. } => "get-dimension-size",
            Self::SetDimensionSize { .. } => "set-dimension-size",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce-window",
            Self::SelectAndScatter { .. } => "select-and-scatter",
            Self::Scan(_) => "scan",
            Self::Sort { .. } => "sort",
            Self::TopK { .. } => "topk",
            Self::Dot(_) => "dot",
            Self::RaggedDot { .. } => "ragged-dot",
            Self::ScaledDot(_) => "scaled-dot",
            Self::Convolution(_) => "convolution",
            Self::Fft { .. } => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular-solve",
            Self::BatchNormInference { .. } => "batch-norm-inference",
            Self::BatchNormTraining { .. } => "batch-norm-training",
            Self::BatchNormGrad { .. } => "batch-norm-grad",
            Self::Rng(_) => "rng",
            Self::RngBitGenerator(_) => "rng-bit-generator",
            Self::RngGetAndUpdateState { .. } => "rng-get-and-update-state",
            Self::Fusion { .. } => "fusion",
            Self::Call { .. } => "call",
            Self::While { .. } => "while",
            Self::Conditional { .. } => "conditional",
            Self::CustomCall(_) => "custom-call",
            Self::AsyncStart { .. } => "async-start",
            Self::AsyncUpdate => "async-update",
            Self::AsyncDone => "async-done",
            Self::Collective(collective) => match collective.kind {
                CollectiveKind::AllReduce { .. } => "all-reduce",
                CollectiveKind::AllGather { .. } => "all-gather",
                CollectiveKind::ReduceScatter { .. } => "reduce-scatter",
                CollectiveKind::AllToAll { .. } => "all-to-all",
                CollectiveKind::RaggedAllToAll => "ragged-all-to-all",
                CollectiveKind::Broadcast => "collective-broadcast",
                CollectiveKind::Permute { .. } => "collective-permute",
            },
            Self::PartitionId => "partition-id",
            Self::ReplicaId => "replica-id",
            Self::Infeed => "infeed",
            Self::Outfeed => "outfeed",
            Self::Send(_) => "send",
            Self::SendDone(_) => "send-done",
            Self::Recv(_) => "recv",
            Self::RecvDone(_) => "recv-done",
            Self::Unknown(name) => name,
        }
    }

    /// Whether the operation does work at run time. The others only define or forward values.
    pub fn is_thunk(&self) -> bool {
        use Op::*;
        !matches!(
            self,
            Parameter(_)
                | Constant(_)
                | Tuple
                | GetTupleElement(_)
                | Bitcast
                | AfterAll
                | AddDependency
                | Domain
                | OptBarrier
        )
    }

    /// Whether each element of the result depends only on the operands' elements at its index.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Unary(_)
                | Binary(_)
                | Compare { .. }
                | Select
                | Clamp
                | Fma
                | Convert
                | StochasticConvert
                | ReducePrecision { .. }
                | Map { .. }
        )
    }

    /// The computations that it runs as sequences of thunks: a while's condition and then its body,
    /// a conditional's branches, or the callee of a call or an async start.
    pub fn sequenced_computations(&self) -> SmallVec<ComputationId, 2> {
        match self {
            Self::Call { computation, .. } | Self::AsyncStart { computation } => {
                [*computation].into()
            }
            Self::While {
                condition, body, ..
            } => [*condition, *body].into(),
            Self::Conditional { branches } => branches[..].into(),
            _ => SmallVec::new(),
        }
    }
}

/// The computations of an operation, by shared or by mutable reference.
macro_rules! callees {
    ($op:expr, $iter:ident $(, $mutable:tt)?) => {
        match $op {
            Op::Map { to_apply: callee }
            | Op::Reduce { to_apply: callee, .. }
            | Op::ReduceWindow { to_apply: callee, .. }
            | Op::Scan(Scan { to_apply: callee, .. })
            | Op::Sort { comparator: callee, .. }
            | Op::Fusion { computation: callee, .. }
            | Op::Call { computation: callee, .. }
            | Op::AsyncStart { computation: callee } => [callee].into(),
            Op::SelectAndScatter { select: first, scatter: second, .. }
            | Op::While { condition: first, body: second, .. } => [first, second].into(),
            Op::Scatter(scatter) => [&$($mutable)? scatter.to_apply].into(),
            Op::Conditional { branches } => branches.$iter().collect(),
            Op::CustomCall(call) => call.computations.$iter().collect(),
            Op::Collective(collective) => match &$($mutable)? collective.kind {
                CollectiveKind::AllReduce { to_apply }
                | CollectiveKind::ReduceScatter { to_apply, .. } => [to_apply].into(),
                _ => SmallVec::new(),
            },
            _ => SmallVec::new(),
        }
    };
}

impl Op {
    /// Every computation that the operation references.
    pub fn computations(&self) -> SmallVec<ComputationId, 2> {
        let callees: SmallVec<&ComputationId, 2> = callees!(self, iter);
        callees.iter().map(|&&callee| callee).collect()
    }

    pub(crate) fn computations_mut(&mut self) -> SmallVec<&mut ComputationId, 2> {
        callees!(self, iter_mut, mut)
    }
}
