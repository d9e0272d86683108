//! Elementwise operations of one operand.

use std::f64::consts::LN_2;

use thunkscope_hlo::{SpecialValues, UnaryOp};

use super::{Scalar, TypeClass};
use crate::build::Val;
use crate::build::math::complex::Complex;
use crate::build::math::integer::IntegerType;
use crate::build::math::{exponential, real, trigonometric};
use crate::ir::Unary;

impl Scalar<'_> {
    pub fn unary(self, op: UnaryOp) -> Self {
        let (ty, x) = (self.ty, self.value);
        let result = match (self.class(), op) {
            (_, UnaryOp::Real) => Some(Self::new(ty.component_type(), x)),
            (TypeClass::Complex(_), UnaryOp::Imag) => {
                Some(Self::new(ty.component_type(), self.to_complex().im))
            }
            (TypeClass::Complex(_), UnaryOp::Abs) => {
                Some(Self::new(ty.component_type(), self.to_complex().abs()))
            }
            (TypeClass::Complex(_), _) => {
                emit_complex_op(op, self.to_complex()).map(|z| Self::from_complex(ty, z))
            }
            (_, UnaryOp::Imag) => Some(Self::zero(x.builder, ty)),
            (TypeClass::Pred, UnaryOp::Not) => Some(Self::from_pred(!x)),
            (TypeClass::Pred, _) => None,
            (TypeClass::Integer(integer), _) => {
                emit_integer_op(op, integer, x).map(|x| Self::new(ty, x))
            }
            (_, UnaryOp::IsFinite) => Some(Self::from_pred(self.to_float().is_finite())),
            (TypeClass::Narrow(narrow), UnaryOp::Negate)
                if narrow.specials == SpecialValues::Ieee =>
            {
                Some(Self::new(ty, x ^ (1 << narrow.sign_position())))
            }
            _ => emit_float_op(op, self.to_float()).map(|x| Self::from_float(ty, x)),
        };
        result.unwrap_or_else(|| self.report_unsupported(op.name(), ty))
    }
}

fn emit_integer_op(op: UnaryOp, integer: IntegerType, x: Val<'_>) -> Option<Val<'_>> {
    Some(match op {
        UnaryOp::Abs if integer.is_signed => integer.wrap(x.abs()),
        UnaryOp::Abs => x,
        UnaryOp::Clz => integer.leading_zeros(x),
        UnaryOp::Negate => integer.wrap(-x),
        UnaryOp::Not => integer.wrap(!x),
        UnaryOp::Popcnt => integer.count_ones(x),
        UnaryOp::Sign => integer.sign(x),
        _ => return None,
    })
}

fn emit_float_op(op: UnaryOp, x: Val<'_>) -> Option<Val<'_>> {
    Some(match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Acos => trigonometric::acos(x),
        UnaryOp::Acosh => exponential::acosh(x),
        UnaryOp::Asin => trigonometric::asin(x),
        UnaryOp::Asinh => exponential::asinh(x),
        UnaryOp::Atan => trigonometric::atan2(x, x.literal(1.0)),
        UnaryOp::Atanh => exponential::atanh(x),
        UnaryOp::Cbrt => exponential::cbrt(x),
        UnaryOp::Ceil => x.unary(Unary::Ceil),
        UnaryOp::Cos => trigonometric::cos(x),
        UnaryOp::Cosh => exponential::cosh(x),
        UnaryOp::Erf => real::erf(x),
        UnaryOp::Exp => exponential::exp(x),
        UnaryOp::Exp2 => exponential::exp2(x),
        UnaryOp::Expm1 => exponential::exp_minus_one(x),
        UnaryOp::Floor => x.unary(Unary::Floor),
        UnaryOp::Log => exponential::log(x),
        UnaryOp::Log1p => exponential::log_plus_one(x),
        UnaryOp::Log2 => exponential::log2(x),
        UnaryOp::Logistic => exponential::logistic(x),
        UnaryOp::Negate => -x,
        UnaryOp::RoundNearestAfz => real::round_away(x),
        UnaryOp::RoundNearestEven => x.round_even(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Sign => real::sign(x),
        UnaryOp::Sin => trigonometric::sin(x),
        UnaryOp::Sinh => exponential::sinh(x),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Tan => trigonometric::tan(x),
        UnaryOp::Tanh => exponential::tanh(x),
        _ => return None,
    })
}

fn emit_complex_op(op: UnaryOp, z: Complex<'_>) -> Option<Complex<'_>> {
    Some(match op {
        UnaryOp::Acos => z.acos(),
        UnaryOp::Acosh => z.acosh(),
        UnaryOp::Asin => z.asin(),
        UnaryOp::Asinh => z.asinh(),
        UnaryOp::Atan => z.atan(),
        UnaryOp::Atanh => z.atanh(),
        UnaryOp::Cbrt => z.cbrt(),
        UnaryOp::Cos => z.cos(),
        UnaryOp::Cosh => z.cosh(),
        UnaryOp::Exp => z.exp(),
        UnaryOp::Exp2 => z.scale(LN_2).exp(),
        UnaryOp::Expm1 => z.exp_minus_one(),
        UnaryOp::Log => z.log(),
        UnaryOp::Log1p => z.log_plus_one(),
        UnaryOp::Log2 => z.log2(),
        UnaryOp::Logistic => z.logistic(),
        UnaryOp::Negate => -z,
        UnaryOp::Rsqrt => z.rsqrt(),
        UnaryOp::Sign => z.sign(),
        UnaryOp::Sin => z.sin(),
        UnaryOp::Sinh => z.sinh(),
        UnaryOp::Sqrt => z.sqrt(),
        UnaryOp::Tan => z.tan(),
        UnaryOp::Tanh => z.tanh(),
        _ => return None,
    })
}
