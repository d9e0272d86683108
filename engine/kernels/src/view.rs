//! Strided views of arrays in memory.

use thunkscope_hlo::{ArrayShape, ElementType};

use crate::BufferSlice;
use crate::build::{Builder, Guard, Index};
use crate::ir::{Address, Buffer, Element, Type};
use crate::scalar::{Scalar, TypeClass};

pub(crate) fn to_signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

/// The product of `sizes`. It saturates, since an iteration space may have more points than any
/// array.
pub(crate) fn compute_volume(sizes: &[i64]) -> i64 {
    sizes
        .iter()
        .fold(1, |volume, &size| volume.saturating_mul(size))
}

/// The strides of a dense array whose dimensions are in `order`, major first.
pub(crate) fn compute_dense_strides(sizes: &[i64], order: &[usize]) -> Vec<i64> {
    let (mut strides, mut stride) = (vec![0; sizes.len()], 1);
    for &dimension in order.iter().rev() {
        strides[dimension] = stride;
        stride *= sizes[dimension].max(1);
    }
    strides
}

pub(crate) fn row_major_order(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

pub(crate) fn compute_row_major_strides(sizes: &[i64]) -> Vec<i64> {
    compute_dense_strides(sizes, &row_major_order(sizes.len()))
}

/// A shape's dimensions in the order of memory, the major one first.
pub(crate) fn get_memory_order(shape: &ArrayShape) -> Vec<usize> {
    shape.layout.minor_to_major.iter().rev().copied().collect()
}

/// `items[order[0]], items[order[1]], ...`
pub(crate) fn select_items<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&index| items[index].clone()).collect()
}

pub(crate) fn invert_permutation(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = row_major_order(permutation.len());
    inverse.sort_by_key(|&index| permutation[index]);
    inverse
}

/// The dimensions below `rank` that are not in `excluded`.
pub(crate) fn get_remaining_dims(rank: usize, excluded: &[usize]) -> Vec<usize> {
    (0..rank)
        .filter(|dimension| !excluded.contains(dimension))
        .collect()
}

/// A strided view of a buffer. Offset and strides count elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StridedView {
    pub buffer: Buffer,
    pub offset: i64,
    pub ty: ElementType,
    pub sizes: Vec<i64>,
    pub strides: Vec<i64>,
    /// Whether several elements share a byte.
    pub is_packed: bool,
}

impl StridedView {
    pub fn from_shape(buffer: Buffer, shape: &ArrayShape) -> Self {
        let sizes = to_signed(&shape.dims);
        Self {
            buffer,
            offset: 0,
            ty: shape.ty,
            strides: compute_dense_strides(&sizes, &get_memory_order(shape)),
            sizes,
            is_packed: shape.layout.is_packed,
        }
    }

    /// Elements from the first to just past the last.
    pub fn element_span(&self) -> i64 {
        let dimensions = self.sizes.iter().zip(&self.strides);
        match self.sizes.contains(&0) {
            true => 0,
            false => {
                1 + dimensions
                    .map(|(size, stride)| (size - 1) * stride)
                    .sum::<i64>()
            }
        }
    }

    /// The byte range of a view that is not packed.
    pub fn to_buffer_slice(&self) -> BufferSlice {
        let width = self.ty.bytes() as u64;
        BufferSlice {
            buffer: self.buffer,
            offset: self.offset as u64 * width,
            bytes: self.element_span() as u64 * width,
        }
    }

    /// The dimensions in the order of memory, the major one first.
    pub fn get_memory_order(&self) -> Vec<usize> {
        let mut order = row_major_order(self.sizes.len());
        order.sort_by_key(|&dimension| -self.strides[dimension]);
        order
    }

    /// Whether `strides` addresses every element at the same offset as this view.
    pub fn has_strides(&self, strides: &[i64]) -> bool {
        (0..self.sizes.len()).all(|d| self.sizes[d] == 1 || self.strides[d] == strides[d])
    }

    pub fn transposed(&self, permutation: &[usize]) -> Self {
        Self {
            sizes: select_items(&self.sizes, permutation),
            strides: select_items(&self.strides, permutation),
            ..*self
        }
    }

    /// The slice at `index` of the first dimension, without that dimension.
    pub fn slice_row(&self, index: i64) -> Self {
        Self {
            offset: self.offset + index * self.strides[0],
            sizes: self.sizes[1..].to_vec(),
            strides: self.strides[1..].to_vec(),
            ..*self
        }
    }

