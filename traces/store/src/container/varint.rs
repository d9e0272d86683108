//! Protocol Buffers' variable-length integers.

use prost::encoding::{decode_varint, encode_varint};

#[inline]
pub(crate) fn write_u64(out: &mut Vec<u8>, value: u64) {
    encode_varint(value, out);
}

/// Writes `value - base` in zigzag encoding, so that a small delta of either sign is short.
#[inline]
pub(crate) fn write_delta(out: &mut Vec<u8>, value: u64, base: u64) {
    let difference = value.wrapping_sub(base) as i64;
    write_u64(out, ((difference << 1) ^ (difference >> 63)) as u64);
}

pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_u64(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Like the other readers, returns `None` if `input` is truncated or the value does not fit in `T`.
#[inline]
pub(crate) fn read_int<T: TryFrom<u64>>(input: &mut &[u8]) -> Option<T> {
    decode_varint(input).ok()?.try_into().ok()
}

#[inline]
pub(crate) fn read_delta(input: &mut &[u8], base: u64) -> Option<u64> {
    let zigzag: u64 = read_int(input)?;
    Some(base.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
}

pub(crate) fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = read_int(input)?;
    input.split_off(..length)
}
