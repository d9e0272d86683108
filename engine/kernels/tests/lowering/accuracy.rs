//! Compares the math functions with the standard library's, including subnormal numbers and signed
//! zeros.

use thunkscope_hlo::{ElementType, Literal};

use crate::{build_module, compute_disjoint_offsets, run_at_offsets, run_module, to_f64s};

const SAMPLE_COUNT: usize = 1500;

#[derive(Clone, Copy)]
struct Precision {
    name: &'static str,
    round: fn(f64) -> f64,
    epsilon: f64,
    smallest_normal: f64,
    exponents: (i32, i32),
}

const PRECISIONS: [Precision; 2] = [
    Precision {
        name: "f32",
        round: |x| x as f32 as f64,
        epsilon: f32::EPSILON as f64,
        smallest_normal: f32::MIN_POSITIVE as f64,
        exponents: (-149, 128),
    },
    Precision {
        name: "f64",
        round: |x| x,
        epsilon: f64::EPSILON,
        smallest_normal: f64::MIN_POSITIVE,
        exponents: (-1074, 1024),
    },
];

fn generate_samples(precision: Precision, seed: u64) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    // No single comes nearer to a multiple of π/2.
    let worst_cases = [16367173.0 * 2f64.powi(72)];
    let edge_cases = [
        0.0,
        1.0,
        2.0,
        3.0,
        0.5,
        88.7,
        103.0,
        709.7,
        744.0,
        f64::INFINITY,
        f64::NAN,
    ];
    let sample = |_| {
        let magnitude = match rng.u8(..8) {
            0 => rng
                .choice([&edge_cases[..], &worst_cases].concat())
                .unwrap(),
            1 | 2 => {
                (1.0 + rng.f64())
                    * f64::from(rng.i32(precision.exponents.0..precision.exponents.1)).exp2()
            }
            3 => 1.0 + (rng.f64() - 0.5) * f64::from(rng.i32(-20..0)).exp2(),
            4 => f64::from(rng.u16(..)) * std::f64::consts::FRAC_PI_2,
            _ => (rng.f64() * 14.0 - 6.0).exp2(),
        };
        (precision.round)(if rng.bool() { magnitude } else { -magnitude })
    };
    (0..SAMPLE_COUNT).map(sample).collect()
}

/// Returns the maximum error in ulp, and a description of its arguments.
fn find_max_error(
    precision: Precision,
    opcode: &str,
    arity: usize,
    exact: impl Fn(f64, f64) -> f64,
) -> (f64, String) {
    let (x, y) = (
        generate_samples(precision, 1),
        generate_samples(precision, 2),
    );
    let shape = format!("{}[{SAMPLE_COUNT}]", precision.name);
    let root = format!("{shape} {opcode}({})", ["p0", "p0, p1"][arity - 1]);
    let actual = run_module(
        &build_module("", &[&shape[..]; 2][..arity], &root),
        &[&x[..], &y][..arity],
    )
    .remove(0);
    let errors = actual
        .iter()
        .zip(x.iter().zip(&y))
        .map(|(&actual, (&x, &y))| {
            let expected = exact(x, y);
            let rounded = (precision.round)(expected);
            let ulp = expected
                .abs()
                .max(precision.smallest_normal)
                .log2()
                .floor()
                .exp2()
                * precision.epsilon;
            let error = match actual.to_bits() == rounded.to_bits()
                || (actual.is_nan() && expected.is_nan())
            {
                true => 0.0,
                false if actual == 0.0 && expected == 0.0 => f64::INFINITY,
                false => ((actual - expected) / ulp).abs(),
            };
            (
                error,
                format!(
                    "{opcode}({x:e}, {y:e}) in {} is {actual:e}, not {expected:e}",
                    precision.name
                ),
            )
        });
    errors
        .max_by(|a, b| a.0.abs().total_cmp(&b.0.abs()))
        .unwrap()
}

/// The standard library's inverse hyperbolic functions overflow, and lose digits near 1.
fn inverse_hyperbolic(magnitude: f64, near: f64) -> f64 {
    if magnitude > 1e150 {
        magnitude.ln() + std::f64::consts::LN_2
    } else {
        near.ln_1p()
    }
}

