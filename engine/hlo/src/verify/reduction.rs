//! Operations that apply a computation across elements.

use super::indexing::{check_step_limits, compute_dilated_size};
use super::{
    InstructionVerifier, VerifyResult, check_compatible, check_count_equals_rank, check_same_dims,
    check_scalar, expect_array, get_dimension_size, get_remaining_dimensions, get_sizes,
    make_array_shape, make_scalar_shapes,
};
use crate::{ArrayShape, ComputationId, Dims, ElementType, Scan, Shape, WindowDim};

impl InstructionVerifier<'_> {
    /// Checks the inputs, initial values and reducer. `infer_dims` maps an input to the result
    /// dimensions.
    fn check_reduction(
        &self,
        to_apply: ComputationId,
        infer_dims: impl FnOnce(&ArrayShape) -> VerifyResult<Dims>,
    ) -> VerifyResult {
        let operands = self.expect_variadic_arrays(2)?;
        ensure!(
            operands.len() % 2 == 0,
            "it takes an initial value for each input"
        );
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        check_same_dims(inputs)?;
        inputs
            .iter()
            .zip(initial)
            .try_for_each(|(input, initial)| check_scalar(initial, input.ty))?;
        self.check_signature(
            to_apply,
            &make_scalar_shapes(&operands),
            &make_scalar_shapes(inputs),
        )?;
        let dims = infer_dims(inputs[0])?;
        self.check_results(
            inputs
                .iter()
                .map(|input| make_array_shape(input.ty, &dims))
                .collect(),
        )
    }

    pub(super) fn verify_reduce(
        &self,
        dimensions: &[usize],
        to_apply: ComputationId,
    ) -> VerifyResult {
        self.check_reduction(to_apply, |input| {
            Ok(get_sizes(
                input,
                &get_remaining_dimensions(input, &[dimensions])?,
            ))
        })
    }

    pub(super) fn verify_reduce_window(
        &self,
        window: &[WindowDim],
        to_apply: ComputationId,
    ) -> VerifyResult {
        self.check_reduction(to_apply, |input| infer_windowed_dims(input, window))
    }

    pub(super) fn verify_select_and_scatter(
        &self,
        window: &[WindowDim],
        select: ComputationId,
        scatter: ComputationId,
    ) -> VerifyResult {
        let [operand, source, initial] = self.expect_array_operands()?;
        check_scalar(initial, operand.ty)?;
        check_compatible(
            source,
            &ArrayShape::new(operand.ty, &infer_windowed_dims(operand, window)?),
        )?;
        let pair = make_scalar_shapes(&[operand, operand]);
        self.check_signature(select, &pair, &[make_array_shape(ElementType::Pred, &[])])?;
        self.check_signature(scatter, &pair, &pair[..1])?;
        self.check_result_matches(operand)
    }

    pub(super) fn verify_scan(&self, scan: &Scan) -> VerifyResult {
        let operands = self.expect_variadic_arrays(scan.num_carries + 1)?;
        let results = self
            .instruction
            .shape
            .elements()
            .iter()
            .map(expect_array)
            .collect::<VerifyResult<Vec<_>>>()?;
        ensure!(
            results.len() >= scan.num_carries,
            "it must return {} carries",
            scan.num_carries
        );
        let (inputs, initial) = operands.split_at(operands.len() - scan.num_carries);
        let (outputs, last) = results.split_at(results.len() - scan.num_carries);
        initial
            .iter()
            .zip(last)
            .try_for_each(|(initial, last)| check_compatible(initial, last))?;
        let length = get_dimension_size(inputs[0], scan.dimension)?;
        let step = |scanned: &[&ArrayShape]| -> VerifyResult<Vec<Shape>> {
            let slices = scanned.iter().map(|scanned_array| {
                ensure!(
                    get_dimension_size(scanned_array, scan.dimension)? == length,
                    "{scanned_array} does not have {length} steps"
                );
                Ok(make_array_shape(
                    scanned_array.ty,
                    &get_sizes(
                        scanned_array,
                        &get_remaining_dimensions(scanned_array, &[&[scan.dimension]])?,
                    ),
                ))
            });
            slices
                .chain(
                    initial
                        .iter()
                        .map(|carry| Ok(make_array_shape(carry.ty, &carry.dims))),
                )
                .collect()
        };
        self.check_signature(scan.to_apply, &step(inputs)?, &step(outputs)?)
    }

    pub(super) fn verify_sort(&self, dimension: usize, comparator: ComputationId) -> VerifyResult {
        let operands = self.expect_variadic_arrays(1)?;
        check_same_dims(&operands)?;
        get_dimension_size(operands[0], dimension)?;
        let pairs: Vec<_> = operands
            .iter()
            .flat_map(|&operand| [operand, operand])
            .collect();
        self.check_signature(
            comparator,
            &make_scalar_shapes(&pairs),
            &[make_array_shape(ElementType::Pred, &[])],
        )?;
        self.check_results(self.operand_shapes().cloned().collect())
    }

    pub(super) fn verify_top_k(&self, k: usize) -> VerifyResult {
        let operand = self.expect_matching_operands::<1>()?;
        let mut dims = operand.dims.clone();
        ensure!(
            dims.pop().is_some_and(|last| k <= last),
            "the rows of {operand} do not have {k} elements"
        );
        dims.push(k);
        self.check_results(vec![
            make_array_shape(operand.ty, &dims),
            make_array_shape(ElementType::S32, &dims),
        ])
    }
}

/// Returns the number of window positions along a dimension of `size` elements.
pub(super) fn count_windows(size: usize, window: &WindowDim) -> VerifyResult<usize> {
    ensure!(
        window
            .stride
            .min(window.base_dilation)
            .min(window.window_dilation)
            > 0,
        "strides and dilations must be at least 1"
    );
    let padded =
        compute_dilated_size(size, window.base_dilation)? + window.pad_low + window.pad_high;
    let max_start =
        usize::try_from(padded - compute_dilated_size(window.size, window.window_dilation)?);
    Ok(max_start.map_or(0, |max_start| max_start / window.stride + 1))
}

/// Returns the largest distance along a dimension from one window index or window position to the
/// next.
pub(super) fn get_max_window_step(window: &WindowDim) -> usize {
    window
        .stride
        .max(window.window_dilation)
        .max(window.pad_low.unsigned_abs() as usize)
}

fn infer_windowed_dims(input: &ArrayShape, window: &[WindowDim]) -> VerifyResult<Dims> {
    check_count_equals_rank("window dimensions", window.len(), input)?;
    let extent: Dims = window.iter().map(|dim| dim.size).collect();
    ensure!(!extent.contains(&0), "a window cannot be empty");
    ArrayShape::new(input.ty, &extent).validate()?;
    check_step_limits(input, window.iter().map(get_max_window_step))?;
    input
        .dims
        .iter()
        .zip(window)
        .map(|(&size, dim)| count_windows(size, dim))
        .collect()
}
