//! Elementwise operations of two operands.

use thunkscope_hlo::{BinaryOp, Direction, ElementType};

use super::{Scalar, TypeClass};
use crate::build::Val;
use crate::build::math::complex::Complex;
use crate::build::math::integer::IntegerType;
use crate::build::math::{exponential, real, trigonometric};
use crate::ir::Binary;

impl<'b> Scalar<'b> {
    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        let (ty, x, y) = (self.ty, self.value, other.value);
        let result = match (self.class(), op) {
            (TypeClass::Float(_), BinaryOp::Complex) => {
                let ty = if ty == ElementType::F32 {
                    ElementType::C64
                } else {
                    ElementType::C128
                };
                Some(Self::from_complex(ty, Complex { re: x, im: y }))
            }
            (TypeClass::Complex(_), BinaryOp::Maximum) => {
                Some(self.replace_if(self.less_than(other), other))
            }
            (TypeClass::Complex(_), BinaryOp::Minimum) => {
                Some(self.replace_if(other.less_than(self), other))
            }
            (TypeClass::Complex(_), _) => {
                emit_complex_op(op, self.to_complex(), other.to_complex())
                    .map(|z| Self::from_complex(ty, z))
            }
            (TypeClass::Pred, _) => to_logical_op(op).map(|op| Self::from_pred(x.binary(op, y))),
            (TypeClass::Integer(integer), _) => {
                emit_integer_op(op, integer, x, y).map(|x| Self::new(ty, x))
            }
            _ => emit_float_op(op, self.to_float(), other.to_float())
                .map(|x| Self::from_float(ty, x)),
        };
        result.unwrap_or_else(|| self.report_unsupported(op.name(), ty))
    }

    /// `self × factor + addend`, rounded once if they are real floats.
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        match self.ty.is_float() {
            true => Self::from_float(
                self.ty,
                self.to_float().fma(factor.to_float(), addend.to_float()),
            ),
            false => self
                .binary(BinaryOp::Multiply, factor)
                .binary(BinaryOp::Add, addend),
        }
    }

    /// With `total_order`, floats are ordered by their bits: -NaN, -inf, ..., -0, +0, ..., +NaN.
    pub fn compare(self, direction: Direction, total_order: bool, other: Self) -> Val<'b> {
        if total_order && self.ty.is_float() {
            return self
                .to_total_order_key()
                .compare(direction, false, other.to_total_order_key());
        }
        let less_or_equal = |x: Self, y: Self| match x.class() {
            TypeClass::Pred | TypeClass::Integer(_) => !y.less_than(x),
            TypeClass::Complex(_) => x.less_than(y) | x.equal(y),
            _ => x.to_float().le(y.to_float()),
        };
        match direction {
            Direction::Eq => self.equal(other),
            Direction::Ne if self.ty.is_float() || self.ty.is_integer() => {
                self.to_float().ne(other.to_float())
            }
            Direction::Ne => !self.equal(other),
            Direction::Lt => self.less_than(other),
            Direction::Gt => other.less_than(self),
            Direction::Le => less_or_equal(self, other),
            Direction::Ge => less_or_equal(other, self),
        }
    }

    /// Returns a signed integer that sorts as this float does in the total order.
    fn to_total_order_key(self) -> Self {
        let bits = self.to_bits();
        let width = i64::from(bits.ty().bits());
        let ty = if width == 64 {
            ElementType::S64
        } else {
            ElementType::S32
        };
        if self.ty == ElementType::F8E8M0FNU {
            return Self::new(ty, bits);
        }
        let high = bits << (width - self.ty.bits() as i64);
        Self::new(ty, high ^ (high.shift_right_signed(width - 1) >> 1))
    }

    fn equal(self, other: Self) -> Val<'b> {
        match self.class() {
            TypeClass::Pred => !(self.value ^ other.value),
            TypeClass::Complex(_) => {
                self.value.eq(other.value) & self.to_complex().im.eq(other.to_complex().im)
            }
            _ => self.to_float().eq(other.to_float()),
        }
    }

    /// Complex numbers are ordered by real part, then by imaginary part.
    fn less_than(self, other: Self) -> Val<'b> {
        let (x, y) = (self.value, other.value);
        match self.class() {
            TypeClass::Pred => !x & y,
            TypeClass::Integer(integer) => integer.less_than(x, y),
            TypeClass::Complex(_) => {
                x.lt(y) | (x.eq(y) & self.to_complex().im.lt(other.to_complex().im))
            }
            _ => self.to_float().lt(other.to_float()),
        }
    }
}

/// The IR operation that implements `op` on `pred`.
pub(crate) fn to_logical_op(op: BinaryOp) -> Option<Binary> {
    match op {
        BinaryOp::And | BinaryOp::Multiply | BinaryOp::Minimum => Some(Binary::And),
        BinaryOp::Or | BinaryOp::Add | BinaryOp::Maximum => Some(Binary::Or),
        BinaryOp::Xor | BinaryOp::Subtract => Some(Binary::Xor),
        _ => None,
    }
}

fn emit_integer_op<'b>(
    op: BinaryOp,
    integer: IntegerType,
    x: Val<'b>,
    y: Val<'b>,
) -> Option<Val<'b>> {
    Some(match op {
        BinaryOp::Add => integer.wrap(x + y),
        BinaryOp::And => x & y,
        BinaryOp::Divide => integer.divide(x, y),
        BinaryOp::Maximum => integer.min_or_max(Binary::Max, x, y),
        BinaryOp::Minimum => integer.min_or_max(Binary::Min, x, y),
        BinaryOp::Mulhi => integer.multiply_high(x, y),
        BinaryOp::Multiply => integer.wrap(x * y),
        BinaryOp::Or => x | y,
        BinaryOp::Power => integer.power(x, y),
        BinaryOp::Remainder => integer.remainder(x, y),
        BinaryOp::ShiftLeft => integer.shift(Binary::ShiftLeft, x, y),
        BinaryOp::ShiftRightArithmetic => integer.shift(Binary::ShiftRightSigned, x, y),
        BinaryOp::ShiftRightLogical => integer.shift(Binary::ShiftRightUnsigned, x, y),
        BinaryOp::Subtract => integer.wrap(x - y),
        BinaryOp::Xor => x ^ y,
        BinaryOp::Atan2 | BinaryOp::Complex => return None,
    })
}

fn emit_float_op<'b>(op: BinaryOp, x: Val<'b>, y: Val<'b>) -> Option<Val<'b>> {
    Some(match op {
        BinaryOp::Add => x + y,
        BinaryOp::Atan2 => trigonometric::atan2(x, y),
        BinaryOp::Divide => x / y,
        BinaryOp::Maximum => real::min_or_max(Binary::Max, x, y),
        BinaryOp::Minimum => real::min_or_max(Binary::Min, x, y),
        BinaryOp::Multiply => x * y,
        BinaryOp::Power => exponential::pow(x, y),
        BinaryOp::Remainder => real::remainder(x, y),
        BinaryOp::Subtract => x - y,
        _ => return None,
    })
}

fn emit_complex_op<'b>(op: BinaryOp, x: Complex<'b>, y: Complex<'b>) -> Option<Complex<'b>> {
    Some(match op {
        BinaryOp::Add => x + y,
        BinaryOp::Atan2 => x.atan2(y),
        BinaryOp::Divide => x / y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Power => x.pow(y),
        BinaryOp::Subtract => x - y,
        _ => return None,
    })
}
