//! Lowers a nest's axes and inner loops: full tiles in a loop or unrolled, then one remainder tile.

use thunkscope_kernels::ir::{Binary, Compare, Loop, Type, Value};

use super::nest::{NestLowering, Point};
use crate::lir::Val;
use crate::loop_analysis;
use crate::tiling::VectorShape;

/// A loop is unrolled if that takes no more instructions than this.
const MAX_UNROLLED_SIZE: u64 = 128;

impl NestLowering<'_, '_> {
    /// Emits `body` for a counter in `start..end`, passing `state` from each iteration to the next.
    /// `size` is the approximate instruction count of one iteration.
    pub(super) fn emit_counted_loop(
        &mut self,
        (start, end): (Val, Val),
        step: u64,
        size: u64,
        mut state: Vec<Val>,
        mut body: impl FnMut(&mut Self, Val, Vec<Val>) -> Vec<Val>,
    ) -> Vec<Val> {
        let constant_bounds = self.b.get_constant(start).zip(self.b.get_constant(end));
        if let Some((start, end)) = constant_bounds {
            let trip_count = ((end as i64 - start as i64).max(0) as u64).div_ceil(step);
            if trip_count <= 1 || trip_count.saturating_mul(size.max(1)) <= MAX_UNROLLED_SIZE {
                for trip in 0..trip_count {
                    let counter = self.b.const_i64(start + trip * step);
                    state = body(self, counter, state);
                }
                return state;
            }
        }
        for &(range, _) in self.buffer_ranges.values().filter(|(_, written)| *written) {
            self.promoted.invalidate(range);
        }
        let guard = constant_bounds.is_none().then(|| {
            let is_entered = self.b.compare(Compare::Lt, start, end);
            self.b.open_if(is_entered, false)
        });
        let open_loop = self.b.open_loop(true);
        let counter = self.b.add_loop_param(open_loop, start);
        let current = state
            .iter()
            .map(|&initial| self.b.add_loop_param(open_loop, initial))
            .collect();
        let next = body(self, counter, current);
        self.b
            .close_counted_loop(open_loop, counter, step, end, &next);
        let Some((join, bypass_edge)) = guard else {
            return next;
        };
        let taken_edge = self.b.close_if(join);
        state
            .into_iter()
            .zip(next)
            .map(|(before, after)| {
                self.b
                    .merge_values(join, &[(bypass_edge, before), (taken_edge, after)])
            })
            .collect()
    }

    /// Expands each of `points` over `length` values of `counter` starting at `first`, in vectors
    /// of `lanes`.
    fn expand_points(
        &mut self,
        points: &[Point],
        counter: Value,
        first: Val,
        length: u64,
        lanes: u8,
    ) -> Vec<Point> {
        self.is_counter[counter.index()] = true;
        let mut expanded = Vec::new();
        for point in points {
            for offset in (0..length).step_by(lanes.into()) {
                let mut point = point.clone();
                point.set(
                    counter,
                    self.b.binary_imm(Binary::Add, first, offset as i64),
                );
                point.active_lanes = (length - offset).min(lanes.into()) as u8;
                expanded.push(point);
            }
        }
        expanded
    }

    pub(super) fn lower_axis(&mut self, axis_index: usize, points: &[Point]) {
        let Some(axis) = self.nest.axes.get(axis_index) else {
            return;
        };
        let step = self.tiling.get_step(self.nest, axis_index);
        let full_tiles_end = axis.extent / step * step;
        let (mut start, mut end) = (self.b.const_i64(0), self.b.const_i64(full_tiles_end));
        let remainder_start = end;
        let split = self
            .unit_range
            .zip(self.tiling.split.filter(|split| split.axis == axis_index));
        if let Some(((first_unit, end_unit), _)) = split {
            start = self.b.binary_imm(Binary::Mul, first_unit, step as i64);
            let chunk_end = self.b.binary_imm(Binary::Mul, end_unit, step as i64);
            end = self.b.binary(Binary::Min, chunk_end, end);
        }
        let size = self
            .estimate_tile_size(axis_index, step)
            .saturating_mul(points.len() as u64);
        self.emit_counted_loop(
            (start, end),
            step,
            size,
            Vec::new(),
            |lowering, first, state| {
                lowering.lower_tile(axis_index, points, first, step);
                state
            },
        );
        if full_tiles_end < axis.extent {
            let guard = split.map(|((_, end_unit), split)| {
                let has_remainder =
                    self.b
                        .compare_imm(Compare::Eq, end_unit, split.unit_count as i64);
                self.b.open_if(has_remainder, false)
            });
            self.lower_tile(
                axis_index,
                points,
                remainder_start,
                axis.extent - full_tiles_end,
            );
            if let Some((join, _)) = guard {
                self.b.close_if(join);
            }
        }
    }

