//! The checks that kernels and generated code rely on for memory safety.
//!
//! In a verified module:
//! - each instruction has as many operands as its opcode takes, of the right kinds and types;
//! - every dimension number in an attribute is in range, and none is repeated;
//! - each result has exactly the type and dimensions that XLA infers, though any layout;
//! - each callee takes and returns the shapes that its caller uses;
//! - sizes, padded and dilated ones too, are far from overflow;
//! - calls nest and multiply within the limits.
//!
//! The shapes of custom calls and of unknown opcodes are not checked.

/// Returns a formatted error unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}
pub(crate) use ensure;

mod collective;
mod control;
mod elementwise;
mod indexing;
mod numeric;
mod reduction;

use crate::limits::{MAX_ADDED_VALUES, MAX_CALL_DEPTH, MAX_EXPANSION};
use crate::{
    ArrayShape, ComputationId, Dims, ElementType, InstrId, Instruction, Module, Op, Shape,
};

type VerifyResult<T = ()> = Result<T, String>;

/// On failure, returns the offending instruction (`None` for the header) and the error message.
pub(crate) fn verify_module(module: &Module) -> Result<(), (Option<InstrId>, String)> {
    let count_values = |instruction: &Instruction| instruction.shape.leaf_count().max(1);
    let max_size = module.instructions.iter().map(count_values).sum::<usize>() * MAX_EXPANSION
        + MAX_ADDED_VALUES;
    // Per computation: its call depth, and its size with every callee inlined.
    let mut extents: Vec<(usize, usize)> = Vec::with_capacity(module.computations.len());
    for computation in &module.computations {
        let (mut depth, mut size) = (0, 0);
        for &id in &computation.instructions {
            let instruction = &module[id];
            size += count_values(instruction);
            for callee in instruction.op.computations() {
                depth = depth.max(extents[callee.index()].0 + 1);
                size += extents[callee.index()].1;
            }
            let check = || {
                ensure!(
                    depth <= MAX_CALL_DEPTH,
                    "calls nest deeper than the limit of {MAX_CALL_DEPTH}"
                );
                ensure!(
                    size <= max_size,
                    "with its calls inlined, the program has over {max_size} values"
                );
                InstructionVerifier {
                    module,
                    id,
                    instruction,
                }
                .verify_instruction()
            };
            check().map_err(|cause| {
                (
                    Some(id),
                    format!("{} `{}`: {cause}", instruction.op.name(), instruction.name),
                )
            })?;
        }
        extents.push((depth, size));
    }
    for alias in &module.aliases {
        let parameter = module
            .parameters()
            .get(alias.parameter)
            .map(|&id| &module[id].shape);
        control::check_alias(
            &module[module.root()].shape,
            &alias.output,
            parameter,
            &alias.parameter_index,
        )
        .map_err(|cause| (None, format!("input_output_alias: {cause}")))?;
    }
    Ok(())
}

/// Verifies one instruction.
struct InstructionVerifier<'a> {
    module: &'a Module,
    id: InstrId,
    instruction: &'a Instruction,
}

