//! The logarithm of the gamma function and its derivative, on `F64`.

use std::f64::consts::PI;

use crate::build::Val;
use crate::build::math::evaluate_polynomial;
use crate::build::math::exponential::log;
use crate::build::math::trigonometric::sin_cos_pi;
use crate::ir::Unary;

/// The asymptotic series apply from this value up. Below it, the recurrence reduces to a fitted
/// interval.
const ASYMPTOTIC_THRESHOLD: f64 = 7.5;

/// `ln Γ(2 + t) / t` for `|t| ≤ 1/2`.
const LGAMMA_SMALL: &[f64] = &[
    -1.3219945666117874e-7,
    2.78740805211359e-7,
    -4.3252393445604814e-7,
    9.200527894968101e-7,
    -2.0439048107029907e-6,
    4.38470440459836e-6,
    -9.438715099211532e-6,
    2.0505590755833454e-5,
    -4.49263133791557e-5,
    9.945767355819498e-5,
    -0.00022315475400520507,
    0.0005096695154115458,
    -0.0011927539118428156,
    0.002890510331034267,
    -0.0073855510286719986,
    0.02058080842778038,
    -0.0673523010531981,
    0.32246703342411326,
    0.42278433509846713,
];

/// The correction to Stirling's formula, times `x`, in `1 / x²`.
const LGAMMA_ASYMPTOTIC: &[f64] = &[
    0.004915438405566422,
    -0.0018834620013631336,
    0.0008413514806801029,
    -0.0005952356552856106,
    0.0007936507864954342,
    -0.0027777777777698684,
    0.08333333333333333,
];

/// `(ln 2π - 1) / 2`.
const STIRLING_CONSTANT: f64 = 0.4189385332046727;

/// The positive root of `ψ`, in two parts.
const DIGAMMA_ROOT: [f64; 2] = [1.4616321449683622, 9.549995429965697e-17];

/// `ψ(u) u / (u - root)` in `u - 3/2`, for `u` from 1 to 2.
const DIGAMMA_SMALL: &[f64] = &[
    -1.3572077640482382e-8,
    3.3960069535265186e-8,
    -6.888849233663953e-8,
    1.7255654873372493e-7,
    -4.4063526468164884e-7,
    1.1058099235357909e-6,
    -2.7773535477505407e-6,
    6.997195701524815e-6,
    -1.7687416223067912e-5,
    4.4925451022223917e-5,
    -0.00011492418349458938,
    0.0002971386774065231,
    -0.0007808823642292955,
    0.0021055245453697005,
    -0.0059218363745451984,
    0.017935099659910574,
    -0.06281369492028012,
    0.31561474410964213,
    1.4265838140477494,
];

/// `(ln x - 1/(2x) - ψ(x)) x²` in `1 / x²`.
const DIGAMMA_ASYMPTOTIC: &[f64] = &[
    0.061472396480345616,
    -0.020599117444843183,
    0.007569994901822171,
    -0.004166631541628073,
    0.003968253865383189,
    -0.008333333333219697,
    0.08333333333333331,
];

pub(crate) fn lgamma(x: Val<'_>) -> Val<'_> {
    let abs_x = x.abs();
    let integer_part = abs_x.round_even();
    let t = abs_x - integer_part;
    // Γ(abs_x) is Γ(2 + t) times `ratio` from 2 up, and divided by `ratio` below 2.
    let is_below_two = integer_part.lt(2.0);
    let factors = [2.0, 3.0, 4.0, 5.0, 6.0].map(|k| integer_part.gt(k).select(t + k, 1.0));
    let product_above_two = factors
        .into_iter()
        .fold(x.literal(1.0), |product, factor| product * factor);
    let ratio = is_below_two.select(
        abs_x.replace_if(integer_part.eq(0.0), abs_x.fma(abs_x, abs_x)),
        product_above_two,
    );

    let is_large = abs_x.ge(ASYMPTOTIC_THRESHOLD);
    let (logarithm, inverse) = (log(is_large.select(abs_x, ratio)), 1.0 / abs_x);
    let small_result =
        evaluate_polynomial(t, LGAMMA_SMALL).fma(t, is_below_two.select(-logarithm, logarithm));
    let rest =
        evaluate_polynomial(inverse * inverse, LGAMMA_ASYMPTOTIC).fma(inverse, STIRLING_CONSTANT);
    let positive = is_large.select((abs_x - 0.5).fma(logarithm - 1.0, rest), small_result);

    // Closer to zero than this, the sign makes no difference and the product would underflow.
    let [result] = x.builder.emit_slow_path(x.lt(-1e-100), [positive], || {
        let reflected = log(PI / (abs_x * sin_cos_pi(t.abs()).0)) - positive;
        [t.abs().gt(0.0).select(reflected, f64::INFINITY)]
    });
    result
}

pub(crate) fn digamma(x: Val<'_>) -> Val<'_> {
    let y = x.replace_if(x.lt(0.0), 1.0 - x);
    let integer_part = y.unary(Unary::Floor);
    let u = (y - integer_part) + 1.0;
    // `ψ(u) + 1/u + 1/(u + 1) + ...` up to `y`, as one fraction.
    let (mut numerator, mut denominator) = (
        evaluate_polynomial(u - 1.5, DIGAMMA_SMALL) * (u - DIGAMMA_ROOT[0] - DIGAMMA_ROOT[1]),
        u,
    );
    for k in [0.0, 1.0, 2.0, 3.0, 4.0, 5.0] {
        let is_included = integer_part.gt(k + 1.0);
        numerator = numerator.replace_if(is_included, numerator.fma(u + k, denominator));
        denominator = denominator.replace_if(is_included, denominator * (u + k));
    }
    let inverse = 1.0 / y;
    let small_result = numerator / denominator - integer_part.eq(0.0).select(inverse, 0.0);
    let asymptotic_result = log(y)
        - evaluate_polynomial(inverse * inverse, DIGAMMA_ASYMPTOTIC).fma(inverse, 0.5) * inverse;
    let positive = y
        .ge(ASYMPTOTIC_THRESHOLD)
        .select(asymptotic_result, small_result);

    let [result] = x.builder.emit_slow_path(x.lt(0.0), [positive], || {
        let t = x - x.round_even();
        let (sin, cos) = sin_cos_pi(t.abs());
        [(positive - (cos / sin * PI).mul_sign(t)).replace_if(t.eq(0.0), f64::NAN)]
    });
    result
}
