//! Recordings, XLA's profile, and `diff`.

use serde_json::Value;

use crate::commands::*;

#[test]
fn recording_reproduces_the_report_with_the_xla_profile() {
    let scratch = TestDirectory::new();
    let (recording, profile) = (
        scratch.get_path("run.tsr"),
        get_fixture_path("gated_rnn-jax0.12/profile.xplane.pb"),
    );
    let live = run_fixture(
        "gated_rnn-jax0.12",
        &["--record", &recording, "--xla-profile", &profile],
    );
    for (key, value) in run_json(&["report", &recording]).as_object().unwrap() {
        assert_eq!(value, &live[key], "{key}");
    }

    assert_eq!(live["basis"], "xla-profile");
    let ran: Vec<_> = iter_array(&live["thunks"])
        .filter(|thunk| thunk["count"] != 0)
        .collect();
    assert_eq!(live["xla_profile"]["matched"], ran.len());
    let first_copy = ran.iter().find(|thunk| thunk["name"] == "copy.12").unwrap();
    assert_eq!(first_copy["xla_mean_ns"], 4366.0);
    assert!(run_text(&["report", &recording]).contains("in XLA"));
}

#[test]
fn rejects_a_profile_of_another_program() {
    for (file, phrase) in [
        (
            "ensemble-jax0.12/profile.xplane.pb",
            "it holds jit_ensemble",
        ),
        ("ensemble-jax0.12/inputs.npz", "not an xplane.pb"),
    ] {
        let output = run_cli(&[
            "run",
            &get_fixture_path("gated_rnn-jax0.12"),
            "--xla-profile",
            &get_fixture_path(file),
        ]);
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && errors.contains(phrase),
            "{errors}"
        );
    }
}

fn find_change<'a>(diff: &'a Value, label: &str, metric: &str) -> (&'a Value, &'a Value) {
    let rows: Vec<_> = iter_array(&diff["rows"])
        .filter(|row| row["what"] == label)
        .collect();
    assert_eq!(rows.len(), 1, "{rows:#?}");
    let change = iter_array(&rows[0]["changes"])
        .find(|change| change["metric"] == metric)
        .unwrap();
    (&change["before"], &change["after"])
}

#[test]
fn two_releases_of_jax_are_matched_by_line_and_operation() {
    let scratch = TestDirectory::new();
    let [old, new] = ["0.6", "0.12"].map(|version| {
        let recording = scratch.get_path(version);
        run_fixture(
            &format!("gated_rnn-jax{version}"),
            &["--record", &recording],
        );
        recording
    });
    let diff = run_json(&["diff", &old, &new]);
    for (label, metric) in [
        ("loop", "iterations"),
        ("dot_general", "thunks"),
        ("tanh", "thunks"),
    ] {
        assert_eq!(
            find_change(&diff, label, metric),
            (&40.0.into(), &40.0.into()),
            "{label}"
        );
    }
    let (before, after) = find_change(&diff, "cond", "branch 1");
    assert!(before == after && before.as_f64() > Some(0.0));
    let (before, after) = find_change(&diff, "loop", "thunks per iteration");
    assert_ne!(before, after);
}

#[test]
fn the_threshold_fails_only_on_growth() {
    let [fused, open] = ["collatz-jax0.12", "collatz-open-jax0.12"].map(get_fixture_path);
    let worse = run_cli(&["diff", &fused, &open, "--threshold", "10%"]);
    assert_eq!(worse.status.code(), Some(1));
    assert!(
        String::from_utf8(worse.stderr)
            .unwrap()
            .contains("thunks dispatched went from")
    );
    run_json(&["diff", &fused, &open]);
    run_json(&["diff", &open, &fused, "--threshold", "10"]);
    run_json(&["diff", &open, &open, "--threshold", "0"]);
    assert!(run_text(&["diff", &open, &open]).contains("Nothing changed"));
}
