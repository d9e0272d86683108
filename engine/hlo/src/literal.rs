//! Arrays on the host.

use std::fmt;

use bytemuck::Pod;

use crate::{ArrayShape, Dims, ElementType};

/// An array in logical row-major order, little-endian. An element narrower than a byte occupies the
/// low bits of its own byte with the others clear, and a `pred` is 0 or 1.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Literal {
    ty: ElementType,
    dims: Dims,
    bytes: Vec<u8>,
}

impl Literal {
    /// # Panics
    /// If the number of bytes is not that of the array.
    pub fn new(ty: ElementType, dims: &[usize], mut bytes: Vec<u8>) -> Self {
        assert_eq!(bytes.len(), dims.iter().product::<usize>() * ty.bytes());
        if ty == ElementType::Pred {
            bytes
                .iter_mut()
                .for_each(|byte| *byte = u8::from(*byte != 0));
        } else if ty.bits() < 8 {
            bytes
                .iter_mut()
                .for_each(|byte| *byte &= (1 << ty.bits()) - 1);
        }
        Self {
            ty,
            dims: dims.into(),
            bytes,
        }
    }

    pub fn zeros(ty: ElementType, dims: &[usize]) -> Self {
        Self {
            ty,
            dims: dims.into(),
            bytes: vec![0; dims.iter().product::<usize>() * ty.bytes()],
        }
    }

    /// From values whose bytes are the elements', such as `&[f32]` for `f32` or `c64`.
    pub fn from_slice<T: Pod>(ty: ElementType, dims: &[usize], values: &[T]) -> Self {
        Self::new(ty, dims, bytemuck::cast_slice(values).to_vec())
    }

    /// From numbers converted to the type; a complex element takes two.
    pub fn from_f64s(
        ty: ElementType,
        dims: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        let component_type = ty.component_type();
        let (format, width) = (component_type.float_format(), component_type.bytes());
        let mut bytes = Vec::with_capacity(dims.iter().product::<usize>() * ty.bytes());
        for value in values {
            let code = match format {
                _ if component_type == ElementType::F32 => u64::from((value as f32).to_bits()),
                Some(format) => format.encode(value),
                None => value as i128 as u64,
            };
            bytes.extend_from_slice(&code.to_le_bytes()[..width]);
        }
        Self::new(ty, dims, bytes)
    }

    /// Reads an array from `physical`, which is in the layout of `shape`.
    pub fn from_physical(shape: &ArrayShape, physical: &[u8]) -> Self {
        let physical = &physical[..shape.byte_size()];
        if shape.is_row_major() && !shape.layout.is_packed {
            return Self::new(shape.ty, &shape.dims, physical.to_vec());
        }
        let (width, bits) = (shape.ty.bytes(), shape.element_bits());
        let mut bytes = Vec::with_capacity(shape.element_count() * width);
        for_each_offset(shape, |offset| match bits {
            ..8 => bytes.push(physical[offset * bits / 8] >> (offset * bits % 8)),
            _ => bytes.extend_from_slice(&physical[offset * width..][..width]),
        });
        Self::new(shape.ty, &shape.dims, bytes)
    }

    /// Writes the array to `physical` in the layout of `shape`.
    ///
    /// # Panics
    /// If it does not [match](Self::matches_shape) `shape`, or `physical` is shorter than the shape's bytes.
    pub fn write_physical(&self, shape: &ArrayShape, physical: &mut [u8]) {
        assert!(self.matches_shape(shape));
        let physical = &mut physical[..shape.byte_size()];
        if shape.is_row_major() && !shape.layout.is_packed {
            return physical.copy_from_slice(&self.bytes);
        }
        physical.fill(0);
        let (width, bits) = (self.ty.bytes(), shape.element_bits());
        let mut elements = self.bytes.chunks_exact(width);
        for_each_offset(shape, |offset| {
            let element = elements
                .next()
                .expect("there is an element for each position");
            match bits {
                ..8 => physical[offset * bits / 8] |= element[0] << (offset * bits % 8),
                _ => physical[offset * width..][..width].copy_from_slice(element),
            }
        });
    }

    pub fn to_physical(&self, shape: &ArrayShape) -> Vec<u8> {
        let mut physical = vec![0; shape.byte_size()];
        self.write_physical(shape, &mut physical);
        physical
    }

