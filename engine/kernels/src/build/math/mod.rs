//! Arithmetic beyond the primitives, as branch-free formulas over them.
//!
//! Each float function is written once for `F32` and `F64`. Polynomials are Chebyshev fits on the
//! stated interval, highest power first.

pub(crate) mod complex;
pub(crate) mod exponential;
pub(crate) mod gamma;
pub(crate) mod integer;
pub(crate) mod narrow;
pub(crate) mod real;
pub(crate) mod rng;
pub(crate) mod trigonometric;

use crate::build::Val;
use crate::ir::Type;

/// `single` for an `F32` and `double` for an `F64`.
fn select_by_precision<T>(x: Val<'_>, single: T, double: T) -> T {
    if x.ty() == Type::F32 { single } else { double }
}

/// The number of stored mantissa bits.
fn mantissa_bits(x: Val<'_>) -> i64 {
    select_by_precision(x, 23, 52)
}

fn exponent_bias(x: Val<'_>) -> i64 {
    select_by_precision(x, 127, 1023)
}

fn pow2(power: i64) -> f64 {
    f64::from_bits(((power + 1023) as u64) << 52)
}

fn evaluate_polynomial<'b>(x: Val<'b>, coefficients: &[f64]) -> Val<'b> {
    let rest = coefficients[1..].iter();
    rest.fold(x.literal(coefficients[0]), |sum, &c| sum.fma(x, c))
}

/// `x × factor` rounded to an integer, as a float and in the low bits of an integer value.
///
/// Adding a constant so large that it has no fraction bits does both, with no conversion
/// instruction.
fn round_product(x: Val<'_>, factor: f64) -> (Val<'_>, Val<'_>) {
    let shifter = 1.5 * pow2(mantissa_bits(x));
    let shifted = x.fma(factor, shifter);
    (shifted - shifter, shifted.bitcast())
}