impl<'a> InstructionVerifier<'a> {
    fn verify_instruction(&self) -> VerifyResult {
        match &self.instruction.op {
            Op::Parameter(number) => {
                let parameters = &self.module[self.instruction.parent].parameters;
                ensure!(
                    parameters.get(*number) == Some(&self.id),
                    "parameters must be numbered from 0, each number once"
                );
                Ok(())
            }
            Op::Constant(_) | Op::Unknown(_) => Ok(()),
            Op::Iota { dimension } => self.expect_array_operands::<0>().and_then(|_| {
                get_dimension_size(self.expect_array_result()?, *dimension).map(drop)
            }),
            Op::Tuple => self.check_result(&Shape::Tuple(self.operand_shapes().cloned().collect())),
            Op::GetTupleElement(index) => self.verify_get_tuple_element(*index),
            Op::AfterAll => self.check_result(&Shape::Token),
            Op::AddDependency => self.check_result(self.expect_operands::<2>()?[0]),
            Op::Domain | Op::OptBarrier | Op::Copy => {
                self.check_result(self.expect_operands::<1>()?[0])
            }

            Op::Unary(op) => self.verify_unary(*op),
            Op::Binary(op) => self.verify_binary(*op),
            Op::Compare { .. } => self.check_array_result(
                ElementType::Pred,
                &self.expect_matching_operands::<2>()?.dims,
            ),
            Op::Select => self.verify_select(),
            Op::Clamp => self.verify_clamp(),
            Op::Fma => self
                .expect_matching_operands::<3>()
                .and_then(|operand| self.check_result_matches(operand)),
            Op::Convert => self.check_array_result(
                self.expect_array_result()?.ty,
                &self.expect_matching_operands::<1>()?.dims,
            ),
            Op::BitcastConvert => self.verify_bitcast_convert(),
            Op::StochasticConvert => self.verify_stochastic_convert(),
            Op::ReducePrecision { exponent_bits, .. } => {
                self.verify_reduce_precision(*exponent_bits)
            }
            Op::Map { to_apply } => self.verify_map(*to_apply),

            Op::Bitcast => self.verify_bitcast(),
            Op::Reshape | Op::DynamicReshape => self.verify_reshape(),
            Op::Broadcast { dimensions } => self.verify_broadcast(dimensions),
            Op::Transpose { dimensions } => self.verify_transpose(dimensions),
            Op::Reverse { dimensions } => self.verify_reverse(dimensions),
            Op::Slice(dims) => self.verify_slice(dims),
            Op::DynamicSlice => self.verify_dynamic_slice(),
            Op::DynamicUpdateSlice => self.verify_dynamic_update_slice(),
            Op::Concatenate { dimension } => self.verify_concatenate(*dimension),
            Op::Pad(dims) => self.verify_pad(dims),
            Op::Gather(gather) => self.verify_gather(gather),
            Op::Scatter(scatter) => self.verify_scatter(scatter),
            Op::GetDimensionSize { dimension } => {
                get_dimension_size(self.expect_matching_operands::<1>()?, *dimension)?;
                self.check_array_result(ElementType::S32, &[])
            }
            Op::SetDimensionSize { dimension } => {
                let [operand, size] = self.expect_array_operands()?;
                get_dimension_size(operand, *dimension)?;
                check_scalar(size, ElementType::S32)
                    .and_then(|()| self.check_result_matches(operand))
            }

            Op::Reduce {
                dimensions,
                to_apply,
            } => self.verify_reduce(dimensions, *to_apply),
            Op::ReduceWindow { window, to_apply } => self.verify_reduce_window(window, *to_apply),
            Op::SelectAndScatter {
                window,
                select,
                scatter,
            } => self.verify_select_and_scatter(window, *select, *scatter),
            Op::Scan(scan) => self.verify_scan(scan),
            Op::Sort {
                dimension,
                comparator,
                ..
            } => self.verify_sort(*dimension, *comparator),
            Op::TopK { k, .. } => self.verify_top_k(*k),

            Op::Dot(dims) => self
                .expect_array_operands()
                .and_then(|[lhs, rhs]| self.verify_dot(lhs, rhs, dims)),
            Op::ScaledDot(dims) => self
                .expect_array_operands()
                .and_then(|[lhs, rhs, _, _]| self.verify_dot(lhs, rhs, dims)),
            Op::RaggedDot {
                dims,
                lhs_ragged_dim,
                rhs_group_dim,
            } => self.verify_ragged_dot(dims, *lhs_ragged_dim, *rhs_group_dim),
            Op::Convolution(convolution) => self.verify_convolution(convolution),
            Op::Fft { fft_type, lengths } => self.verify_fft(*fft_type, lengths),
            Op::Cholesky { .. } => self.verify_cholesky(),
            Op::TriangularSolve(solve) => self.verify_triangular_solve(solve),
            Op::BatchNormInference { feature_index, .. }
            | Op::BatchNormTraining { feature_index, .. }
            | Op::BatchNormGrad { feature_index, .. } => self.verify_batch_norm(*feature_index),
            Op::Rng(_) => self.verify_rng(),
            Op::RngBitGenerator(_) => self.verify_rng_bit_generator(),
            Op::RngGetAndUpdateState { .. } => self
                .expect_array_operands::<0>()
                .and_then(|_| self.check_array_result(ElementType::U64, &[2])),

            Op::Fusion {
                computation,
                aliasing,
                ..
            } => self
                .verify_call(*computation)
                .and_then(|()| self.verify_aliasing(aliasing)),
            Op::Call { computation, .. } => self.verify_call(*computation),
            Op::While {
                condition, body, ..
            } => self.verify_while(*condition, *body),
            Op::Conditional { branches } => self.verify_conditional(branches),
            Op::CustomCall(call) => self.verify_aliasing(&call.aliasing),
            Op::AsyncStart { computation } => self.verify_async_start(*computation),
            Op::AsyncUpdate | Op::AsyncDone => self.verify_async_step(),

            Op::Collective(collective) => self.verify_collective(collective),
            Op::PartitionId | Op::ReplicaId => self
                .expect_array_operands::<0>()
                .and_then(|_| self.check_array_result(ElementType::U32, &[])),
            Op::Infeed
            | Op::Outfeed
            | Op::Send(_)
            | Op::SendDone(_)
            | Op::Recv(_)
            | Op::RecvDone(_) => self.verify_transfer(),
        }
    }

