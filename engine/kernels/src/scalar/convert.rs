//! Type conversions.

use thunkscope_hlo::ElementType;

use super::{Scalar, TypeClass};
use crate::build::Val;
use crate::build::math::complex::Complex;
use crate::build::math::integer::IntegerType;
use crate::build::math::real;
use crate::ir::{Type, Unary};

impl<'b> Scalar<'b> {
    /// The nearest value of another type. Integers wrap, and floats saturate to integers.
    pub fn convert(self, ty: ElementType) -> Self {
        let x = self.value;
        match (self.class(), TypeClass::from_element_type(ty)) {
            _ if self.ty == ty => self,
            (_, TypeClass::Complex(part)) => {
                let re = self.convert(ty.component_type()).value;
                let im = self
                    .imaginary
                    .map_or(re.literal(0.0), |im| im.convert(part));
                Self::from_complex(ty, Complex { re, im })
            }
            (TypeClass::Complex(_), TypeClass::Pred) => {
                Self::from_pred(x.ne(0.0) | self.to_complex().im.ne(0.0))
            }
            (TypeClass::Complex(_), _) => Self::new(self.ty.component_type(), x).convert(ty),
            (TypeClass::Pred, _) => {
                Self::from_f64(x.builder, ty, 0.0).replace_if(x, Self::from_f64(x.builder, ty, 1.0))
            }
            (_, TypeClass::Pred) => Self::from_pred(self.to_float().ne(0)),
            (TypeClass::Integer(from), TypeClass::Integer(to)) => {
                Self::new(ty, from.convert(x, to))
            }
            (TypeClass::Integer(from), TypeClass::Float(to)) => Self::new(ty, from.to_float(x, to)),
            (TypeClass::Integer(from), _) => Self::from_float(ty, from.to_float(x, Type::F32)),
            (_, TypeClass::Integer(to)) => Self::new(ty, to.saturate(self.to_float())),
            _ => Self::from_float(ty, self.to_float()),
        }
    }

    /// The bits of an element that is not complex, zero-extended in an `I32` or `I64`.
    pub fn to_bits(self) -> Val<'b> {
        match self.class() {
            TypeClass::Pred => self.value.convert(Type::I32),
            TypeClass::Integer(integer) if integer.is_signed => {
                integer.with_sign(false).wrap(self.value)
            }
            TypeClass::Integer(_) | TypeClass::Narrow(_) => self.value,
            TypeClass::Float(_) | TypeClass::Complex(_) => self.value.bitcast(),
        }
    }

    /// The inverse of [`Self::to_bits`].
    pub fn from_bits(ty: ElementType, bits: Val<'b>) -> Self {
        let value = match TypeClass::from_element_type(ty) {
            TypeClass::Pred => bits.ne(0),
            TypeClass::Integer(integer) if integer.is_signed => integer.wrap(bits),
            TypeClass::Integer(_) | TypeClass::Narrow(_) => bits,
            TypeClass::Float(_) | TypeClass::Complex(_) => bits.bitcast(),
        };
        Self::new(ty, value)
    }

    pub fn reduce_precision(self, exponent_bits: u32, mantissa_bits: u32) -> Self {
        if !self.ty.is_float() {
            return self.report_unsupported("reduce-precision", self.ty);
        }
        // A format that is already as narrow as asked keeps its subnormal numbers.
        let source_exponent_bits = self
            .ty
            .float_format()
            .map_or(0, |format| format.exponent_bits);
        let exponent_bits = if exponent_bits < source_exponent_bits {
            exponent_bits
        } else {
            11
        };
        let reduced =
            real::reduce_precision(self.to_float(), exponent_bits.into(), mantissa_bits.into());
        Self::from_float(self.ty, reduced)
    }

    /// Rounds a float away from zero if the unsigned `random`, as a fraction, is below the float's
    /// fractional part.
    pub fn convert_stochastically(self, random: Self, ty: ElementType) -> Self {
        let (TypeClass::Integer(IntegerType { bits, .. }), true) =
            (random.class(), ty.is_integer() && self.ty.is_float())
        else {
            return self.report_unsupported(&format!("stochastic-convert to {ty}"), ty);
        };
        let x = self.to_float().convert(Type::F64);
        let integer_part = x.abs().unary(Unary::Trunc);
        let threshold = ((x.abs() - integer_part) * 2f64.powi(bits as i32)).unary(Unary::Trunc);
        let rounds_up = random.convert(ElementType::F64).value.lt(threshold);
        Self::new(
            ElementType::F64,
            (integer_part + rounds_up.convert(Type::F64)).mul_sign(x),
        )
        .convert(ty)
    }
}
