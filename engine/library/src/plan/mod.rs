//! Decides which instructions a library runs, and checks their shapes.
//!
//! The HLO verifier does not check custom calls, so every size that a call receives is checked here
//! against the arrays that it accesses.

/// Returns a [`PlanError`] with this message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(PlanError(format!($($message)+)));
        }
    };
}

mod comparator;
mod convolution;
mod dot;
mod epilogue;
mod lapack;
mod sort;
mod types;

use thunkscope_hlo::{ArrayShape, BackendConfig, ElementType, FftType, InstrId, Module, Op, Shape};

pub use types::*;

use crate::{Call, Fft, ScalarType};

type Result<T> = std::result::Result<T, PlanError>;

/// Plans the library call for instruction `id`, with its arrays in their HLO layouts.
///
/// `None` leaves the instruction to generated code: one that no library runs, a product or
/// convolution of integers, a depthwise convolution, or a sort with an unrecognised comparator.
pub fn plan_call(module: &Module, id: InstrId) -> Result<Option<Plan>> {
    plan_call_with_layout(module, id, &PreferredLayout::default())
}

/// Like [`plan_call`], keeping the `preferred` strides where the call supports them.
pub fn plan_call_with_layout(
    module: &Module,
    id: InstrId,
    preferred: &PreferredLayout,
) -> Result<Option<Plan>> {
    let instruction = &module[id];
    let operands = instruction
        .operands
        .iter()
        .map(|&operand| module[operand].shape.as_array());
    let Some(operands) = operands.collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let request = PlanRequest {
        module,
        config: &instruction.backend_config,
        shape: &instruction.shape,
        operands: build_layouts(operands.into_iter(), &preferred.operands),
        results: build_layouts(instruction.shape.arrays(), &preferred.results),
    };
    match &instruction.op {
        Op::Dot(dims) => dot::plan_dot(&request, dims),
        Op::Convolution(convolution) => convolution::plan_convolution(&request, convolution),
        Op::Fft { fft_type, lengths } => plan_fft(&request, *fft_type, lengths).map(Some),
        Op::Cholesky { lower } => lapack::plan_cholesky(&request, *lower).map(Some),
        Op::TriangularSolve(options) => lapack::plan_triangular_solve(&request, options).map(Some),
        Op::Sort {
            dimension,
            comparator,
            ..
        } => Ok(sort::plan_sort(&request, *dimension, *comparator)),
        Op::TopK { largest, .. } => sort::plan_top_k(&request, *largest).map(Some),
        Op::CustomCall(call) => {
            let target = call.target.as_str();
            let plan = match target {
                "__cublas$gemm" | "__cublas$lt$matmul" => dot::plan_cublas(&request).map(Some),
                "cpu_csr_sparse_dense_ffi" => dot::plan_sparse(&request).map(Some),
                "TopK" | "__gpu$TopK" => sort::plan_top_k(&request, true).map(Some),
                "xla.gpu.ext.cub_sort_keys"
                | "xla.gpu.ext.cub_sort_pairs"
                | "__cub$DeviceRadixSort" => sort::plan_cub_sort(&request).map(Some),
                _ => match target.strip_prefix("__cudnn$conv") {
                    Some(kind) => {
                        convolution::plan_cudnn(&request, kind, call.convolution.as_ref())
                    }
                    None => lapack::plan_custom_call(&request, target),
                },
            };
            plan.map_err(|error| PlanError(format!("{target}: {error}")))
        }
        _ => Ok(None),
    }
}

/// An instruction's arrays, in the caller's preferred layouts.
struct PlanRequest<'a> {
    module: &'a Module,
    config: &'a BackendConfig,
    shape: &'a Shape,
    operands: Vec<OperandLayout>,
    results: Vec<OperandLayout>,
}

impl PlanRequest<'_> {
    fn get_operand(&self, index: usize) -> Result<&OperandLayout> {
        (self.operands.get(index)).ok_or_else(|| PlanError(format!("operand {index} is missing")))
    }

    fn get_result(&self, index: usize) -> Result<&OperandLayout> {
        (self.results.get(index)).ok_or_else(|| PlanError(format!("result {index} is missing")))
    }
}

