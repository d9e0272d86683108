//! One element of any HLO type, held in the IR's five types.

mod binary;
mod convert;
mod unary;

use thunkscope_hlo::ElementType;

use crate::build::math::complex::Complex;
use crate::build::math::integer::IntegerType;
use crate::build::math::narrow::NarrowFloat;
use crate::build::{Builder, Index, Val};
use crate::ir::Type;

pub(crate) use binary::to_logical_op;

/// The classes of element types, by how their arithmetic is lowered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TypeClass {
    Pred,
    Integer(IntegerType),
    Narrow(NarrowFloat),
    Float(Type),
    /// With parts of this type.
    Complex(Type),
}

impl TypeClass {
    pub fn from_element_type(ty: ElementType) -> Self {
        match ty {
            ElementType::Pred => Self::Pred,
            ElementType::F32 => Self::Float(Type::F32),
            ElementType::F64 => Self::Float(Type::F64),
            ElementType::C64 => Self::Complex(Type::F32),
            ElementType::C128 => Self::Complex(Type::F64),
            _ => match ty.float_format() {
                Some(format) => Self::Narrow(format.into()),
                None => Self::Integer(IntegerType {
                    bits: ty.bits() as i64,
                    is_signed: ty.is_signed(),
                }),
            },
        }
    }

    /// The type of the value, or of each part.
    pub fn ir_type(self) -> Type {
        match self {
            Self::Pred => Type::Bool,
            Self::Integer(integer) => integer.ty(),
            Self::Narrow(_) => Type::I32,
            Self::Float(ty) | Self::Complex(ty) => ty,
        }
    }
}

/// The type in which a type's arithmetic is done.
pub(crate) fn get_compute_type(ty: ElementType) -> ElementType {
    match TypeClass::from_element_type(ty) {
        TypeClass::Narrow(_) => ElementType::F32,
        _ => ty,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Scalar<'b> {
    pub ty: ElementType,
    /// The value, a narrow float's bits, or a complex number's real part.
    pub value: Val<'b>,
    pub imaginary: Option<Val<'b>>,
}

impl<'b> Scalar<'b> {
    /// Of a type that is not complex.
    pub fn new(ty: ElementType, value: Val<'b>) -> Self {
        debug_assert_eq!(TypeClass::from_element_type(ty).ir_type(), value.ty());
        Self {
            ty,
            value,
            imaginary: None,
        }
    }

    pub fn from_pred(value: Val<'b>) -> Self {
        Self::new(ElementType::Pred, value)
    }

    pub fn from_complex(ty: ElementType, number: Complex<'b>) -> Self {
        Self::from_parts(ty, &mut [number.re, number.im].into_iter())
    }

    /// Takes as many values as the type has parts.
    pub fn from_parts(ty: ElementType, parts: &mut impl Iterator<Item = Val<'b>>) -> Self {
        let mut part = || parts.next().expect("there is a value for each part");
        Self {
            ty,
            value: part(),
            imaginary: ty.is_complex().then(part),
        }
    }

    /// The element whose bits are all zero.
    pub fn zero(b: &'b Builder, ty: ElementType) -> Self {
        Self::from_parts(
            ty,
            &mut std::iter::repeat(b.const_bits(TypeClass::from_element_type(ty).ir_type(), 0)),
        )
    }

    pub fn from_f64(b: &'b Builder, ty: ElementType, number: f64) -> Self {
        Self::new(ElementType::F64, b.const_float(Type::F64, number)).convert(ty)
    }

    /// From an element's little-endian bytes.
    pub fn from_le_bytes(b: &'b Builder, ty: ElementType, bytes: &[u8]) -> Self {
        let part = ty.component_type();
        let mut parts = bytes.chunks(part.bytes()).map(|bytes| {
            let bits = bytes
                .iter()
                .rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let ir_type = if part.bits() > 32 {
                Type::I64
            } else {
                Type::I32
            };
            Self::from_bits(part, b.const_bits(ir_type, bits)).value
        });
        Self::from_parts(ty, &mut parts)
    }

    /// An index as a number.
    pub fn from_index(b: &'b Builder, ty: ElementType, index: &Index) -> Self {
        let value = b.emit_index(index);
        let index_type = match value.ty() {
            Type::I32 => ElementType::S32,
            _ => ElementType::S64,
        };
        Self::new(index_type, value).convert(ty)
    }

    pub fn class(self) -> TypeClass {
        TypeClass::from_element_type(self.ty)
    }

    pub fn parts(self) -> impl Iterator<Item = Val<'b>> {
        [self.value].into_iter().chain(self.imaginary)
    }

    /// A real float of any width as an `F32` or `F64`.
    pub fn to_float(self) -> Val<'b> {
        match self.class() {
            TypeClass::Narrow(narrow) => narrow.widen(self.value),
            _ => self.value,
        }
    }

    /// The real float of type `ty` that is nearest to an `F32` or `F64`.
    pub fn from_float(ty: ElementType, float: Val<'b>) -> Self {
        let value = match TypeClass::from_element_type(ty) {
            TypeClass::Narrow(narrow) => narrow.narrow(float),
            class => float.convert(class.ir_type()),
        };
        Self::new(ty, value)
    }

    pub fn to_complex(self) -> Complex<'b> {
        Complex {
            re: self.value,
            im: self.imaginary.unwrap_or_else(|| self.value.literal(0.0)),
        }
    }

    /// This element, but `other` where `condition` holds.
    pub fn replace_if(self, condition: Val<'b>, other: Self) -> Self {
        let pairs = self.parts().zip(other.parts());
        Self::from_parts(self.ty, &mut pairs.map(|(x, y)| x.replace_if(condition, y)))
    }

    /// Converts an integer to a signed type no narrower than an index, saturating at that type's
    /// maximum.
    pub fn to_signed_index(self) -> Val<'b> {
        let ty = self.value.ty().max(self.value.builder.index_type());
        match self.class() {
            TypeClass::Integer(integer) if !integer.orders_as_signed() => {
                let value = self.value.zero_extend(ty);
                value.replace_if(value.lt(0), i64::MAX >> (64 - ty.bits()))
            }
            _ => self.value.convert(ty),
        }
    }

    /// Clamps an integer to `0..=max`.
    pub fn to_clamped_index(self, max: i64) -> Index {
        match max {
            ..=0 => Index::ZERO,
            _ => Index::from_value(self.to_signed_index().clamp_min(0).clamp_max(max), max),
        }
    }

    /// Fails the kernel because `operation` is unsupported, and returns a placeholder of type
    /// `result`.
    fn report_unsupported(self, operation: &str, result: ElementType) -> Self {
        let b = self.value.builder;
        b.record_error(format!("`{operation}` is not defined for {}", self.ty));
        Self::zero(b, result)
    }
}

/// All the parts of several elements, as a loop carries them.
pub(crate) fn flatten_scalars<'b>(scalars: &[Scalar<'b>]) -> Vec<Val<'b>> {
    scalars.iter().flat_map(|scalar| scalar.parts()).collect()
}

/// The inverse of [`flatten_scalars`], with the types of `template`.
pub(crate) fn unflatten_scalars<'b>(template: &[Scalar<'b>], parts: &[Val<'b>]) -> Vec<Scalar<'b>> {
    let mut parts = parts.iter().copied();
    let scalars = template
        .iter()
        .map(|template| Scalar::from_parts(template.ty, &mut parts));
    scalars.collect()
}
