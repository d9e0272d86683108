//! Operations that move elements.

use super::{
    InstructionVerifier, VerifyResult, check_count_equals_rank, check_same_dims, check_scalar,
    get_dimension_size, get_remaining_dimensions, get_sizes, make_array_shape, make_scalar_shapes,
};
use crate::limits::MAX_ARRAY_BYTES;
use crate::{ArrayShape, Dims, ElementType, Gather, Op, PadDim, Scatter, SliceDim};

impl InstructionVerifier<'_> {
    pub(super) fn verify_bitcast(&self) -> VerifyResult {
        let (operand, result) = (
            self.expect_matching_operands::<1>()?,
            self.expect_array_result()?,
        );
        let bits = |array: &ArrayShape| array.element_count() * array.element_bits();
        ensure!(
            bits(operand) == bits(result),
            "{operand:#} and {result:#} differ in size"
        );
        Ok(())
    }

    pub(super) fn verify_reshape(&self) -> VerifyResult {
        let (operands, result) = (self.expect_variadic_arrays(1)?, self.expect_array_result()?);
        let size_operand_count = if self.instruction.op == Op::DynamicReshape {
            result.rank()
        } else {
            0
        };
        ensure!(
            operands.len() == 1 + size_operand_count,
            "it takes {} operands, not {}",
            1 + size_operand_count,
            operands.len()
        );
        operands[1..]
            .iter()
            .try_for_each(|size| check_scalar(size, ElementType::S32))?;
        ensure!(
            operands[0].element_count() == result.element_count(),
            "{} and {result} differ in size",
            operands[0]
        );
        self.check_array_result(operands[0].ty, &result.dims)
    }

    pub(super) fn verify_broadcast(&self, dimensions: &[usize]) -> VerifyResult {
        let (operand, result) = (
            self.expect_matching_operands::<1>()?,
            self.expect_array_result()?,
        );
        get_remaining_dimensions(result, &[dimensions])?;
        ensure!(
            get_sizes(result, dimensions) == operand.dims,
            "{operand} does not fit dimensions {dimensions:?} of {result}"
        );
        self.check_array_result(operand.ty, &result.dims)
    }

    pub(super) fn verify_transpose(&self, dimensions: &[usize]) -> VerifyResult {
        let operand = self.expect_matching_operands::<1>()?;
        get_remaining_dimensions(operand, &[dimensions])?;
        check_count_equals_rank("dimensions", dimensions.len(), operand)?;
        self.check_array_result(operand.ty, &get_sizes(operand, dimensions))
    }

    pub(super) fn verify_reverse(&self, dimensions: &[usize]) -> VerifyResult {
        let operand = self.expect_matching_operands::<1>()?;
        get_remaining_dimensions(operand, &[dimensions])?;
        self.check_result_matches(operand)
    }

    pub(super) fn verify_slice(&self, slice: &[SliceDim]) -> VerifyResult {
        let operand = self.expect_matching_operands::<1>()?;
        check_count_equals_rank("ranges", slice.len(), operand)?;
        let mut dims = Dims::new();
        for (
            &SliceDim {
                start,
                limit,
                stride,
            },
            &size,
        ) in slice.iter().zip(&operand.dims)
        {
            ensure!(
                start <= limit && limit <= size && stride > 0,
                "[{start}:{limit}:{stride}] does not fit a dimension of {size}"
            );
            dims.push((limit - start).div_ceil(stride));
        }
        check_step_limits(operand, slice.iter().map(|dim| dim.stride))?;
        self.check_array_result(operand.ty, &dims)
    }

    pub(super) fn verify_dynamic_slice(&self) -> VerifyResult {
        let operands = self.expect_variadic_arrays(1)?;
        check_dynamic_window(operands[0], self.expect_array_result()?, &operands[1..])
    }

    pub(super) fn verify_dynamic_update_slice(&self) -> VerifyResult {
        let operands = self.expect_variadic_arrays(2)?;
        check_dynamic_window(operands[0], operands[1], &operands[2..])?;
        self.check_result_matches(operands[0])
    }

    pub(super) fn verify_concatenate(&self, dimension: usize) -> VerifyResult {
        let operands = self.expect_variadic_arrays(1)?;
        let first = operands[0];
        let others = get_remaining_dimensions(first, &[&[dimension]])?;
        let mut dims = first.dims.clone();
        for operand in &operands[1..] {
            let is_valid = operand.ty == first.ty
                && operand.rank() == first.rank()
                && get_sizes(operand, &others) == get_sizes(first, &others);
            ensure!(
                is_valid,
                "{first} and {operand} cannot be concatenated along dimension {dimension}"
            );
            dims[dimension] = dims[dimension].saturating_add(operand.dims[dimension]);
        }
        self.check_array_result(first.ty, &dims)
    }

    pub(super) fn verify_pad(&self, padding: &[PadDim]) -> VerifyResult {
        let [operand, value] = self.expect_array_operands()?;
        check_scalar(value, operand.ty)?;
        check_count_equals_rank("paddings", padding.len(), operand)?;
        let mut dims = Dims::new();
        for (pad, &size) in padding.iter().zip(&operand.dims) {
            let padded = compute_dilated_size(size, pad.interior + 1)? + pad.low + pad.high;
            dims.push(
                usize::try_from(padded)
                    .map_err(|_| format!("a dimension of {size} is padded to {padded}"))?,
            );
        }
        self.check_array_result(operand.ty, &dims)
    }

    pub(super) fn verify_gather(&self, gather: &Gather) -> VerifyResult {
        let ([operand, indices], result) =
            (self.expect_array_operands()?, self.expect_array_result()?);
        let indexing = IndexingDims {
            index_vector_dim: gather.index_vector_dim,
            index_map: &gather.start_index_map,
            collapsed_dims: &gather.collapsed_slice_dims,
            operand_batching: &gather.operand_batching_dims,
            indices_batching: &gather.start_indices_batching_dims,
            window_dims: &gather.offset_dims,
        };
        let operand_window_dims = indexing.check_shapes(operand, indices, result)?;
        check_count_equals_rank("slice sizes", gather.slice_sizes.len(), operand)?;
        for (dimension, (&slice, &size)) in gather.slice_sizes.iter().zip(&operand.dims).enumerate()
        {
            let is_valid = match operand_window_dims
                .iter()
                .position(|&operand_window_dims| operand_window_dims == dimension)
            {
                Some(position) => slice == result.dims[gather.offset_dims[position]],
                None => slice == 1 || slice == 0 && (size > 0 || result.element_count() == 0),
            };
            ensure!(
                is_valid && slice <= size,
                "a slice of {slice} in dimension {dimension} does not fit {operand} and {result}"
            );
        }
        self.check_array_result(operand.ty, &result.dims)
    }

    pub(super) fn verify_scatter(&self, scatter: &Scatter) -> VerifyResult {
        let all = self.expect_variadic_arrays(3)?;
        ensure!(
            all.len() % 2 == 1,
            "it takes operands, indices, and an update for each operand"
        );
        let count = all.len() / 2;
        let (operands, indices, updates) = (&all[..count], all[count], &all[count + 1..]);
        check_same_dims(operands)?;
        check_same_dims(updates)?;
        let indexing = IndexingDims {
            index_vector_dim: scatter.index_vector_dim,
            index_map: &scatter.scatter_dims_to_operand_dims,
            collapsed_dims: &scatter.inserted_window_dims,
            operand_batching: &scatter.input_batching_dims,
            indices_batching: &scatter.scatter_indices_batching_dims,
            window_dims: &scatter.update_window_dims,
        };
        let operand_window_dims = indexing.check_shapes(operands[0], indices, updates[0])?;
        for (window, size) in get_sizes(updates[0], &scatter.update_window_dims)
            .iter()
            .zip(get_sizes(operands[0], &operand_window_dims))
        {
            ensure!(
                *window <= size,
                "the windows of {} do not fit {}",
                updates[0],
                operands[0]
            );
        }
        let elements = make_scalar_shapes(operands);
        ensure!(
            make_scalar_shapes(updates) == elements,
            "each update must have its operand's type"
        );
        self.check_signature(
            scatter.to_apply,
            &[&elements[..], &elements].concat(),
            &elements,
        )?;
        self.check_results(
            operands
                .iter()
                .map(|operand| make_array_shape(operand.ty, &operand.dims))
                .collect(),
        )
    }
}

