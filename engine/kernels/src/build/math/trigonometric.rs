//! The circular functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

use crate::build::math::exponential::two_product;
use crate::build::math::{
    evaluate_polynomial, exponent_bias, mantissa_bits, pow2, round_product, select_by_precision,
};
use crate::build::{LoopOrder, MemoKey, Val};
use crate::ir::{Element, Type};

/// `(sin(r) / r - 1) / r²` in `r²`, for `|r|` up to a little over `π/4`.
const SIN_SINGLE: &[f64] = &[-0.00019582831, 0.008332725, -0.16666664];
const SIN_DOUBLE: &[f64] = &[
    1.5915309183057952e-10,
    -2.5051092308431318e-8,
    2.7557315910939e-6,
    -0.00019841269836385435,
    0.0083333333333307,
    -0.16666666666666666,
];

/// `cos(r)` in `r²`, on the same interval.
const COS_SINGLE: &[f64] = &[2.4542871e-5, -0.0013888279, 0.041666664, -0.5, 1.0];
const COS_DOUBLE: &[f64] = &[
    -1.1380868171449914e-11,
    2.0876121534608454e-9,
    -2.7557317151858866e-7,
    2.480158729853226e-5,
    -0.0013888888888887241,
    0.041666666666666664,
    -0.5,
    1.0,
];

/// `(atan(t) / t - 1) / t²` in `t²`, for `|t| ≤ tan(π/8)`.
const ATAN_SINGLE: &[f64] = &[
    -0.06449835,
    0.107430995,
    -0.14263897,
    0.19999538,
    -0.3333333,
];
const ATAN_DOUBLE: &[f64] = &[
    -0.019162068915902577,
    0.03921955253255129,
    -0.05085030492810941,
    0.058580687568615106,
    -0.06664502215671447,
    0.07692182535116648,
    -0.09090904549884611,
    0.11111111014561013,
    -0.14285714284657894,
    0.1999999999999548,
    -0.3333333333333333,
];

/// The digits of `2/π` after the point, in base 2²⁴.
const TWO_OVER_PI: [u32; 50] = [
    0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62, 0x95993c, 0x439041, 0xfe5163,
    0xabdebb, 0xc561b7, 0x246e3a, 0x424dd2, 0xe00649, 0x2eea09, 0xd1921c, 0xfe1deb, 0x1cb129,
    0xa73ee8, 0x8235f5, 0x2ebb44, 0x84e99c, 0x7026b4, 0x5f7e41, 0x3991d6, 0x398353, 0x39f49c,
    0x845f8b, 0xbdf928, 0x3b1ff8, 0x97ffde, 0x05980f, 0xef2f11, 0x8b5a0a, 0x6d1f6d, 0x367ecf,
    0x27cb09, 0xb74f46, 0x3f669e, 0x5fea2d, 0x7527ba, 0xc7ebe5, 0xf17b3d, 0x0739f7, 0x8a5292,
    0xea6bfb, 0x5fb11f, 0x8d5d08, 0x560330, 0x46fc7b,
];

/// `(r, n)` with `x = n π/2 + r`, `|r|` about `π/4` at most, and `n` in an integer's low two bits.
fn reduce_angle(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    let reduced = x.builder.memoize(MemoKey::Angle(x.id), || {
        let (n, quadrant) = round_product(x, FRAC_2_PI);
        let parts = select_by_precision(
            x,
            [FRAC_PI_2, -4.371139e-8, -1.7151245e-15],
            [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33],
        );
        let r = parts.iter().fold(x, |r, &part| n.fma(-part, r));
        let is_huge = x.abs().gt(select_by_precision(x, 1e5, 1e12));
        let [r, quadrant] = x
            .builder
            .emit_slow_path(is_huge, [r, quadrant], || reduce_huge_angle(x));
        [r, quadrant].into()
    });
    (reduced[0], reduced[1])
}

