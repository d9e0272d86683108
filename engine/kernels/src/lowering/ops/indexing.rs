//! Reads and writes at data-dependent indices. Start indices are clamped so that windows are in
//! bounds.

use thunkscope_hlo::Gather;

use crate::build::{Builder, Guard, Index, and_guard};
use crate::lowering::Lowering;
use crate::lowering::ops::InstructionContext;
use crate::lowering::schedule::{TensorWrite, clamp_window_starts};
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::{get_remaining_dims, select_items};

pub(super) fn dynamic_slice(input: &Tensor, starts: &[Tensor], sizes: &[i64]) -> Tensor {
    let (captured, captured_starts, window) = (input.clone(), starts.to_vec(), sizes.to_vec());
    Tensor::new(
        input.ty,
        sizes,
        starts.iter().chain([input]),
        move |b, point, guard| {
            let starts = clamp_window_starts(b, &captured_starts, &captured.sizes, &window);
            let source: Vec<_> = starts
                .into_iter()
                .zip(point)
                .map(|(start, index)| start.add_scaled(index, 1))
                .collect();
            captured.emit_element(b, &source, guard)
        },
    )
}

impl Lowering<'_> {
    pub(super) fn lower_update_slice(&mut self, context: InstructionContext<'_>) -> Tensor {
        let Some(destination) = context.get_destination(0) else {
            return dynamic_update_slice(context.inputs);
        };
        let window = self.stage_update_inputs(&context.inputs[1..]);
        self.write_tensor(&destination.view, &context.inputs[0]);
        self.write_fused(&[TensorWrite {
            view: destination.view.clone(),
            tensor: window[0].clone(),
            starts: window[1..].to_vec(),
        }]);
        Tensor::from_view(destination.view.clone())
    }

    /// Returns the inputs of an update, first copied to scratch if the update could overwrite them.
    pub(super) fn stage_update_inputs(&mut self, inputs: &[Tensor]) -> Vec<Tensor> {
        let save = |input: &Tensor| match self.constraints.should_stage_updates {
            true => self.copy_to_scratch(input, &get_remaining_dims(input.rank(), &[])),
            false => input.clone(),
        };
        inputs.iter().map(save).collect()
    }
}

/// A dynamic-update-slice as a formula.
fn dynamic_update_slice(inputs: &[Tensor]) -> Tensor {
    let captured = inputs.to_vec();
    Tensor::new(
        inputs[0].ty,
        &inputs[0].sizes,
        inputs,
        move |b, point, guard| {
            let (base, update) = (&captured[0], &captured[1]);
            let starts = clamp_window_starts(b, &captured[2..], &base.sizes, &update.sizes);
            let source: Vec<_> = point
                .iter()
                .zip(&starts)
                .map(|(index, start)| index.clone().add_scaled(start, -1))
                .collect();
            let in_window = source
                .iter()
                .zip(&update.sizes)
                .fold(b.const_bool(true), |in_window, (index, &size)| {
                    in_window & b.emit_bounds_check(index, size)
                });
            base.emit_element(b, point, guard).replace_if(
                in_window,
                update.emit_element(b, &source, and_guard(guard, in_window)),
            )
        },
    )
}

/// The start indices of a gather or a scatter.
#[derive(Clone)]
pub(super) struct StartIndices {
    pub indices: Tensor,
    pub vector_dimension: usize,
}

impl StartIndices {
    /// Reads component `component_index` of the index vector at `batch`, a point of the other
    /// dimensions.
    pub fn read_component<'b>(
        &self,
        b: &'b Builder,
        batch: &[Index],
        component_index: usize,
        guard: Guard<'b>,
    ) -> Scalar<'b> {
        let mut point = batch.to_vec();
        if self.vector_dimension < self.indices.rank() {
            point.insert(self.vector_dimension, (component_index as i64).into());
        }
        self.indices.emit_element(b, &point, guard)
    }

    /// Returns the index of `dimension` of the indices among their batch dimensions.
    pub fn get_batch_index(&self, dimension: usize) -> usize {
        dimension - usize::from(dimension > self.vector_dimension)
    }
}

pub(super) fn gather(input: &Tensor, indices: &Tensor, gather: &Gather, sizes: &[i64]) -> Tensor {
    let starts = StartIndices {
        indices: indices.clone(),
        vector_dimension: gather.index_vector_dim,
    };
    let batch_dimensions = get_remaining_dims(sizes.len(), &gather.offset_dims);
    let sliced = get_remaining_dims(
        input.rank(),
        &[
            &gather.collapsed_slice_dims[..],
            &gather.operand_batching_dims,
        ]
        .concat(),
    );
    let (captured, gather) = (input.clone(), gather.clone());
    Tensor::new(input.ty, sizes, [input, indices], move |b, point, guard| {
        let batch = select_items(point, &batch_dimensions);
        let mut source = vec![Index::ZERO; captured.rank()];
        for (&dimension, &offset) in sliced.iter().zip(&gather.offset_dims) {
            source[dimension] = point[offset].clone();
        }
        for (&dimension, &paired) in gather
            .operand_batching_dims
            .iter()
            .zip(&gather.start_indices_batching_dims)
        {
            source[dimension] = batch[starts.get_batch_index(paired)].clone();
        }
        for (component_index, &dimension) in gather.start_index_map.iter().enumerate() {
            let max_start =
                captured.sizes[dimension] - (gather.slice_sizes[dimension] as i64).max(1);
            let start = starts
                .read_component(b, &batch, component_index, guard)
                .to_clamped_index(max_start);
            source[dimension] = start.add_scaled(&source[dimension], 1);
        }
        captured.emit_element(b, &source, guard)
    })
}
