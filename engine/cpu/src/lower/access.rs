//! Lowers loads and stores of the loop IR: as one vector access if the lanes are contiguous,
//! otherwise lane by lane.

use smallvec::SmallVec;
use thunkscope_kernels::ir::{Access, Address, Binary, Element, Type, Value};

use super::nest::{NestLowering, Point};
use crate::lir::{MemoryRef, Op, Pointer, Ty, Val};

/// A byte offset from the start of a buffer.
struct ByteOffset {
    terms: SmallVec<(Val, i64), 4>,
    offset: i64,
}

impl NestLowering<'_, '_> {
    pub(super) fn classify_access(&self, address: &Address) -> Access {
        match self.vector_counter {
            Some(counter) if self.vector_shape.lanes > 1 => {
                self.nest.classify_access(address, counter)
            }
            _ => Access::Uniform,
        }
    }

    /// Whether the target can load or store `count` elements with one vector access.
    pub(super) fn supports_vector_access(&self, element: Element, count: u8) -> bool {
        self.b.target.has_partial_vectors()
            || (count == self.vector_shape.lanes && element.bytes() >= 4)
    }

    fn compute_byte_offset(&mut self, point: &Point, address: &Address, lane: u8) -> ByteOffset {
        let size = address.element.bytes() as i64;
        let mut byte_offset = ByteOffset {
            terms: SmallVec::new(),
            offset: address.offset * size,
        };
        // These terms are summed as vectors, so that each lane is extracted only once.
        let mut gathered = SmallVec::<(Value, i64), 2>::new();
        for &(value, stride) in &address.terms {
            if !self.is_varying(value) || Some(value) == self.vector_counter {
                byte_offset.offset +=
                    i64::from(self.is_varying(value)) * i64::from(lane) * stride * size;
                byte_offset
                    .terms
                    .push((self.get_index(point, value), stride * size));
            } else if self.nest.get_type(value) == Type::I32 {
                gathered.push((value, stride));
            } else {
                byte_offset
                    .terms
                    .push((self.b.extract(point.get(value), lane), stride * size));
            }
        }
        let (indices, stride) = match gathered[..] {
            [] => return byte_offset,
            [(value, stride)] => (point.get(value), stride),
            _ => {
                let mut sum = self
                    .b
                    .constant(Ty::I32.with_lanes(self.vector_shape.lanes), 0);
                for (value, stride) in gathered {
                    let term = self.b.binary_imm(Binary::Mul, point.get(value), stride);
                    sum = self.b.binary(Binary::Add, sum, term);
                }
                (sum, 1)
            }
        };
        let index = self.b.extract(indices, lane);
        byte_offset
            .terms
            .push((self.b.convert(Type::I64, index), stride * size));
        byte_offset
    }

    fn build_pointer(&mut self, address: &Address, byte_offset: &ByteOffset) -> Pointer {
        let (extent, _) = self.buffer_ranges[&address.buffer];
        self.b.build_pointer(
            extent.base,
            &byte_offset.terms,
            extent.start + byte_offset.offset,
        )
    }

    /// Returns a reference to `count` elements, starting `element_offset` elements after the
    /// address of `lane`.
    pub(super) fn build_memory_ref(
        &mut self,
        point: &Point,
        address: &Address,
        lane: u8,
        element_offset: u8,
        count: u8,
    ) -> MemoryRef {
        let mut byte_offset = self.compute_byte_offset(point, address, lane);
        byte_offset.offset += i64::from(element_offset) * address.element.bytes() as i64;
        MemoryRef {
            pointer: self.build_pointer(address, &byte_offset),
            element: address.element,
            count,
        }
    }

    /// Returns `Ok(None)` if `guard` is absent or constant true, `Err` if it is constant false, and
    /// otherwise its value.
    pub(super) fn resolve_guard(
        &mut self,
        point: &Point,
        guard: Option<Value>,
    ) -> Result<Option<Val>, ()> {
        let guard = guard.map(|guard| self.get_value(point, guard));
        match guard.and_then(|guard| self.b.get_constant(guard)) {
            Some(0) => Err(()),
            Some(_) => Ok(None),
            None => Ok(guard),
        }
    }

