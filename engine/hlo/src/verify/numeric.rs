//! Products, transforms, factorisations and random numbers.

use super::indexing::check_step_limits;
use super::reduction::{count_windows, get_max_window_step};
use super::{
    InstructionVerifier, VerifyResult, check_compatible, check_scalar, expect_array,
    get_dimension_size, get_remaining_dimensions, get_sizes, make_array_shape,
};
use crate::{ArrayShape, Convolution, Dims, DotDims, ElementType, FftType, Op, TriangularSolve};

/// Infers a dot's result dimensions. `rhs_unused` lists the dimensions of `rhs` that are neither
/// contracted nor in the result.
fn infer_dot_dims(
    lhs: &ArrayShape,
    rhs: &ArrayShape,
    dims: &DotDims,
    rhs_unused: &[usize],
) -> VerifyResult<Dims> {
    let lhs_free = get_remaining_dimensions(lhs, &[&dims.lhs_batch, &dims.lhs_contracting])?;
    let rhs_free =
        get_remaining_dimensions(rhs, &[&dims.rhs_batch, &dims.rhs_contracting, rhs_unused])?;
    let batch = get_sizes(lhs, &dims.lhs_batch);
    ensure!(
        batch == get_sizes(rhs, &dims.rhs_batch),
        "the batch dimensions of {lhs} and {rhs} differ"
    );
    let contracting_dims_match =
        get_sizes(lhs, &dims.lhs_contracting) == get_sizes(rhs, &dims.rhs_contracting);
    ensure!(
        contracting_dims_match,
        "the contracting dimensions of {lhs} and {rhs} differ"
    );
    Ok(
        [batch, get_sizes(lhs, &lhs_free), get_sizes(rhs, &rhs_free)]
            .into_iter()
            .flatten()
            .collect(),
    )
}

/// The order of the square matrices in the last two dimensions.
fn get_square_matrix_order(matrices: &ArrayShape) -> VerifyResult<usize> {
    match matrices.dims[..] {
        [.., rows, columns] if rows == columns && matrices.ty.component_type().is_float() => {
            Ok(rows)
        }
        _ => Err(format!(
            "{matrices} does not hold square matrices of floats"
        )),
    }
}

