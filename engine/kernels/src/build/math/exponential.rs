//! Exponentials, logarithms, powers and the hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use crate::build::Val;
use crate::build::math::{
    evaluate_polynomial, exponent_bias, mantissa_bits, pow2, round_product, select_by_precision,
};
use crate::ir::Unary;

/// `(eʳ - 1 - r) / r²` for `|r| ≤ ln 2 / 2`.
const EXP_SINGLE: &[f64] = &[0.001392625, 0.008363233, 0.041666552, 0.16666576, 0.5];
const EXP_DOUBLE: &[f64] = &[
    2.09147553258932e-9,
    2.5105312729622103e-8,
    2.755727347871858e-7,
    2.755725517000089e-6,
    2.480158732567746e-5,
    0.0001984126987500228,
    0.0013888888888883711,
    0.008333333333326084,
    0.04166666666666667,
    0.1666666666666667,
    0.5,
];

/// `(2 atanh(s) / s - 2) / s²` in `s²`, for `|s| ≤ 3 - 2√2`.
const LOG_SINGLE: &[f64] = &[0.29580986, 0.3998876, 0.66666687];
const LOG_DOUBLE: &[f64] = &[
    0.14617807153417325,
    0.15331611722055008,
    0.1818289243253687,
    0.22222211089379496,
    0.28571428626253836,
    0.3999999999989889,
    0.666666666666667,
];

/// The same series minus its constant term of 2/3, divided by `s²` again.
const LOG_TAIL_SINGLE: &[f64] = &[0.1912133, 0.2220473, 0.2857153, 0.4];
const LOG_TAIL_DOUBLE: &[f64] = &[
    0.11724327060846747,
    0.11706126464563398,
    0.1333480879881234,
    0.1538459488700718,
    0.18181818336099848,
    0.22222222221652765,
    0.2857142857142937,
    0.4,
];

/// The rounding error of `ln 2` in the precision of `x`.
fn get_ln_2_low(x: Val<'_>) -> f64 {
    select_by_precision(x, -1.9046542e-9, 2.3190468138462996e-17)
}

/// `(q, n)` with `e^(x + tail) = 2ⁿ (1 + q)`, and `n` in an integer's low bits.
fn decompose_exp<'b>(x: Val<'b>, tail: Option<Val<'b>>) -> (Val<'b>, Val<'b>) {
    let (n, bits) = round_product(x, LOG2_E);
    let r = n.fma(-get_ln_2_low(x), n.fma(-LN_2, x));
    (exp_series(tail.map_or(r, |tail| r + tail)), bits)
}

