//! The remaining functions of real floats.

use std::f64::consts::FRAC_2_SQRT_PI;

use crate::build::math::exponential::exp;
use crate::build::math::{
    evaluate_polynomial, exponent_bias, mantissa_bits, pow2, select_by_precision,
};
use crate::build::{LoopOrder, Val};
use crate::ir::{Binary, Type, Unary};

/// `erf(x) / x` as a ratio of polynomials in `x²`, for `|x| ≤ 4`.
const ERF_NUMERATOR: &[f64] = &[
    1.9867937e-6,
    0.00028456346,
    0.0038832529,
    0.053101465,
    0.19354299,
    FRAC_2_SQRT_PI,
];
const ERF_DENOMINATOR: &[f64] = &[
    3.7420163e-5,
    0.0011855483,
    0.01520707,
    0.11534914,
    0.5048556,
    1.0,
];

/// `erf(x) / x` in `x²`, for `|x| ≤ 1`.
const ERF_SMALL: &[f64] = &[
    -7.795898827002142e-10,
    1.3720064546777686e-8,
    -1.6208483801871705e-7,
    1.6447424703317362e-6,
    -1.492473690741966e-5,
    0.00012055294904839707,
    -0.0008548325975389692,
    0.0052239776071164225,
    -0.02686617064323777,
    0.11283791670945006,
    -0.37612638903183543,
    FRAC_2_SQRT_PI,
];

/// `erfc(x) exp(x²)` in `(x - 3) / (x + 3)`, for `x` from 1 to 6.
const ERFC_SCALED: &[f64] = &[
    3.381355142042904e-9,
    1.2755818949624478e-6,
    2.0135111426447427e-6,
    -8.00978093907608e-6,
    -1.2845780030775907e-5,
    6.406279226046039e-5,
    4.525434558991009e-5,
    -0.0005970624964924544,
    0.0007077464666941425,
    0.004269136356961225,
    -0.024392499318915004,
    0.07166583719747308,
    -0.15011593650077898,
    0.24560380171233487,
    -0.3262335600430372,
    0.17900115118138996,
];

pub(crate) fn erf(x: Val<'_>) -> Val<'_> {
    let abs_x = x.abs().clamp_max(select_by_precision(x, 4.0, 6.0));
    let square = abs_x * abs_x;
    let result = if x.ty() == Type::F32 {
        let ratio = abs_x * evaluate_polynomial(square, ERF_NUMERATOR)
            / evaluate_polynomial(square, ERF_DENOMINATOR);
        ratio.clamp_max(1.0).replace_if(abs_x.gt(3.9), 1.0)
    } else {
        let scaled = evaluate_polynomial((abs_x - 3.0) / (abs_x + 3.0), ERFC_SCALED);
        let large_result = (-scaled).fma(exp(-square), 1.0);
        abs_x
            .lt(1.0)
            .select(abs_x * evaluate_polynomial(square, ERF_SMALL), large_result)
    };
    result.mul_sign(x)
}

/// The minimum or the maximum, selected by `op`; NaN if either operand is NaN.
pub(crate) fn min_or_max<'b>(op: Binary, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let (first, second) = if y.as_constant().is_some() {
        (y, x)
    } else {
        (x, y)
    };
    first.binary(op, second).replace_if(first.is_nan(), first)
}

pub(crate) fn sign(x: Val<'_>) -> Val<'_> {
    x.abs().gt(0.0).select(x.literal(1.0).mul_sign(x), x)
}

/// Rounds to the nearest integer, with ties away from zero.
pub(crate) fn round_away(x: Val<'_>) -> Val<'_> {
    let below_half = 0.5 - pow2(-mantissa_bits(x) - 2);
    (x.abs() + below_half).unary(Unary::Trunc).mul_sign(x)
}

/// `√(x² + y²)` without intermediate overflow.
pub(crate) fn hypot<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let (x, y) = (x.abs(), y.abs());
    let (large, small) = (x.clamp_min(y), y.clamp_max(x));
    let ratio = small / large;
    (ratio.fma(ratio, 1.0).sqrt() * large)
        .replace_if(large.eq(0.0), small)
        .replace_if(x.is_infinite() | y.is_infinite(), f64::INFINITY)
}

/// The exact remainder with the sign of `x`, as C's `fmod`.
pub(crate) fn remainder<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let (abs_x, modulus) = (x.abs(), y.abs());
    let (mantissa, bias) = (mantissa_bits(x), exponent_bias(x));
    // One step is exact while the quotient has fewer bits than this.
    let step_bits = mantissa - 2;
    let is_large_quotient = (abs_x / modulus).ge(pow2(step_bits)) & x.is_finite() & modulus.gt(0.0);
    let [reduced] = x.builder.emit_slow_path(is_large_quotient, [abs_x], || {
        let is_subnormal = modulus.lt(pow2(1 - bias));
        let normal = modulus.replace_if(is_subnormal, modulus * pow2(2 * step_bits));
        let steps = 2 * bias / step_bits + 1;
        let rest = x
            .builder
            .emit_loop(steps, LoopOrder::Serial, &[abs_x], |_, rest| {
                let field = |value: Val<'b>| value.bitcast() >> mantissa;
                let shift = (field(rest[0]) - field(normal) - step_bits).clamp_min(0);
                let multiple = (normal.bitcast() + (shift << mantissa)).bitcast();
                vec![remainder_step(rest[0], multiple)]
            });
        [remainder_step(rest[0], modulus * pow2(step_bits))]
    });
    let rest = remainder_step(reduced, modulus).abs();
    rest.replace_if(x.is_infinite(), f64::NAN).mul_sign(x)
}

/// The remainder of positive numbers whose integer quotient is exactly representable as a float.
fn remainder_step<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let rest = (-(x / y).unary(Unary::Trunc)).fma(y, x);
    rest.replace_if(rest.lt(0.0), rest + y)
        .replace_if(x.lt(y), x)
}

/// Rounds to a format with `exponent_bits`, `kept_bits` of mantissa and no subnormal numbers, but
/// keeps the type.
pub(crate) fn reduce_precision(x: Val<'_>, exponent_bits: i64, kept_bits: i64) -> Val<'_> {
    let mut abs_x = round_mantissa(x.abs(), kept_bits);
    if exponent_bits < select_by_precision(x, 8, 11) {
        let bias = (1 << (exponent_bits.max(1) - 1)) - 1;
        abs_x = abs_x
            .replace_if(abs_x.ge(pow2(bias + 1)), f64::INFINITY)
            .replace_if(abs_x.lt(pow2(1 - bias)), 0.0);
    }
    abs_x.mul_sign(x).replace_if(x.is_nan(), x)
}

/// Rounds the mantissa to `kept_bits`, with ties to even. A NaN is not always preserved.
pub(super) fn round_mantissa(x: Val<'_>, kept_bits: i64) -> Val<'_> {
    let dropped_bits = mantissa_bits(x) - kept_bits.max(0);
    if dropped_bits <= 0 {
        return x;
    }
    let bits = x.bitcast();
    let rounding_bias = ((bits >> dropped_bits) & 1) + ((1 << (dropped_bits - 1)) - 1);
    ((bits + rounding_bias) & (-1 << dropped_bits)).bitcast()
}
