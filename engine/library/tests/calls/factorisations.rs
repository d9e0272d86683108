//! LAPACK's routines, each checked by multiplying its factors again.

use thunkscope_linalg::C64;

use crate::{Array, TYPES, execute_plan, join_with_commas, plan_and_execute, try_plan};

/// Orders below and above the thresholds at which the routines become blocked.
const ORDERS: [usize; 6] = [0, 1, 2, 5, 19, 67];
const SHAPES: [[usize; 2]; 8] = [
    [1, 1],
    [4, 4],
    [6, 5],
    [5, 6],
    [9, 3],
    [2, 9],
    [67, 52],
    [35, 70],
];

impl Array {
    fn matmul(&self, other: &Self) -> Self {
        let ([rows, depth], columns) = ([0, 1].map(|d| self.dimensions[d]), other.dimensions[1]);
        Self::new(&[rows, columns], |i| {
            (0..depth)
                .map(|k| self.values[i[0] * depth + k] * other.values[k * columns + i[1]])
                .sum()
        })
    }

    fn transposed(&self, conjugate: bool) -> Self {
        let maybe_conjugate = |x: C64| if conjugate { x.conj() } else { x };
        Self::new(&[self.dimensions[1], self.dimensions[0]], |i| {
            maybe_conjugate(self.get(&[i[1], i[0]]))
        })
    }

    /// Returns the top-left block of `shape`, with `map` applied to each (row, column, element).
    fn map_top_left(&self, shape: [usize; 2], map: impl Fn(usize, usize, C64) -> C64) -> Self {
        Self::new(&shape, |i| map(i[0], i[1], self.get(i)))
    }

    fn extract_triangle(&self, shape: [usize; 2], lower: bool, unit: bool) -> Self {
        self.map_top_left(shape, |i, j, x| {
            if i == j && unit {
                C64::ONE
            } else if i == j || (i > j) == lower {
                x
            } else {
                C64::ZERO
            }
        })
    }

    fn to_diagonal_matrix(&self, shape: [usize; 2]) -> Self {
        Self::new(&shape, |i| {
            if i[0] == i[1] {
                self.values[i[0]]
            } else {
                C64::ZERO
            }
        })
    }

    #[track_caller]
    fn assert_orthonormal(&self, tolerance: f64) {
        let order = self.dimensions[1];
        self.transposed(true).matmul(self).assert_near(
            &Self::from_reals(&vec![1.0; order]).to_diagonal_matrix([order; 2]),
            tolerance,
        );
    }
}

/// Calls a routine. In `results`, `T` is the element type, `R` its real one and `C` its complex one.
fn call_lapack(
    ty: &str,
    routine: &str,
    operands: &[&Array],
    results: &str,
    config: &str,
) -> Vec<Array> {
    let (letter, real, complex) = match ty {
        "f32" => ('s', "f32", "c64"),
        "f64" => ('d', "f64", "c128"),
        "c64" => ('c', "f32", "c64"),
        _ => ('z', "f64", "c128"),
    };
    let results = results
        .replace('T', ty)
        .replace('R', real)
        .replace('C', complex);
    plan_and_execute(
        ty,
        operands,
        &format!(
            "{results} custom-call($), custom_call_target=\"lapack_{letter}{routine}_ffi\", backend_config={{{config}}}"
        ),
    )
}

fn to_ascii_code(letter: char) -> u8 {
    letter as u8
}

fn for_each_type_and_size<S: Copy>(sizes: &[S], check: impl Fn(&str, f64, S)) {
    for (ty, tolerance) in TYPES {
        sizes.iter().for_each(|&size| check(ty, tolerance, size));
    }
}

fn generate_positive_definite(ty: &str, n: usize) -> Array {
    let root = Array::random(ty, &[n, n]);
    root.matmul(&root.transposed(true))
        .map_top_left([n, n], |i, j, x| x + f64::from(i == j))
}