impl InstructionVerifier<'_> {
    pub(super) fn verify_dot(
        &self,
        lhs: &ArrayShape,
        rhs: &ArrayShape,
        dims: &DotDims,
    ) -> VerifyResult {
        self.check_array_result(
            self.expect_array_result()?.ty,
            &infer_dot_dims(lhs, rhs, dims, &[])?,
        )
    }

    pub(super) fn verify_ragged_dot(
        &self,
        dims: &DotDims,
        ragged_dim: usize,
        group_dim: Option<usize>,
    ) -> VerifyResult {
        let [lhs, rhs, group_sizes] = self.expect_array_operands()?;
        get_dimension_size(lhs, ragged_dim)?;
        let mut result = infer_dot_dims(lhs, rhs, dims, group_dim.as_slice())?;
        let Some(&group_count) = group_sizes
            .dims
            .last()
            .filter(|_| group_sizes.ty.is_integer())
        else {
            return Err(format!("{group_sizes} cannot hold the sizes of groups"));
        };
        let is_free =
            !dims.lhs_contracting.contains(&ragged_dim) && !dims.lhs_batch.contains(&ragged_dim);
        ensure!(
            group_dim.map(|dim| rhs.dims[dim]) == is_free.then_some(group_count),
            "{rhs} does not fit {group_count} groups"
        );
        if dims.lhs_contracting.contains(&ragged_dim) {
            result.insert(0, group_count);
        }
        self.check_array_result(self.expect_array_result()?.ty, &result)
    }

    pub(super) fn verify_convolution(&self, convolution: &Convolution) -> VerifyResult {
        let [input, kernel] = self.expect_array_operands()?;
        let Convolution {
            window,
            dims,
            feature_group_count,
            batch_group_count,
        } = convolution;
        let rank = dims.input_spatial.len() + 2;
        ensure!(
            [input.rank(), kernel.rank(), window.len() + 2] == [rank; 3],
            "{input}, {kernel}, the window and the labels differ in rank"
        );
        let (batch, features) = (input.dims[dims.input_batch], input.dims[dims.input_feature]);
        let outputs = kernel.dims[dims.kernel_output_feature];
        let (feature_groups, batch_groups) = (*feature_group_count, *batch_group_count);
        ensure!(
            feature_groups.min(batch_groups) == 1,
            "one group count must be 1, and the other at least 1"
        );
        let groups_fit = kernel.dims[dims.kernel_input_feature].checked_mul(feature_groups)
            == Some(features)
            && outputs % (feature_groups * batch_groups) == 0
            && batch % batch_groups == 0;
        ensure!(
            groups_fit,
            "{input} and {kernel} do not fit {feature_groups} feature groups and {batch_groups} batch groups"
        );
        let (mut result, mut steps): (Dims, Dims) =
            (smallvec::from_elem(0, rank), smallvec::from_elem(0, rank));
        result[dims.output_batch] = batch / batch_groups;
        result[dims.output_feature] = outputs;
        for (spatial, window) in window.iter().enumerate() {
            ensure!(
                window.size == kernel.dims[dims.kernel_spatial[spatial]],
                "the window's size is not that of {kernel}"
            );
            result[dims.output_spatial[spatial]] =
                count_windows(input.dims[dims.input_spatial[spatial]], window)?;
            steps[dims.input_spatial[spatial]] = get_max_window_step(window);
        }
        check_step_limits(input, steps.into_iter())?;
        self.check_array_result(self.expect_array_result()?.ty, &result)
    }

    pub(super) fn verify_fft(&self, fft_type: FftType, lengths: &[usize]) -> VerifyResult {
        let operand = self.expect_matching_operands::<1>()?;
        ensure!(
            (1..=operand.rank().min(3)).contains(&lengths.len()),
            "{operand} cannot be transformed in {} dimensions",
            lengths.len()
        );
        let real = operand.ty.component_type();
        let complex = if real == ElementType::F64 {
            ElementType::C128
        } else {
            ElementType::C64
        };
        let full = [&operand.dims[..operand.rank() - lengths.len()], lengths].concat();
        let mut half = full.clone();
        if let Some(last @ 1..) = half.last_mut() {
            *last = *last / 2 + 1;
        }
        let (from, to) = match fft_type {
            FftType::Fft | FftType::Ifft => ((complex, &full), (complex, &full)),
            FftType::Rfft => ((complex.component_type(), &full), (complex, &half)),
            FftType::Irfft => ((complex, &half), (real, &full)),
        };
        check_compatible(operand, &ArrayShape::new(from.0, from.1))?;
        self.check_array_result(to.0, to.1)
    }

    pub(super) fn verify_cholesky(&self) -> VerifyResult {
        let operand = self.expect_matching_operands::<1>()?;
        get_square_matrix_order(operand).and_then(|_| self.check_result_matches(operand))
    }

    pub(super) fn verify_triangular_solve(&self, solve: &TriangularSolve) -> VerifyResult {
        let [a, b] = self.expect_array_operands()?;
        let (order, batch) = (get_square_matrix_order(a)?, a.rank() - 2);
        let is_valid = a.ty == b.ty
            && a.rank() == b.rank()
            && a.dims[..batch] == b.dims[..batch]
            && b.dims[batch + usize::from(!solve.left_side)] == order;
        ensure!(is_valid, "{a} and {b} do not form a system of equations");
        self.check_result_matches(b)
    }

    pub(super) fn verify_batch_norm(&self, feature_index: usize) -> VerifyResult {
        let operands = self.expect_variadic_arrays(1)?;
        let operand_shape = make_array_shape(operands[0].ty, &operands[0].dims);
        let feature_shape = make_array_shape(
            operands[0].ty,
            &[get_dimension_size(operands[0], feature_index)?],
        );
        let (expected_shapes, result_count) = match self.instruction.op {
            Op::BatchNormInference { .. } => (
                vec![
                    &operand_shape,
                    &feature_shape,
                    &feature_shape,
                    &feature_shape,
                    &feature_shape,
                ],
                1,
            ),
            Op::BatchNormTraining { .. } => {
                (vec![&operand_shape, &feature_shape, &feature_shape], 3)
            }
            _ => (
                vec![
                    &operand_shape,
                    &feature_shape,
                    &feature_shape,
                    &feature_shape,
                    &operand_shape,
                ],
                3,
            ),
        };
        ensure!(
            operands.len() == expected_shapes.len(),
            "it takes {} operands, not {}",
            expected_shapes.len(),
            operands.len()
        );
        operands
            .iter()
            .zip(expected_shapes)
            .try_for_each(|(operand, shape)| check_compatible(operand, expect_array(shape)?))?;
        self.check_results(
            [operand_shape, feature_shape.clone(), feature_shape][..result_count].to_vec(),
        )
    }

    pub(super) fn verify_rng(&self) -> VerifyResult {
        let ty = self.expect_array_result()?.ty;
        self.expect_array_operands::<2>()?
            .iter()
            .try_for_each(|bound| check_scalar(bound, ty))
    }

    pub(super) fn verify_rng_bit_generator(&self) -> VerifyResult {
        let state = self.expect_matching_operands::<1>()?;
        ensure!(
            state.rank() == 1 && state.ty.is_integer(),
            "{state} cannot be a generator's state"
        );
        // XLA also allows the bits alone, with no new state.
        match self.instruction.shape.elements() {
            [bits] => expect_array(bits).map(drop),
            [next, bits] => {
                expect_array(bits).and_then(|_| check_compatible(state, expect_array(next)?))
            }
            _ => Err("it must return a state and bits".into()),
        }
    }
}
