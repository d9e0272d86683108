//! Accesses that are cheaper for a whole tile than for each point separately.

use thunkscope_kernels::ir::{Access, Address, Statement, Value};

use super::nest::{NestLowering, Point};
use crate::lir::{Ty, Val};

impl NestLowering<'_, '_> {
    pub(super) fn load_tile(
        &mut self,
        points: &[Point],
        address: &Address,
        guard: Option<Value>,
    ) -> Vec<Val> {
        if guard.is_none() && self.is_transposed_square(points, address) {
            let (lanes, count) = (self.vector_shape.lanes, points[0].active_lanes);
            let column = |lane: u8| {
                let memory_ref =
                    self.build_memory_ref(&points[0], address, lane.min(count - 1), 0, lanes);
                self.b.load(memory_ref, lanes)
            };
            let mut square: Vec<Val> = (0..lanes).map(column).collect();
            self.b.transpose(&mut square);
            return square;
        }
        // The guard of an indirect access is a bounds check, which nearly always passes. If it
        // fails, the address may be unmapped, and a masked load would be very slow.
        let is_indirect = address
            .values()
            .any(|value| !self.is_counter[value.index()]);

        let Some(condition) = self
            .find_common_guard(points, guard)
            .filter(|_| is_indirect)
        else {
            return points
                .iter()
                .map(|point| self.load(point, address, guard))
                .collect();
        };
        let (join, bypass_edge) = self.b.open_if(condition, false);
        let loaded = self.load_tile(points, address, None);
        let taken_edge = self.b.close_if(join);
        let zero = self.b.constant(self.b.ty(loaded[0]), 0);
        loaded
            .into_iter()
            .map(|value| {
                self.b
                    .merge_values(join, &[(bypass_edge, zero), (taken_edge, value)])
            })
            .collect()
    }

    pub(super) fn store_tile(
        &mut self,
        points: &[Point],
        address: &Address,
        value: Value,
        guard: Option<Value>,
    ) {
        if let Some(condition) = self.find_common_guard(points, guard) {
            return self.emit_if(Some(condition), |lowering| {
                lowering.store_tile(points, address, value, None)
            });
        }
        if guard.is_some() || !self.is_transposed_square(points, address) {
            return points
                .iter()
                .for_each(|point| self.store(point, address, value, guard));
        }
        let mut square: Vec<Val> = points
            .iter()
            .map(|point| self.get_vector(point, value))
            .collect();
        self.b.transpose(&mut square);
        for (column, lane) in square.into_iter().zip(0..points[0].active_lanes) {
            let memory_ref =
                self.build_memory_ref(&points[0], address, lane, 0, self.vector_shape.lanes);
            self.store_and_invalidate(address, memory_ref, column);
        }
    }

    /// Returns `guard` if it is the same non-constant scalar for all `points`.
    fn find_common_guard(&mut self, points: &[Point], guard: Option<Value>) -> Option<Val> {
        let first = self.resolve_guard(&points[0], guard).ok()??;
        let is_common = points
            .iter()
            .all(|point| self.resolve_guard(point, guard) == Ok(Some(first)));
        (is_common && self.b.ty(first) == Ty::BOOL).then_some(first)
    }

    /// Whether the points' lanes are the columns of a square in memory.
    fn is_transposed_square(&mut self, points: &[Point], address: &Address) -> bool {
        let lanes = self.vector_shape.lanes;
        matches!(self.classify_access(address), Access::Strided(2..))
            && points.len() == usize::from(lanes)
            && self.supports_vector_access(address.element, lanes)
            && points.iter().zip(0..).all(|(point, row)| {
                point.active_lanes == points[0].active_lanes
                    && self.build_memory_ref(point, address, 0, 0, 1)
                        == self.build_memory_ref(&points[0], address, 0, row, 1)
            })
    }

    /// Emits both stores as full vectors if they write alternate elements, as for a complex array.
    /// Returns whether it did.
    pub(super) fn try_store_interleaved(
        &mut self,
        points: &[Point],
        first: &Statement,
        second: &Statement,
    ) -> bool {
        let (
            Statement::Store {
                address,
                value: even,
                guard: None,
            },
            Statement::Store {
                address: next,
                value: odd,
                guard: None,
            },
        ) = (first, second)
        else {
            return false;
        };
        let lanes = self.vector_shape.lanes;
        if self.classify_access(address) != Access::Strided(2)
            || *next
                != (Address {
                    offset: address.offset + 1,
                    ..address.clone()
                })
            || points.iter().any(|point| {
                point.active_lanes != lanes || !self.supports_vector_access(address.element, lanes)
            })
        {
            return false;
        }
        for point in points {
            let [even, odd] = [*even, *odd].map(|value| self.get_vector(point, value));
            for (vector, element_offset) in self.b.zip(even, odd).into_iter().zip([0, lanes]) {
                let memory_ref = self.build_memory_ref(point, address, 0, element_offset, lanes);
                self.store_and_invalidate(address, memory_ref, vector);
            }
        }
        true
    }
}