/// The dimension numbers that gather and scatter share: windows of an operand, positioned by
/// indices.
struct IndexingDims<'a> {
    index_vector_dim: usize,
    index_map: &'a [usize],
    collapsed_dims: &'a [usize],
    operand_batching: &'a [usize],
    indices_batching: &'a [usize],
    window_dims: &'a [usize],
}

impl IndexingDims<'_> {
    /// `windows` is a gather's result or a scatter's updates. Returns the dimensions of `operand`
    /// that are not collapsed or batched.
    fn check_shapes(
        &self,
        operand: &ArrayShape,
        indices: &ArrayShape,
        windows: &ArrayShape,
    ) -> VerifyResult<Dims> {
        ensure!(indices.ty.is_integer(), "{indices} cannot hold indices");
        let is_implicit = self.index_vector_dim == indices.rank();
        let length = if is_implicit {
            1
        } else {
            get_dimension_size(indices, self.index_vector_dim)?
        };
        let vector = if is_implicit {
            &[][..]
        } else {
            &[self.index_vector_dim]
        };
        ensure!(
            length == self.index_map.len(),
            "an index of {indices} has {length} components, not {}",
            self.index_map.len()
        );
        get_remaining_dimensions(operand, &[self.index_map, self.operand_batching])?;
        get_remaining_dimensions(indices, &[vector, self.indices_batching])?;
        let batches_match =
            get_sizes(operand, self.operand_batching) == get_sizes(indices, self.indices_batching);
        ensure!(
            batches_match,
            "the batching dimensions of {operand} and {indices} differ"
        );
        let operand_window_dims =
            get_remaining_dimensions(operand, &[self.collapsed_dims, self.operand_batching])?;
        let batch = get_remaining_dimensions(windows, &[self.window_dims])?;
        let windows_match =
            self.window_dims.is_sorted() && self.window_dims.len() == operand_window_dims.len();
        ensure!(
            windows_match,
            "{operand} needs {} window dimensions in ascending order",
            operand_window_dims.len()
        );
        let per_index = get_sizes(indices, &get_remaining_dimensions(indices, &[vector])?);
        ensure!(
            get_sizes(windows, &batch) == per_index,
            "{windows} does not have one window for each index of {indices}"
        );
        Ok(operand_window_dims)
    }
}

