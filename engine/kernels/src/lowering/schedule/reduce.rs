//! Loops that reduce many terms into each element of a result.

use thunkscope_hlo::BinaryOp;

use crate::build::{AccessStep, Builder, Guard, Index, LoopOrder, Val};
use crate::lowering::Lowering;
use crate::lowering::function::ScalarFunction;
use crate::lowering::schedule::accumulator::{Accumulator, Combiner, combine_carried};
use crate::lowering::schedule::{IterationSpace, TensorWrite, emit_nested_loops, open_axes};
use crate::scalar::{Scalar, flatten_scalars, get_compute_type, unflatten_scalars};
use crate::tensor::{Tensor, emit_elements};
use crate::view::{
    StridedView, compute_dense_strides, compute_row_major_strides, compute_volume, row_major_order,
};

/// Terms in one partial total when the lanes share them, and when each lane has its own total.
/// Partial totals keep a long sum accurate, let workers share it, and keep its rows in the cache.
const ROW_BLOCK_SIZE: i64 = 4096;
const COLUMN_BLOCK_SIZE: i64 = 32;
/// Blocks grow rather than make more partial totals than this.
const MAX_PARTIALS: i64 = 1 << 22;
/// What merging the lanes of an accumulator costs, in statements.
const MERGE_COST: i64 = 10;

/// Returns the terms at a point, and the guard under which they are included.
pub(crate) type TermsFn<'a> =
    dyn for<'b> Fn(&'b Builder, &[Index]) -> (Vec<Scalar<'b>>, Guard<'b>) + 'a;

pub(crate) struct Reduction<'a> {
    /// Of equal sizes.
    pub results: &'a [StridedView],
    /// The sizes of the reduced dimensions. A point has the results' coordinates, then these.
    pub reduced_sizes: &'a [i64],
    pub terms: &'a TermsFn<'a>,
    pub combiner: &'a Combiner,
    /// Of the results' sizes.
    pub initial: &'a [Tensor],
}

/// A reduction's iteration space, with its loops partitioned into kept and reduced ones.
struct ReductionPlan {
    space: IterationSpace,
    /// Outermost first.
    kept_loops: Vec<usize>,
    reduced_loops: Vec<usize>,
    /// Whether the vector loop is the last of `reduced_loops` rather than of `kept_loops`.
    reduces_across_lanes: bool,
}

impl Reduction<'_> {
    fn rank(&self) -> usize {
        self.results[0].sizes.len()
    }

    fn store_totals(&self, point: &[Index], totals: Vec<Scalar<'_>>) {
        for (view, total) in self.results.iter().zip(totals) {
            view.store(&view.compute_offset(point), total.convert(view.ty), None);
        }
    }

    fn create_accumulators(&self, ops: &[BinaryOp]) -> Vec<Accumulator> {
        let accumulators = ops
            .iter()
            .zip(self.results)
            .map(|(&op, view)| Accumulator::new(op, view.ty));
        accumulators
            .map(|accumulator| accumulator.expect("only such operations are unordered"))
            .collect()
    }
}

