//! Operations and forms that JAX does not emit, so that the differential test cannot reach them.

use thunkscope_kernels::RngStateUpdate;

use crate::{ADD, build_fusion, build_module, lower_root, run_module};

fn assert_close(actual: &[Vec<f64>], expected: &[&[f64]]) {
    let close = |(actual, expected): (&f64, &f64)| (actual - expected).abs() < 1e-5;
    let same = |(actual, expected): (&Vec<f64>, &&[f64])| {
        actual.len() == expected.len() && actual.iter().zip(*expected).all(close)
    };
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(same),
        "{actual:?} is not {expected:?}"
    );
}

#[test]
fn map_applies_calls_and_conditionals() {
    let callees = format!(
        "{ADD}
        twice {{ a = f32[] parameter(0)\n ROOT b = f32[] call(a, a), to_apply=sum }}
        minus {{ a = f32[] parameter(0)\n ROOT b = f32[] negate(a) }}
        each {{ a = f32[] parameter(0)\n b = pred[] parameter(1)
            ROOT c = f32[] conditional(b, a, a), true_computation=twice, false_computation=minus }}"
    );
    let module = build_module(
        &callees,
        &["f32[3]", "pred[3]"],
        "f32[3] map(p0, p1), dimensions={0}, to_apply=each",
    );
    assert_eq!(
        run_module(&module, &[&[1., 2., 3.], &[1., 0., 1.]]),
        [[2., -2., 6.]]
    );
}

#[test]
fn scan_runs_forward_and_in_reverse() {
    let step = "step { x = f32[2] parameter(0)\n c = f32[2] parameter(1)\n s = f32[2] add(x, c)
        ROOT t = (f32[2], f32[2]) tuple(c, s) }";
    let scan = |reverse| {
        let root = format!(
            "(f32[2,3], f32[2]) scan(p0, p1), dimensions={{1}}, num_carries=1, is_reverse={reverse}, to_apply=step"
        );
        run_module(
            &build_module(step, &["f32[2,3]", "f32[2]"], &root),
            &[&[1., 2., 3., 4., 5., 6.], &[0., 10.]],
        )
    };
    assert_close(&scan(false), &[&[0., 1., 3., 10., 14., 19.], &[6., 25.]]);
    assert_close(&scan(true), &[&[5., 3., 0., 21., 16., 10.], &[6., 25.]]);
}

#[test]
fn any_comparator_sorts_stably() {
    let by_digit = "less { a = s32[] parameter(0)\n b = s32[] parameter(1)\n ten = s32[] constant(10)
        x = s32[] remainder(a, ten)\n y = s32[] remainder(b, ten)\n ROOT c = pred[] compare(x, y), direction=LT }";
    let mut rng = fastrand::Rng::with_seed(5);
    for length in [1, 2, 7, 16, 37] {
        let shape = format!("s32[{length},2]");
        let module = build_module(
            by_digit,
            &[&shape],
            &format!("{shape} sort(p0), dimensions={{0}}, to_apply=less"),
        );
        let values: Vec<f64> = (0..2 * length).map(|_| rng.u8(..).into()).collect();
        let actual = run_module(&module, &[&values]).remove(0);
        for column in 0..2 {
            let get_column =
                |all: &[f64]| -> Vec<f64> { all.iter().copied().skip(column).step_by(2).collect() };
            let mut expected = get_column(&values);
            expected.sort_by_key(|&value| value as u8 % 10);
            assert_eq!(get_column(&actual), expected);
        }
    }
}

