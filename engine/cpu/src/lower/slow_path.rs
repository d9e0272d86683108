//! Lowers slow paths as cold code. In a vector loop, the lanes that need one run it one at a time,
//! which keeps its code short and lets it use wider types than the loop's lanes.

use thunkscope_kernels::ir::{Binary, SlowPath, Statement, Type, Value};

use super::nest::{NestLowering, Point};
use crate::lir::Val;
use crate::loop_analysis;
use crate::tiling::VectorShape;

impl NestLowering<'_, '_> {
    pub(super) fn lower_slow_path(&mut self, point: &mut Point, slow_path: &SlowPath) {
        let results = match (
            self.vector_counter,
            slow_path
                .results
                .iter()
                .find(|output| self.is_varying(output.result)),
        ) {
            (Some(counter), Some(varying)) => {
                self.lower_slow_path_per_lane(point, slow_path, counter, varying.result)
            }
            _ => {
                let fast_values = slow_path
                    .results
                    .iter()
                    .map(|output| self.get_value(point, output.fast))
                    .collect();
                let condition = self.get_value(point, slow_path.condition);
                self.emit_cold_branch(condition, fast_values, |lowering| {
                    lowering.lower_slow_path_body(point, slow_path)
                })
            }
        };
        for (output, result) in slow_path.results.iter().zip(results) {
            let result = if self.is_varying(output.result) {
                result
            } else {
                self.extract_first_lane(output.result, result)
            };
            point.set(output.result, result);
        }
    }

    /// Returns the results of `body` if `condition` is true, otherwise `fast_values`.
    fn emit_cold_branch(
        &mut self,
        condition: Val,
        fast_values: Vec<Val>,
        body: impl FnOnce(&mut Self) -> Vec<Val>,
    ) -> Vec<Val> {
        let (join, bypass_edge) = self.b.open_if(condition, true);
        let slow_values = body(self);
        let taken_edge = self.b.close_if(join);
        fast_values
            .into_iter()
            .zip(slow_values)
            .map(|(fast_values, slow_values)| {
                self.b.merge_values(
                    join,
                    &[(bypass_edge, fast_values), (taken_edge, slow_values)],
                )
            })
            .collect()
    }

    fn lower_slow_path_body(&mut self, point: &Point, slow_path: &SlowPath) -> Vec<Val> {
        let mut body_points = [point.clone()];
        self.lower_block(&mut body_points, &slow_path.body);
        slow_path
            .results
            .iter()
            .map(|output| self.get_value(&body_points[0], output.slow))
            .collect()
    }

    fn extract_first_lane(&mut self, value: Value, vector: Val) -> Val {
        if self.nest.get_type(value) == Type::Bool {
            self.b.test_lane(vector, 0)
        } else {
            self.b.extract(vector, 0)
        }
    }

    /// Returns the vectors defined outside `slow_path` that it reads, and some that it overwrites.
    fn collect_slow_path_inputs(
        &self,
        point: &Point,
        slow_path: &SlowPath,
        counter: Value,
    ) -> Vec<Value> {
        let mut inputs: Vec<Value> = slow_path.results.iter().map(|output| output.slow).collect();
        let mut add = |statement: &Statement| {
            inputs.extend(loop_analysis::collect_operands(self.nest, statement))
        };
        loop_analysis::visit_statements(&slow_path.body, true, &mut add);
        inputs.retain(|&value| {
            value != counter && self.is_varying(value) && point.try_get(value).is_some()
        });
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    /// Each iteration processes lane 0 of every vector, then rotates them all.
    fn lower_slow_path_per_lane(
        &mut self,
        point: &Point,
        slow_path: &SlowPath,
        counter: Value,
        varying: Value,
    ) -> Vec<Val> {
        let fast_values: Vec<Val> = slow_path
            .results
            .iter()
            .map(|output| self.get_shaped_like(point, output.fast, varying))
            .collect();
        let mask = self.get_shaped_like(point, slow_path.condition, varying);
        let active_lanes = self
            .b
            .build_prefix_mask(self.b.ty(mask), point.active_lanes);
        let mask = self.b.binary(Binary::And, mask, active_lanes);
        let (inputs, lanes) = (
            self.collect_slow_path_inputs(point, slow_path, counter),
            self.vector_shape.lanes,
        );
        let state = fast_values
            .iter()
            .copied()
            .chain(inputs.iter().map(|&input| point.get(input)))
            .chain([mask])
            .collect();
        let lower_lane = |lowering: &mut Self, lane: Val, mut state: Vec<Val>| {
            let is_active = lowering.b.test_lane(state[state.len() - 1], 0);
            let (results, rest) = state.split_at(slow_path.results.len());
            let results = lowering.emit_cold_branch(is_active, results.to_vec(), |lowering| {
                let mut lane_point = point.clone();
                lane_point.set(
                    counter,
                    lowering.b.binary(Binary::Add, point.get(counter), lane),
                );
                for (&input, &vector) in inputs.iter().zip(rest) {
                    lane_point.set(input, lowering.extract_first_lane(input, vector));
                }
                let scalars =
                    lowering.with_vector_shape(VectorShape::SCALAR, counter, |lowering| {
                        lowering.lower_slow_path_body(&lane_point, slow_path)
                    });
                results
                    .iter()
                    .zip(scalars)
                    .map(|(&vector, scalar)| lowering.b.insert(vector, scalar, 0))
                    .collect()
            });
            state[..results.len()].copy_from_slice(&results);
            state
                .into_iter()
                .map(|vector| lowering.b.rotate_lanes(vector))
                .collect()
        };
        let (any, lane_range) = (
            self.b.any(mask, lanes),
            (self.b.const_i64(0), self.b.const_i64(lanes.into())),
        );
        self.emit_cold_branch(any, fast_values, |lowering| {
            lowering.emit_counted_loop(lane_range, 1, u64::MAX, state, lower_lane)
        })
    }
}