fn build_layouts<'a>(
    shapes: impl Iterator<Item = &'a ArrayShape>,
    preferred_strides: &[Option<Vec<usize>>],
) -> Vec<OperandLayout> {
    let layout = |(index, shape): (usize, &ArrayShape)| OperandLayout {
        index,
        element: shape.ty,
        dimensions: shape.dims.to_vec(),
        strides: preferred_strides
            .get(index)
            .cloned()
            .flatten()
            .unwrap_or_else(|| shape.strides().to_vec()),
        may_alias: None,
    };
    shapes.enumerate().map(layout).collect()
}

/// Fails unless `layout` has exactly `dimensions`.
fn require_dimensions(role: &str, layout: &OperandLayout, dimensions: &[usize]) -> Result<()> {
    require!(
        layout.dimensions == dimensions,
        "{role} {} has dimensions {:?} where {dimensions:?} are expected",
        layout.index,
        layout.dimensions
    );
    Ok(())
}

/// Fails unless `numbers` are distinct dimensions of an array.
fn require_distinct(layout: &OperandLayout, numbers: &[usize]) -> Result<()> {
    let is_valid = |(i, dimension): (usize, &usize)| {
        *dimension < layout.rank() && !numbers[..i].contains(dimension)
    };
    require!(
        numbers.iter().enumerate().all(is_valid),
        "{numbers:?} are not distinct dimensions of an array of rank {}",
        layout.rank()
    );
    Ok(())
}

impl ScalarType {
    /// Returns the narrowest type that represents these arrays' floats, or sums of their integers,
    /// without loss.
    fn find_common(layouts: &[&OperandLayout]) -> Self {
        let any = |test: fn(ElementType) -> bool| layouts.iter().any(|layout| test(layout.element));
        let is_double =
            any(|ty| ty.component_type() == ElementType::F64 || ty.is_integer() && ty.bits() > 16);
        match (any(ElementType::is_complex), is_double) {
            (false, false) => Self::F32,
            (false, true) => Self::F64,
            (true, false) => Self::C64,
            (true, true) => Self::C128,
        }
    }

    pub fn to_element_type(self) -> ElementType {
        match self {
            Self::F32 => ElementType::F32,
            Self::F64 => ElementType::F64,
            Self::C64 => ElementType::C64,
            Self::C128 => ElementType::C128,
        }
    }

    fn to_complex_type(self) -> ElementType {
        match self {
            Self::F32 | Self::C64 => ElementType::C64,
            Self::F64 | Self::C128 => ElementType::C128,
        }
    }
}

fn is_inexact(layout: &OperandLayout) -> bool {
    layout.element.is_float() || layout.element.is_complex()
}

fn plan_fft(request: &PlanRequest, kind: FftType, lengths: &[usize]) -> Result<Plan> {
    let (operand, result) = (request.get_operand(0)?, request.get_result(0)?);
    let is_real = matches!(kind, FftType::Rfft | FftType::Irfft);
    let is_inverse = matches!(kind, FftType::Ifft | FftType::Irfft);
    let (signal, spectrum) = if is_inverse {
        (result, operand)
    } else {
        (operand, result)
    };
    require!(
        !lengths.is_empty() && signal.dimensions.ends_with(lengths),
        "the signal's dimensions {:?} do not end with the lengths {lengths:?}",
        signal.dimensions
    );
    let mut expected = signal.dimensions.clone();
    if let Some(last) = expected.last_mut().filter(|last| is_real && **last > 0) {
        *last = *last / 2 + 1;
    }
    // Versions of XLA disagree on the length of an empty signal's spectrum.
    if signal.compute_span() > 0 || !is_inverse {
        require_dimensions("the spectrum, array", spectrum, &expected)?;
    }
    let complex = ScalarType::find_common(&[signal, spectrum]).to_complex_type();
    let call = Call::Fft(Fft {
        is_double: complex == ElementType::C128,
        is_inverse,
        is_real,
        batch: signal.dimensions[..signal.rank() - lengths.len()]
            .iter()
            .product(),
        lengths: lengths.to_vec(),
    });
    let signal = signal
        .with_element_type(if is_real {
            complex.component_type()
        } else {
            complex
        })
        .to_row_major();
    let spectrum = spectrum.with_element_type(complex).to_row_major();
    let (operand, result) = if is_inverse {
        (spectrum, signal)
    } else {
        (signal, spectrum)
    };
    let result = if is_real {
        result
    } else {
        result.with_alias(0)
    };
    Ok(Plan::new(call, vec![operand], vec![result]))
}