#[test]
fn batch_norm_trains_infers_and_differentiates() {
    let (x, v) = ("f32[2,2]", "f32[2]");
    let norm = |parameters: &[&str], result: &str, kind: &str, inputs: &[&[f64]]| {
        let operands: Vec<_> = (0..inputs.len()).map(|n| format!("p{n}")).collect();
        let root = format!(
            "{result} batch-norm-{kind}({}), epsilon=3, feature_index=1",
            operands.join(", ")
        );
        run_module(&build_module("", parameters, &root), inputs)
    };
    let [data, scale, offset, mean, variance]: [&[f64]; 5] = [
        &[1., 5., 3., 5.],
        &[2., 3.],
        &[10., 20.],
        &[2., 5.],
        &[1., 0.],
    ];
    let (all, normal): (_, &[f64]) = (format!("({x}, {v}, {v})"), &[9., 20., 11., 20.]);
    assert_close(
        &norm(&[x, v, v], &all, "training", &[data, scale, offset]),
        &[normal, mean, variance],
    );
    assert_close(
        &norm(
            &[x, v, v, v, v],
            x,
            "inference",
            &[data, scale, offset, mean, variance],
        ),
        &[normal],
    );
    let gradients = norm(
        &[x, v, v, v, x],
        &all,
        "grad",
        &[data, scale, mean, variance, &[0., 1., 4., 1.]],
    );
    assert_close(&gradients, &[&[-1.5, 0., 1.5, 0.], &[2., 0.], &[4., 2.]]);
}

#[test]
fn stochastic_convert_rounds_up_below_the_fraction() {
    let module = build_module(
        "",
        &["f16[5]", "u16[5]"],
        "s8[5] stochastic-convert(p0, p1)",
    );
    let actual = run_module(
        &module,
        &[
            &[2.25, 2.25, -2.25, 300., f64::NAN],
            &[16383., 16384., 0., 0., 0.],
        ],
    );
    assert_eq!(actual, [[3., 2., -3., 127., 0.]]);
}

#[test]
fn computes_integer_power_and_mulhi() {
    let binary = |ty: &str, op, x: &[f64], y: &[f64]| {
        let shape = format!("{ty}[{}]", x.len());
        run_module(
            &build_module("", &[&shape, &shape], &format!("{shape} {op}(p0, p1)")),
            &[x, y],
        )
        .remove(0)
    };
    assert_eq!(
        binary(
            "s32",
            "power",
            &[3., -2., 0., 2., -1., 1.],
            &[4., 5., 0., -1., -3., -9.]
        ),
        [81., -32., 1., 0., -1., 1.]
    );
    for (ty, bits) in [("8", 8), ("32", 32), ("64", 64)] {
        let quarter = 2f64.powi(bits - 2);
        assert_eq!(
            binary(
                &format!("s{ty}"),
                "mulhi",
                &[quarter, -quarter, -1.],
                &[9., 9., -1.]
            ),
            [2., -3., 0.]
        );
        assert_eq!(
            binary(&format!("u{ty}"), "mulhi", &[3. * quarter], &[9.]),
            [6.]
        );
    }
}

#[test]
fn s8_dot_is_exact_and_wraps_in_narrow_result() {
    for (depth, ty) in [(1024, "s32"), (3001, "s32"), (1024, "s16")] {
        let [lhs, rhs] = [format!("s8[9,{depth}]"), format!("s8[{depth},9]")];
        let root = format!(
            "{ty}[9,9] dot(p0, p1), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        );
        let factors = [-127.0, 125.0].map(|value| vec![value; 9 * depth]);
        let sum = -127 * 125 * depth as i32;
        let expected = if ty == "s16" {
            (sum as i16).into()
        } else {
            sum
        };
        let actual = run_module(
            &build_module("", &[&lhs, &rhs], &root),
            &[&factors[0], &factors[1]],
        );
        assert_eq!(actual, [[f64::from(expected); 81]]);
    }
}

#[test]
fn packed_elements_are_read_and_written() {
    let module = build_module("", &["s4[3,3]{1,0:E(4)}"], "s4[3,3]{0,1:E(4)} negate(p0)");
    let actual = run_module(&module, &[&[1., -2., 3., -8., 5., 6., 7., 0., -1.]]);
    assert_eq!(actual, [[-1., 2., -3., -8., -5., -6., -7., 0., 1.]]);
}

#[test]
fn a_bitcast_follows_layouts_and_may_change_the_type() {
    let body = "b = f32[2,2]{0,1} bitcast(x0)\n r = f32[2,2] negate(b)";
    assert_eq!(
        run_module(
            &build_fusion("", &["c64[2]"], "f32[2,2]", body),
            &[&[1., 2., 3., 4.]]
        ),
        [[-1., -3., -2., -4.]]
    );
    let body = "b = u16[2] bitcast(x0)\n r = u16[2] copy(b)";
    assert_eq!(
        run_module(
            &build_fusion("", &["u8[2,2]{0,1}"], "u16[2]", body),
            &[&[1., 2., 3., 4.]]
        ),
        [[769., 1026.]]
    );
}

#[test]
fn scaled_dot_applies_one_scale_to_each_block() {
    let root =
        "f32[1,1] scaled-dot(p0, p1, p2, p3), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let module = build_module(
        "",
        &[
            "f8e4m3fn[1,4]",
            "f8e4m3fn[4,1]",
            "f8e8m0fnu[1,2]",
            "f8e8m0fnu[1,1]",
        ],
        root,
    );
    assert_eq!(
        run_module(&module, &[&[1., 2., 3., 4.], &[1.; 4], &[1., 4.], &[0.5]]),
        [[15.5]]
    );
}