    /// The unrolled size of `length` points of an axis, with the axes inside it.
    fn estimate_tile_size(&self, axis_index: usize, length: u64) -> u64 {
        let body_size =
            loop_analysis::estimate_unrolled_size(self.nest, &self.nest.axes[axis_index].body);
        match self.nest.axes.get(axis_index + 1) {
            Some(inner) => body_size
                .saturating_add(self.estimate_tile_size(axis_index + 1, inner.extent))
                .saturating_mul(length),
            None => {
                body_size.saturating_mul(length.div_ceil(self.tiling.vector_shape.lanes.into()))
            }
        }
    }

    fn lower_tile(&mut self, axis_index: usize, points: &[Point], first: Val, length: u64) {
        let is_innermost = axis_index + 1 == self.nest.axes.len();
        let vector_shape = if is_innermost {
            self.tiling.vector_shape
        } else {
            VectorShape::SCALAR
        };
        if is_innermost && self.tiling.is_transposed {
            for rows in points.chunks(vector_shape.lanes.into()) {
                for offset in (0..length).step_by(vector_shape.lanes.into()) {
                    let first = self.b.binary_imm(Binary::Add, first, offset as i64);
                    self.lower_tile_points(
                        axis_index,
                        rows,
                        vector_shape,
                        first,
                        (length - offset).min(vector_shape.lanes.into()),
                    );
                }
            }
        } else {
            self.lower_tile_points(axis_index, points, vector_shape, first, length);
        }
    }

    fn lower_tile_points(
        &mut self,
        axis_index: usize,
        points: &[Point],
        vector_shape: VectorShape,
        first: Val,
        length: u64,
    ) {
        let axis = &self.nest.axes[axis_index];
        let mut points =
            self.expand_points(points, axis.counter, first, length, vector_shape.lanes);
        self.with_vector_shape(vector_shape, axis.counter, |lowering| {
            lowering.lower_block(&mut points, &axis.body)
        });
        self.lower_axis(axis_index + 1, &points);
    }

    pub(super) fn with_vector_shape<T>(
        &mut self,
        vector_shape: VectorShape,
        counter: Value,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let saved = (self.vector_shape, self.vector_counter);
        (self.vector_shape, self.vector_counter) = (vector_shape, Some(counter));
        let result = body(self);
        (self.vector_shape, self.vector_counter) = saved;
        result
    }

    fn build_initial_state(&mut self, points: &[Point], inner: &Loop) -> Vec<Val> {
        let pairs = points.iter().flat_map(|point| {
            inner
                .carried
                .iter()
                .map(move |carried_value| (point, carried_value))
        });
        pairs
            .map(|(point, carried_value)| {
                self.get_shaped_like(point, carried_value.initial, carried_value.current)
            })
            .collect()
    }

    /// Lowers one iteration for each point. `state` holds each point's accumulators consecutively,
    /// and may have extra entries.
    fn lower_iteration(
        &mut self,
        points: &mut [Point],
        inner: &Loop,
        mut state: Vec<Val>,
    ) -> Vec<Val> {
        let width = inner.carried.len().max(1);
        for (point, accumulators) in points.iter_mut().zip(state.chunks(width)) {
            inner
                .carried
                .iter()
                .zip(accumulators)
                .for_each(|(carried_value, &current)| point.set(carried_value.current, current));
        }
        self.lower_block(points, &inner.body);
        for (point, accumulators) in points.iter().zip(state.chunks_mut(width)) {
            for (carried_value, current) in inner.carried.iter().zip(accumulators) {
                let (ty, next) = (
                    self.b.ty(*current),
                    self.get_shaped_like(point, carried_value.next, carried_value.current),
                );
                let mut next = self.b.convert(ty.scalar, next);
                if inner.is_vector && ty.is_vector() {
                    let active_lanes = self.b.build_prefix_mask(ty, point.active_lanes);
                    next = self.b.select(active_lanes, next, *current);
                }
                *current = next;
            }
        }
        state
    }