#[test]
fn cholesky_reads_and_writes_one_triangle() {
    for_each_type_and_size(&ORDERS, |ty, tolerance, n| {
        let a = generate_positive_definite(ty, n);
        for (lower, uplo) in [(true, 'L'), (false, 'U')] {
            let triangular = a.extract_triangle([n, n], lower, false);
            let out = call_lapack(
                ty,
                "potrf",
                &[&triangular],
                &format!("(T[{n},{n}], s32[])"),
                &format!("uplo = {}", to_ascii_code(uplo)),
            );
            let l = if lower {
                out[0].clone()
            } else {
                out[0].transposed(true)
            };
            l.matmul(&l.transposed(true)).assert_near(&a, tolerance);
            assert_eq!(out[1].to_reals(), [0.0]);
            plan_and_execute(
                ty,
                &[&a],
                &format!("{ty}[{n},{n}] cholesky($), lower={lower}"),
            )[0]
            .assert_near(&out[0], tolerance);
        }
    });
}

#[test]
fn info_is_reported_per_batch_element() {
    let a = Array::new(&[2, 20, 20], |i| {
        f64::from(i[1] == i[2] && (i[0], i[1]) != (1, 17)).into()
    });
    assert_eq!(
        call_lapack("f32", "potrf", &[&a], "(T[2,20,20], s32[2])", "uplo = 76")[1].to_reals(),
        [0.0, 18.0]
    );
    assert_eq!(
        call_lapack("f32", "getrf", &[&a], "(T[2,20,20], s32[2,20], s32[2])", "")[2].to_reals(),
        [0.0, 18.0]
    );
    assert!(
        plan_and_execute("f32", &[&a], "f32[2,20,20] cholesky($), lower=true")[0]
            .get(&[1, 0, 0])
            .is_nan()
    );
    let nan = Array::new(&[3, 3], |_| f64::NAN.into());
    assert_eq!(
        call_lapack(
            "f64",
            "syevd",
            &[&nan],
            "(T[3,3], T[3], s32[])",
            "uplo = 76"
        )[2]
        .to_reals(),
        [1.0]
    );
    assert_eq!(
        call_lapack(
            "f64",
            "gesdd",
            &[&nan],
            "(T[3,3], T[3], T[3,3], T[3,3], s32[])",
            "mode = 78"
        )[1]
        .to_reals(),
        [1.0]
    );
}

#[test]
fn lu_factors_reconstruct_the_pivoted_matrix() {
    for_each_type_and_size(&SHAPES, |ty, tolerance, [m, n]| {
        let (a, k) = (Array::random(ty, &[m, n]), m.min(n));
        let out = call_lapack(
            ty,
            "getrf",
            &[&a],
            &format!("(T[{m},{n}], s32[{k}], s32[])"),
            "",
        );
        let mut rows: Vec<_> = (0..m).collect();
        out[1]
            .to_reals()
            .iter()
            .enumerate()
            .for_each(|(i, &pivot)| rows.swap(i, pivot as usize - 1));
        let l = out[0].extract_triangle([m, k], true, true);
        l.matmul(&out[0].extract_triangle([k, n], false, false))
            .assert_near(
                &Array::new(&[m, n], |i| a.get(&[rows[i[0]], i[1]])),
                tolerance,
            );
        assert!(l.values.iter().all(|x| x.norm() < 1.5));
    });
}

