//! Loops that write each element of some tensors.

use crate::build::{AccessStep, Builder, Index};
use crate::lowering::Lowering;
use crate::lowering::schedule::{IterationSpace, emit_nested_loops, open_axes};
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::{StridedView, compute_volume, get_remaining_dims};

/// The side length of a transposed tile: its rows fill cache lines, and the whole tile fits the L1
/// cache.
const TILE_SIZE: i64 = 32;
/// Loops with at most this many points stay inside the vector loop, so that memory is still
/// traversed only once.
const MAX_INNER_POINTS: i64 = 8;

/// A tensor and its destination.
#[derive(Clone)]
pub(crate) struct TensorWrite {
    pub view: StridedView,
    pub tensor: Tensor,
    /// The start indices of the tensor in `view`, to be clamped so that it fits. Empty for the
    /// origin.
    pub starts: Vec<Tensor>,
}

impl TensorWrite {
    pub fn new(view: &StridedView, tensor: &Tensor) -> Self {
        Self {
            view: view.clone(),
            tensor: tensor.clone(),
            starts: Vec::new(),
        }
    }

    fn emit_element<'b>(&self, b: &'b Builder, point: &[Index]) -> (Index, Scalar<'b>) {
        let starts = clamp_window_starts(b, &self.starts, &self.view.sizes, &self.tensor.sizes);
        let offset = self
            .view
            .compute_offset(point)
            .add_scaled(&self.view.compute_offset(&starts), 1);
        (offset, self.tensor.emit_element(b, point, None))
    }
}

/// The values of the scalar `starts`, each clamped so that `window` fits in the operand.
pub(crate) fn clamp_window_starts(
    b: &Builder,
    starts: &[Tensor],
    operand_size: &[i64],
    window: &[i64],
) -> Vec<Index> {
    let max_starts = operand_size
        .iter()
        .zip(window)
        .map(|(operand_size, window)| operand_size - window);
    starts
        .iter()
        .zip(max_starts)
        .map(|(start, max_start)| start.emit_scalar(b).to_clamped_index(max_start))
        .collect()
}

/// Everything is read before anything is written, so a result may replace an operand.
fn write_points(b: &Builder, writes: &[TensorWrite], points: &[Vec<Index>]) {
    let all = points.iter().flat_map(|point| {
        writes
            .iter()
            .map(move |write| (write, write.emit_element(b, point)))
    });
    for (write, (offset, element)) in all.collect::<Vec<_>>() {
        write.view.store(&offset, element, None);
    }
}

impl Lowering<'_> {
    /// Writes tensors of equal sizes in the same loops.
    pub fn write_fused(&mut self, writes: &[TensorWrite]) {
        let Some(first) = writes
            .first()
            .filter(|write| write.tensor.element_count() > 0)
        else {
            return;
        };
        let full_space = IterationSpace::new(&first.tensor.sizes, &first.view.get_memory_order());
        let parts = self.partition_space(full_space, &|b, point| {
            write_points(b, writes, &[point.to_vec()]);
            Vec::new()
        });
        let (single_points, subspaces): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|part| part.loops.is_empty());

        let mut nests = Vec::new();
        let b = self.create_builder();
        let points: Vec<_> = single_points
            .iter()
            .map(|part| part.compute_point(&b, &[]))
            .collect();
        write_points(&b, writes, &points);
        nests.extend(b.finish(false));
        for mut space in subspaces {
            space.merge_loops(|_, _, _| true);
            let (loop_orders, inner_count) = choose_loop_order(&space);
            for loop_order in loop_orders {
                let b = self.create_builder();
                let extents = loop_order.get_extents();
                let (outer, inner) = extents.split_at(extents.len() - inner_count);
                emit_nested_loops(&b, &open_axes(&b, outer), inner, &[], &|indices, _| {
                    write_points(
                        &b,
                        writes,
                        &[space.compute_point(&b, &loop_order.compute_point(&b, indices))],
                    );
                    Vec::new()
                });
                nests.extend(b.finish(outer.last() != Some(&1)));
            }
        }
        self.push_nests(nests);
    }
}

/// Returns the loop orders that traverse `space`, and the number of loops inside the vector loop.
fn choose_loop_order(space: &IterationSpace) -> (Vec<IterationSpace>, usize) {
    let loop_count = space.loops.len();
    let vector = space
        .find_cheapest_loop(|loop_index| Some(space.estimate_vector_cost(loop_index, 0)))
        .expect("the space has a loop");
    let extents = space.get_extents();
    if vector + 1 < loop_count && compute_volume(&extents[vector + 1..]) <= MAX_INNER_POINTS {
        return (
            vec![space.to_index_space(&get_remaining_dims(loop_count, &[]))],
            loop_count - 1 - vector,
        );
    }
    // A transpose: some access that is strided along the vector loop is contiguous along another
    // loop.
    let is_strided =
        |step: &AccessStep| matches!(step, AccessStep::Stride(stride) if stride.abs() > 2);
    let contiguous_loop = (0..loop_count).find(|&loop_index| {
        let mut steps = space.loops[loop_index]
            .profile
            .steps
            .iter()
            .zip(&space.loops[vector].profile.steps);
        steps.any(|(step_here, vector_step)| {
            *step_here == AccessStep::Stride(1) && is_strided(vector_step)
        })
    });
    let last: Vec<_> = contiguous_loop.into_iter().chain([vector]).collect();
    let loop_order = space.to_index_space(&[get_remaining_dims(loop_count, &last), last].concat());
    let Some(contiguous_loop) = contiguous_loop.filter(|_| extents[vector] > 2 * TILE_SIZE) else {
        return (vec![loop_order], 0);
    };
    let mut loop_orders = loop_order.tile_loop(loop_count - 1, TILE_SIZE);
    for loop_order in &mut loop_orders {
        loop_order.loops.swap(loop_count - 2, loop_count - 1);
        if extents[contiguous_loop] > 2 * TILE_SIZE
            && extents[contiguous_loop] % (2 * TILE_SIZE) == 0
        {
            loop_order.split_loop(loop_count - 1, 2 * TILE_SIZE);
            loop_order.loops.swap(loop_count - 2, loop_count - 1);
        }
    }
    (loop_orders, 0)
}
