//! A call together with its buffer layout requirements.

use thunkscope_hlo::ElementType;

use crate::Call;

/// The plan for running one instruction as a library call.
///
/// The call takes one buffer for each of `operands`, then one for each of `results`, each aligned
/// to its element. It allocates its own scratch memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub call: Call,
    pub operands: Vec<OperandLayout>,
    pub results: Vec<OperandLayout>,
    /// Elementwise work that turns the call's only result into the instruction's.
    pub epilogue: Option<Epilogue>,
}

impl Plan {
    pub(super) fn new(
        call: Call,
        operands: Vec<OperandLayout>,
        results: Vec<OperandLayout>,
    ) -> Self {
        Self {
            call,
            operands,
            results,
            epilogue: None,
        }
    }
}

/// The layout of one array that a call reads or writes.
///
/// If `element` or `strides` differ from the instruction's, the caller converts through a buffer of
/// [`OperandLayout::compute_span`] elements. Operands and result leaves with no layout are either
/// used by the epilogue or are workspace that nothing reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OperandLayout {
    /// The index of the instruction's operand, or of the array in its result.
    pub index: usize,
    pub element: ElementType,
    /// The same as in the instruction.
    pub dimensions: Vec<usize>,
    /// The stride of each of `dimensions`, in elements.
    pub strides: Vec<usize>,
    /// For a result, the index in `Plan::operands` of the operand whose buffer it may reuse
    /// exactly. Otherwise a result must not overlap any other buffer.
    pub may_alias: Option<usize>,
}

impl OperandLayout {
    /// Returns the number of elements from the buffer's start to just past the last one that the
    /// call accesses.
    pub fn compute_span(&self) -> usize {
        if self.dimensions.contains(&0) {
            return 0;
        }
        let dimensions = self.dimensions.iter().zip(&self.strides);
        1 + dimensions
            .map(|(size, stride)| (size - 1) * stride)
            .sum::<usize>()
    }

    pub(super) fn rank(&self) -> usize {
        self.dimensions.len()
    }

    /// Returns a contiguous layout with the dimensions in `order`, outermost first.
    pub(super) fn with_dimension_order(
        &self,
        order: impl DoubleEndedIterator<Item = usize>,
    ) -> Self {
        let mut layout = self.clone();
        let mut stride = 1;
        for dimension in order.rev() {
            layout.strides[dimension] = stride;
            stride *= self.dimensions[dimension].max(1);
        }
        layout
    }

    pub(super) fn to_row_major(&self) -> Self {
        self.with_dimension_order(0..self.rank())
    }

    pub(super) fn with_element_type(&self, element: ElementType) -> Self {
        Self {
            element,
            ..self.clone()
        }
    }

    pub(super) fn with_alias(self, operand: usize) -> Self {
        Self {
            may_alias: Some(operand),
            ..self
        }
    }
}

/// The strides that the caller already has, or prefers, for an instruction's arrays, such as those
/// of a transposed, sliced or broadcast view. A missing entry means the instruction's layout.
#[derive(Clone, Debug, Default)]
pub struct PreferredLayout {
    pub operands: Vec<Option<Vec<usize>>>,
    pub results: Vec<Option<Vec<usize>>>,
}

/// `activation(scale * result + addend + bias)`, as cuBLAS and cuDNN fuse it.
#[derive(Clone, Debug, PartialEq)]
pub struct Epilogue {
    /// Real and imaginary part.
    pub scale: (f64, f64),
    /// An operand of the result's dimensions, and its factor.
    pub addend: Option<(usize, f64)>,
    /// A vector operand, and the result's dimension along which it runs.
    pub bias: Option<(usize, usize)>,
    pub activation: Activation,
    /// The result array that also receives the value before activation.
    pub auxiliary: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Identity,
    Relu,
    /// `clamp(x, 0, 6)`.
    Relu6,
    /// `x` if positive, else this factor times `x`.
    LeakyRelu(f64),
    /// `x` if positive, else `expm1(x)`.
    Elu,
    /// The approximation through `tanh`.
    Gelu,
    /// `x * logistic(x)`.
    Silu,
}

/// An instruction whose shapes or attributes are invalid for its operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub(crate) String);