impl Lowering<'_> {
    pub fn emit_reduction(&mut self, reduction: &Reduction<'_>) {
        if reduction.results[0].element_span() == 0 {
            return;
        }
        if reduction.reduced_sizes.contains(&0) {
            let pairs = reduction.results.iter().zip(reduction.initial);
            let writes =
                pairs.map(|(view, initial)| TensorWrite::new(view, &initial.convert(view.ty)));
            return self.write_fused(&writes.collect::<Vec<_>>());
        }
        let plan = self.plan_reduction(reduction);
        match reduction.combiner {
            Combiner::Ordered(function) => self.emit_ordered_reduction(reduction, &plan, function),
            Combiner::Unordered(ops) => match plan.choose_block() {
                Some(block) => self.emit_blocked_reduction(reduction, &plan, ops, block),
                None => self.emit_single_pass_reduction(reduction, &plan, ops),
            },
        }
    }

    fn plan_reduction(&self, reduction: &Reduction<'_>) -> ReductionPlan {
        let (rank, first) = (reduction.rank(), &reduction.results[0]);
        let sizes = [&first.sizes, reduction.reduced_sizes].concat();
        let order: Vec<_> = first
            .get_memory_order()
            .into_iter()
            .chain(rank..sizes.len())
            .collect();
        let mut space = self.split_loops(IterationSpace::new(&sizes, &order), &|b, point| {
            let (terms, guard) = (reduction.terms)(b, point);
            let initial = emit_elements(reduction.initial, b, &point[..rank], None);
            reduction.store_totals(point, initial);
            flatten_scalars(&terms).into_iter().chain(guard).collect()
        });
        let is_ordered = matches!(reduction.combiner, Combiner::Ordered(_));
        let is_kept = |space: &IterationSpace, span: usize| space.loops[span].dimension < rank;
        space.merge_loops(|space, outer, inner| {
            match (is_kept(space, outer), is_kept(space, inner)) {
                (false, false) => !is_ordered || inner == outer + 1,
                (outer, inner) => outer && inner,
            }
        });

        // Results are stored once for many terms, so their layout counts for little.
        let mut read_space = space.clone();
        let store_count = std::mem::take(&mut read_space.body_size.store_count);
        for span in &mut read_space.loops {
            span.profile.steps.drain(..store_count);
        }
        let vector = read_space.find_cheapest_loop(|span| match is_kept(&space, span) {
            true => Some(read_space.estimate_vector_cost(span, 0).max(
                space.estimate_vector_cost(span, 0)
                    / compute_volume(reduction.reduced_sizes) as f64,
            )),
            false => (!is_ordered).then(|| read_space.estimate_vector_cost(span, MERGE_COST)),
        });
        let (mut kept_loops, mut reduced_loops): (Vec<_>, Vec<_>) =
            (0..space.loops.len()).partition(|&span| is_kept(&space, span));
        kept_loops.sort_by_key(|&span| Some(span) == vector);
        if !is_ordered {
            let abs_stride = |step: &AccessStep| {
                if let AccessStep::Stride(stride) = step {
                    stride.abs()
                } else {
                    0
                }
            };
            let max_stride = |span: usize| {
                read_space.loops[span]
                    .profile
                    .steps
                    .iter()
                    .map(abs_stride)
                    .max()
            };
            reduced_loops
                .sort_by_key(|&span| (Some(span) == vector, std::cmp::Reverse(max_stride(span))));
        }
        ReductionPlan {
            reduces_across_lanes: vector.is_some_and(|span| !is_kept(&space, span)),
            space,
            kept_loops,
            reduced_loops,
        }
    }

    fn emit_ordered_reduction(
        &mut self,
        reduction: &Reduction<'_>,
        plan: &ReductionPlan,
        function: &ScalarFunction,
    ) {
        let b = self.create_builder();
        let loop_order = plan
            .space
            .to_index_space(&[&plan.kept_loops[..], &plan.reduced_loops].concat());
        let extents = loop_order.get_extents();
        let outer = open_axes(&b, &extents[..plan.kept_loops.len()]);
        let result = &plan.compute_point(&b, &loop_order, &outer)[..reduction.rank()];
        let initial = emit_elements(reduction.initial, &b, result, None);
        let totals = emit_nested_loops(
            &b,
            &outer,
            &extents[outer.len()..],
            &flatten_scalars(&initial),
            &|indices, carried| {
                let (terms, guard) =
                    (reduction.terms)(&b, &plan.compute_point(&b, &loop_order, indices));
                let next = flatten_scalars(
                    &function.apply(&b, &[unflatten_scalars(&initial, carried), terms].concat()),
                );
                let pairs = next.into_iter().zip(carried);
                pairs
                    .map(|(next, &old)| guard.map_or(next, |guard| guard.select(next, old)))
                    .collect()
            },
        );
        reduction.store_totals(result, unflatten_scalars(&initial, &totals));
        self.push_nests(b.finish(true));
    }

    fn emit_single_pass_reduction(
        &mut self,
        reduction: &Reduction<'_>,
        plan: &ReductionPlan,
        ops: &[BinaryOp],
    ) {
        let b = self.create_builder();
        let loop_order = plan
            .space
            .to_index_space(&[&plan.kept_loops[..], &plan.reduced_loops].concat());
        let outer = open_axes(&b, &loop_order.get_extents()[..plan.kept_loops.len()]);
        let result = &plan.compute_point(&b, &loop_order, &outer)[..reduction.rank()];
        let initial = emit_elements(reduction.initial, &b, result, None);
        let totals =
            plan.emit_accumulation(&b, reduction, ops, &loop_order, &outer, Some(&initial));
        reduction.store_totals(result, totals);
        self.push_nests(b.finish(!plan.reduces_across_lanes));
    }

    /// Reduces blocks of `tile_size` iterations of the reduced loop `tiled_loop`, then reduces
    /// those partial totals.
    fn emit_blocked_reduction(
        &mut self,
        reduction: &Reduction<'_>,
        plan: &ReductionPlan,
        ops: &[BinaryOp],
        (tiled_loop, tile_size): (usize, i64),
    ) {
        let loop_order = plan
            .space
            .to_index_space(&[&plan.reduced_loops[..], &plan.kept_loops].concat());
        let mut blocks = loop_order.get_extents()[..=tiled_loop].to_vec();
        blocks[tiled_loop] = (blocks[tiled_loop] + tile_size - 1) / tile_size;
        // The partials have the results' layout, so the loops that were merged for the results are
        // valid for them too.
        let partials = reduction.results.iter().map(|result| {
            let sizes = [&result.sizes[..], &[compute_volume(&blocks)]].concat();
            let order = [vec![result.sizes.len()], result.get_memory_order()].concat();
            self.allocate_strided(
                get_compute_type(result.ty),
                &sizes,
                compute_dense_strides(&sizes, &order),
            )
        });
        let partials: Vec<_> = partials.collect();

        for mut part in loop_order.tile_loop(tiled_loop, tile_size) {
            let first_block = part.origin[plan.reduced_loops[tiled_loop]] / tile_size;
            part.loops[tiled_loop + 1..].rotate_right(plan.kept_loops.len());
            let b = self.create_builder();
            let outer = open_axes(
                &b,
                &part.get_extents()[..=tiled_loop + plan.kept_loops.len()],
            );
            let mut point = plan.compute_point(&b, &part, &outer)[..reduction.rank()].to_vec();
            point.push(Index::dot(&outer, &compute_row_major_strides(&blocks)) + first_block);
            for (view, total) in partials
                .iter()
                .zip(plan.emit_accumulation(&b, reduction, ops, &part, &outer, None))
            {
                view.store(&view.compute_offset(&point), total, None);
            }
            self.push_nests(b.finish(!plan.reduces_across_lanes));
        }
        let partials: Vec<_> = partials.into_iter().map(Tensor::from_view).collect();
        self.emit_reduction(&Reduction {
            reduced_sizes: &[compute_volume(&blocks)],
            terms: &|b, point| (emit_elements(&partials, b, point, None), None),
            ..*reduction
        });
    }
}

