use thunkscope_hlo::ElementType::{self, BF16, C64, F32, F64, S32};

use super::*;

/// Provides no evidence, as when reruns time out.
struct FailingEvaluator;

impl Evaluator for FailingEvaluator {
    fn compute_results(&self, _: &DeviceArrays) -> Option<DeviceArrays> {
        None
    }

    fn compute_instruction(&self, _: InstrId, _: &DeviceArrays) -> Option<DeviceArrays> {
        None
    }
}

fn compare_arrays(actual: Vec<Literal>, expected: Option<Vec<Literal>>) -> ResultComparison {
    compare_results(&ComparisonInputs {
        module: None,
        is_gpu: false,
        arguments: &vec![Vec::new()],
        actual: &vec![actual],
        expected: expected.map(|arrays| vec![arrays]).as_ref(),
        result_paths: &[],
        evaluator: &FailingEvaluator,
    })
}

fn count_mismatches(ty: ElementType, actual: &[f64], expected: &[f64]) -> usize {
    let [actual, expected] = [actual, expected].map(|values| {
        vec![Literal::from_f64s(
            ty,
            &[values.len()],
            values.iter().copied(),
        )]
    });
    let comparison = compare_arrays(actual, Some(expected));
    assert_eq!(
        comparison.outcome == ComparisonOutcome::Agree,
        comparison.mismatches.is_empty()
    );
    comparison
        .mismatches
        .iter()
        .map(|it| it.mismatch_count)
        .sum()
}

#[test]
fn mask_values_do_not_raise_the_tolerance() {
    let logits = (0..2500).map(|index| 0.5 + f64::from(index % 97) / 40.0);
    for (ty, mask) in [
        (F32, -1e9),
        (F32, -3e38),
        (F32, -1e3),
        (F64, -1e30),
        (BF16, -1e4),
    ] {
        for (mask_count, flip_count) in [(1, 741), (1250, 741), (2490, 10), (2499, 1)] {
            let mut expected = Vec::from_iter(logits.clone());
            expected[2500 - mask_count..].fill(mask);
            let mut actual = expected.clone();
            actual[..flip_count]
                .iter_mut()
                .for_each(|value| *value = -*value);
            assert_eq!(
                count_mismatches(ty, &actual, &expected),
                flip_count,
                "{ty} {mask} {mask_count}"
            );
        }
    }
}

#[test]
fn outliers_that_differ_by_rounding_do_not_raise_the_tolerance() {
    let expected = [[-1e9; 99].as_slice(), &[1.0]].concat();
    let actual = [[-1.000_000_2e9; 99].as_slice(), &[-1.0]].concat();
    assert_eq!(count_mismatches(F32, &actual, &expected), 1);
}

#[test]
fn small_values_with_the_wrong_sign_differ() {
    assert_eq!(count_mismatches(F32, &[2e-9, 1e-9], &[-2e-9, 1e-9]), 1);
}

#[test]
fn sums_with_cancellation_agree() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut forward, mut backward) = (Vec::new(), Vec::new());
    for _ in 0..10_000 {
        let terms = Vec::from_iter((0..256).map(|_| rng.f32() - 0.5));
        forward.push(f64::from(terms.iter().sum::<f32>()));
        backward.push(f64::from(terms.iter().rev().sum::<f32>()));
    }
    assert!((forward.iter().zip(&backward)).any(|(a, b)| (a - b).abs() > 1e-3 * b.abs()));
    assert_eq!(count_mismatches(F32, &forward, &backward), 0);
}

#[test]
fn non_finite_values_and_integers_must_be_equal() {
    assert_eq!(
        count_mismatches(F32, &[1.0001, f64::NAN], &[1.0, -f64::NAN]),
        0
    );
    assert_eq!(count_mismatches(F64, &[1.0001, 0.0], &[1.0, 0.0]), 1);
    assert_eq!(
        count_mismatches(F32, &[f64::NAN, 1.0], &[0.0, f64::INFINITY]),
        2
    );
    assert_eq!(
        count_mismatches(S32, &[100_001.0, 0.0], &[100_000.0, 0.0]),
        1
    );
}

#[test]
fn nothing_compared_is_not_agreement() {
    let (empty, scalar) = (Literal::zeros(F32, &[0, 3]), Literal::zeros(F32, &[]));
    for (actual, expected) in [
        (vec![], Some(vec![])),
        (vec![empty.clone()], Some(vec![empty])),
        (vec![scalar], None),
    ] {
        let comparison = compare_arrays(actual, expected);
        assert_eq!(comparison.outcome, ComparisonOutcome::NotCompared);
        assert!(format_comparison(&comparison).starts_with("Nothing was compared"));
    }
}

#[test]
fn only_whole_vectors_may_change_sign_or_phase() {
    let is_equal = |ty, dims: &[usize], actual: [f32; 4]| {
        let [actual, expected] =
            [actual, [0.6, 0.8, 0.8, -0.6]].map(|values| Literal::from_slice(ty, dims, &values));
        equivalence::is_equal_up_to_signs(&actual, &expected, Precision::Single)
    };
    assert!(is_equal(F32, &[2, 2], [-0.6, 0.8, -0.8, -0.6]));
    assert!(is_equal(F32, &[2, 2], [-0.6, -0.8, 0.8, -0.6]));
    assert!(is_equal(C64, &[2], [-0.8, 0.6, 0.6, 0.8]));
    assert!(!is_equal(F32, &[2, 2], [-0.6, 0.8, 0.8, -0.6]));
    assert!(!is_equal(F32, &[2, 2], [-1.2, 0.8, -1.6, -0.6]));
    assert!(!is_equal(F32, &[4, 1], [-0.6, 0.8, 0.8, -0.6]));
}

#[test]
fn only_elements_with_equal_keys_may_change_order() {
    let create = |values: &[i32]| Literal::from_slice(S32, &[values.len()], values);
    let ties = Ties::new(
        &[create(&[1, 1, 2, 2, 2]), create(&[3, 4, 0, 1, 2])],
        &[0],
        0,
    );
    let is_equal = |a: &[i32], b: &[i32]| ties.is_equal_up_to_order(&create(a), &create(b));
    assert!(is_equal(&[3, 4, 0, 1, 2], &[4, 3, 2, 0, 1]));
    assert!(is_equal(&[3, 4, 0], &[4, 3, 2]));
    assert!(!is_equal(&[3, 4, 0, 1, 2], &[3, 0, 4, 1, 2]));
    assert!(!is_equal(&[3, 4, 0], &[3, 0, 4]));
    assert!(!is_equal(&[3, 4, 0], &[4, 4, 0]));
}

#[test]
fn dependencies_follow_tuple_elements_through_a_loop() {
    let text = "
        condition { c = (f32[], f32[], f32[]) parameter(0)  ROOT go = pred[] constant(false) }
        body {
          c = (f32[], f32[], f32[]) parameter(0)
          r = f32[] rng(c#2, c#2), distribution=rng_uniform
          ROOT next = (f32[], f32[], f32[]) tuple(c#1, r, c#2)
        }
        ENTRY main {
          c = (f32[], f32[], f32[]) parameter(0)
          ROOT w = (f32[], f32[], f32[]) while(c), condition=condition, body=body
        }";
    let results = dependencies::analyze_results(&thunkscope_hlo::parse(text, "").unwrap(), false);
    assert_eq!(
        Vec::from_iter(results.iter().map(|it| it.stateful_random)),
        [true, true, false]
    );
}
