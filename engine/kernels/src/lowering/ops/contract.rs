//! Dots and convolutions in generated code: tiny ones, narrow ones and those of wide integers.

use thunkscope_hlo::{BinaryOp, Convolution, DotDims, ElementType};

use crate::build::{Builder, Guard, Index};
use crate::lowering::Lowering;
use crate::lowering::ops::reduce::compute_window_source;
use crate::lowering::ops::{InstructionContext, LoweringResult, to_tensors};
use crate::lowering::schedule::{Combiner, Reduction};
use crate::scalar::{Scalar, get_compute_type};
use crate::tensor::Tensor;
use crate::view::{
    compute_volume, get_memory_order, get_remaining_dims, row_major_order, select_items,
};

/// Up to this many multiplications for each batch, calling a library costs more than it saves.
const MAX_INLINE_MULTIPLICATIONS: i64 = 8192;
/// For `x Wᵀ` with so few rows and a `W` that stays in the cache, a library spends longer
/// rearranging `W` than loops take to read it once for each row.
const MAX_INLINE_ROWS: i64 = 8;
const MAX_CACHED_ELEMENTS: i64 = 1 << 18;

/// Returns the two elements to multiply at a point, and the guard under which their product is
/// included.
type FactorsFn<'a> = dyn for<'b> Fn(&'b Builder, &[Index]) -> ([Scalar<'b>; 2], Guard<'b>) + 'a;