    pub fn ty(&self) -> ElementType {
        self.ty
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Its type and dimensions, row-major.
    pub fn shape(&self) -> ArrayShape {
        ArrayShape::new(self.ty, &self.dims)
    }

    /// Whether the literal has the type and dimensions of `shape`.
    pub fn matches_shape(&self, shape: &ArrayShape) -> bool {
        self.ty == shape.ty && self.dims == shape.dims
    }

    pub fn element_count(&self) -> usize {
        self.bytes.len() / self.ty.bytes()
    }

    /// The raw bytes, with no alignment guarantee.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// A copy of the bytes as values of a type of the right width.
    pub fn to_vec<T: Pod>(&self) -> Vec<T> {
        self.bytes
            .chunks_exact(size_of::<T>())
            .map(bytemuck::pod_read_unaligned)
            .collect()
    }

    /// The bytes of one element.
    pub fn element(&self, index: usize) -> &[u8] {
        &self.bytes[index * self.ty.bytes()..][..self.ty.bytes()]
    }

    /// The bits of element `index`, or of one component of a complex element.
    fn get_bits(&self, index: usize, component_index: usize) -> u64 {
        let width = self.ty.component_type().bytes();
        let mut code = [0; 8];
        code[..width].copy_from_slice(&self.element(index)[component_index * width..][..width]);
        u64::from_le_bytes(code)
    }

    /// An element of an integer or `pred` array.
    pub fn get_integer(&self, index: usize) -> Option<i128> {
        let (min, max) = self.ty.integer_range()?;
        let code = i128::from(self.get_bits(index, 0));
        Some(if code > max { code + 2 * min } else { code })
    }

    /// An element as a number; of a complex one, the real part.
    pub fn get_f64(&self, index: usize) -> f64 {
        match self.ty.component_type().float_format() {
            Some(format) => format.decode(self.get_bits(index, 0)),
            None => self.get_integer(index).unwrap_or_default() as f64,
        }
    }

    /// An element's real and imaginary parts.
    pub fn get_complex(&self, index: usize) -> (f64, f64) {
        match self.ty.component_type().float_format() {
            Some(format) if self.ty.is_complex() => {
                (self.get_f64(index), format.decode(self.get_bits(index, 1)))
            }
            _ => (self.get_f64(index), 0.0),
        }
    }

    /// An element as HLO text writes it, with enough digits to read back the same bits.
    pub fn format_element(&self, index: usize) -> String {
        let float = |component_index| {
            format_float(
                self.ty.component_type(),
                self.get_bits(index, component_index),
            )
        };
        match self.get_integer(index) {
            Some(value) if self.ty == ElementType::Pred => (value != 0).to_string(),
            Some(value) => value.to_string(),
            None if self.ty.is_complex() => format!("({}, {})", float(0), float(1)),
            None => float(0),
        }
    }
}

fn format_float(ty: ElementType, code: u64) -> String {
    let format = ty.float_format().expect("the type is a float");
    let value = format.decode(code);
    if value.is_nan() {
        let sign = if value.is_sign_negative() { "-" } else { "" };
        if code == format.encode(f64::NAN.copysign(value)) {
            return format!("{sign}nan");
        }
        return format!("{sign}nan({:#x})", code & ((1 << format.mantissa_bits) - 1));
    }
    let text = if ty == ElementType::F64 {
        format!("{value:?}")
    } else {
        format!("{:?}", value as f32)
    };
    text.trim_suffix(".0").to_owned()
}

/// Visits the memory offset of each element, in logical order.
fn for_each_offset(shape: &ArrayShape, mut visit: impl FnMut(usize)) {
    let strides = shape.strides();
    let mut index: Dims = smallvec::from_elem(0, shape.rank());
    let mut offset = 0;
    for _ in 0..shape.element_count() {
        visit(offset);
        for dim in (0..shape.rank()).rev() {
            index[dim] += 1;
            offset += strides[dim];
            if index[dim] < shape.dims[dim] {
                break;
            }
            offset -= index[dim] * strides[dim];
            index[dim] = 0;
        }
    }
}

/// The elements in nested braces, as in HLO text.
impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn write_nested(
            literal: &Literal,
            dims: &[usize],
            next: &mut usize,
            f: &mut fmt::Formatter<'_>,
        ) -> fmt::Result {
            let Some((&count, inner)) = dims.split_first() else {
                *next += 1;
                return f.write_str(&literal.format_element(*next - 1));
            };
            f.write_str("{")?;
            for index in 0..count {
                f.write_str(if index > 0 { ", " } else { "" })?;
                write_nested(literal, inner, next, f)?;
            }
            f.write_str("}")
        }
        if self.bytes.is_empty() {
            f.write_str("{}")
        } else {
            write_nested(self, &self.dims, &mut 0, f)
        }
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element_count() {
            ..=64 => write!(f, "{} {self}", self.shape()),
            _ => write!(f, "{} {{{}, ...}}", self.shape(), self.format_element(0)),
        }
    }
}