#[test]
fn rng_has_the_right_distribution() {
    let moments = |ty: &str, distribution, a, b| {
        let root = format!("{ty}[2000] rng(p0, p1), distribution={distribution}");
        let scalar = format!("{ty}[]");
        let values =
            run_module(&build_module("", &[&scalar, &scalar], &root), &[&[a], &[b]]).remove(0);
        assert!(distribution == "rng_normal" || values.iter().all(|value| (a..b).contains(value)));
        let mean = values.iter().sum::<f64>() / 2000.;
        (
            mean,
            (values
                .iter()
                .map(|value| (value - mean).powi(2))
                .sum::<f64>()
                / 2000.)
                .sqrt(),
        )
    };
    for (actual, expected) in [
        (moments("f32", "rng_normal", 3., 2.), (3., 2.)),
        (moments("bf16", "rng_uniform", 0., 6.), (3., 1.73)),
        (moments("s32", "rng_uniform", -2., 3.), (0., 1.41)),
    ] {
        assert!(
            (actual.0 - expected.0).abs() < 0.15 && (actual.1 - expected.1).abs() < 0.1,
            "{actual:?} is not {expected:?}"
        );
    }
}

#[test]
fn large_indices_into_small_arrays_are_exact() {
    let large_offset = 1u64 << 40;
    let root =
        format!("f32[3] pad(p0, p1), padding=-{large_offset}_-{large_offset}_{large_offset}");
    assert_eq!(
        run_module(
            &build_module("", &["f32[3]", "f32[]"], &root),
            &[&[1., 2., 3.], &[9.]]
        ),
        [[9., 2., 9.]]
    );

    let root = format!(
        "f32[3] reduce-window(p0, p1), window={{size=1 stride={large_offset} pad={large_offset}_{large_offset}}}, to_apply=sum"
    );
    assert_eq!(
        run_module(
            &build_module(ADD, &["f32[2]", "f32[]"], &root),
            &[&[1., 2.], &[0.]]
        ),
        [[0., 1., 0.]]
    );

    let body = format!(
        "b = f32[{large_offset},3] broadcast(x0), dimensions={{1}}\n f = f32[{}] reshape(b)
        r = f32[3] slice(f), slice={{[0:{0}:{large_offset}]}}",
        3 * large_offset
    );
    assert_eq!(
        run_module(
            &build_fusion("", &["f32[3]"], "f32[3]", &body),
            &[&[1., 2., 3.]]
        ),
        [[1., 2., 3.]]
    );
}

