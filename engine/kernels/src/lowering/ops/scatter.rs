//! Updates at data-dependent indices. They are applied in order, so results are deterministic.

use thunkscope_hlo::Scatter;

use crate::Target;
use crate::build::{Builder, Guard, Index, LoopOrder, and_guard};
use crate::lowering::Lowering;
use crate::lowering::ops::indexing::StartIndices;
use crate::lowering::ops::{InstructionContext, LoweringResult, to_tensors};
use crate::lowering::schedule::{emit_nested_loops, open_axes};
use crate::tensor::{Tensor, emit_elements};
use crate::view::{
    StridedView, compute_volume, get_remaining_dims, invert_permutation, select_items,
};

/// A GPU thread applies this many updates serially in about the time that sorting them takes.
const MAX_SERIAL_UPDATES: i64 = 64;

/// Maps each element of the updates to its target in the results.
#[derive(Clone)]
pub(super) struct ScatterTargets {
    scatter: Scatter,
    starts: StartIndices,
    /// The sizes of the updates and of the results.
    update_sizes: Vec<i64>,
    result_sizes: Vec<i64>,
    /// The dimensions of the updates that select a start index, and those of them that the results
    /// have too.
    batch_dims: Vec<usize>,
    paired_dims: Vec<usize>,
    /// (dimension of the updates, dimension of the results), in the order of the results' memory.
    window: Vec<(usize, usize)>,
}

impl ScatterTargets {
    fn new(scatter: &Scatter, indices: &Tensor, sizes: &[i64], result: &StridedView) -> Self {
        let starts = StartIndices {
            indices: indices.clone(),
            vector_dimension: scatter.index_vector_dim,
        };
        let batch = get_remaining_dims(sizes.len(), &scatter.update_window_dims);
        let paired = scatter.scatter_indices_batching_dims.iter();
        let paired = paired.map(|&d| batch[starts.get_batch_index(d)]).collect();
        let collapsed = [
            &scatter.inserted_window_dims[..],
            &scatter.input_batching_dims,
        ]
        .concat();
        let window = scatter.update_window_dims.iter().copied();
        let mut window: Vec<_> = window
            .zip(get_remaining_dims(result.sizes.len(), &collapsed))
            .collect();
        window
            .sort_by_key(|&(update, result_dim)| (sizes[update] > 1, -result.strides[result_dim]));
        Self {
            scatter: scatter.clone(),
            starts,
            update_sizes: sizes.to_vec(),
            result_sizes: result.sizes.clone(),
            batch_dims: batch,
            paired_dims: paired,
            window,
        }
    }

    pub fn indices(&self) -> &Tensor {
        &self.starts.indices
    }

    /// The dimensions of the updates that a start moves or depends on, and the others.
    pub fn partition_dims(&self) -> (Vec<usize>, Vec<usize>) {
        let (mut keyed, mut free) = (self.batch_dims.clone(), Vec::new());
        for (update, result) in &self.window {
            match self.scatter.scatter_dims_to_operand_dims.contains(result) {
                true => keyed.push(*update),
                false => free.push(*update),
            }
        }
        (keyed, free)
    }

    /// Returns the result point that the update at `point` is applied to. The guard is false for a
    /// window that is out of bounds, which is skipped entirely.
    pub fn compute_target<'b>(&self, b: &'b Builder, point: &[Index]) -> (Vec<Index>, Guard<'b>) {
        let (mut target, mut start_limits) = (
            vec![Index::ZERO; self.result_sizes.len()],
            self.result_sizes.clone(),
        );
        for &(update, result) in &self.window {
            target[result] = point[update].clone();
            start_limits[result] -= self.update_sizes[update] - 1;
        }
        for (&result, &update) in self
            .scatter
            .input_batching_dims
            .iter()
            .zip(&self.paired_dims)
        {
            target[result] = point[update].clone();
        }
        let (batch, mut in_bounds) = (select_items(point, &self.batch_dims), None);
        for (component_index, &result) in
            self.scatter.scatter_dims_to_operand_dims.iter().enumerate()
        {
            let start = self.starts.read_component(b, &batch, component_index, None);
            let start = start.to_signed_index();
            in_bounds = and_guard(in_bounds, start.lt_unsigned(start_limits[result]));
            target[result] =
                Index::from_value(start, start_limits[result] - 1).add_scaled(&target[result], 1);
        }
        (target, in_bounds)
    }
}

impl Lowering<'_> {
    pub(super) fn lower_scatter(
        &mut self,
        context: InstructionContext<'_>,
        scatter: &Scatter,
    ) -> LoweringResult {
        let combine = self.lower_function(scatter.to_apply)?;
        let results = self.get_destinations(context);
        let (bases, inputs) = context.inputs.split_at(results.len());
        let inputs = self.stage_update_inputs(inputs);
        for (view, base) in results.iter().zip(bases) {
            self.write_tensor(view, base);
        }
        let (updates, sizes) = (&inputs[1..], &inputs[1].sizes);
        if sizes.contains(&0) || results[0].sizes.contains(&0) {
            return Ok(to_tensors(results));
        }
        let targets = ScatterTargets::new(scatter, &inputs[0], sizes, &results[0]);
        let ScatterTargets {
            paired_dims: paired,
            window,
            ..
        } = &targets;

        // Two updates can only collide if they differ in an unpaired dimension.
        let mut ordered = targets.batch_dims.clone();
        ordered.retain(|d| !paired.contains(d));
        let serial_count = match self.target {
            Target::Gpu if scatter.unique_indices => 1,
            _ => compute_volume(&select_items(sizes, &ordered)),
        };
        if self.target == Target::Gpu && serial_count > MAX_SERIAL_UPDATES {
            self.lower_sorted_scatter(&targets, updates, &results, &combine);
            return Ok(to_tensors(results));
        }
        let order = paired.iter().chain(&ordered).copied();
        let order: Vec<_> = order.chain(window.iter().map(|pair| pair.0)).collect();
        let (extents, never_collide) = (select_items(sizes, &order), serial_count == 1);
        let independent = if never_collide {
            order.len()
        } else {
            paired.len()
        };
        let has_lanes = !never_collide && !window.is_empty();
        let (serial, lanes) =
            extents[independent..].split_at(order.len() - independent - usize::from(has_lanes));

        let b = self.create_builder();
        let update = |indices: &[Index]| {
            let point = select_items(indices, &invert_permutation(&order));
            let (target, in_bounds) = targets.compute_target(&b, &point);
            let old = results
                .iter()
                .map(|view| view.load_in_order(&b, &view.compute_offset(&target), in_bounds));
            let arguments: Vec<_> = old
                .chain(emit_elements(updates, &b, &point, None))
                .collect();
            for (view, new) in results.iter().zip(combine.apply(&b, &arguments)) {
                view.store(&view.compute_offset(&target), new, in_bounds);
            }
        };
        emit_nested_loops(
            &b,
            &open_axes(&b, &extents[..independent]),
            serial,
            &[],
            &|indices, _| {
                match lanes {
                    &[extent] => b.emit_for_each(extent, LoopOrder::Vector(&[]), |lane| {
                        update(&[indices, &[lane]].concat())
                    }),
                    _ => update(indices),
                }
                Vec::new()
            },
        );
        self.push_nests(b.finish(never_collide && !window.is_empty()));
        Ok(to_tensors(results))
    }
}
