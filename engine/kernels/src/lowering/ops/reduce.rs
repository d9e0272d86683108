//! Reductions over dimensions and over windows.

use thunkscope_hlo::{ComputationId, WindowDim};

use crate::Target;
use crate::build::{Builder, Guard, Index};
use crate::lowering::Lowering;
use crate::lowering::ops::scan::ScanAxis;
use crate::lowering::ops::shape::{concatenate, undilate};
use crate::lowering::ops::{InstructionContext, LoweringResult, to_tensors};
use crate::lowering::schedule::{Combiner, Reduction};
use crate::tensor::{Tensor, emit_elements};
use crate::view::{
    StridedView, compute_volume, get_remaining_dims, invert_permutation, row_major_order,
    select_items,
};

/// How many lanes share a long reduction that must keep its order, such as an argmax.
const CPU_RUN_COUNT: i64 = 32;
/// This many results saturate a GPU at one thread each.
const GPU_SATURATING_THREADS: i64 = 1 << 14;

/// Returns the input coordinates at `offsets` in the window of `result`, and a guard that is false
/// for padding and dilation holes.
pub(super) fn compute_window_source<'b>(
    b: &'b Builder,
    window: &[WindowDim],
    sizes: &[i64],
    result: &[Index],
    offsets: &[Index],
) -> (Vec<Index>, Guard<'b>) {
    let (mut coordinates, mut is_present) = (Vec::new(), None);
    for (d, dimension) in window.iter().enumerate() {
        let position = (&result[d] * dimension.stride as i64)
            .add_scaled(&offsets[d], dimension.window_dilation as i64);
        let coordinate;
        (coordinate, is_present) = undilate(
            b,
            &(position + -dimension.pad_low),
            sizes[d],
            dimension.base_dilation,
            is_present,
        );
        coordinates.push(coordinate);
    }
    (coordinates, is_present)
}

fn broadcast_scalars(scalars: &[Tensor], result: &StridedView) -> Vec<Tensor> {
    scalars
        .iter()
        .map(|scalar| scalar.broadcast(&result.sizes, &[]))
        .collect()
}

impl Lowering<'_> {
    pub(super) fn lower_reduce(
        &mut self,
        context: InstructionContext<'_>,
        dimensions: &[usize],
        to_apply: ComputationId,
    ) -> LoweringResult {
        let combiner = self.lower_combiner(to_apply)?;
        let results = self.get_destinations(context);
        let (inputs, initial) = context.inputs.split_at(results.len());
        let initial = broadcast_scalars(initial, &results[0]);
        let result_count = initial[0].element_count();
        let term_count = inputs[0].element_count() / result_count.max(1);
        let (min_parallel_results, run_count) = match self.target {
            Target::Cpu => (8, CPU_RUN_COUNT),
            Target::Gpu => (GPU_SATURATING_THREADS, term_count.isqrt()),
        };
        if matches!(combiner, Combiner::Ordered(_))
            && (1..min_parallel_results).contains(&result_count)
            && term_count >= 16 * CPU_RUN_COUNT
        {
            let partials = self.reduce_runs(inputs, dimensions, &combiner, run_count);
            self.reduce_into(
                &results,
                &partials,
                &[initial[0].rank()],
                &combiner,
                &initial,
            );
        } else {
            self.reduce_into(&results, inputs, dimensions, &combiner, &initial);
        }
        Ok(to_tensors(results))
    }

    /// Reduces `run_count` consecutive runs of the terms in parallel, which only requires an
    /// associative `combiner`. The run totals and the remaining terms form the last dimension.
    fn reduce_runs(
        &mut self,
        inputs: &[Tensor],
        dimensions: &[usize],
        combiner: &Combiner,
        run_count: i64,
    ) -> Vec<Tensor> {
        let kept_dims = get_remaining_dims(inputs[0].rank(), dimensions);
        let order = [
            &kept_dims[..],
            &get_remaining_dims(inputs[0].rank(), &kept_dims),
        ]
        .concat();
        let (sizes, last) = (select_items(&inputs[0].sizes, &kept_dims), kept_dims.len());
        let term_count = inputs[0].element_count() / compute_volume(&sizes);
        // With an odd length the runs do not compete for the same cache sets.
        let length = (term_count / run_count - 1) | 1;
        let append_sizes = |more: &[i64]| [&sizes, more].concat();
        let (mut totals, mut firsts, mut rests, mut partials) = (vec![], vec![], vec![], vec![]);
        for input in inputs {
            let row = input
                .transpose(&order)
                .reshape(&append_sizes(&[term_count]));
            let runs = row
                .slice_dim(last, 0, run_count * length)
                .reshape(&append_sizes(&[run_count, length]));
            let total = self.allocate_dense(
                input.ty,
                &append_sizes(&[run_count]),
                &row_major_order(last + 1),
            );
            let remainder = row.slice_dim(last, run_count * length, term_count);
            partials.push(concatenate(
                &[Tensor::from_view(total.clone()), remainder],
                last,
            ));
            firsts.push(runs.slice_dim(last + 1, 0, 1).reshape(&total.sizes));
            rests.push(runs.slice_dim(last + 1, 1, length));
            totals.push(total);
        }
        self.reduce_into(&totals, &rests, &[last + 1], combiner, &firsts);
        partials
    }

    /// `initial` has the results' sizes.
    pub(super) fn reduce_into(
        &mut self,
        results: &[StridedView],
        inputs: &[Tensor],
        dimensions: &[usize],
        combiner: &Combiner,
        initial: &[Tensor],
    ) {
        let kept_dims = get_remaining_dims(inputs[0].rank(), dimensions);
        let reduced_dims = get_remaining_dims(inputs[0].rank(), &kept_dims);
        let order = invert_permutation(&[&kept_dims[..], &reduced_dims].concat());
        self.emit_reduction(&Reduction {
            results,
            reduced_sizes: &select_items(&inputs[0].sizes, &reduced_dims),
            terms: &|b, point| {
                (
                    emit_elements(inputs, b, &select_items(point, &order), None),
                    None,
                )
            },
            combiner,
            initial,
        });
    }

    pub(super) fn lower_reduce_window(
        &mut self,
        context: InstructionContext<'_>,
        window: &[WindowDim],
        to_apply: ComputationId,
    ) -> LoweringResult {
        if let Some(axis) = ScanAxis::from_window(window, &context.inputs[0].sizes) {
            return self.lower_cumulative_reduction(context, axis, to_apply);
        }
        let combiner = self.lower_combiner(to_apply)?;
        let results = self.get_destinations(context);
        let (inputs, initial) = context.inputs.split_at(results.len());
        self.emit_reduction(&Reduction {
            results: &results,
            reduced_sizes: &window
                .iter()
                .map(|dimension| dimension.size as i64)
                .collect::<Vec<_>>(),
            terms: &|b, point| {
                let (result, offsets) = point.split_at(window.len());
                let (source, is_present) =
                    compute_window_source(b, window, &inputs[0].sizes, result, offsets);
                (emit_elements(inputs, b, &source, is_present), is_present)
            },
            combiner: &combiner,
            initial: &broadcast_scalars(initial, &results[0]),
        });
        Ok(to_tensors(results))
    }
}
