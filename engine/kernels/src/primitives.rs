//! What each primitive computes, on zero-extended bits. Constant folding and the reference
//! interpreter both use this.

use crate::ir::{Binary, Compare, Type, Unary};

pub fn sign_extend(ty: Type, bits: u64) -> i64 {
    let unused_bits = 64 - ty.bits();
    (bits << unused_bits) as i64 >> unused_bits
}

fn truncate_bits(ty: Type, bits: u64) -> u64 {
    bits & (u64::MAX >> (64 - ty.bits()))
}

/// Doubles hold more than twice a single's digits, so `+ - × ÷ √` through them round as singles do.
fn decode_float(ty: Type, bits: u64) -> f64 {
    match ty {
        Type::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

fn encode_float(ty: Type, value: f64) -> u64 {
    match ty {
        Type::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

pub fn evaluate_unary(op: Unary, from: Type, to: Type, x: u64) -> u64 {
    let sign = 1 << (from.bits() - 1);
    let apply_float = |function: fn(f64) -> f64| encode_float(to, function(decode_float(from, x)));
    match op {
        Unary::Not => truncate_bits(to, !x),
        Unary::Neg => x ^ sign,
        Unary::Abs => x & !sign,
        Unary::Sqrt => apply_float(f64::sqrt),
        Unary::Floor => apply_float(f64::floor),
        Unary::Ceil => apply_float(f64::ceil),
        Unary::Trunc => apply_float(f64::trunc),
        Unary::RoundEven => apply_float(f64::round_ties_even),
        Unary::ZeroExtend | Unary::Bitcast => x,
        Unary::Convert => match (from.is_float(), to) {
            (true, Type::F32 | Type::F64) => apply_float(std::convert::identity),
            (true, _) => truncate_bits(to, decode_float(from, x) as i64 as u64),
            (false, Type::F32) => (sign_extend(from, x) as f32).to_bits().into(),
            (false, Type::F64) => (sign_extend(from, x) as f64).to_bits(),
            (false, _) => truncate_bits(to, sign_extend(from, x) as u64),
        },
    }
}

pub fn evaluate_binary(op: Binary, ty: Type, x: u64, y: u64) -> u64 {
    let arithmetic =
        |on_floats: fn(f64, f64) -> f64, on_integers: fn(i64, i64) -> i64| match ty.is_float() {
            true => encode_float(ty, on_floats(decode_float(ty, x), decode_float(ty, y))),
            false => on_integers(sign_extend(ty, x), sign_extend(ty, y)) as u64,
        };
    let select = |first: bool| if first { x } else { y };
    let amount = y % u64::from(ty.bits());
    let bits = match op {
        Binary::Add => arithmetic(|x, y| x + y, i64::wrapping_add),
        Binary::Sub => arithmetic(|x, y| x - y, i64::wrapping_sub),
        Binary::Mul => arithmetic(|x, y| x * y, i64::wrapping_mul),
        Binary::Div => arithmetic(|x, y| x / y, |x, y| x.checked_div(y).unwrap_or(0)),
        Binary::DivUnsigned => x.checked_div(y).unwrap_or(0),
        Binary::MulHighUnsigned => x.wrapping_mul(y) >> 32,
        Binary::Min => select(evaluate_compare(Compare::Lt, ty, x, y)),
        Binary::Max => select(evaluate_compare(Compare::Lt, ty, y, x)),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::ShiftLeft => x << amount,
        Binary::ShiftRightSigned => (sign_extend(ty, x) >> amount) as u64,
        Binary::ShiftRightUnsigned => x >> amount,
    };
    truncate_bits(ty, bits)
}

pub fn evaluate_compare(op: Compare, ty: Type, x: u64, y: u64) -> bool {
    use std::cmp::Ordering::{Equal, Less};
    let order = match ty.is_float() {
        true => decode_float(ty, x).partial_cmp(&decode_float(ty, y)),
        false => Some(sign_extend(ty, x).cmp(&sign_extend(ty, y))),
    };
    match op {
        Compare::Eq => order == Some(Equal),
        Compare::Ne => order != Some(Equal),
        Compare::Lt => order == Some(Less),
        Compare::Le => matches!(order, Some(Less | Equal)),
        Compare::LtUnsigned => x < y,
    }
}

pub fn evaluate_fma(ty: Type, x: u64, y: u64, z: u64) -> u64 {
    if ty == Type::F32 {
        let [x, y, z] = [x, y, z].map(|bits| f32::from_bits(bits as u32));
        return x.mul_add(y, z).to_bits().into();
    }
    let [x, y, z] = [x, y, z].map(f64::from_bits);
    x.mul_add(y, z).to_bits()
}