/// `eʳ - 1` for `|r| ≤ ln 2 / 2`.
fn exp_series(r: Val<'_>) -> Val<'_> {
    evaluate_polynomial(r, select_by_precision(r, EXP_SINGLE, EXP_DOUBLE)).fma(r * r, r)
}

/// `2^(n + shift)` in `like`'s type, from the low bits of `n`.
fn power_of_two<'b>(like: Val<'b>, n: Val<'b>, shift: i64) -> Val<'b> {
    ((n + (exponent_bias(like) + shift)) << mantissa_bits(like)).bitcast()
}

/// Beyond this, `eˣ` is 0 or infinite.
fn get_exp_limit(x: Val<'_>) -> f64 {
    select_by_precision(x, 110.0, 750.0)
}

fn exp_of_sum<'b>(x: Val<'b>, tail: Option<Val<'b>>) -> Val<'b> {
    let (q, n) = decompose_exp(
        x.clamp_max(get_exp_limit(x)).clamp_min(-get_exp_limit(x)),
        tail,
    );
    scale_by_power_of_two(q, n)
}

/// `2ⁿ (1 + q)`. Two factors reach both the subnormal numbers and the largest ones.
fn scale_by_power_of_two<'b>(q: Val<'b>, n: Val<'b>) -> Val<'b> {
    let half = n >> 1;
    let first = power_of_two(q, half, 0);
    q.fma(first, first) * power_of_two(q, n - half, 0)
}

/// Exact for integers.
pub(crate) fn exp2(x: Val<'_>) -> Val<'_> {
    let limit = get_exp_limit(x) * LOG2_E;
    let x = x.clamp_max(limit).clamp_min(-limit);
    let (n, bits) = round_product(x, 1.0);
    scale_by_power_of_two(exp_series((x - n) * LN_2), bits)
}

pub(crate) fn exp(x: Val<'_>) -> Val<'_> {
    exp_of_sum(x, None)
}

pub(crate) fn exp_minus_one(x: Val<'_>) -> Val<'_> {
    let (q, n) = decompose_exp(
        x.clamp_max(select_by_precision(x, 88.9, 709.9))
            .clamp_min(-40.0),
        None,
    );
    let half = power_of_two(x, n, -1);
    (q.fma(half, half - 0.5) * 2.0).replace_if(x.abs().lt(1e-20), x)
}

pub(crate) fn logistic(x: Val<'_>) -> Val<'_> {
    1.0 / (exp(-x) + 1.0)
}

pub(crate) fn tanh(x: Val<'_>) -> Val<'_> {
    let abs_x = x.abs().clamp_max(select_by_precision(x, 10.0, 20.0));
    let (q, n) = decompose_exp(abs_x + abs_x, None);
    let scale = power_of_two(x, n, 0);
    let expm1 = q.fma(scale, scale - 1.0);
    (expm1 / (expm1 + 2.0)).mul_sign(x)
}

/// `e^|x| / 2`, which stays finite a little longer than `e^|x|`.
fn half_exp(x: Val<'_>) -> Val<'_> {
    let root = exp(x.abs() * 0.5);
    root * 0.5 * root
}

pub(crate) fn sinh(x: Val<'_>) -> Val<'_> {
    let expm1 = exp_minus_one(x.abs());
    let small = (expm1 + expm1 / (expm1 + 1.0)) * 0.5;
    small.replace_if(x.abs().gt(40.0), half_exp(x)).mul_sign(x)
}

pub(crate) fn cosh(x: Val<'_>) -> Val<'_> {
    let half = half_exp(x);
    (half + 0.25 / half).clamp_min(1.0)
}

/// `(k, f)` with `x = 2ᵏ (1 + f)` and `1 + f` between `1/√2` and `√2`, for a finite `x > 0`.
fn decompose_log(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    let (mantissa, bias) = (mantissa_bits(x), exponent_bias(x));
    let is_subnormal = x.lt(pow2(1 - bias));
    let bits = x.replace_if(is_subnormal, x * pow2(mantissa)).bitcast();
    let lowest = x.literal(FRAC_1_SQRT_2).bitcast();
    let offset_bits = bits + (x.literal(1.0).bitcast() - lowest);
    let f = ((offset_bits & ((1 << mantissa) - 1)) + lowest).bitcast() - 1.0;
    // The exponent field becomes a float as the low bits of a power of two.
    let magic_constant = pow2(mantissa);
    let field = ((offset_bits >> mantissa) | x.literal(magic_constant).bitcast()).bitcast();
    let zero = x.literal(magic_constant + bias as f64);
    (
        field - zero.replace_if(is_subnormal, zero + mantissa as f64),
        f,
    )
}

/// `ln(1 + f) + tail`, for an `f` from [`decompose_log`] and a tiny `tail`.
fn log_series<'b>(f: Val<'b>, tail: Val<'b>) -> Val<'b> {
    let s = f / (f + 2.0);
    let square = s * s;
    let series = evaluate_polynomial(square, select_by_precision(f, LOG_SINGLE, LOG_DOUBLE));
    // ln(1 + f) = 2s + s³ series, and 2s = f - s f.
    f + s.fma(square.fma(series, -f), tail)
}

/// Returns `finite` where `x` has a finite logarithm, and the NaN or infinite logarithm elsewhere.
fn handle_log_special_cases<'b>(x: Val<'b>, finite: Val<'b>) -> Val<'b> {
    let special = x
        .replace_if(x.lt(0.0), f64::NAN)
        .replace_if(x.eq(0.0), f64::NEG_INFINITY);
    (x.gt(0.0) & x.lt(f64::INFINITY)).select(finite, special)
}

/// `ln(x) + tail` for a tiny `tail`.
fn log_with_tail<'b>(x: Val<'b>, tail: Option<Val<'b>>) -> Val<'b> {
    let (k, f) = decompose_log(x);
    let low = tail.map_or(k * get_ln_2_low(x), |tail| k.fma(get_ln_2_low(x), tail));
    handle_log_special_cases(x, k.fma(LN_2, log_series(f, low)))
}

/// Exact for powers of two.
pub(crate) fn log2(x: Val<'_>) -> Val<'_> {
    let (k, f) = decompose_log(x);
    handle_log_special_cases(x, log_series(f, x.literal(0.0)).fma(LOG2_E, k))
}

pub(crate) fn log(x: Val<'_>) -> Val<'_> {
    log_with_tail(x, None)
}

pub(crate) fn log_plus_one(x: Val<'_>) -> Val<'_> {
    let sum = x + 1.0;
    let rounding_error = (x - (sum - 1.0)) / sum;
    log_with_tail(sum, Some(rounding_error)).replace_if(sum.eq(1.0), x)
}

/// Above this, `x² + 1` rounds to `x²`.
const LARGE_ARGUMENT: f64 = 1e9;

pub(crate) fn asinh(x: Val<'_>) -> Val<'_> {
    let abs_x = x.abs();
    let small = abs_x + abs_x * abs_x / (abs_x.fma(abs_x, 1.0).sqrt() + 1.0);
    log_one_plus_or_twice(small, abs_x).mul_sign(x)
}

pub(crate) fn acosh(x: Val<'_>) -> Val<'_> {
    let excess = x - 1.0;
    let small = excess + (excess * (x + 1.0)).sqrt();
    log_one_plus_or_twice(small, x).replace_if(x.lt(1.0), f64::NAN)
}

/// `ln(1 + small)`, or `ln(2 x)` where `x` is huge and `small` may have overflowed.
fn log_one_plus_or_twice<'b>(small: Val<'b>, x: Val<'b>) -> Val<'b> {
    let is_large = x.gt(LARGE_ARGUMENT);
    log_plus_one(small.replace_if(is_large, x - 1.0)) + x.literal(0.0).replace_if(is_large, LN_2)
}

pub(crate) fn atanh(x: Val<'_>) -> Val<'_> {
    let abs_x = x.abs();
    (log_plus_one((abs_x + abs_x) / (1.0 - abs_x)) * 0.5).mul_sign(x)
}

/// `a + b` and its rounding error, where `a` is 0 or no smaller than `b`.
fn fast_two_sum<'b>(a: Val<'b>, b: Val<'b>) -> (Val<'b>, Val<'b>) {
    let sum = a + b;
    (sum, (a - sum) + b)
}

/// `a × b` and its rounding error.
pub(super) fn two_product<'b>(a: Val<'b>, b: Val<'b>) -> (Val<'b>, Val<'b>) {
    let product = a * b;
    (product, a.fma(b, -product))
}

/// `ln x` as a sum of two floats, since a power magnifies its error up to 700 times.
fn log_extended(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    let (k, f) = decompose_log(x);
    let (divisor, divisor_low) = fast_two_sum(x.literal(2.0), f);
    let inverse = 1.0 / divisor;
    let s = f * inverse;
    let s_low = (-s).fma(divisor_low, (-s).fma(divisor, f)) * inverse;

    let (square, square_low) = two_product(s, s);
    let (cube, cube_low) = two_product(square, s);
    let cube_low = square_low.fma(s, cube_low);
    let series = evaluate_polynomial(
        square,
        select_by_precision(x, LOG_TAIL_SINGLE, LOG_TAIL_DOUBLE),
    );
    let rest = series.fma(
        square,
        select_by_precision(x, -1.9868216e-8, 3.700743415417188e-17),
    );
    let (factor, factor_low) = fast_two_sum(x.literal(2.0 / 3.0), rest);
    let (cubic_term, cubic_term_low) = two_product(cube, factor);
    let cubic_term_low = cube.fma(factor_low, cube_low.fma(factor, cubic_term_low));

    let (k_ln_2, k_ln_2_low) = two_product(k, x.literal(LN_2));
    let (partial, partial_low) = fast_two_sum(k_ln_2, s + s);
    let (high, high_low) = fast_two_sum(partial, cubic_term);
    let low = k.fma(get_ln_2_low(x), k_ln_2_low) + partial_low + high_low + cubic_term_low;
    (high, s_low.fma(square.fma(2.0, 2.0), low))
}

pub(crate) fn pow<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    match y.as_float_constant() {
        Some(1.0) => return x,
        Some(2.0) => return x * x,
        Some(3.0) => return x * x * x,
        Some(-1.0) => return 1.0 / x,
        Some(0.5) => return x.sqrt().abs().replace_if(x.is_infinite(), f64::INFINITY),
        _ => {}
    }
    let abs_x = x.abs();
    let is_finite_nonzero = abs_x.gt(0.0) & abs_x.lt(f64::INFINITY);
    let (log, log_low) = log_extended(abs_x);
    let log = is_finite_nonzero.select(log, abs_x.replace_if(abs_x.eq(0.0), f64::NEG_INFINITY));
    let (product, product_low) = two_product(y, log);
    let tail = product
        .abs()
        .lt(get_exp_limit(x))
        .select(y.fma(log_low, product_low), 0.0);
    let magnitude = exp_of_sum(product, Some(tail)).replace_if(abs_x.eq(1.0) & y.eq(y), 1.0);

    let is_integral = |value: Val<'b>| value.unary(Unary::Trunc).eq(value);
    let is_odd = is_integral(y) & !is_integral(y * 0.5);
    magnitude
        .replace_if(is_odd, magnitude.mul_sign(x))
        .replace_if(x.lt(0.0) & is_finite_nonzero & !is_integral(y), f64::NAN)
        .replace_if(x.eq(1.0) | y.eq(0.0), 1.0)
}

pub(crate) fn cbrt(x: Val<'_>) -> Val<'_> {
    let abs_x = x.abs();
    let estimate = exp(log(abs_x) * (1.0 / 3.0));
    let root = (abs_x / (estimate * estimate) - estimate).fma(1.0 / 3.0, estimate);
    (abs_x.gt(0.0) & x.is_finite()).select(root.mul_sign(x), x)
}
