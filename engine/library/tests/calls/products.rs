//! Checks dots, convolutions and Fourier transforms against naive reference sums.

use std::f64::consts::TAU;

use fastrand::Rng;
use thunkscope_library::Activation;
use thunkscope_linalg::C64;

use crate::{
    Array, TYPES, execute_plan, iter_indices, join_with_commas, plan_and_execute, try_plan,
};

fn generate_permutation(rng: &mut Rng, count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    rng.shuffle(&mut order);
    order
}

fn format_random_layout(rng: &mut Rng, ty: &str, dimensions: &[usize]) -> String {
    format!(
        "{ty}[{}]{{{}}}",
        join_with_commas(dimensions),
        join_with_commas(&generate_permutation(rng, dimensions.len()))
    )
}

#[test]
fn dot_matches_reference_in_any_layout() {
    let mut rng = Rng::with_seed(1);
    for case in 0..200 {
        let (ty, tolerance) = TYPES[case % 4];
        let mut sizes = [(); 4].map(|()| {
            (0..rng.usize(0..3))
                .map(|_| [0, 1, 2, 2, 3, 3, 3, 5][rng.usize(..8)])
                .collect::<Vec<_>>()
        });
        if case % 50 == 0 {
            sizes = [vec![], vec![2, 64], vec![40], vec![70]];
        }
        let [batch, rows, columns, depth] = &sizes;
        let (b, m, n) = (batch.len(), rows.len(), columns.len());
        let lhs = Array::random(ty, &[&batch[..], rows, depth].concat());
        let rhs = Array::random(ty, &[&batch[..], depth, columns].concat());
        let terms: Vec<_> = iter_indices(depth).collect();
        let expected = Array::new(&[&batch[..], rows, columns].concat(), |i| {
            let term = |k: &Vec<usize>| {
                lhs.get(&[&i[..b + m], k].concat())
                    * rhs.get(&[&i[..b], k, &i[b + m..b + m + n]].concat())
            };
            terms.iter().map(term).sum()
        });
        let format_range = |first: usize, count: usize| {
            join_with_commas(&(first..first + count).collect::<Vec<_>>())
        };
        let root = format!(
            "{} dot($), lhs_batch_dims={{{1}}}, rhs_batch_dims={{{1}}}, lhs_contracting_dims={{{2}}}, rhs_contracting_dims={{{3}}}",
            format_random_layout(&mut rng, ty, &expected.dimensions),
            format_range(0, b),
            format_range(b + m, depth.len()),
            format_range(b, depth.len()),
        );
        let shapes =
            [&lhs, &rhs].map(|array| format_random_layout(&mut rng, ty, &array.dimensions));
        let plan = try_plan("", &shapes, &root).unwrap().unwrap();
        execute_plan(&plan, &[&lhs, &rhs])[0].assert_near(&expected, tolerance);
    }
}

#[test]
fn attention_dot_needs_no_copy() {
    let root = "f32[4,8,128,128] dot($), lhs_batch_dims={0,2}, rhs_batch_dims={0,2}, lhs_contracting_dims={3}, rhs_contracting_dims={3}";
    let plan = try_plan(
        "",
        &["f32[4,128,8,32]".into(), "f32[4,128,8,32]".into()],
        root,
    )
    .unwrap()
    .unwrap();
    assert!(
        plan.operands
            .iter()
            .all(|port| port.strides == [32768, 256, 32, 1])
    );
}