#[test]
fn triangular_solve_supports_all_options() {
    for_each_type_and_size(&[[3, 6], [0, 2], [21, 40]], |ty, tolerance, [m, n]| {
        for options in 0..24 {
            let (left, lower, unit, transpose) = (
                options & 1 != 0,
                options & 2 != 0,
                options & 4 != 0,
                options / 8,
            );
            let order = if left { m } else { n };
            let a = Array::random(ty, &[order, order])
                .map_top_left([order; 2], |i, j, x| x / 4.0 + f64::from(i == j) * 2.0);
            let b = Array::random(ty, &[m, n]);
            let [side, uplo, diag] = [(left, "RL"), (lower, "UL"), (unit, "NU")]
                .map(|(on, letters)| letters.as_bytes()[usize::from(on)]);
            let config = format!(
                "side = {side}, uplo = {uplo}, diag = {diag}, trans_x = {}",
                b"NTC"[transpose]
            );
            let x = &call_lapack(ty, "trsm", &[&a, &b], &format!("T[{m},{n}]"), &config)[0];
            let a = a.extract_triangle([order; 2], lower, unit);
            let a = if transpose == 0 {
                a
            } else {
                a.transposed(transpose == 2)
            };
            if left { a.matmul(x) } else { x.matmul(&a) }.assert_near(&b, tolerance);
        }
    });
}

#[test]
fn qr_reconstructs_the_matrix_and_applies_q() {
    for_each_type_and_size(&SHAPES, |ty, tolerance, [m, n]| {
        let (a, k) = (Array::random(ty, &[m, n]), m.min(n));
        let out = call_lapack(ty, "geqrf", &[&a], &format!("(T[{m},{n}], T[{k}])"), "");
        let tails = Array::new(
            &[m, m],
            |i| if i[1] < k { out[0].get(i) } else { C64::ZERO },
        );
        let q = &call_lapack(ty, "orgqr", &[&tails, &out[1]], &format!("T[{m},{m}]"), "")[0];
        q.assert_orthonormal(tolerance);
        q.matmul(&out[0].extract_triangle([m, n], false, false))
            .assert_near(&a, tolerance);
        for (left, adjoint) in [(true, false), (true, true), (false, false), (false, true)] {
            let c = if left { a.clone() } else { a.transposed(false) };
            let (shape, config) = (
                format!("T[{}]", join_with_commas(&c.dimensions)),
                format!("left = {left}, transpose = {adjoint}"),
            );
            let q = if adjoint {
                q.transposed(true)
            } else {
                q.clone()
            };
            let expected = if left { q.matmul(&c) } else { c.matmul(&q) };
            call_lapack(ty, "ormqr", &[&out[0], &out[1], &c], &shape, &config)[0]
                .assert_near(&expected, tolerance);
        }
    });
}

#[test]
fn pivoted_qr_orders_columns_by_norm() {
    let a = Array::new(&[3, 3], |i| {
        if i[0] == i[1] {
            [1.0, 3.0, 2.0][i[0]]
        } else {
            0.0
        }
        .into()
    });
    let root =
        r#"(f32[3,3], s32[3], f32[3]) custom-call($), custom_call_target="lapack_sgeqp3_ffi""#;
    let plan = try_plan("", &["f32[3,3]".into(), "s32[3]".into()], root)
        .unwrap()
        .unwrap();
    assert_eq!(
        execute_plan(&plan, &[&a, &Array::from_reals(&[0.0; 3])])[1].to_reals(),
        [2.0, 3.0, 1.0]
    );
    assert_eq!(
        execute_plan(&plan, &[&a, &Array::from_reals(&[0.0, 0.0, 1.0])])[1].to_reals(),
        [3.0, 2.0, 1.0]
    );
}

#[test]
fn eigh_returns_orthonormal_eigenvectors() {
    for_each_type_and_size(&ORDERS, |ty, tolerance, n| {
        let a = generate_positive_definite(ty, n)
            .map_top_left([n, n], |i, j, x| x - f64::from(i == j) * 2.0);
        for (lower, uplo) in [(true, 'L'), (false, 'U')] {
            let triangular = a.extract_triangle([n, n], lower, false);
            let out = call_lapack(
                ty,
                "syevd",
                &[&triangular],
                &format!("(T[{n},{n}], R[{n}], s32[])"),
                &format!("uplo = {}", to_ascii_code(uplo)),
            );
            out[0].assert_orthonormal(tolerance);
            a.matmul(&out[0]).assert_near(
                &out[0].matmul(&out[1].to_diagonal_matrix([n, n])),
                tolerance,
            );
            assert!(out[1].to_reals().is_sorted());
        }
    });
}

