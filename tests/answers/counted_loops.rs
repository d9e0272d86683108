//! Distinguishes an infinite loop from a long one when a run times out.

use serde_json::{Value, json};

use crate::commands::*;

/// Runs a loop whose counter `i` starts at 0 until the timeout. `predicate` defines `go`.
fn run_loop(predicate: &str, step: i32) -> Value {
    let state = "(s32[], s32[], f32[100000])";
    let unpack = format!(
        "s = {state} parameter(0)
         i = s32[] get-tuple-element(s), index=0
         invariant = s32[] get-tuple-element(s), index=1"
    );
    let hlo = format!(
        "HloModule counted
        test {{
          {unpack}
          n = s32[] constant(1000000)
          {predicate}
        }}
        step {{
          {unpack}
          v = f32[100000] get-tuple-element(s), index=2
          step = s32[] constant({step})
          j = s32[] add(i, step)
          w = f32[100000] sine(v)
          ROOT t = {state} tuple(j, invariant, w)
        }}
        ENTRY main {{
          v = f32[100000] parameter(0)
          zero = s32[] constant(0)
          root = s32[] constant(1000)
          square = s32[] multiply(root, root)
          t = {state} tuple(zero, square, v)
          ROOT loop = {state} while(t), condition=test, body=step
        }}"
    );
    let scratch = TestDirectory::new();
    run_json_with_status(
        1,
        &[
            "run",
            &scratch.write_file("loop.hlo", &hlo),
            "--timeout",
            "0.5",
        ],
    )
}

#[test]
fn a_counted_loop_reports_its_progress_and_no_hang() {
    let less = "ROOT go = pred[] compare(i, n), direction=LT";
    let both = "a = pred[] compare(i, n), direction=LT
        b = pred[] compare(i, invariant), direction=NE
        ROOT go = pred[] and(a, b)";
    let dynamic = "ROOT go = pred[] compare(i, invariant), direction=LT";
    for (predicate, step, bound, limit) in [
        (less, 1, json!({"exact": 1_000_000}), "1,000,000"),
        (
            "ROOT go = pred[] compare(n, i), direction=GE",
            2,
            json!({"exact": 500_001}),
            "500,001",
        ),
        (both, 1, json!({"at-most": 1_000_000}), "at most 1,000,000"),
        (
            dynamic,
            1,
            json!("dynamic"),
            "a count that is computed at run time",
        ),
    ] {
        let report = run_loop(predicate, step);
        assert_no_findings(&report);
        let progress = &report["loop_progress"][0];
        assert_eq!(progress["bound"], bound, "{predicate}");
        assert_eq!(progress["iteration"], report["loops"][0]["iterations"]);
        let message = progress["message"].as_str().unwrap();
        assert!(message.contains("was at iteration"), "{message}");
        assert!(message.ends_with(&format!(" of {limit}.")), "{message}");
    }
}

#[test]
fn a_counter_that_misses_its_limit_is_a_hang() {
    for (direction, step) in [("LT", 0), ("LT", -1), ("NE", 3)] {
        let report = run_loop(
            &format!("ROOT go = pred[] compare(i, n), direction={direction}"),
            step,
        );
        assert_eq!(get_finding_kinds(&report), ["hang"], "{direction} {step}");
        assert_eq!(report["loop_progress"], json!([]));
    }
}