#[test]
fn empty_arrays_are_never_accessed() {
    let parameters = ["f32[0,3]", "f32[]", "s32[0]", "f32[2,3]", "s32[]"];
    let inputs: [&[f64]; 5] = [&[], &[7.], &[], &[1., 2., 3., 4., 5., 6.], &[1.]];
    let rows = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}";
    for (result, root, expected) in [
        ("f32[1,3]", "pad(x0, x1), padding=1_0_2x0_0", &[7.; 3][..]),
        (
            "f32[3]",
            "reduce(x0, x1), dimensions={0}, to_apply=sum",
            &[7.; 3],
        ),
        (
            "f32[0]",
            "reduce(x0, x1), dimensions={1}, to_apply=sum",
            &[],
        ),
        (
            "f32[1,3]",
            "reduce-window(x0, x1), window={size=2x1 pad=1_1x0_0}, to_apply=sum",
            &[7.; 3],
        ),
        (
            "f32[3,3]",
            "dot(x0, x0), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
            &[0.; 9],
        ),
        (
            "f32[2,3]",
            "concatenate(x0, x3, x0), dimensions={0}",
            inputs[3],
        ),
        (
            "f32[2,3]",
            "dynamic-update-slice(x3, x0, x4, x4)",
            inputs[3],
        ),
        (
            "f32[2,3]",
            &format!("scatter(x3, x2, x0), {rows}, index_vector_dim=1, to_apply=sum"),
            inputs[3],
        ),
        ("f32[3,0,5]", "reshape(x0)", &[]),
        ("u8[0,3,4]", "bitcast-convert(x0)", &[]),
    ] {
        let module = build_fusion(ADD, &parameters, result, &format!("r = {result} {root}"));
        assert_eq!(run_module(&module, &inputs), [expected], "{root}");
    }
}

#[test]
fn loop_merging_preserves_constant_folding() {
    let body = "i = s32[3] iota(), iota_dimension=0\n k = s32[] constant(3)\n b = s32[3] broadcast(k), dimensions={}
        all = pred[3] compare(i, b), direction=LT\n mask = pred[2,3] broadcast(all), dimensions={1}
        n = f32[2,3] negate(x0)\n r = f32[2,3] select(mask, n, x0)";
    assert_eq!(
        run_module(
            &build_fusion("", &["f32[2,3]"], "f32[2,3]", body),
            &[&[1.; 6]]
        ),
        [[-1.; 6]]
    );
}

#[test]
fn the_stateful_generator_has_a_seed_and_a_counter() {
    let seed = build_module(
        "",
        &[],
        r#"u64[] custom-call(), custom_call_target="GetRngSeed""#,
    );
    assert_eq!(run_module(&seed, &[]), [[0.]]);
    let state = build_module("", &[], "u64[2] rng-get-and-update-state(), delta=3");
    assert_eq!(
        run_module(&state, &[]),
        [[RngStateUpdate::INITIAL_STATE as f64, 0.]]
    );
}

#[test]
fn a_very_long_chain_does_not_exhaust_the_stack() {
    let steps: String = (0..5000)
        .map(|n| {
            format!(
                "x{} = s32[2] reverse(y{n}), dimensions={{0}}\n y{0} = s32[2] add(x{0}, x0)\n",
                n + 1
            )
        })
        .collect();
    let module = build_fusion(
        "",
        &["s32[2]"],
        "s32[2]",
        &format!("y0 = s32[2] copy(x0)\n{steps}"),
    );
    assert_eq!(run_module(&module, &[&[1., 2.]]), [[7501., 7502.]]);
}

#[test]
fn unsupported_errors_name_the_cause() {
    let get_error = |parameter, root| {
        lower_root(&build_module("", &[parameter], root))
            .unwrap_err()
            .to_string()
    };
    assert!(
        get_error(
            "f32[2]",
            r#"f32[2] custom-call(p0), custom_call_target="mine""#
        )
        .contains("unknown target `mine`")
    );
    assert!(
        get_error("f32[<=2]", "f32[<=2] negate(p0)").contains("f32[<=2] has a dynamic dimension")
    );
    assert!(
        get_error("f32[2]", "f32[2] frobnicate(p0)")
            .contains("`frobnicate` (root) is not supported")
    );
}