#[test]
fn thin_and_full_svd_reconstruct_the_matrix() {
    for_each_type_and_size(&SHAPES, |ty, tolerance, [m, n]| {
        let k = m.min(n);
        let low_rank = Array::random(ty, &[m, 2]).matmul(&Array::random(ty, &[2, n]));
        for (a, mode, [u, v]) in [
            (Array::random(ty, &[m, n]), 'S', [k, k]),
            (low_rank, 'A', [m, n]),
        ] {
            let results = format!("(T[{m},{n}], R[{k}], T[{m},{u}], T[{v},{n}], s32[])");
            let out = call_lapack(
                ty,
                "gesdd",
                &[&a],
                &results,
                &format!("mode = {}", to_ascii_code(mode)),
            );
            out[1].assert_orthonormal(tolerance);
            out[2].transposed(true).assert_orthonormal(tolerance);
            out[1]
                .matmul(&out[0].to_diagonal_matrix([u, v]))
                .matmul(&out[2])
                .assert_near(&a, tolerance);
            assert!(out[0].to_reals().iter().rev().is_sorted() && out[0].values[k - 1].re >= 0.0);
            call_lapack(ty, "gesdd", &[&a], &results, "mode = 78")[0]
                .assert_near(&out[0], tolerance);
        }
    });
}

#[test]
fn schur_and_eig_satisfy_their_definitions() {
    for_each_type_and_size(&ORDERS[1..5], |ty, tolerance, n| {
        let random = Array::random(ty, &[n, n]);
        let cycle = random.map_top_left([n, n], |i, j, _| f64::from(i == (j + 1) % n).into());
        let values = if ty.starts_with('c') {
            format!("T[{n}]")
        } else {
            format!("T[{n}], T[{n}]")
        };
        for a in [random.extract_triangle([n, n], true, false), cycle, random] {
            let out = call_lapack(
                ty,
                "gees",
                &[&a],
                &format!("(T[{n},{n}], T[{n},{n}], {values}, s32[], s32[])"),
                "sort = 78",
            );
            out[1].assert_orthonormal(tolerance);
            let t = out[0].map_top_left([n, n], |i, j, x| {
                if i <= j + usize::from(ty.starts_with('f')) {
                    x
                } else {
                    C64::ZERO
                }
            });
            out[1]
                .matmul(&t)
                .matmul(&out[1].transposed(true))
                .assert_near(&a, tolerance);

            let results = format!("({values}, C[{n},{n}], C[{n},{n}], s32[])");
            let out = call_lapack(
                ty,
                "geev",
                &[&a],
                &results,
                "compute_left = 86, compute_right = 86",
            );
            let [parts @ .., left, right, _] = &out[..] else {
                unreachable!()
            };
            let w = Array::new(&[n], |i| {
                parts
                    .iter()
                    .zip([C64::ONE, C64::I])
                    .map(|(part, unit)| part.get(i) * unit)
                    .sum()
            });
            a.matmul(right)
                .assert_near(&right.matmul(&w.to_diagonal_matrix([n, n])), tolerance);
            left.transposed(true).matmul(&a).assert_near(
                &w.to_diagonal_matrix([n, n]).matmul(&left.transposed(true)),
                tolerance,
            );
            assert!((right.transposed(true).matmul(right).values[0].re - 1.0).abs() < tolerance);
        }
    });
}

#[test]
fn tridiagonal_systems_are_pivoted() {
    for_each_type_and_size(&[1, 2, 9], |ty, tolerance, n| {
        let a = Array::random(ty, &[n, n]).map_top_left([n, n], |i, j, x| {
            if i.abs_diff(j) < 2 { x } else { C64::ZERO }
        });
        let [lower, main, upper] =
            [n - 1, 0, 1].map(|shift| Array::new(&[n], |i| a.get(&[i[0], (i[0] + shift) % n])));
        let b = Array::random(ty, &[n, 2]);
        let out = call_lapack(
            ty,
            "gtsv",
            &[&lower, &main, &upper, &b],
            &format!("(T[{n}], T[{n}], T[{n}], T[{n},2], s32[])"),
            "",
        );
        a.matmul(&out[0]).assert_near(&b, tolerance);
    });
}

