//! Lowers a loop nest, several points at a time.
//!
//! Each statement is lowered for every point of the current tile before the next statement, which
//! interleaves their dependency chains. The builder eliminates their common subexpressions.

use rustc_hash::FxHashMap;
use thunkscope_kernels::Kernel;
use thunkscope_kernels::ir::{
    Binary, Block, Buffer, Expr, LoopNest, NativeConversion, Statement, Type, Value,
};

use super::promotion::{ByteRange, PromotedScalars};
use crate::lir::{Builder, Function, Ty, Val};
use crate::tiling::{Tiling, VectorShape};
use crate::{Target, loop_analysis};

/// One point of the iteration space, or one vector of them.
#[derive(Clone)]
pub(super) struct Point {
    /// Indexed by [`Value`]. A counter is stored as the 64-bit value of its first lane.
    values: Vec<Option<Val>>,
    /// The number of active lanes.
    pub active_lanes: u8,
}

impl Point {
    pub(super) fn set(&mut self, value: Value, to: Val) {
        self.values[value.index()] = Some(to);
    }

    pub(super) fn try_get(&self, value: Value) -> Option<Val> {
        self.values[value.index()]
    }

    pub(super) fn get(&self, value: Value) -> Val {
        self.try_get(value)
            .expect("a value is defined before its uses")
    }
}

/// The locations of a kernel's buffers.
pub(super) struct BufferBinding<'a> {
    pub kernel: &'a Kernel,
    pub scratch: Val,
    /// The address of the kernel's constants.
    pub constants_address: usize,
}

impl BufferBinding<'_> {
    /// Returns the byte range of each buffer that `nest` uses, and whether it is written.
    /// `argument` returns an argument's base and offset.
    pub(super) fn resolve_buffer_ranges(
        &self,
        builder: &mut Builder,
        nest: &LoopNest,
        mut argument: impl FnMut(&mut Builder, usize) -> (Val, usize),
    ) -> FxHashMap<Buffer, (ByteRange, bool)> {
        let mut buffer_ranges = FxHashMap::default();
        for (address, is_store) in loop_analysis::collect_accesses(nest) {
            let (_, is_written) = buffer_ranges.entry(address.buffer).or_insert_with(|| {
                let ((base, offset), bytes) = match address.buffer {
                    Buffer::Argument(argument_index) => (
                        argument(builder, argument_index as usize),
                        self.kernel.arguments[argument_index as usize].bytes,
                    ),
                    Buffer::Scratch => ((self.scratch, 0), self.kernel.scratch_bytes),
                    Buffer::Constants => (
                        (builder.const_i64(self.constants_address as u64), 0),
                        self.kernel.constants.len() as u64,
                    ),
                };
                (ByteRange::new(base, offset, bytes), false)
            });
            *is_written |= is_store;
        }
        buffer_ranges
    }
}

/// Lowers `nest` to a function of `(base, argument offsets, scratch, first unit, end unit)`.
pub(crate) fn lower_nest_function(
    target: Target,
    kernel: &Kernel,
    constants_address: usize,
    nest: &LoopNest,
    tiling: Tiling,
) -> Function {
    let (mut builder, [base, offsets, scratch, first, end]) = Builder::new(target);
    let buffer_ranges = BufferBinding {
        kernel,
        scratch,
        constants_address,
    }
    .resolve_buffer_ranges(&mut builder, nest, |builder, argument_index| {
        let offset = builder.load_word(offsets, argument_index * size_of::<usize>());
        (builder.binary(Binary::Add, base, offset), 0)
    });
    let mut promoted = PromotedScalars::default();
    NestLowering::new(&mut builder, &mut promoted, nest, tiling, buffer_ranges)
        .lower_nest(Some((first, end)));
    builder.return_word(0);
    builder.finish()
}

pub(super) struct NestLowering<'a, 'c> {
    pub b: &'a mut Builder,
    pub promoted: &'a mut PromotedScalars<'c>,
    pub nest: &'a LoopNest,
    /// Each buffer's byte range, and whether the nest writes to it.
    pub buffer_ranges: FxHashMap<Buffer, (ByteRange, bool)>,
    pub tiling: Tiling,
    /// The first and the end unit of the split axis.
    pub unit_range: Option<(Val, Val)>,
    /// Indexed by [`Value`].
    pub is_counter: Vec<bool>,
    /// The native conversions that the target supports, keyed by result.
    native_conversions: FxHashMap<Value, NativeConversion>,
    /// The shape of the vector loop that is being lowered.
    pub vector_shape: VectorShape,
    pub vector_counter: Option<Value>,
}

impl<'a, 'c> NestLowering<'a, 'c> {
    pub(super) fn new(
        b: &'a mut Builder,
        promoted: &'a mut PromotedScalars<'c>,
        nest: &'a LoopNest,
        tiling: Tiling,
        buffer_ranges: FxHashMap<Buffer, (ByteRange, bool)>,
    ) -> Self {
        let is_counter = vec![false; nest.values.len()];
        let native_conversions = nest
            .native_conversions
            .iter()
            .filter(|_| b.target.has_half_floats());
        let native_conversions = native_conversions
            .map(|&native_conversion| (native_conversion.result, native_conversion))
            .collect();
        Self {
            b,
            promoted,
            nest,
            buffer_ranges,
            tiling,
            unit_range: None,
            is_counter,
            native_conversions,
            vector_shape: VectorShape::SCALAR,
            vector_counter: None,
        }
    }

