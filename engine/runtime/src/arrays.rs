//! Converts arrays between the host's logical order and a buffer's physical layout.

use std::borrow::Cow;

use thunkscope_hlo::{ArrayShape, Literal};

use crate::transfer::PayloadBytes;

pub(crate) fn has_logical_layout(shape: &ArrayShape) -> bool {
    shape.is_row_major() && !shape.layout.is_packed
}

/// The bytes of `array` in the layout of `shape`, whose type and dimensions it must match.
pub(crate) fn to_physical_bytes<'a>(shape: &ArrayShape, array: &'a Literal) -> Cow<'a, [u8]> {
    if has_logical_layout(shape) {
        array.bytes().into()
    } else {
        array.to_physical(shape).into()
    }
}

#[inline]
pub(crate) fn append_physical(shape: &ArrayShape, logical: &[u8], output: &mut PayloadBytes) {
    if has_logical_layout(shape) {
        output.extend_from_slice_copy(logical);
    } else {
        let array = Literal::new(shape.ty, &shape.dims, logical.to_vec());
        output.extend_from_slice_copy(&array.to_physical(shape));
    }
}

/// Decodes one array for each of `shapes` from the concatenated buffers in `bytes`.
pub(crate) fn decode_literals<'a>(
    shapes: impl Iterator<Item = &'a ArrayShape>,
    mut bytes: &[u8],
) -> Vec<Literal> {
    let decode_next = |shape: &ArrayShape| {
        let (array_bytes, rest) = bytes.split_at(shape.byte_size());
        bytes = rest;
        Literal::from_physical(shape, array_bytes)
    };
    shapes.map(decode_next).collect()
}
