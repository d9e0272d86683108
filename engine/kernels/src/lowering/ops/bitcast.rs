//! The same bits under another shape or type.

use thunkscope_hlo::{ArrayShape, ElementType};

use crate::build::{Builder, Index, Val, and_guard};
use crate::ir::Type;
use crate::lowering::schedule::TensorWrite;
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::{
    StridedView, compute_volume, get_memory_order, invert_permutation, select_items, to_signed,
};

fn get_physical_sizes(shape: &ArrayShape) -> Vec<i64> {
    select_items(&to_signed(&shape.dims), &get_memory_order(shape))
}

pub(super) fn bitcast(input: &Tensor, from: &ArrayShape, to: &ArrayShape) -> Tensor {
    let mut physical = input.transpose(&get_memory_order(from));
    if from.ty != to.ty {
        // A narrow element that occupies a whole byte is treated as that byte.
        let storage = |shape: &ArrayShape| match shape.element_bits() == shape.ty.bits() {
            true => shape.ty,
            false => ElementType::U8,
        };
        physical = retype_elements(
            &retype_elements(&physical, storage(from)).reinterpret(storage(to)),
            to.ty,
        );
    }
    physical
        .reshape(&get_physical_sizes(to))
        .transpose(&invert_permutation(&get_memory_order(to)))
}

/// [`bitcast`] of an array in memory, if the result is a view of it.
pub(super) fn view_bitcast(
    view: &StridedView,
    from: &ArrayShape,
    to: &ArrayShape,
) -> Option<StridedView> {
    let physical = view
        .transposed(&get_memory_order(from))
        .reshaped(&get_physical_sizes(to))?;
    (from.ty == to.ty).then(|| physical.transposed(&invert_permutation(&get_memory_order(to))))
}

/// Reinterprets each element as `ty`, between real types of at most 64 bits. Excess bits are
/// dropped, and missing ones are zero.
pub(super) fn retype_elements(input: &Tensor, ty: ElementType) -> Tensor {
    if input.ty == ty {
        return input.clone();
    }
    Tensor::zip(ty, std::slice::from_ref(input), move |_, x| {
        Scalar::from_bits(ty, extract_low_bits(x[0].to_bits(), ty))
    })
}

/// The low bits that make one element of `ty`.
fn extract_low_bits(bits: Val<'_>, ty: ElementType) -> Val<'_> {
    match ty.bits() {
        64 => bits,
        width => bits.convert(Type::I32) & ((1 << width) - 1),
    }
}

pub(super) fn bitcast_convert(input: &Tensor, ty: ElementType, sizes: &[i64]) -> Tensor {
    input.reinterpret(ty).reshape(sizes)
}

impl Tensor {
    /// The elements' bits in row-major order, low bits first, as elements of another type. Unless
    /// the two have one width, the result is a vector.
    pub(super) fn reinterpret(&self, ty: ElementType) -> Self {
        let flat = || self.reshape(&[self.element_count()]);
        if self.ty == ty {
            self.clone()
        } else if self.ty.is_complex() {
            let parts = flat().split_elements(self.ty.component_type(), 2, |z, part| {
                let selected = part.ne(0).select(z.to_complex().im, z.value);
                Scalar::new(z.ty.component_type(), selected)
            });
            parts.reinterpret(ty)
        } else if ty.is_complex() {
            let parts = self.reinterpret(ty.component_type());
            parts
                .reshape(&[parts.element_count()])
                .join_elements(ty, 2, move |_, parts| {
                    Scalar::from_parts(ty, &mut parts.iter().map(|part| part.value))
                })
        } else if self.ty.bits() > ty.bits() {
            let width = ty.bits() as i64;
            flat().split_elements(ty, self.ty.bits() as i64 / width, move |x, part| {
                let bits = x.to_bits();
                Scalar::from_bits(
                    ty,
                    extract_low_bits(bits >> (part * width).convert(bits.ty()), ty),
                )
            })
        } else if self.ty.bits() < ty.bits() {
            let (width, ir_type) = (
                self.ty.bits() as i64,
                if ty.bits() > 32 { Type::I64 } else { Type::I32 },
            );
            flat().join_elements(ty, ty.bits() as i64 / width, move |b, parts| {
                let shifted = parts
                    .iter()
                    .zip(0..)
                    .map(|(part, slot)| part.to_bits().zero_extend(ir_type) << (slot * width));
                Scalar::from_bits(
                    ty,
                    shifted.fold(b.const_int(ir_type, 0), |bits, part| bits | part),
                )
            })
        } else {
            retype_elements(self, ty)
        }
    }

    /// Splits each element of a vector into `ratio` elements.
    fn split_elements(
        &self,
        ty: ElementType,
        ratio: i64,
        part: impl for<'b> Fn(Scalar<'b>, Val<'b>) -> Scalar<'b> + 'static,
    ) -> Self {
        let input = self.clone();
        Self::new(
            ty,
            &[self.element_count() * ratio],
            [self],
            move |b, point, guard| {
                let (element_index, part_index) = b.div_rem(&point[0], ratio);
                part(
                    input.emit_element(b, &[element_index], guard),
                    b.emit_index(&part_index),
                )
            },
        )
    }

    /// Joins each `ratio` elements of a vector into one, padding the last with zeros.
    fn join_elements(
        &self,
        ty: ElementType,
        ratio: i64,
        combine: impl for<'b> Fn(&'b Builder, &[Scalar<'b>]) -> Scalar<'b> + 'static,
    ) -> Self {
        let input = self.clone();
        Self::new(
            ty,
            &[(self.element_count() + ratio - 1) / ratio],
            [self],
            move |b, point, guard| {
                let parts = (0..ratio).map(|slot| {
                    let index: Index = &point[0] * ratio + slot;
                    let in_bounds = match input.element_count() % ratio {
                        0 => b.const_bool(true),
                        _ => b.emit_bounds_check(&index, input.element_count()),
                    };
                    Scalar::zero(b, input.ty).replace_if(
                        in_bounds,
                        input.emit_element(b, &[index], and_guard(guard, in_bounds)),
                    )
                });
                combine(b, &parts.collect::<Vec<_>>())
            },
        )
    }
}

/// Converts a write to a packed argument into a write of whole bytes.
pub(crate) fn pack_write(write: &TensorWrite) -> TensorWrite {
    let bytes = write
        .tensor
        .transpose(&write.view.get_memory_order())
        .reinterpret(ElementType::U8);
    let view = StridedView {
        ty: ElementType::U8,
        sizes: vec![compute_volume(&bytes.sizes)],
        strides: vec![1],
        is_packed: false,
        ..write.view
    };
    TensorWrite::new(&view, &bytes)
}
