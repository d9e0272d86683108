//! Chooses loops for a body.
//!
//! A trial build of the body has one axis for each dimension. Its profile along each axis shows
//! where to split a loop (so that a reshape needs no division), where to partition one (so that a
//! pad or a concatenation needs no guard), which loops to merge, and which to vectorize.

mod accumulator;
mod map;
mod reduce;
mod space;

use crate::Target;
use crate::build::{Builder, Index, LoopHint, LoopOrder, Val};
use crate::lowering::Lowering;
pub(crate) use crate::lowering::schedule::accumulator::{Accumulator, Combiner};
pub(crate) use crate::lowering::schedule::map::{TensorWrite, clamp_window_starts};
pub(crate) use crate::lowering::schedule::reduce::Reduction;
use crate::lowering::schedule::space::IterationSpace;
pub(crate) use crate::lowering::schedule::space::open_axes;
use crate::view::compute_volume;

/// Builds the code for one point, and returns the values that it does not store.
type BodyFn<'a> = dyn for<'b> Fn(&'b Builder, &[Index]) -> Vec<Val<'b>> + 'a;

/// Once a space has this many partitions, none is partitioned again.
const MAX_PARTITIONS: usize = 32;
/// What one more nest costs to compile and to enter, in statements.
const NEST_COST: i64 = 3;
/// How many executed statements one more statement of code has to save.
const WORK_PER_STATEMENT: i64 = 4;

impl Lowering<'_> {
    fn profile_space(&self, mut space: IterationSpace, body: &BodyFn<'_>) -> IterationSpace {
        space.loops.retain(|loop_dim| loop_dim.extent > 1);
        let b = self.create_builder();
        let results = body(
            &b,
            &space.compute_point(&b, &open_axes(&b, &space.get_extents())),
        );
        let (body_size, profiles) = b.analyze_body(&results);
        space.body_size = body_size;
        for (loop_dim, profile) in space.loops.iter_mut().zip(profiles) {
            loop_dim.profile = profile;
        }
        space
    }

    /// Splits loops for as long as that removes divisions.
    fn split_loops(&self, space: IterationSpace, body: &BodyFn<'_>) -> IterationSpace {
        let mut space = self.profile_space(space, body);
        while let Some((loop_index, period)) =
            find_division_period(&space, |extent, period| extent % period == 0)
        {
            space.split_loop(loop_index, period);
            space = self.profile_space(space, body);
        }
        space
    }

    /// Partitions `space` into subspaces with simpler code, where that is profitable. On a GPU each
    /// partition would be a separate launch, which costs more than any guard.
    fn partition_space(&self, space: IterationSpace, body: &BodyFn<'_>) -> Vec<IterationSpace> {
        if space.loops.is_empty() {
            return vec![space];
        }
        let (mut pending, mut done) = (vec![self.split_loops(space, body)], Vec::new());
        while let Some(space) = pending.pop() {
            let can_partition =
                self.target == Target::Cpu && pending.len() + done.len() < MAX_PARTITIONS;
            let unprofiled = space.without_profiles();
            let parts = list_partitions(&space).filter(|_| can_partition).find_map(
                |(loop_index, boundaries)| {
                    let parts = boundaries
                        .windows(2)
                        .map(|bounds| unprofiled.slice_loop(loop_index, bounds[0], bounds[1]));
                    let parts: Vec<_> = parts.map(|part| self.split_loops(part, body)).collect();
                    is_profitable(&space, &parts).then_some(parts)
                },
            );
            match parts {
                Some(parts) => pending.extend(parts.into_iter().rev()),
                None => done.push(space),
            }
        }
        done
    }
}

/// Returns a loop index and the period of a division along that loop.
fn find_division_period(
    space: &IterationSpace,
    fits: impl Fn(i64, i64) -> bool,
) -> Option<(usize, i64)> {
    space
        .loops
        .iter()
        .enumerate()
        .find_map(|(loop_index, loop_dim)| {
            loop_dim.profile.hints.iter().find_map(|hint| match *hint {
                LoopHint::Split(period) if fits(loop_dim.extent, period) => {
                    Some((loop_index, period))
                }
                _ => None,
            })
        })
}

/// The candidate partitions of `space`: a loop index, and the boundaries of its ranges.
fn list_partitions(space: &IterationSpace) -> impl Iterator<Item = (usize, Vec<i64>)> {
    let guarded = space
        .loops
        .iter()
        .enumerate()
        .filter_map(|(loop_index, loop_dim)| {
            let inner = loop_dim
                .profile
                .hints
                .iter()
                .filter_map(|hint| match *hint {
                    LoopHint::Partition(boundary) => Some(boundary),
                    LoopHint::Split(_) => None,
                });
            let boundaries: Vec<_> = [0]
                .into_iter()
                .chain(inner)
                .chain([loop_dim.extent])
                .collect();
            (boundaries.len() > 2).then_some((loop_index, boundaries))
        });
    let uneven = find_division_period(space, |_, _| true).map(|(loop_index, period)| {
        let extent = space.loops[loop_index].extent;
        (loop_index, vec![0, extent - extent % period, extent])
    });
    guarded.chain(uneven)
}

fn is_profitable(original: &IterationSpace, parts: &[IterationSpace]) -> bool {
    let code = |space: &IterationSpace| {
        space.body_size.statement_count + if space.loops.is_empty() { 0 } else { NEST_COST }
    };
    let work = |space: &IterationSpace| {
        let cost = |loop_index| Some(space.estimate_vector_cost(loop_index, 0));
        let point_cost = space.find_cheapest_loop(cost).and_then(cost).unwrap_or(0.0);
        point_cost * compute_volume(&space.get_extents()) as f64
            + (space.body_size.statement_count - space.body_size.variant_count) as f64
    };
    let added_code = parts.iter().map(code).sum::<i64>() - code(original);
    let saved_work = work(original) - parts.iter().map(work).sum::<f64>();
    saved_work >= (added_code.max(0) * WORK_PER_STATEMENT) as f64
}

/// Emits nested serial loops that carry values. `body` receives `outer` followed by their indices.
pub(crate) fn emit_nested_loops<'b>(
    b: &'b Builder,
    outer: &[Index],
    extents: &[i64],
    initial: &[Val<'b>],
    body: &impl Fn(&[Index], &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    let Some((&extent, inner)) = extents.split_first() else {
        return body(outer, initial);
    };
    b.emit_loop(extent, LoopOrder::Serial, initial, |index, carried| {
        emit_nested_loops(b, &[outer, &[index]].concat(), inner, carried, body)
    })
}