    pub(super) fn load(&mut self, point: &Point, address: &Address, guard: Option<Value>) -> Val {
        let access = self.classify_access(address);
        let is_vector =
            access != Access::Uniform || guard.is_some_and(|guard| self.is_varying(guard));
        let ty = Ty::from_scalar(address.element.ty()).with_lanes(if is_vector {
            self.vector_shape.lanes
        } else {
            1
        });
        let (zero, count) = (self.b.constant(ty, 0), point.active_lanes);
        let Ok(guard) = self.resolve_guard(point, guard) else {
            return zero;
        };
        let is_vector_access = self.supports_vector_access(address.element, count);
        let loaded = match (access, guard) {
            (Access::Uniform, _) => {
                let is_active = guard.map(|guard| {
                    if ty.is_vector() {
                        self.b.any(guard, count)
                    } else {
                        guard
                    }
                });
                let scalar = self.load_lane(point, address, 0, is_active);
                self.b.splat(scalar, ty.lanes, Type::I32)
            }
            (Access::Strided(1), None) if is_vector_access => {
                let memory_ref = self.build_memory_ref(point, address, 0, 0, count);
                self.promoted.load(self.b, memory_ref, ty.lanes)
            }
            (Access::Strided(-1), None) if is_vector_access => {
                let memory_ref = self.build_memory_ref(point, address, count - 1, 0, count);
                let reversed = self.b.load(memory_ref, ty.lanes);
                self.reverse_lanes(reversed, count)
            }
            (Access::Strided(2), None) if is_vector_access && count == ty.lanes => {
                self.load_stride_two(point, address)
            }
            (Access::Strided(1), Some(guard))
                if self.b.target.has_partial_vectors() && address.element.bytes() >= 4 =>
            {
                let (active_lanes, mask) = (
                    self.b.build_prefix_mask(ty, count),
                    self.b.splat(guard, ty.lanes, ty.to_integer().scalar),
                );
                let mask = self.b.binary(Binary::And, active_lanes, mask);
                let pointer = self.build_memory_ref(point, address, 0, 0, count).pointer;
                return self.b.append(ty, Op::MaskedLoad(pointer, mask));
            }
            _ => {
                let mut vector = zero;
                for lane in 0..count {
                    let is_active = guard.map(|guard| self.b.test_lane(guard, lane));
                    let scalar = self.load_lane(point, address, lane, is_active);
                    vector = if lane == 0 {
                        self.splat(scalar)
                    } else {
                        self.b.insert(vector, scalar, lane)
                    };
                }
                vector
            }
        };
        guard.map_or(loaded, |guard| self.b.select(guard, loaded, zero))
    }

    /// Loads one lane. If `is_active` is false, reads the start of the buffer instead, which avoids
    /// a branch.
    fn load_lane(
        &mut self,
        point: &Point,
        address: &Address,
        lane: u8,
        is_active: Option<Val>,
    ) -> Val {
        let mut byte_offset = self.compute_byte_offset(point, address, lane);
        if let Some(is_active) = is_active {
            let (zero, mut sum) = (self.b.const_i64(0), self.b.const_i64(0));
            for (term, bytes) in byte_offset.terms {
                let term = self.b.binary_imm(Binary::Mul, term, bytes);
                sum = self.b.binary(Binary::Add, sum, term);
            }
            let sum = self.b.binary_imm(Binary::Add, sum, byte_offset.offset);
            byte_offset = ByteOffset {
                terms: SmallVec::from([(self.b.select(is_active, sum, zero), 1)]),
                offset: 0,
            };
        }
        let pointer = self.build_pointer(address, &byte_offset);
        self.promoted
            .load(self.b, MemoryRef::scalar(pointer, address.element), 1)
    }

    fn reverse_lanes(&mut self, vector: Val, count: u8) -> Val {
        self.b
            .shuffle(vector, vector, |lane| (count - 1).saturating_sub(lane))
    }

    /// The second load starts one element early, so that it does not read past the last required
    /// element.
    fn load_stride_two(&mut self, point: &Point, address: &Address) -> Val {
        let lanes = self.vector_shape.lanes;
        let [first, second] = [0, lanes - 1].map(|element_offset| {
            let memory_ref = self.build_memory_ref(point, address, 0, element_offset, lanes);
            self.b.load(memory_ref, lanes)
        });
        self.b.unzip(first, second)
    }

    pub(super) fn store_and_invalidate(
        &mut self,
        address: &Address,
        memory_ref: MemoryRef,
        value: Val,
    ) {
        if !self.promoted.store(self.b, memory_ref, value) {
            self.promoted
                .invalidate(self.buffer_ranges[&address.buffer].0);
        }
    }

    pub(super) fn emit_if(&mut self, condition: Option<Val>, body: impl FnOnce(&mut Self)) {
        let join = condition.map(|condition| self.b.open_if(condition, false).0);
        body(self);
        if let Some(join) = join {
            self.b.close_if(join);
        }
    }

    pub(super) fn store(
        &mut self,
        point: &Point,
        address: &Address,
        value: Value,
        guard: Option<Value>,
    ) {
        let Ok(mask) = self.resolve_guard(point, guard) else {
            return;
        };
        let (access, count, stored) = (
            self.classify_access(address),
            point.active_lanes,
            self.get_value(point, value),
        );
        let is_masked = mask.is_some_and(|mask| self.b.ty(mask).is_vector());
        if let (Access::Strided(stride @ (1 | -1)), false) = (access, is_masked)
            && self.supports_vector_access(address.element, count)
        {
            let stored = self.splat(stored);
            let (first, stored) = if stride == 1 {
                (0, stored)
            } else {
                (count - 1, self.reverse_lanes(stored, count))
            };
            let memory_ref = self.build_memory_ref(point, address, first, 0, count);
            return self.emit_if(mask, |lowering| {
                lowering.store_and_invalidate(address, memory_ref, stored)
            });
        }
        let is_vector = access != Access::Uniform || is_masked || self.is_varying(value);
        for lane in 0..if is_vector { count } else { 1 } {
            let is_active = mask.map(|mask| self.b.test_lane(mask, lane));
            self.emit_if(is_active, |lowering| {
                let (memory_ref, scalar) = (
                    lowering.build_memory_ref(point, address, lane, 0, 1),
                    lowering.b.extract(stored, lane),
                );
                lowering.store_and_invalidate(address, memory_ref, scalar);
            });
        }
    }
}