impl ReductionPlan {
    /// The point at `indices` of the outer loops of `loop_order`, with the other loops at their
    /// start.
    fn compute_point(
        &self,
        b: &Builder,
        loop_order: &IterationSpace,
        indices: &[Index],
    ) -> Vec<Index> {
        self.space
            .compute_point(b, &loop_order.compute_point(b, indices))
    }

    /// If there are enough terms for partial totals, returns which of `reduced_loops` to tile, and
    /// the tile size.
    fn choose_block(&self) -> Option<(usize, i64)> {
        let extents = self.space.get_extents();
        let [result_count, term_count] = [&self.kept_loops, &self.reduced_loops]
            .map(|loop_indices| compute_volume(&crate::view::select_items(&extents, loop_indices)));
        let block_size = match self.reduces_across_lanes {
            true => ROW_BLOCK_SIZE,
            false => COLUMN_BLOCK_SIZE
                .max(ROW_BLOCK_SIZE / result_count)
                .min(8 * COLUMN_BLOCK_SIZE),
        };
        let block_size = block_size.max(result_count.saturating_mul(term_count) / MAX_PARTIALS);
        if term_count <= 4 * block_size {
            return None;
        }
        let mut inner = 1;
        for tiled_loop in row_major_order(self.reduced_loops.len()).into_iter().rev() {
            let extent = extents[self.reduced_loops[tiled_loop]];
            if inner * extent > block_size {
                return Some((tiled_loop, block_size / inner));
            }
            inner *= extent;
        }
        None
    }

    /// Emits the loops of `loop_order` that are inside `outer`, and returns their totals.
    fn emit_accumulation<'b>(
        &self,
        b: &'b Builder,
        reduction: &Reduction<'_>,
        ops: &[BinaryOp],
        loop_order: &IterationSpace,
        outer: &[Index],
        initial: Option<&[Scalar<'b>]>,
    ) -> Vec<Scalar<'b>> {
        let accumulators = reduction.create_accumulators(ops);
        let merge_ops: Vec<_> = accumulators
            .iter()
            .flat_map(|accumulator| accumulator.get_merge_ops())
            .collect();
        let identity: Vec<_> = accumulators
            .iter()
            .flat_map(|accumulator| accumulator.emit_identity(b))
            .collect();
        let carried_form = |terms: &[Scalar<'b>], guard| -> Vec<Val<'b>> {
            accumulators
                .iter()
                .zip(terms)
                .flat_map(|(accumulator, &term)| accumulator.encode_term(term, guard))
                .collect()
        };
        let add = |indices: &[Index], carried: &[Val<'b>]| {
            let (terms, guard) = (reduction.terms)(b, &self.compute_point(b, loop_order, indices));
            combine_carried(&merge_ops, carried, &carried_form(&terms, guard))
        };
        let start = initial.map_or(identity.clone(), |initial| carried_form(initial, None));
        let extents = &loop_order.get_extents()[outer.len()..];
        let carried = match extents.split_last().filter(|_| self.reduces_across_lanes) {
            None => emit_nested_loops(b, outer, extents, &start, &add),
            Some((&extent, serial)) => {
                emit_nested_loops(b, outer, serial, &start, &|indices, carried| {
                    let row = b.emit_loop(
                        extent,
                        LoopOrder::Vector(&merge_ops),
                        &identity,
                        |index, lanes| add(&[indices, &[index]].concat(), lanes),
                    );
                    let is_first = carried.iter().zip(&identity).all(|(a, b)| a.id == b.id);
                    if is_first {
                        row
                    } else {
                        combine_carried(&merge_ops, carried, &row)
                    }
                })
            }
        };
        let mut rest = &carried[..];
        let totals = accumulators.iter().map(|accumulator| {
            accumulator.decode_total(
                rest.split_off(..accumulator.get_merge_ops().len())
                    .expect("each accumulator has its carried values"),
            )
        });
        totals.collect()
    }
}
