//! A scatter that first sorts its updates by target. One thread then applies all updates of a
//! target in their original order, so the results equal those of applying every update serially.

use thunkscope_hlo::ElementType;

use crate::build::{Builder, Index, Val, and_guard};
use crate::ir::Type;
use crate::lowering::Lowering;
use crate::lowering::function::ScalarFunction;
use crate::lowering::ops::gpu::sort::emit_binary_search;
use crate::lowering::ops::scatter::ScatterTargets;
use crate::lowering::ops::shape::iota;
use crate::lowering::schedule::open_axes;
use crate::scalar::{Scalar, flatten_scalars, unflatten_scalars};
use crate::tensor::{Tensor, emit_elements};
use crate::view::{
    StridedView, compute_row_major_strides, compute_volume, invert_permutation, select_items,
};

/// The dimensions of the updates, partitioned into keyed and free ones.
#[derive(Clone)]
struct UpdateNumbering {
    /// The sizes of the dimensions along which two updates can collide, in application order.
    keyed: Vec<i64>,
    free: Vec<i64>,
    order: Vec<usize>,
}

impl UpdateNumbering {
    fn compute_point(&self, b: &Builder, update_index: Index, free: &[Index]) -> Vec<Index> {
        select_items(
            &[&b.delinearize(update_index, &self.keyed), free].concat(),
            &self.order,
        )
    }
}

impl Lowering<'_> {
    pub(in crate::lowering::ops) fn lower_sorted_scatter(
        &mut self,
        targets: &ScatterTargets,
        updates: &[Tensor],
        results: &[StridedView],
        combine: &ScalarFunction,
    ) {
        let (keyed, free) = targets.partition_dims();
        let numbering = UpdateNumbering {
            keyed: select_items(&updates[0].sizes, &keyed),
            free: select_items(&updates[0].sizes, &free),
            order: invert_permutation(&[keyed, free].concat()),
        };
        let update_count = compute_volume(&numbering.keyed);
        let ty = match self.create_builder().index_type() {
            Type::I32 => ElementType::S32,
            _ => ElementType::S64,
        };
        let (owned_targets, owned_numbering) = (targets.clone(), numbering.clone());
        let strides = compute_row_major_strides(&results[0].sizes);
        let keys = Tensor::new(
            ty,
            &[update_count],
            [targets.indices()],
            move |b, update_index, _| {
                let origin = vec![Index::ZERO; owned_numbering.free.len()];
                let (target, in_bounds) = owned_targets.compute_target(
                    b,
                    &owned_numbering.compute_point(b, update_index[0].clone(), &origin),
                );
                let key = b.emit_index(&Index::dot(&target, &strides));
                Scalar::new(
                    ty,
                    in_bounds.map_or(key, |in_bounds| in_bounds.select(key, -1)),
                )
            },
        );
        let inputs = [self.materialize(&keys), iota(ty, &[update_count], 0)];
        let sorted = self.merge_sort(&inputs, update_count, &|_, a, b| a[0].value.lt(b[0].value));

        let b = self.create_builder();
        let sorted_at = |array: usize, index: Val<'_>| {
            let index = Index::from_value(
                index.clamp_min(0).clamp_max(update_count - 1),
                update_count - 1,
            );
            sorted[array].emit_element(&b, &[index], None)
        };
        let first = b.emit_index(&b.open_axis(update_count));
        let key = sorted_at(0, first).value;
        let is_segment_start = key.ge(0) & (first.eq(0) | sorted_at(0, first - 1).value.ne(key));
        let end = emit_binary_search(
            [
                first,
                is_segment_start.select(first.literal(update_count), first),
            ],
            update_count,
            |probe| sorted_at(0, probe).value.eq(key),
        );
        let free = open_axes(&b, &numbering.free);
        let point = |index| {
            numbering.compute_point(
                &b,
                sorted_at(1, index).to_clamped_index(update_count - 1),
                &free,
            )
        };
        let (target, in_bounds) = targets.compute_target(&b, &point(first));
        let guard = and_guard(in_bounds, is_segment_start);
        let old = |view: &StridedView| view.load_in_order(&b, &view.compute_offset(&target), guard);
        let old: Vec<_> = results.iter().map(old).collect();
        let new = b.emit_dynamic_loop(
            end - first,
            update_count,
            &flatten_scalars(&old),
            |step, carried| {
                let update = emit_elements(updates, &b, &point(first + b.emit_index(&step)), None);
                flatten_scalars(
                    &combine.apply(&b, &[unflatten_scalars(&old, carried), update].concat()),
                )
            },
        );
        for (view, new) in results.iter().zip(unflatten_scalars(&old, &new)) {
            view.store(&view.compute_offset(&target), new, guard);
        }
        self.push_nests(b.finish(false));
    }
}
