//! Sorts and top-k, against the standard library's stable sort.

use fastrand::Rng;

use crate::{Array, execute_plan, plan_and_execute, try_plan};

/// JAX's order for floats on the first key, then descending integers on the second.
const TWO_KEYS: &str = "less {
  a = T[] parameter(0)  b = T[] parameter(1)  c = s64[] parameter(2)  d = s64[] parameter(3)
  e = s32[] parameter(4)  f = s32[] parameter(5)
  zero = T[] constant(0)  nan = T[] constant(nan)
  az = pred[] compare(a, zero), direction=EQ  an = pred[] compare(a, a), direction=NE
  bz = pred[] compare(b, zero), direction=EQ  bn = pred[] compare(b, b), direction=NE
  a1 = T[] select(az, zero, a)  a2 = T[] select(an, nan, a1)
  b1 = T[] select(bz, zero, b)  b2 = T[] select(bn, nan, b1)
  lt = pred[] compare(a2, b2), direction=LT, type=TOTALORDER
  eq = pred[] compare(a2, b2), direction=EQ, type=TOTALORDER
  second = pred[] compare(d, c), direction=LT
  tie = pred[] and(eq, second)
  ROOT r = pred[] or(lt, tie)
}";

#[test]
fn sorts_by_two_keys_at_every_length() {
    let mut rng = Rng::with_seed(4);
    let specials = [
        0.0,
        -0.0,
        f64::NAN,
        -f64::NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
        1.5,
        -1.5,
    ];
    for (ty, length) in [("f32", 0), ("bf16", 50), ("f64", 300), ("f32", 5000)] {
        let dimensions = [length, 2];
        let first = Array::new(&dimensions, |_| {
            if rng.bool() {
                specials[rng.usize(..8)]
            } else {
                f64::from(rng.i8(..)) / 4.0
            }
            .into()
        });
        let second = Array::new(&dimensions, |_| (f64::from(rng.i8(-3..3)) * 3e9).into());
        let positions = Array::new(&dimensions, |i| (i[0] as f64).into());
        let shapes = [ty, "s64", "s32"].map(|ty| format!("{ty}[{length},2]"));
        let root = format!(
            "({}) sort($), dimensions={{0}}, to_apply=less",
            shapes.join(", ")
        );
        let plan = try_plan(&TWO_KEYS.replace("T[]", &format!("{ty}[]")), &shapes, &root)
            .unwrap()
            .unwrap();
        let sorted = execute_plan(&plan, &[&first, &second, &positions]);
        for column in 0..2 {
            let key = |i: usize| {
                Some(first.get(&[i, column]).re + 0.0)
                    .filter(|x| !x.is_nan())
                    .unwrap_or(f64::NAN)
            };
            let tie = |i: usize| -second.get(&[i, column]).re;
            let mut expected: Vec<_> = (0..length).collect();
            expected.sort_by(|&i, &j| key(i).total_cmp(&key(j)).then(tie(i).total_cmp(&tie(j))));
            assert!(
                (0..length)
                    .map(|i| sorted[2].get(&[i, column]).re as usize)
                    .eq(expected),
                "{ty}[{length}]"
            );
        }
    }
}

#[test]
fn unrecognized_comparators_fall_back_to_generated_code() {
    for body in [
        "x = f32[] abs(a)  y = f32[] abs(b)  ROOT r = pred[] compare(x, y), direction=LT",
        "ROOT r = pred[] compare(a, b), direction=NE",
        "x = s32[] bitcast-convert(a)  y = s32[] bitcast-convert(b)  ROOT r = pred[] compare(x, y), direction=LT",
    ] {
        let less = format!("less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  {body} }}");
        assert_eq!(
            try_plan(
                &less,
                &["f32[9]".into()],
                "f32[9] sort($), dimensions={0}, to_apply=less"
            ),
            Ok(None)
        );
    }
}

#[test]
fn top_k_prefers_the_earlier_of_equal_values() {
    let values = Array::new(&[200], |i| ((i[0] * 37 % 50) as f64).into());
    let largest = plan_and_execute(
        "f32",
        &[&values],
        "(f32[5], s32[5]) topk($), k=5, largest=true",
    );
    assert_eq!(
        [largest[0].to_reals(), largest[1].to_reals()],
        [
            [49.0, 49.0, 49.0, 49.0, 48.0],
            [27.0, 77.0, 127.0, 177.0, 4.0]
        ]
    );
    let smallest = plan_and_execute(
        "u8",
        &[&values],
        "(u8[2], s32[2]) topk($), k=2, largest=false",
    );
    assert_eq!(smallest[1].to_reals(), [0.0, 50.0]);
}

#[test]
fn cub_sorts_rows_in_either_direction() {
    let (keys, values) = (
        Array::from_reals(&[2.0, -1.0, 2.0, 7.0]),
        Array::from_reals(&[0.0, 1.0, 2.0, 3.0]),
    );
    let root = r#"(s32[4], s32[4], u8[9]) custom-call($), custom_call_target="xla.gpu.ext.cub_sort_pairs", backend_config={descending = true}"#;
    assert_eq!(
        plan_and_execute("s32", &[&keys, &values], root)[1].to_reals(),
        [3.0, 0.0, 2.0, 1.0]
    );
}