    /// The same elements under other sizes, if strides can express that.
    pub fn reshaped(&self, sizes: &[i64]) -> Option<Self> {
        let old = self.sizes.iter().copied().zip(self.strides.iter().copied());
        let mut old = old.filter(|&(size, _)| size != 1).rev();
        let mut strides = vec![0; sizes.len()];
        // The remaining size of a run of old dimensions that are contiguous in memory.
        let (mut remaining, mut stride) = (1, 1);
        for (dimension, &size) in sizes.iter().enumerate().rev() {
            while size == 0 || remaining % size != 0 {
                let (old_size, old_stride) = old.next()?;
                if remaining == 1 {
                    stride = old_stride;
                } else if old_stride != stride * remaining {
                    return None;
                }
                remaining *= old_size;
            }
            strides[dimension] = stride;
            (remaining, stride) = (remaining / size, stride * size);
        }
        Some(Self {
            sizes: sizes.to_vec(),
            strides,
            ..*self
        })
    }

    /// The offset of the element at `point`, relative to the view's first element.
    pub fn compute_offset(&self, point: &[Index]) -> Index {
        Index::dot(point, &self.strides)
    }

    /// The memory representation of each component of an element.
    fn get_element_kind(&self) -> Element {
        match (TypeClass::from_element_type(self.ty), self.ty.bits()) {
            (TypeClass::Float(Type::F32) | TypeClass::Complex(Type::F32), _) => Element::F32,
            (TypeClass::Float(_) | TypeClass::Complex(_), _) => Element::F64,
            (_, 64) => Element::I64,
            (_, 32) => Element::I32,
            (_, 16) if self.ty.is_signed() => Element::S16,
            (_, 16) => Element::U16,
            (_, 8) if self.ty.is_signed() => Element::S8,
            _ => Element::U8,
        }
    }

    fn compute_addresses(&self, b: &Builder, offset: &Index) -> impl Iterator<Item = Address> {
        let parts = if self.ty.is_complex() { 2 } else { 1 };
        let first = &(offset.clone() + self.offset) * parts;
        (0..parts).map(move |part| {
            b.compute_address(
                self.buffer,
                self.get_element_kind(),
                &(first.clone() + part),
            )
        })
    }

    /// Reads an element that this nest has not written.
    pub fn load<'b>(&self, b: &'b Builder, offset: &Index, guard: Guard<'b>) -> Scalar<'b> {
        // Where the guard is false the value is unspecified, so the guard only has to keep the load
        // in bounds.
        let guard = guard.filter(|_| !b.is_always_in_bounds(offset, self.element_span()));
        if !self.is_packed {
            return self.decode_element(
                self.compute_addresses(b, offset)
                    .map(|address| b.load(address, guard)),
            );
        }
        let bits = self.ty.bits() as i64;
        let (byte, slot) = b.div_rem(&(offset.clone() + self.offset), 8 / bits);
        let byte = b.load(b.compute_address(self.buffer, Element::U8, &byte), guard);
        self.decode_element([byte >> b.emit_index(&(&slot * bits)).convert(Type::I32)].into_iter())
    }

    /// Reads an element after this nest's earlier stores.
    pub fn load_in_order<'b>(
        &self,
        b: &'b Builder,
        offset: &Index,
        guard: Guard<'b>,
    ) -> Scalar<'b> {
        self.decode_element(
            self.compute_addresses(b, offset)
                .map(|address| b.load_in_order(address, guard)),
        )
    }

    fn decode_element<'b>(
        &self,
        mut parts: impl Iterator<Item = crate::build::Val<'b>>,
    ) -> Scalar<'b> {
        let mask = match self.ty.bits() {
            _ if self.ty == ElementType::Pred => -1,
            bits @ ..8 => (1 << bits) - 1,
            _ => return Scalar::from_parts(self.ty, &mut parts),
        };
        Scalar::from_bits(self.ty, parts.next().expect("an element has a part") & mask)
    }

    pub fn store<'b>(&self, offset: &Index, element: Scalar<'b>, guard: Guard<'b>) {
        debug_assert!(!self.is_packed && element.ty == self.ty);
        let b = element.value.builder;
        let as_bits = self.ty == ElementType::Pred || self.ty.bits() < 8;
        for (address, part) in self.compute_addresses(b, offset).zip(element.parts()) {
            b.store(
                address,
                if as_bits { element.to_bits() } else { part },
                guard,
            );
        }
    }
}