    fn operand_shapes(&self) -> impl ExactSizeIterator<Item = &'a Shape> + Clone + use<'a> {
        let module = self.module;
        self.instruction
            .operands
            .iter()
            .map(move |&id| &module[id].shape)
    }

    /// Returns the operand shapes, of which there must be `N`.
    fn expect_operands<const N: usize>(&self) -> VerifyResult<[&'a Shape; N]> {
        let operands = &self.instruction.operands;
        ensure!(
            operands.len() == N,
            "it takes {N} operands, not {}",
            operands.len()
        );
        Ok(std::array::from_fn(|number| {
            &self.module[operands[number]].shape
        }))
    }

    /// The operands, which must be `N` arrays.
    fn expect_array_operands<const N: usize>(&self) -> VerifyResult<[&'a ArrayShape; N]> {
        let shapes = self.expect_operands::<N>()?;
        shapes
            .iter()
            .try_for_each(|shape| expect_array(shape).map(drop))?;
        Ok(shapes.map(|shape| shape.as_array().expect("each was just checked")))
    }

    /// Returns the operands, which must be at least `min_count` arrays.
    fn expect_variadic_arrays(&self, min_count: usize) -> VerifyResult<Vec<&'a ArrayShape>> {
        ensure!(
            self.operand_shapes().len() >= min_count,
            "it takes at least {min_count} operands, not {}",
            self.operand_shapes().len()
        );
        self.operand_shapes().map(expect_array).collect()
    }

    /// Checks that the operands are `N` arrays of the same type and dimensions, and returns the
    /// first.
    fn expect_matching_operands<const N: usize>(&self) -> VerifyResult<&'a ArrayShape> {
        let operands = self.expect_array_operands::<N>()?;
        operands
            .iter()
            .try_for_each(|other| check_compatible(operands[0], other))?;
        Ok(operands[0])
    }

    fn expect_array_result(&self) -> VerifyResult<&'a ArrayShape> {
        expect_array(&self.instruction.shape)
    }

    fn check_result(&self, inferred: &Shape) -> VerifyResult {
        ensure!(
            self.instruction.shape.is_compatible(inferred),
            "its inferred shape is {inferred}, not {}",
            self.instruction.shape
        );
        Ok(())
    }

    fn check_array_result(&self, ty: ElementType, dims: &[usize]) -> VerifyResult {
        match &self.instruction.shape {
            Shape::Array(result) if result.ty == ty && result.dims[..] == *dims => Ok(()),
            _ => self.check_result(&ArrayShape::new(ty, dims).into()),
        }
    }

    fn check_result_matches(&self, operand: &ArrayShape) -> VerifyResult {
        self.check_array_result(operand.ty, &operand.dims)
    }

    /// Checks the results against `inferred`. A single array may be bare or in a tuple; several are
    /// a tuple.
    fn check_results(&self, inferred: Vec<Shape>) -> VerifyResult {
        match (&self.instruction.shape, &inferred[..]) {
            (Shape::Array(_), [only]) => self.check_result(only),
            _ => self.check_result(&Shape::Tuple(inferred)),
        }
    }

    /// Checks `arguments` against the parameters of `callee`, and returns its result shape.
    fn check_arguments<'s>(
        &self,
        callee: ComputationId,
        arguments: impl IntoIterator<Item = &'s Shape>,
    ) -> VerifyResult<&'a Shape> {
        let callee = &self.module[callee];
        let (name, mut count) = (&callee.name, 0);
        for (number, argument) in arguments.into_iter().enumerate() {
            if let Some(parameter) = callee
                .parameters
                .get(number)
                .map(|&id| &self.module[id].shape)
            {
                ensure!(
                    parameter.is_compatible(argument),
                    "parameter {number} of `{name}` is {parameter}, but it is given {argument}"
                );
            }
            count += 1;
        }
        ensure!(
            count == callee.parameters.len(),
            "`{name}` has {} parameters, but it is given {count}",
            callee.parameters.len()
        );
        Ok(&self.module[callee.root].shape)
    }

    /// Checks the parameters and results of `callee`; a single result need not be in a tuple.
    fn check_signature(
        &self,
        callee: ComputationId,
        arguments: &[Shape],
        results: &[Shape],
    ) -> VerifyResult {
        let result = self.check_arguments(callee, arguments)?;
        let is_valid = result.elements().len() == results.len()
            && result
                .elements()
                .iter()
                .zip(results)
                .all(|(a, b)| a.is_compatible(b));
        ensure!(
            is_valid,
            "`{}` returns {result}, not {}",
            self.module[callee].name,
            crate::shape::Joined(results, ", ")
        );
        Ok(())
    }
}