fn check_dynamic_window(
    operand: &ArrayShape,
    window: &ArrayShape,
    starts: &[&ArrayShape],
) -> VerifyResult {
    check_count_equals_rank("start indices", starts.len(), operand)?;
    for start in starts {
        ensure!(
            start.rank() == 0 && start.ty.is_integer(),
            "{start} cannot be a start index"
        );
    }
    let is_in_bounds = window.rank() == operand.rank()
        && window
            .dims
            .iter()
            .zip(&operand.dims)
            .all(|(window_size, operand_size)| window_size <= operand_size);
    ensure!(
        window.ty == operand.ty && is_in_bounds,
        "{window} does not fit in {operand}"
    );
    Ok(())
}

/// The extent of `size` elements that are `dilation` apart.
pub(super) fn compute_dilated_size(size: usize, dilation: usize) -> VerifyResult<i64> {
    let extent = size
        .saturating_sub(1)
        .saturating_mul(dilation)
        .saturating_add(size.min(1));
    ensure!(
        extent <= MAX_ARRAY_BYTES,
        "a dimension of {size} dilated by {dilation} is too large"
    );
    Ok(extent as i64)
}

/// Checks that each of `steps`, one per dimension of `array`, is a byte distance that cannot
/// overflow.
pub(super) fn check_step_limits(
    array: &ArrayShape,
    steps: impl Iterator<Item = usize>,
) -> VerifyResult {
    for (step, stride) in steps.zip(array.strides()) {
        ensure!(
            step.saturating_mul(stride) <= MAX_ARRAY_BYTES << 4,
            "a step of {step} through {array} is too large"
        );
    }
    Ok(())
}