/// Payne-Hanek reduction: multiplies by `2/π` digit by digit, from the first digit whose product is
/// not a whole number of periods.
fn reduce_huge_angle(x: Val<'_>) -> [Val<'_>; 2] {
    let b = x.builder;
    let field = (x.abs().bitcast() >> mantissa_bits(x)).convert(Type::I32);
    let ulp_exponent = field - (exponent_bias(x) + mantissa_bits(x));
    // The product and shift divide by 24.
    let skipped_digits = ((ulp_exponent - 2).clamp_min(0) * 2731) >> 16;
    let wide = x.convert(Type::F64);
    let scaled = (wide.bitcast() - ((skipped_digits * 24).zero_extend(Type::I64) << 52)).bitcast();

    let table = TWO_OVER_PI.map(u32::to_le_bytes);
    let zero = wide.literal(0.0);
    let digits = select_by_precision(x, 5, 9);
    let sums = b.emit_loop(
        digits,
        LoopOrder::Serial,
        &[scaled, zero, zero, zero],
        |step, sums| {
            let position = skipped_digits + b.emit_index(&step).convert(Type::I32);
            let digit = b.load_from_table(table.as_flattened(), Element::I32, position);
            let scaled = sums[0] * pow2(-24);
            let (high, low) = two_product(scaled, digit.convert(Type::F64));
            let (mut integer_part, mut fraction, mut rounding_error) = (sums[1], sums[2], sums[3]);
            // A single's product with a digit is exact, so it has no low part.
            for &part in &[high, low][..select_by_precision(x, 1, 2)] {
                let part = (part * 0.25).round_even().fma(-4.0, part);
                let sum = fraction + part;
                let absorbed = sum - fraction;
                rounding_error =
                    rounding_error + ((fraction - (sum - absorbed)) + (part - absorbed));
                (integer_part, fraction) =
                    (integer_part + sum.round_even(), sum - sum.round_even());
            }
            vec![scaled, integer_part, fraction, rounding_error]
        },
    );
    let fraction = select_by_precision(x, sums[2], sums[2] + sums[3]);
    // `x × 0` is NaN for an infinite angle, and zero for any other.
    let r = x.fma(0.0, (fraction * FRAC_PI_2).convert(x.ty()));
    [r, round_product(sums[1].convert(x.ty()), 1.0).1]
}

/// For `|r|` up to about `π/4`.
fn small_sin_cos(r: Val<'_>) -> (Val<'_>, Val<'_>) {
    let square = r * r;
    let sin = evaluate_polynomial(square, select_by_precision(r, SIN_SINGLE, SIN_DOUBLE))
        .fma(square * r, r);
    (
        sin,
        evaluate_polynomial(square, select_by_precision(r, COS_SINGLE, COS_DOUBLE)),
    )
}

/// The sine and cosine of `π t`, for `t` from 0 to 1/2.
pub(super) fn sin_cos_pi(t: Val<'_>) -> (Val<'_>, Val<'_>) {
    let is_complemented = t.gt(0.25);
    let (sin, cos) = small_sin_cos(t.replace_if(is_complemented, 0.5 - t) * PI);
    (
        is_complemented.select(cos, sin),
        is_complemented.select(sin, cos),
    )
}

/// The sine and cosine of the remainder, and the quadrant.
fn reduced_sin_cos(x: Val<'_>) -> (Val<'_>, Val<'_>, Val<'_>) {
    let (r, quadrant) = reduce_angle(x.abs());
    let (sin, cos) = small_sin_cos(r);
    (sin, cos, quadrant)
}

/// The sine of `|x| + quadrant_offset × π/2`.
fn sin_with_quadrant_offset(x: Val<'_>, quadrant_offset: i64) -> Val<'_> {
    let (sin, cos, quadrant) = reduced_sin_cos(x);
    let quadrant = quadrant + quadrant_offset;
    let sign = (quadrant << i64::from(x.ty().bits() - 2)).bitcast();
    (quadrant & 1).eq(0).select(sin, cos).mul_sign(sign)
}

pub(crate) fn sin(x: Val<'_>) -> Val<'_> {
    sin_with_quadrant_offset(x, 0).mul_sign(x)
}

pub(crate) fn cos(x: Val<'_>) -> Val<'_> {
    sin_with_quadrant_offset(x, 1)
}

pub(crate) fn tan(x: Val<'_>) -> Val<'_> {
    let (sin, cos, quadrant) = reduced_sin_cos(x);
    let is_even = (quadrant & 1).eq(0);
    (is_even.select(sin, -cos) / is_even.select(cos, sin)).mul_sign(x)
}

pub(crate) fn atan2<'b>(y: Val<'b>, x: Val<'b>) -> Val<'b> {
    let (abs_x, abs_y) = (x.abs(), y.abs());
    let is_complemented = abs_y.gt(abs_x);
    let ratio = is_complemented.select(abs_x, abs_y) / is_complemented.select(abs_y, abs_x);
    let ratio = ratio.replace_if(abs_y.eq(abs_x), abs_y.gt(0.0).convert(x.ty()));
    let is_shifted = ratio.gt(SQRT_2 - 1.0);
    let t = ratio.replace_if(is_shifted, (ratio - 1.0) / (ratio + 1.0));
    let square = t * t;
    let angle = evaluate_polynomial(square, select_by_precision(x, ATAN_SINGLE, ATAN_DOUBLE))
        .fma(square * t, t);
    let angle = angle.replace_if(is_shifted, angle + FRAC_PI_4);
    let angle = angle.replace_if(is_complemented, FRAC_PI_2 - angle);
    angle
        .replace_if(x.is_sign_negative(), PI - angle)
        .mul_sign(y)
}

/// `√(1 - x²)`.
fn sqrt_one_minus_square(x: Val<'_>) -> Val<'_> {
    (-x).fma(x, 1.0).sqrt()
}

pub(crate) fn asin(x: Val<'_>) -> Val<'_> {
    atan2(x, sqrt_one_minus_square(x))
}

pub(crate) fn acos(x: Val<'_>) -> Val<'_> {
    atan2(sqrt_one_minus_square(x).abs(), x)
}