#[test]
fn parses_cublas_epilogue() {
    let root = r#"(f32[2,4], f32[2,4], s8[9]) custom-call($), custom_call_target="__cublas$lt$matmul",
        backend_config={"gemm_backend_config":{"alpha_real":2,"beta":1,"epilogue":"BIAS_GELU_AUX",
        "dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],"rhs_contracting_dimensions":["0"]}}}"#;
    let shapes = ["bf16[2,3]", "bf16[3,4]", "f32[2,4]", "f32[4]"].map(String::from);
    let epilogue = try_plan("", &shapes, root)
        .unwrap()
        .unwrap()
        .epilogue
        .unwrap();
    assert_eq!(
        (epilogue.scale, epilogue.addend, epilogue.bias),
        ((2.0, 0.0), Some((2, 1.0)), Some((3, 1)))
    );
    assert_eq!(
        (epilogue.activation, epilogue.auxiliary),
        (Activation::Gelu, Some(1))
    );
}

#[test]
fn configurations_without_a_wrapper_are_read() {
    let get_epilogue = |shapes: &[&str], root| {
        let shapes = Vec::from_iter(shapes.iter().map(|&shape| shape.to_owned()));
        let epilogue = try_plan("", &shapes, root)
            .unwrap()
            .unwrap()
            .epilogue
            .unwrap();
        (epilogue.scale.0, epilogue.activation)
    };
    let gemm = r#"f32[2,4] custom-call($), custom_call_target="__cublas$gemm",
        backend_config={"alpha_real":2,"beta":0,"epilogue":"DEFAULT",
        "dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],"rhs_contracting_dimensions":["0"]}}"#;
    assert_eq!(
        get_epilogue(&["f32[2,3]", "f32[3,4]"], gemm),
        (2.0, Activation::Identity)
    );
    let convolution = r#"(f32[1,3,2], u8[0]) custom-call($), window={size=1}, dim_labels=b0f_0io->b0f,
        custom_call_target="__cudnn$convBiasActivationForward",
        backend_config={"conv_result_scale":3,"activation_mode":"2","side_input_scale":0}"#;
    assert_eq!(
        get_epilogue(&["f32[1,3,2]", "f32[1,2,2]", "f32[2]"], convolution),
        (3.0, Activation::Relu)
    );
}

/// A random convolution with the labels `b0..f_0..io->b0..f`.
struct ConvolutionCase {
    attributes: String,
    dimensions: [Vec<usize>; 3],
    /// The indices of input, filter and output in each term of the sum.
    terms: Vec<[Vec<usize>; 3]>,
}

fn generate_convolution(rng: &mut Rng, for_cudnn: bool) -> ConvolutionCase {
    let rank = rng.usize(usize::from(for_cudnn)..4);
    let groups = rng.usize(1..3);
    let batch_groups = if !for_cudnn && rng.bool() { groups } else { 1 };
    let (batch, inputs, outputs) = (rng.usize(1..3), rng.usize(1..4), 4);
    let mut random_per_dimension = |range: std::ops::Range<usize>| {
        (0..rank)
            .map(|_| rng.usize(range.clone()))
            .collect::<Vec<_>>()
    };
    let [size, stride, lhs_dilate, rhs_dilate] =
        [1..4, 1..3, 1..3, 1..3].map(&mut random_per_dimension);
    let (input, low, reversed) = (
        random_per_dimension(2..5),
        random_per_dimension(0..4),
        random_per_dimension(0..if for_cudnn { 1 } else { 2 }),
    );
    let padded = |d: usize| (input[d] - 1) * lhs_dilate[d] + 1 + low[d] - 1 + 1;
    let output: Vec<_> = (0..rank)
        .map(|d| {
            padded(d)
                .checked_sub((size[d] - 1) * rhs_dilate[d] + 1)
                .map_or(0, |n| n / stride[d] + 1)
        })
        .collect();
    let feature_groups = groups / batch_groups;
    let dimensions = [
        [
            &[batch * batch_groups],
            &input[..],
            &[inputs * feature_groups],
        ]
        .concat(),
        [&size[..], &[inputs, outputs * groups]].concat(),
        [&[batch], &output[..], &[outputs * groups]].concat(),
    ];
    let mut terms = Vec::new();
    for out in iter_indices(&dimensions[2]) {
        let group = out[rank + 1] / outputs;
        for tap in iter_indices(&dimensions[1][..=rank]) {
            let source = (0..rank).map(|d| {
                let step = if reversed[d] == 1 {
                    size[d] - 1 - tap[d]
                } else {
                    tap[d]
                };
                let dilated =
                    (out[d + 1] * stride[d] + step * rhs_dilate[d] + 1).checked_sub(low[d])?;
                Some(dilated / lhs_dilate[d])
                    .filter(|&i| dilated % lhs_dilate[d] == 0 && i < input[d])
            });
            if let Some(source) = source.collect::<Option<Vec<_>>>() {
                let (b, f) = (
                    out[0] + group % batch_groups * batch,
                    tap[rank] + group % feature_groups * inputs,
                );
                terms.push([
                    [&[b], &source[..], &[f]].concat(),
                    [&tap[..], &out[rank + 1..]].concat(),
                    out.clone(),
                ]);
            }
        }
    }
    let join_with_x = |numbers: &[usize]| join_with_commas(numbers).replace(',', "x");
    let pad: Vec<_> = low
        .iter()
        .map(|&low| format!("{}_1", low as i64 - 1))
        .collect();
    let window = format!(
        "window={{size={} stride={} pad={} lhs_dilate={} rhs_dilate={} rhs_reversal={}}}, ",
        join_with_x(&size),
        join_with_x(&stride),
        pad.join("x"),
        join_with_x(&lhs_dilate),
        join_with_x(&rhs_dilate),
        join_with_x(&reversed),
    );
    let (window, spatial) = (if rank == 0 { "" } else { &window }, &"012"[..rank]);
    let attributes = format!(
        "{window}dim_labels=b{spatial}f_{spatial}io->b{spatial}f, feature_group_count={feature_groups}, batch_group_count={batch_groups}"
    );
    ConvolutionCase {
        attributes,
        dimensions,
        terms,
    }
}

impl ConvolutionCase {
    /// Checks that `call` computes array `unknown` from the arrays numbered `known`.
    fn assert_matches_reference(
        &self,
        rng: &mut Rng,
        (ty, tolerance): (&str, f64),
        call: &str,
        known: [usize; 2],
        unknown: usize,
    ) {
        let [a, b] = known.map(|array| Array::random(ty, &self.dimensions[array]));
        let mut sums = std::collections::HashMap::<&[usize], C64>::new();
        for term in &self.terms {
            *sums.entry(&term[unknown]).or_default() +=
                a.get(&term[known[0]]) * b.get(&term[known[1]]);
        }
        let expected = Array::new(&self.dimensions[unknown], |i| {
            sums.get(i).copied().unwrap_or_default()
        });
        let [first, second, result] =
            [&a, &b, &expected].map(|array| format_random_layout(rng, ty, &array.dimensions));
        let plan = try_plan(
            "",
            &[first, second],
            &format!("{result} {call}, {}", self.attributes),
        )
        .unwrap()
        .unwrap();
        execute_plan(&plan, &[&a, &b])[0].assert_near(&expected, tolerance);
    }
}

#[test]
fn convolution_matches_reference_for_all_options() {
    let mut rng = Rng::with_seed(2);
    for case in 0..120 {
        generate_convolution(&mut rng, false).assert_matches_reference(
            &mut rng,
            TYPES[case % 4],
            "convolution($)",
            [0, 1],
            2,
        );
    }
}

#[test]
fn cudnn_convolutions_and_gradients_match_reference() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..60 {
        let convolution = generate_convolution(&mut rng, true);
        for (kind, known, unknown) in [
            ("Forward", [0, 1], 2),
            ("BackwardInput", [2, 1], 0),
            ("BackwardFilter", [0, 2], 1),
        ] {
            let call = format!("custom-call($), custom_call_target=\"__cudnn$conv{kind}\"");
            convolution.assert_matches_reference(&mut rng, TYPES[0], &call, known, unknown);
        }
    }
}

#[test]
fn fft_matches_reference_for_each_kind_and_rank() {
    for lengths in [&[1][..], &[12], &[7], &[3, 22], &[2, 3, 5]] {
        for (real, complex, tolerance) in [("f32", "c64", 1e-5), ("f64", "c128", 1e-13)] {
            for (ty, forward, inverse) in [(complex, "FFT", "IFFT"), (real, "RFFT", "IRFFT")] {
                let signal = Array::random(ty, &[&[2], lengths].concat());
                let mut dimensions = signal.dimensions.clone();
                if ty == real {
                    dimensions[lengths.len()] = dimensions[lengths.len()] / 2 + 1;
                }
                let spectrum = Array::new(&dimensions, |k| {
                    let turns = |n: &[usize]| {
                        (0..n.len())
                            .map(|d| (n[d] * k[d + 1]) as f64 / lengths[d] as f64)
                            .sum::<f64>()
                    };
                    iter_indices(lengths)
                        .map(|n| signal.get(&[&k[..1], &n].concat()) * C64::cis(-TAU * turns(&n)))
                        .sum()
                });
                let root = |ty, out: &Array, kind| {
                    format!(
                        "{ty}[{}] fft($), fft_type={kind}, fft_length={{{}}}",
                        join_with_commas(&out.dimensions),
                        join_with_commas(lengths)
                    )
                };
                plan_and_execute(ty, &[&signal], &root(complex, &spectrum, forward))[0]
                    .assert_near(&spectrum, tolerance);
                plan_and_execute(complex, &[&spectrum], &root(ty, &signal, inverse))[0]
                    .assert_near(&signal, tolerance);
            }
        }
    }
}

#[test]
fn sparse_product_skips_out_of_range_indices() {
    let shapes = ["f32[5]", "s32[4]", "s32[5]", "f32[2,2]"].map(String::from);
    let root = r#"f32[3,2] custom-call($), custom_call_target="cpu_csr_sparse_dense_ffi""#;
    let plan = try_plan("", &shapes, root).unwrap().unwrap();
    let [values, row_offsets, column_indices] = [
        &[2.0, 3.0, 4.0, 5.0, 6.0][..],
        &[-1.0, 2.0, 2.0, 99.0],
        &[0.0, 1.0, 2.0, -1.0, 1.0],
    ]
    .map(Array::from_reals);
    let dense = Array::new(&[2, 2], |i| ((1 + 2 * i[0] + i[1]) as f64).into());
    assert_eq!(
        execute_plan(&plan, &[&values, &row_offsets, &column_indices, &dense])[0].to_reals(),
        [11.0, 16.0, 0.0, 0.0, 18.0, 24.0]
    );
}
