//! IR values with operator overloads, so that formulas can use arithmetic notation.

use std::ops;

use super::Builder;
use crate::ir::{Binary, Compare, Expr, Type, Unary, Value};

/// A value of the nest being built. On integers `/` is signed and `>>` is not.
#[derive(Clone, Copy)]
pub(crate) struct Val<'b> {
    pub builder: &'b Builder,
    pub id: Value,
}

/// A value, or a literal that takes the type of the other operand.
pub(crate) trait Operand<'b>: Copy {
    fn coerce_to(self, other: Val<'b>) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn coerce_to(self, other: Val<'b>) -> Val<'b> {
        debug_assert_eq!(self.ty(), other.ty());
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn coerce_to(self, other: Val<'b>) -> Val<'b> {
        other.builder.const_float(other.ty(), self)
    }
}

impl<'b> Operand<'b> for i64 {
    fn coerce_to(self, other: Val<'b>) -> Val<'b> {
        other.builder.const_int(other.ty(), self)
    }
}

impl<'b> Val<'b> {
    pub fn ty(self) -> Type {
        self.builder.state.borrow().values[self.id.index()].ty
    }

    pub fn expr(self) -> Expr {
        self.builder.state.borrow().values[self.id.index()]
            .expr
            .clone()
    }

    pub fn as_constant(self) -> Option<u64> {
        match self.builder.state.borrow().values[self.id.index()].expr {
            Expr::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// Returns an upper bound of this integer, if it is also known to be non-negative.
    pub fn get_upper_bound(self) -> Option<i64> {
        self.builder.state.borrow().bounds[self.id.index()]
    }

    pub fn as_int_constant(self) -> Option<i64> {
        let bits = self.as_constant()?;
        match self.ty() {
            Type::I32 => Some((bits as i32).into()),
            Type::I64 => Some(bits as i64),
            _ => None,
        }
    }

    pub fn as_float_constant(self) -> Option<f64> {
        let bits = self.as_constant()?;
        match self.ty() {
            Type::F32 => Some(f32::from_bits(bits as u32).into()),
            Type::F64 => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// A literal of this value's type.
    pub fn literal(self, literal: impl Operand<'b>) -> Self {
        literal.coerce_to(self)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.builder.emit_expr(self.ty(), Expr::Unary(op, self.id))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'b>) -> Self {
        let other = other.coerce_to(self).id;
        self.builder
            .emit_expr(self.ty(), Expr::Binary(op, self.id, other))
    }

    fn compare(self, op: Compare, other: impl Operand<'b>) -> Self {
        let other = other.coerce_to(self).id;
        self.builder
            .emit_expr(Type::Bool, Expr::Compare(op, self.id, other))
    }

    pub fn eq(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::Eq, other)
    }

    pub fn ne(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::Ne, other)
    }

    pub fn lt(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::Lt, other)
    }

    pub fn le(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::Le, other)
    }

    pub fn gt(self, other: impl Operand<'b>) -> Self {
        other.coerce_to(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'b>) -> Self {
        other.coerce_to(self).le(self)
    }

    pub fn lt_unsigned(self, other: impl Operand<'b>) -> Self {
        self.compare(Compare::LtUnsigned, other)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    pub fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    /// `then` where this `Bool` holds, and `otherwise` where it does not.
    pub fn select(self, then: Self, otherwise: impl Operand<'b>) -> Self {
        let select = Expr::Select(self.id, then.id, otherwise.coerce_to(then).id);
        self.builder.emit_expr(then.ty(), select)
    }

    /// This value, but `replacement` where `condition` holds.
    pub fn replace_if(self, condition: Self, replacement: impl Operand<'b>) -> Self {
        condition.select(replacement.coerce_to(self), self)
    }

    /// The minimum of `self` and `limit`. A NaN in `self` propagates, and one in `limit` is
    /// ignored.
    pub fn clamp_max(self, limit: impl Operand<'b>) -> Self {
        limit.coerce_to(self).binary(Binary::Min, self)
    }

    /// The maximum of `self` and `limit`. A NaN in `self` propagates, and one in `limit` is
    /// ignored.
    pub fn clamp_min(self, limit: impl Operand<'b>) -> Self {
        limit.coerce_to(self).binary(Binary::Max, self)
    }

    /// `self × factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        let fma = Expr::Fma(
            self.id,
            factor.coerce_to(self).id,
            addend.coerce_to(self).id,
        );
        self.builder.emit_expr(self.ty(), fma)
    }