fn expect_array(shape: &Shape) -> VerifyResult<&ArrayShape> {
    shape
        .as_array()
        .ok_or_else(|| format!("{shape} is not an array"))
}

fn make_array_shape(ty: ElementType, dims: &[usize]) -> Shape {
    ArrayShape::new(ty, dims).into()
}

/// A scalar of each array's type.
fn make_scalar_shapes(arrays: &[&ArrayShape]) -> Vec<Shape> {
    arrays
        .iter()
        .map(|array| make_array_shape(array.ty, &[]))
        .collect()
}

fn check_compatible(a: &ArrayShape, b: &ArrayShape) -> VerifyResult {
    ensure!(
        a.is_compatible(b),
        "{a} and {b} must have the same type and dimensions"
    );
    Ok(())
}

fn check_same_dims(arrays: &[&ArrayShape]) -> VerifyResult {
    for other in arrays {
        ensure!(
            other.dims == arrays[0].dims,
            "{} and {other} must have the same dimensions",
            arrays[0]
        );
    }
    Ok(())
}

fn check_scalar(array: &ArrayShape, ty: ElementType) -> VerifyResult {
    ensure!(
        array.rank() == 0 && array.ty == ty,
        "expected {ty}[], not {array}"
    );
    Ok(())
}

/// The size of a dimension that must exist.
fn get_dimension_size(array: &ArrayShape, dimension: usize) -> VerifyResult<usize> {
    array
        .dims
        .get(dimension)
        .copied()
        .ok_or_else(|| format!("{array} has no dimension {dimension}"))
}

/// Checks that `lists` name distinct dimensions of `array`, and returns the remaining ones in
/// order.
fn get_remaining_dimensions(array: &ArrayShape, lists: &[&[usize]]) -> VerifyResult<Dims> {
    let mut seen_mask = 0u64;
    for &dimension in lists.iter().copied().flatten() {
        get_dimension_size(array, dimension)?;
        ensure!(
            seen_mask >> dimension & 1 == 0,
            "dimension {dimension} of {array} is named twice"
        );
        seen_mask |= 1 << dimension;
    }
    Ok((0..array.rank())
        .filter(|dimension| seen_mask >> dimension & 1 == 0)
        .collect())
}

/// The sizes of dimensions that are known to exist.
fn get_sizes(array: &ArrayShape, dimensions: &[usize]) -> Dims {
    dimensions
        .iter()
        .map(|&dimension| array.dims[dimension])
        .collect()
}

fn check_count_equals_rank(description: &str, count: usize, array: &ArrayShape) -> VerifyResult {
    ensure!(
        count == array.rank(),
        "{array} needs {} {description}, not {count}",
        array.rank()
    );
    Ok(())
}
