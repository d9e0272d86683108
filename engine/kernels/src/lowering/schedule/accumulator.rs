//! Accumulators for the operations that may be applied in any order.

use thunkscope_hlo::{BinaryOp, ElementType};

use crate::build::{Builder, Guard, Val};
use crate::ir::{Binary, Type};
use crate::lowering::function::ScalarFunction;
use crate::scalar::{Scalar, TypeClass, get_compute_type, to_logical_op};

/// How a reduction combines two values.
#[derive(Clone)]
pub(crate) enum Combiner {
    /// For each result, an operation that is associative and commutative.
    Unordered(Vec<BinaryOp>),
    /// Anything else, applied in order to the running values and the next ones.
    Ordered(ScalarFunction),
}

/// The values that a loop carries for one result. Narrow floats are accumulated as `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Accumulator {
    ty: ElementType,
    op: Binary,
}

impl Accumulator {
    pub fn new(op: BinaryOp, ty: ElementType) -> Option<Self> {
        let op = match (TypeClass::from_element_type(ty), op) {
            (_, BinaryOp::Subtract) => return None,
            (TypeClass::Pred, _) => to_logical_op(op)?,
            (_, BinaryOp::Add) => Binary::Add,
            (TypeClass::Complex(_), _) => return None,
            (_, BinaryOp::Multiply) => Binary::Mul,
            (_, BinaryOp::Maximum) => Binary::Max,
            (_, BinaryOp::Minimum) => Binary::Min,
            (TypeClass::Integer(_), _) => to_logical_op(op)?,
            _ => return None,
        };
        Some(Self {
            ty: get_compute_type(ty),
            op,
        })
    }

    fn is_min_or_max(self) -> bool {
        matches!(self.op, Binary::Min | Binary::Max)
    }

    /// The primitives `Min` and `Max` ignore a NaN, so a flag records one.
    fn has_nan_flag(self) -> bool {
        self.is_min_or_max() && self.ty.is_float()
    }

    /// The operation that combines each carried value with another.
    pub fn get_merge_ops(self) -> Vec<Binary> {
        match self.ty {
            _ if self.has_nan_flag() => vec![self.op, Binary::Or],
            ElementType::C64 | ElementType::C128 => vec![self.op; 2],
            _ => vec![self.op],
        }
    }

    /// The identity element, as carried values.
    pub fn emit_identity(self, b: &Builder) -> Vec<Val<'_>> {
        let emit_identity_for = |op, ty: Type| match op {
            Binary::Mul => b.const_int(ty, 1),
            Binary::And => b.const_int(ty, -1),
            Binary::Max if ty.is_float() => b.const_float(ty, f64::NEG_INFINITY),
            Binary::Min if ty.is_float() => b.const_float(ty, f64::INFINITY),
            Binary::Max => b.const_bits(ty, 1 << (ty.bits() - 1)),
            Binary::Min => b.const_bits(ty, !(1 << (ty.bits() - 1))),
            _ => b.const_int(ty, 0),
        };
        let identity = emit_identity_for(self.op, TypeClass::from_element_type(self.ty).ir_type());
        match self.has_nan_flag() {
            true => vec![identity, b.const_bool(false)],
            false => vec![identity; self.get_merge_ops().len()],
        }
    }

    /// Flipping the top bit makes a signed comparison order unsigned integers.
    fn bias_unsigned(self, x: Val<'_>) -> Val<'_> {
        match TypeClass::from_element_type(self.ty) {
            TypeClass::Integer(integer) if self.is_min_or_max() && !integer.orders_as_signed() => {
                x ^ (1 << (integer.bits - 1))
            }
            _ => x,
        }
    }

    /// Converts `term` to carried values, or to the identity where `guard` is false.
    pub fn encode_term<'b>(self, term: Scalar<'b>, guard: Guard<'b>) -> Vec<Val<'b>> {
        let term = term.convert(self.ty);
        let flag = self.has_nan_flag().then(|| term.value.is_nan());
        let parts = term
            .parts()
            .map(|part| self.bias_unsigned(part))
            .chain(flag);
        let pairs = parts.zip(self.emit_identity(term.value.builder));
        pairs
            .map(|(part, identity)| guard.map_or(part, |guard| guard.select(part, identity)))
            .collect()
    }

    pub fn decode_total<'b>(self, carried: &[Val<'b>]) -> Scalar<'b> {
        let value = self.bias_unsigned(carried[0]);
        match TypeClass::from_element_type(self.ty) {
            _ if self.has_nan_flag() => {
                Scalar::new(self.ty, value.replace_if(carried[1], f64::NAN))
            }
            TypeClass::Integer(integer) => Scalar::new(self.ty, integer.wrap(value)),
            _ => Scalar::from_parts(self.ty, &mut carried.iter().copied()),
        }
    }
}

/// Combines `terms` into the `carried` values.
pub(crate) fn combine_carried<'b>(
    merge_ops: &[Binary],
    carried: &[Val<'b>],
    terms: &[Val<'b>],
) -> Vec<Val<'b>> {
    let combined =
        merge_ops
            .iter()
            .zip(carried)
            .zip(terms)
            .map(|((&op, &carried), &terms)| match op {
                Binary::Add => terms.add_fused(carried),
                _ => terms.binary(op, carried),
            });
    combined.collect()
}