    /// `self + addend`, rounded only once if `self` is a product of floats.
    pub fn add_fused(self, addend: Self) -> Self {
        match self.as_product() {
            Some((x, y)) => x.fma(y, addend),
            None => self + addend,
        }
    }

    /// Returns the two factors, if this value is a float multiplication.
    pub fn as_product(self) -> Option<(Self, Self)> {
        match self.expr() {
            Expr::Binary(Binary::Mul, x, y) if self.ty().is_float() => {
                Some((self.builder.get_val(x), self.builder.get_val(y)))
            }
            _ => None,
        }
    }

    pub fn abs(self) -> Self {
        match self.ty().is_float() {
            true => self.unary(Unary::Abs),
            false => self.clamp_min(-self),
        }
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn round_even(self) -> Self {
        self.unary(Unary::RoundEven)
    }

    pub fn shift_right_signed(self, amount: impl Operand<'b>) -> Self {
        self.binary(Binary::ShiftRightSigned, amount)
    }

    /// The same number in another type; a `Bool` counts as 0 or 1.
    pub fn convert(self, ty: Type) -> Self {
        match self.ty() {
            source_type if source_type == ty => self,
            Type::Bool => self.select(self.builder.const_int(ty, 1), 0),
            _ => self
                .builder
                .emit_expr(ty, Expr::Unary(Unary::Convert, self.id)),
        }
    }

    /// The same unsigned integer in a type that is no narrower.
    pub fn zero_extend(self, ty: Type) -> Self {
        match (self.ty(), ty) {
            (Type::I32, Type::I64) => self
                .builder
                .emit_expr(ty, Expr::Unary(Unary::ZeroExtend, self.id)),
            _ => self.convert(ty),
        }
    }

    /// A float's bits as an integer, or an integer's as a float.
    pub fn bitcast(self) -> Self {
        let ty = match self.ty() {
            Type::F32 => Type::I32,
            Type::I32 => Type::F32,
            Type::F64 => Type::I64,
            Type::I64 => Type::F64,
            Type::Bool => unreachable!("a Bool has no bits"),
        };
        self.builder
            .emit_expr(ty, Expr::Unary(Unary::Bitcast, self.id))
    }

    /// The bits of this float with all but the sign bit cleared.
    pub fn sign_bit(self) -> Self {
        self.bitcast() & (1i64 << (self.ty().bits() - 1))
    }

    /// Whether a float's sign bit is set.
    pub fn is_sign_negative(self) -> Self {
        self.bitcast().lt(0)
    }

    /// This float, negated where `other`'s sign bit is set.
    pub fn mul_sign(self, other: Self) -> Self {
        (self.bitcast() ^ other.sign_bit()).bitcast()
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$name<T> for Val<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightUnsigned
);

impl<'b> ops::Sub<Val<'b>> for f64 {
    type Output = Val<'b>;

    fn sub(self, other: Val<'b>) -> Val<'b> {
        self.coerce_to(other) - other
    }
}

impl<'b> ops::Div<Val<'b>> for f64 {
    type Output = Val<'b>;

    fn div(self, other: Val<'b>) -> Val<'b> {
        self.coerce_to(other) / other
    }
}

impl ops::Neg for Val<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        match self.ty().is_float() {
            true => self.unary(Unary::Neg),
            false => self.literal(0) - self,
        }
    }
}

impl ops::Not for Val<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