    pub(super) fn lower_serial_loop(&mut self, points: &mut [Point], inner: &Loop) {
        self.is_counter[inner.counter.index()] = true;
        let range = (
            self.b.const_i64(0),
            self.get_index(&points[0], inner.trip_count),
        );
        let size = loop_analysis::estimate_unrolled_size(self.nest, &inner.body)
            .saturating_mul(points.len() as u64);
        let state = self.build_initial_state(points, inner);
        let state = self.emit_counted_loop(range, 1, size, state, |lowering, counter, state| {
            points
                .iter_mut()
                .for_each(|point| point.set(inner.counter, counter));
            lowering.lower_iteration(points, inner, state)
        });
        for (point, accumulators) in points
            .iter_mut()
            .zip(state.chunks(inner.carried.len().max(1)))
        {
            inner
                .carried
                .iter()
                .zip(accumulators)
                .for_each(|(carried_value, &result)| point.set(carried_value.result, result));
        }
    }

    pub(super) fn lower_vector_loop(&mut self, point: &mut Point, inner: &Loop) {
        let carried: Vec<_> = inner
            .carried
            .iter()
            .map(|carried_value| carried_value.current)
            .collect();
        let trip_count =
            loop_analysis::get_constant_trip_count(self.nest, inner.trip_count).unwrap_or(0);
        let vector_shape = VectorShape::choose(
            self.b.target,
            self.nest,
            inner.counter,
            trip_count,
            &inner.body,
            &carried,
        );
        // With so few iterations, the horizontal reduction would cost more than the loop.
        if vector_shape.lanes == 1 || trip_count < 4 {
            return self.lower_serial_loop(std::slice::from_mut(point), inner);
        }
        let (step, outer) = (vector_shape.get_step(), std::slice::from_ref(&*point));
        let full_tiles_end = trip_count / step * step;
        let range = (self.b.const_i64(0), self.b.const_i64(full_tiles_end));
        let size = loop_analysis::estimate_unrolled_size(self.nest, &inner.body)
            .saturating_mul(vector_shape.interleave_count.into());
        let state = self.with_vector_shape(vector_shape, inner.counter, |lowering| {
            let tile = |lowering: &mut Self, first, length, state| {
                let mut points =
                    lowering.expand_points(outer, inner.counter, first, length, vector_shape.lanes);
                lowering.lower_iteration(&mut points, inner, state)
            };
            let state = lowering
                .build_initial_state(outer, inner)
                .repeat(vector_shape.interleave_count.into());
            let state =
                lowering.emit_counted_loop(range, step, size, state, |lowering, first, state| {
                    tile(lowering, first, step, state)
                });
            if full_tiles_end < trip_count {
                tile(lowering, range.1, trip_count - full_tiles_end, state)
            } else {
                state
            }
        });
        for (position, carried_value) in inner.carried.iter().enumerate() {
            let merge = carried_value
                .merge
                .expect("a vector loop's carried value has a merge operation");
            let mut partial_results: Vec<Val> = state[position..]
                .iter()
                .step_by(carried.len())
                .copied()
                .collect();
            while partial_results.len() > 1 {
                let pair = |pair: &[Val]| {
                    pair.get(1)
                        .map_or(pair[0], |&other| self.b.binary(merge, pair[0], other))
                };
                partial_results = partial_results.chunks(2).map(pair).collect();
            }
            let merged = self.b.reduce(merge, partial_results[0]);
            let is_mask = self.nest.get_type(carried_value.result) == Type::Bool;
            point.set(
                carried_value.result,
                if is_mask {
                    self.b.test_lane(merged, 0)
                } else {
                    merged
                },
            );
        }
    }
}