    pub(super) fn lower_nest(mut self, unit_range: Option<(Val, Val)>) {
        self.unit_range = unit_range;
        let mut points = [Point {
            values: vec![None; self.nest.values.len()],
            active_lanes: 1,
        }];
        self.lower_block(&mut points, &self.nest.prologue);
        self.lower_axis(0, &points);
    }

    pub(super) fn is_varying(&self, value: Value) -> bool {
        self.vector_shape.lanes > 1 && self.nest.get_definition(value).is_varying
    }

    /// Returns a vector if `value` is varying, otherwise a scalar.
    pub(super) fn get_value(&mut self, point: &Point, value: Value) -> Val {
        let ty = Ty::from_scalar(self.nest.get_type(value));
        if let Some(bits) = self.nest.get_constant(value) {
            return self.b.constant(ty, bits);
        }
        if !self.is_counter[value.index()] {
            return point.get(value);
        }
        if !self.is_varying(value) {
            return self.b.convert(ty.scalar, point.get(value));
        }
        let (variable, constant) = self.b.split_constant(point.get(value));
        let lane_offsets = self
            .b
            .lane_constants(ty.with_lanes(self.vector_shape.lanes), |lane| lane as i8);
        let lane_offsets = self.b.binary_imm(Binary::Add, lane_offsets, constant);
        let Some(variable) = variable else {
            return lane_offsets;
        };
        let variable = self.b.convert(ty.scalar, variable);
        let first = self.splat(variable);
        self.b.binary(Binary::Add, first, lane_offsets)
    }

    /// Returns a uniform value, or a counter's first lane, as an `I64`.
    pub(super) fn get_index(&mut self, point: &Point, value: Value) -> Val {
        if self.is_counter[value.index()] {
            return point.get(value);
        }
        let index = self.get_value(point, value);
        self.b.convert(Type::I64, index)
    }

    pub(super) fn splat(&mut self, value: Val) -> Val {
        self.b
            .splat(value, self.vector_shape.lanes, self.vector_shape.mask_type)
    }

    pub(super) fn get_vector(&mut self, point: &Point, value: Value) -> Val {
        let value = self.get_value(point, value);
        self.splat(value)
    }

    /// Returns `value`, broadcast to a vector if `like` is varying.
    pub(super) fn get_shaped_like(&mut self, point: &Point, value: Value, like: Value) -> Val {
        let value = self.get_value(point, value);
        if self.is_varying(like) {
            self.splat(value)
        } else {
            value
        }
    }

    pub(super) fn lower_block(&mut self, points: &mut [Point], block: &Block) {
        let mut rest = &block[..];
        while let [statement, after @ ..] = rest {
            rest = after;
            match statement {
                &Statement::Let(value) => self.lower_definition(points, value),
                Statement::Store { .. }
                    if after.first().is_some_and(|next| {
                        self.try_store_interleaved(points, statement, next)
                    }) =>
                {
                    rest = &after[1..];
                }
                Statement::Store {
                    address,
                    value,
                    guard,
                } => self.store_tile(points, address, *value, *guard),
                Statement::Loop(inner) if inner.is_vector => points
                    .iter_mut()
                    .for_each(|point| self.lower_vector_loop(point, inner)),
                Statement::Loop(inner) => self.lower_serial_loop(points, inner),
                Statement::SlowPath(slow_path) => points
                    .iter_mut()
                    .for_each(|point| self.lower_slow_path(point, slow_path)),
            }
        }
    }

    fn lower_definition(&mut self, points: &mut [Point], value: Value) {
        let definition = self.nest.get_definition(value);
        if let Expr::Load { address, guard } = &definition.expr {
            let loaded = self.load_tile(points, address, *guard);
            return points
                .iter_mut()
                .zip(loaded)
                .for_each(|(point, loaded)| point.set(value, loaded));
        }
        for point in points {
            let result = match definition.expr {
                // The software conversion is also built, then removed as dead code.
                _ if let Some(&native_conversion) = self.native_conversions.get(&value) => {
                    let input = self.get_shaped_like(point, native_conversion.input, value);
                    self.b.convert_half(native_conversion.conversion, input)
                }
                Expr::Const(_) | Expr::Bound | Expr::Load { .. } => {
                    unreachable!("{value:?} is not computed")
                }
                Expr::Unary(op, a) => {
                    let a = self.get_shaped_like(point, a, value);
                    self.b.unary(op, definition.ty, a)
                }
                Expr::Binary(op, a, b) => {
                    let [a, b] = [a, b].map(|operand| self.get_shaped_like(point, operand, value));
                    let is_integer_division = matches!(op, Binary::Div | Binary::DivUnsigned)
                        && !definition.ty.is_float();
                    if is_integer_division && self.is_varying(value) {
                        self.b.divide_lanes(op, a, b, point.active_lanes)
                    } else {
                        self.b.binary(op, a, b)
                    }
                }
                Expr::Compare(op, a, b) => {
                    let [a, b] = [a, b].map(|operand| self.get_shaped_like(point, operand, value));
                    self.b.compare(op, a, b)
                }
                Expr::Fma(a, b, c) => {
                    let [a, b, c] =
                        [a, b, c].map(|operand| self.get_shaped_like(point, operand, value));
                    self.b.fma(a, b, c)
                }
                Expr::Select(condition, on_true, on_false) => {
                    let condition = self.get_value(point, condition);
                    let [on_true, on_false] = [on_true, on_false]
                        .map(|operand| self.get_shaped_like(point, operand, value));
                    self.b.select(condition, on_true, on_false)
                }
            };
            point.set(value, result);
        }
    }
}