/// A term from a group's index in the group sizes, and the whole point.
type GroupTermFn<'a> = dyn for<'b> Fn(&'b Builder, &[Index], &[Index]) -> Scalar<'b> + 'a;

/// Maps each dimension of a dot's operands to a coordinate of the iteration point.
struct CoordinateMap {
    lhs: Vec<usize>,
    rhs: Vec<usize>,
}

impl CoordinateMap {
    /// A point has `leading` coordinates, then the batch, the left and right free and the
    /// contracted ones. `skipped` is a dimension of the right operand that is none of these.
    fn new(dims: &DotDims, inputs: &[Tensor], leading: usize, skipped: Option<usize>) -> Self {
        let (mut lhs, mut rhs) = (vec![0; inputs[0].rank()], vec![0; inputs[1].rank()]);
        let lhs_free = get_remaining_dims(
            lhs.len(),
            &[&dims.lhs_batch[..], &dims.lhs_contracting].concat(),
        );
        let rhs_free = get_remaining_dims(
            rhs.len(),
            &[
                &dims.rhs_batch[..],
                &dims.rhs_contracting,
                skipped.as_slice(),
            ]
            .concat(),
        );
        let assign = |coordinate_map: &mut [usize], dimensions: &[usize], first: usize| {
            dimensions
                .iter()
                .zip(first..)
                .for_each(|(&dimension, coordinate)| coordinate_map[dimension] = coordinate);
            first + dimensions.len()
        };
        assign(&mut rhs, &dims.rhs_batch, leading);
        let next = assign(&mut lhs, &dims.lhs_batch, leading);
        let next = assign(&mut lhs, &lhs_free, next);
        let next = assign(&mut rhs, &rhs_free, next);
        assign(&mut lhs, &dims.lhs_contracting, next);
        assign(&mut rhs, &dims.rhs_contracting, next);
        Self { lhs, rhs }
    }
}

impl Lowering<'_> {
    /// Each result is the sum of the products of its `factors` over the dimensions of
    /// `reduced_sizes`.
    fn sum_products(
        &mut self,
        context: InstructionContext<'_>,
        reduced_sizes: &[i64],
        factors: &FactorsFn<'_>,
    ) -> LoweringResult {
        let results = self.get_destinations(context);
        let ty = get_compute_type(context.result_type());
        let zero = [Tensor::splat(
            context.result_type(),
            &context.result_sizes(),
            0.0,
        )];
        self.emit_reduction(&Reduction {
            results: &results,
            reduced_sizes,
            terms: &|b, point| {
                let ([x, y], guard) = factors(b, point);
                (
                    vec![x.convert(ty).binary(BinaryOp::Multiply, y.convert(ty))],
                    guard,
                )
            },
            combiner: &Combiner::Unordered(vec![BinaryOp::Add]),
            initial: &zero,
        });
        Ok(to_tensors(results))
    }

    /// Returns the operands of a product, materializing the costly ones, since each element is read
    /// many times.
    fn prepare_factors(&mut self, inputs: &[Tensor]) -> [Tensor; 2] {
        [0, 1].map(|side| match self.is_costly(&inputs[side]) {
            true => self.materialize(&inputs[side]),
            false => inputs[side].clone(),
        })
    }

    pub(super) fn lower_dot(
        &mut self,
        context: InstructionContext<'_>,
        dims: &DotDims,
    ) -> LoweringResult {
        let free = |input: &Tensor, batch: &[usize], contracting_dims: &[usize]| {
            compute_volume(&select_items(
                &input.sizes,
                &get_remaining_dims(input.rank(), &[batch, contracting_dims].concat()),
            ))
        };
        let row_count = free(&context.inputs[0], &dims.lhs_batch, &dims.lhs_contracting);
        let column_count = free(&context.inputs[1], &dims.rhs_batch, &dims.rhs_contracting);
        let problem_sizes = [
            row_count,
            column_count,
            compute_volume(&select_items(
                &context.inputs[0].sizes,
                &dims.lhs_contracting,
            )),
        ];
        let is_along_depth = context.inputs[1]
            .view
            .as_ref()
            .is_some_and(|view| dims.rhs_contracting.iter().any(|&d| view.strides[d] == 1));
        let is_few_vectors = row_count < column_count
            && row_count <= MAX_INLINE_ROWS
            && is_along_depth
            && compute_volume(&problem_sizes[1..]) <= MAX_CACHED_ELEMENTS;
        // With a size of 1 the product is memory-bound, and plain loops are as fast.
        if compute_volume(&problem_sizes) > MAX_INLINE_MULTIPLICATIONS
            && !problem_sizes.contains(&1)
            && !is_few_vectors
            && let Some(results) = self.lower_library_call(context)?
        {
            return Ok(results);
        }
        self.lower_dot_to_loops(context, dims, context.inputs)
    }

    /// Copies `input` if that makes it contiguous along the result's minor dimension and it is read
    /// often enough to amortize the copy.
    fn make_contiguous(
        &mut self,
        context: InstructionContext<'_>,
        input: Tensor,
        coordinate_map: &[usize],
    ) -> Tensor {
        let sizes = context.result_sizes();
        let minor = get_memory_order(context.instruction.array())
            .into_iter()
            .rfind(|&d| sizes[d] > 1);
        let read_count = compute_volume(&select_items(
            &sizes,
            &get_remaining_dims(sizes.len(), coordinate_map),
        ));
        match (
            coordinate_map
                .iter()
                .position(|&coordinate| Some(coordinate) == minor),
            &input.view,
        ) {
            (Some(contiguous_dim), Some(view))
                if view.strides[contiguous_dim] != 1
                    && input.sizes[contiguous_dim].min(read_count) >= 8 =>
            {
                self.copy_to_scratch(
                    &input,
                    &[
                        get_remaining_dims(input.rank(), &[contiguous_dim]),
                        vec![contiguous_dim],
                    ]
                    .concat(),
                )
            }
            _ => input,
        }
    }

    fn lower_dot_to_loops(
        &mut self,
        context: InstructionContext<'_>,
        dims: &DotDims,
        inputs: &[Tensor],
    ) -> LoweringResult {
        let coordinate_map = CoordinateMap::new(dims, inputs, 0, None);
        let [lhs, rhs] = self.prepare_factors(inputs);
        let lhs = self.make_contiguous(context, lhs, &coordinate_map.lhs);
        let rhs = self.make_contiguous(context, rhs, &coordinate_map.rhs);
        self.sum_products(
            context,
            &select_items(&lhs.sizes, &dims.lhs_contracting),
            &|b, point| {
                (
                    [
                        lhs.emit_element(b, &select_items(point, &coordinate_map.lhs), None),
                        rhs.emit_element(b, &select_items(point, &coordinate_map.rhs), None),
                    ],
                    None,
                )
            },
        )
    }

    /// Each operand is first multiplied by its scales, of which one covers a block of elements.
    pub(super) fn lower_scaled_dot(
        &mut self,
        context: InstructionContext<'_>,
        dims: &DotDims,
    ) -> LoweringResult {
        let mut scaled = Vec::new();
        for (input, scales) in context.inputs.iter().zip(&context.inputs[2..]) {
            let blocks: Vec<_> = input
                .sizes
                .iter()
                .zip(&scales.sizes)
                .map(|(&size, &count)| (size / count.max(1)).max(1))
                .collect();
            let covered = blocks
                .iter()
                .zip(&scales.sizes)
                .map(|(block, count)| block * count);
            if scales.rank() > 0 && !covered.eq(input.sizes.iter().copied()) {
                return Err(context.make_error("has scales that do not divide its operand"));
            }
            let scales = scales.reindex(&input.sizes, move |b, point| {
                point
                    .iter()
                    .zip(&blocks)
                    .map(|(position, &block)| b.div_rem(position, block).0)
                    .collect()
            });
            let converted = [input, &scales].map(|tensor| tensor.convert(ElementType::F32));
            scaled.push(Tensor::zip(ElementType::F32, &converted, |_, x| {
                x[0].binary(BinaryOp::Multiply, x[1])
            }));
        }
        self.lower_dot_to_loops(context, dims, &scaled)
    }

    /// A dot whose left operand is divided into consecutive groups along one dimension.
    pub(super) fn lower_ragged_dot(
        &mut self,
        context: InstructionContext<'_>,
        dims: &DotDims,
        ragged_dim: usize,
        rhs_group: Option<usize>,
    ) -> LoweringResult {
        if dims.lhs_batch.contains(&ragged_dim) {
            return self.lower_dot_to_loops(context, dims, context.inputs);
        }
        let [lhs, rhs] = self.prepare_factors(context.inputs);
        let is_contracted = dims.lhs_contracting.contains(&ragged_dim);
        let coordinate_map =
            CoordinateMap::new(dims, context.inputs, usize::from(is_contracted), rhs_group);
        let groups = self.compute_group_ids(&context.inputs[2], lhs.sizes[ragged_dim]);
        let (leading, count) = (
            groups.rank() - 1,
            context.inputs[2].sizes[groups.rank() - 1],
        );
        // The groups may differ between batches, and along earlier dimensions of the same kind.
        let same_kind_dims = match is_contracted {
            true => dims.lhs_contracting.to_vec(),
            false => get_remaining_dims(
                lhs.rank(),
                &[&dims.lhs_batch[..], &dims.lhs_contracting].concat(),
            ),
        };
        let prefix = dims
            .lhs_batch
            .iter()
            .copied()
            .chain(same_kind_dims.into_iter().take_while(|&d| d != ragged_dim));
        let prefix: Vec<_> = prefix.take(leading).chain([ragged_dim]).collect();
        let fits_rhs = rhs_group.map_or(is_contracted, |d| !is_contracted && rhs.sizes[d] == count);
        if select_items(&lhs.sizes, &prefix) != groups.sizes || !fits_rhs {
            return Err(context.make_error("has group sizes that do not fit its operands"));
        }
        self.sum_products(
            context,
            &select_items(&lhs.sizes, &dims.lhs_contracting),
            &|b, point| {
                let (left, mut right) = (
                    select_items(point, &coordinate_map.lhs),
                    select_items(point, &coordinate_map.rhs),
                );
                let group = groups.emit_element(b, &select_items(&left, &prefix), None);
                let is_in_group = match rhs_group {
                    Some(dimension) => {
                        right[dimension] = group.to_clamped_index(count - 1);
                        group.value.lt(count)
                    }
                    None => group.to_signed_index().eq(b.emit_index(&point[0])),
                };
                (
                    [
                        lhs.emit_element(b, &left, None),
                        rhs.emit_element(b, &right, None),
                    ],
                    Some(is_in_group),
                )
            },
        )
    }

    /// For each of `length` indices, returns its group, or the group count if it is past all
    /// groups.
    fn compute_group_ids(&mut self, sizes: &Tensor, length: i64) -> Tensor {
        let (last, sizes) = (sizes.rank() - 1, sizes.convert(ElementType::S64));
        let (count, sum) = (sizes.sizes[last], Combiner::Unordered(vec![BinaryOp::Add]));
        let mut sum_over_groups = |extent: i64, term: &GroupTermFn<'_>| {
            let shape = [&sizes.sizes[..last], &[extent]].concat();
            let results =
                [self.allocate_dense(ElementType::S64, &shape, &row_major_order(shape.len()))];
            self.emit_reduction(&Reduction {
                results: &results,
                reduced_sizes: &[count],
                terms: &|b, point| {
                    (
                        vec![term(
                            b,
                            &[&point[..last], &point[last + 1..]].concat(),
                            point,
                        )],
                        None,
                    )
                },
                combiner: &sum,
                initial: &[Tensor::splat(ElementType::S64, &shape, 0.0)],
            });
            Tensor::from_view(results[0].clone())
        };
        let ends = sum_over_groups(count, &|b, group, point| {
            let is_later = b
                .emit_index(&point[last + 1])
                .gt(b.emit_index(&point[last]));
            sizes
                .emit_element(b, group, None)
                .replace_if(is_later, Scalar::zero(b, ElementType::S64))
        });
        let groups = sum_over_groups(length, &|b, group, point| {
            let position = Scalar::from_index(b, ElementType::S64, &point[last]);
            Scalar::from_pred(ends.emit_element(b, group, None).value.le(position.value))
        });
        groups.convert(ElementType::S32)
    }

    pub(super) fn lower_convolution(
        &mut self,
        context: InstructionContext<'_>,
        convolution: &Convolution,
    ) -> LoweringResult {
        if let Some(results) = self.lower_library_call(context)? {
            return Ok(results);
        }
        let (Convolution { window, dims, .. }, sizes) = (convolution, context.result_sizes());
        let [lhs, rhs] = self.prepare_factors(context.inputs);
        let spatial = select_items(&lhs.sizes, &dims.input_spatial);
        let features = rhs.sizes[dims.kernel_input_feature];
        let reduced_sizes = [
            select_items(&rhs.sizes, &dims.kernel_spatial),
            vec![features],
        ]
        .concat();
        self.sum_products(context, &reduced_sizes, &|b, point| {
            let (offsets, feature) = (
                &point[sizes.len()..point.len() - 1],
                &point[point.len() - 1],
            );
            let output = &point[dims.output_feature];
            let group = |groups: usize| {
                b.div_rem(output, sizes[dims.output_feature] / groups as i64)
                    .0
            };
            let (coordinates, is_present) = compute_window_source(
                b,
                window,
                &spatial,
                &select_items(point, &dims.output_spatial),
                offsets,
            );

            let (mut left, mut right) =
                (vec![Index::ZERO; lhs.rank()], vec![Index::ZERO; rhs.rank()]);
            left[dims.input_batch] = point[dims.output_batch].clone().add_scaled(
                &group(convolution.batch_group_count),
                sizes[dims.output_batch],
            );
            left[dims.input_feature] = feature
                .clone()
                .add_scaled(&group(convolution.feature_group_count), features);
            right[dims.kernel_output_feature] = output.clone();
            right[dims.kernel_input_feature] = feature.clone();
            for (d, (coordinate, offset)) in coordinates.into_iter().zip(offsets).enumerate() {
                left[dims.input_spatial[d]] = coordinate;
                right[dims.kernel_spatial[d]] = match window[d].reversed {
                    true => offset * -1 + (reduced_sizes[d] - 1),
                    false => offset.clone(),
                };
            }
            (
                [
                    lhs.emit_element(b, &left, is_present),
                    rhs.emit_element(b, &right, None),
                ],
                is_present,
            )
        })
    }
}