#[test]
fn functions_are_within_a_few_ulp() {
    type Exact = fn(f64, f64) -> f64;
    let functions: [(&str, usize, f64, Exact); 26] = [
        ("exponential", 1, 1.5, |x, _| x.exp()),
        ("exponential-minus-one", 1, 2.5, |x, _| x.exp_m1()),
        ("exp2", 1, 1.5, |x, _| x.exp2()),
        ("log2", 1, 2.0, |x, _| x.log2()),
        ("log", 1, 1.5, |x, _| x.ln()),
        ("log-plus-one", 1, 2.0, |x, _| x.ln_1p()),
        ("sine", 1, 2.0, |x, _| x.sin()),
        ("cosine", 1, 2.0, |x, _| x.cos()),
        ("tan", 1, 4.0, |x, _| x.tan()),
        ("tanh", 1, 3.0, |x, _| x.tanh()),
        ("sinh", 1, 4.0, |x, _| x.sinh()),
        ("cosh", 1, 4.0, |x, _| x.cosh()),
        ("asin", 1, 3.0, |x, _| x.asin()),
        ("acos", 1, 3.0, |x, _| x.acos()),
        ("atan", 1, 3.0, |x, _| x.atan()),
        ("asinh", 1, 3.0, |x, _| {
            inverse_hyperbolic(x.abs(), x.abs() + x * x / (x.hypot(1.0) + 1.0)).copysign(x)
        }),
        ("acosh", 1, 3.0, |x, _| {
            if x < 1.0 {
                f64::NAN
            } else {
                inverse_hyperbolic(x, x - 1.0 + ((x - 1.0) * (x + 1.0)).sqrt())
            }
        }),
        ("atanh", 1, 3.0, |x, _| x.abs().atanh().copysign(x)),
        ("cbrt", 1, 1.5, |x, _| x.cbrt()),
        ("rsqrt", 1, 2.0, |x, _| x.sqrt().recip()),
        ("round-nearest-afz", 1, 0.0, |x, _| x.round()),
        ("round-nearest-even", 1, 0.0, |x, _| x.round_ties_even()),
        ("sign", 1, 0.0, |x, _| if x == 0.0 { x } else { x.signum() }),
        ("power", 2, 2.0, f64::powf),
        ("atan2", 2, 3.0, f64::atan2),
        ("remainder", 2, 0.0, |x, y| x % y),
    ];
    let mut failures = Vec::new();
    for (opcode, arity, limit, exact) in functions {
        for precision in PRECISIONS {
            let (error, description) = find_max_error(precision, opcode, arity, exact);
            if error > limit || error.is_nan() {
                failures.push(format!("{error:.1} ulp: {description}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn cosine_is_accurate_at_worst_case_argument() {
    // Some C libraries are 8 ulp off here, so the value is from 400-digit arithmetic.
    let angle = 6381956970095103.0 * 2f64.powi(797);
    let actual = run_module(
        &build_module("", &["f64[]"], "f64[] cosine(p0)"),
        &[&[angle]],
    )[0][0];
    assert!(
        (actual / -4.687165924254628e-19 - 1.0).abs() <= f64::EPSILON,
        "{actual:e}"
    );
}

#[test]
fn powers_of_two_are_exact() {
    let exponents: Vec<_> = (-126..128).map(f64::from).collect();
    let powers: Vec<_> = exponents.iter().map(|exponent| exponent.exp2()).collect();
    for shape in ["f32[254]", "f64[254]"] {
        let apply = |opcode, x| {
            run_module(
                &build_module("", &[shape], &format!("{shape} {opcode}(p0)")),
                &[x],
            )
            .remove(0)
        };
        assert_eq!(apply("exp2", &exponents), powers);
        assert_eq!(apply("log2", &powers), exponents);
    }
}

#[test]
fn narrow_float_conversions_match_formats() {
    use ElementType::*;
    let types = [
        F16,
        BF16,
        F8E5M2,
        F8E4M3,
        F8E4M3FN,
        F8E3M4,
        F8E4M3B11FNUZ,
        F8E5M2FNUZ,
        F8E4M3FNUZ,
        F8E8M0FNU,
        F6E3M2FN,
        F6E2M3FN,
        F4E2M1FN,
    ];
    let bits = |x: f64| if x.is_nan() { u64::MAX } else { x.to_bits() };
    for ty in types {
        let format = ty.float_format().unwrap();
        let codes: Vec<u64> = (0..1 << ty.bits())
            .step_by(if ty.bits() > 8 { 61 } else { 1 })
            .collect();
        let values: Vec<_> = codes.iter().map(|&code| format.decode(code)).collect();
        let bytes = codes
            .iter()
            .flat_map(|code| code.to_le_bytes().into_iter().take(ty.bytes()));
        let widen = build_module(
            "",
            &[&format!("{ty}[{}]", codes.len())],
            &format!("f64[{}] convert(p0)", codes.len()),
        );
        let (_, wide) = run_at_offsets(
            &widen,
            &[Literal::new(ty, &[codes.len()], bytes.collect())],
            &compute_disjoint_offsets(&widen),
        );
        assert!(
            to_f64s(&wide[0])
                .into_iter()
                .map(bits)
                .eq(values.iter().copied().map(bits)),
            "from {ty}"
        );

        // Halfway to the next value, where ties are decided, and just to either side.
        let midpoints = codes
            .iter()
            .map(|&code| f64::midpoint(format.decode(code), format.decode(code + 1)));
        let near = midpoints.flat_map(|midpoint| {
            [
                midpoint,
                midpoint * (1.0 + 1e-6),
                midpoint * (1.0 - 1e-6),
                midpoint * 1.1,
            ]
        });
        let near: Vec<_> = near
            .chain(values)
            .chain([f64::INFINITY, -1e30, 1e-30, 0.0])
            .collect();
        for precision in PRECISIONS {
            let narrow = build_module(
                "",
                &[&format!("{}[{}]", precision.name, near.len())],
                &format!("{ty}[{}] convert(p0)", near.len()),
            );
            for (actual, &x) in run_module(&narrow, &[&near])
                .remove(0)
                .into_iter()
                .zip(&near)
            {
                let expected = format.decode(format.encode((precision.round)(x)));
                assert!(
                    x.is_nan() && !expected.is_nan() || bits(actual) == bits(expected),
                    "{x:e} from {} to {ty} is {actual:e}, not {expected:e}",
                    precision.name
                );
            }
        }
    }
}

#[test]
fn a_long_sum_does_not_drift() {
    for (shape, result) in [("f32[300000]", "f32[]"), ("f32[37500,8]", "f32[8]")] {
        let root = format!("{result} reduce(p0, p1), dimensions={{0}}, to_apply=sum");
        let sums = run_module(
            &build_module(crate::ADD, &[shape, "f32[]"], &root),
            &[&[0.1; 300_000], &[0.0]],
        )
        .remove(0);
        let total: f64 = sums.iter().sum();
        assert!(
            (total / 30_000.0 - 1.0).abs() < 5e-5,
            "{shape} gives {total}"
        );
    }
}