/// The expected first rows are those of `numpy.linalg`, which calls LAPACK.
#[test]
fn small_matrix_vectors_match_lapack_signs() {
    let matrix = |m, n| {
        Array::new(&[m, n], |i| {
            (((i[0] * 7 + i[1] * 3) % 11) as f64 - 5.0).into()
        })
    };
    let check = |vectors: &Array, row: &[f64]| {
        Array::from_reals(&vectors.to_reals()[..row.len()])
            .assert_near(&Array::from_reals(row), 1e-6)
    };
    for (uplo, row) in [
        ('L', [-0.855038, -0.34063, 0.341199, 0.190957]),
        ('U', [-0.880942, -0.310693, 0.35676, -0.011591]),
    ] {
        check(
            &call_lapack(
                "f64",
                "syevd",
                &[&matrix(4, 4)],
                "(T[4,4], T[4], s32[])",
                &format!("uplo = {}", to_ascii_code(uplo)),
            )[0],
            &row,
        );
    }
    for (m, n, row) in [
        (4, 4, &[0.532918, 0.541965, -0.50662, 0.40695][..]),
        (3, 4, &[0.733612, -0.390465, 0.556192]),
        (4, 2, &[-0.686146, 0.195709]),
        (2, 4, &[-0.765291, 0.643684]),
        (1, 3, &[1.0]),
    ] {
        let results = format!(
            "(T[{m},{n}], T[{0}], T[{m},{0}], T[{0},{n}], s32[])",
            row.len()
        );
        check(
            &call_lapack("f64", "gesdd", &[&matrix(m, n)], &results, "mode = 83")[1],
            row,
        );
    }
}

#[test]
fn reductions_to_band_form_are_similarities() {
    for_each_type_and_size(&[2, 6], |ty, tolerance, n| {
        let a = generate_positive_definite(ty, n);
        let hessenberg = call_lapack(
            ty,
            "gehrd",
            &[&a],
            &format!("(T[{n},{n}], T[{}], s32[])", n - 1),
            &format!("low = 1, high = {n}"),
        );
        let results = format!("(T[{n},{n}], R[{n}], R[{0}], T[{0}], s32[])", n - 1);
        let band = call_lapack(ty, "sytrd", &[&a], &results, "uplo = 76");
        // A Hermitian matrix's Hessenberg form is its tridiagonal one, by the same reflectors.
        let lower = |a: &Array| a.extract_triangle([n, n], true, false);
        lower(&band[0]).assert_near(&lower(&hessenberg[0]), tolerance);
        band[3].assert_near(&hessenberg[1], tolerance);
        let square = |values: &Array| values.values.iter().map(C64::norm_sqr).sum::<f64>();
        assert!(
            (square(&band[1]) + 2.0 * square(&band[2]) - square(&a)).abs() < tolerance * square(&a)
        );
    });
}

#[test]
fn a_perturbed_solve_of_a_singular_system_gives_its_null_vector() {
    let (ones, b) = (
        Array::from_reals(&[1.0, 1.0]),
        Array::new(&[2, 1], |i| (i[0] as f64).into()),
    );
    let root = r#"f32[2,1] custom-call($), custom_call_target="tridiagonal_solve_perturbed_ffi""#;
    assert_eq!(
        plan_and_execute("f32", &[&ones, &ones, &ones, &b], root)[0].to_reals(),
        [-8388608.0, 8388608.0]
    );
    let results = "(T[2], T[2], T[2], T[2,1], s32[])";
    assert_eq!(
        call_lapack("f32", "gtsv", &[&ones, &ones, &ones, &b], results, "")[1].to_reals(),
        [2.0]
    );
}
