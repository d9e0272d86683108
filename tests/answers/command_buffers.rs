//! XLA:GPU's command buffers and host synchronisations.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::commands::*;

const AFTER_PASSES: &str = "thunk_sequence_after_thunk_passes.txt";

fn list_files(directory: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

/// Copies a fixture's HLO and buffer assignment, with `thunk_sequence` as the list after the passes.
fn copy_dump(scratch: &TestDirectory, fixture: &str, thunk_sequence: Option<&str>) -> String {
    let directory = scratch.get_path(fixture);
    std::fs::create_dir(&directory).unwrap();
    for path in list_files(&get_fixture_path(fixture)) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let destination = Path::new(&directory).join(name);
        if name.contains("after_optimizations") {
            std::fs::copy(&path, destination).unwrap();
        } else if let Some(text) = thunk_sequence.filter(|_| name.ends_with(AFTER_PASSES)) {
            std::fs::write(destination, text).unwrap();
        }
    }
    directory
}

fn read_fixture_file(fixture: &str, suffix: &str) -> Option<String> {
    let path = list_files(&get_fixture_path(fixture))
        .find(|path| path.to_str().unwrap().ends_with(suffix))?;
    Some(std::fs::read_to_string(path).unwrap())
}

fn get_command_buffers(report: &Value) -> Vec<(&str, Option<u64>)> {
    iter_array(&report["thunks"])
        .map(|thunk| {
            (
                thunk["name"].as_str().unwrap(),
                thunk["command_buffer"].as_u64(),
            )
        })
        .collect()
}

#[test]
fn the_default_rule_matches_xla_on_every_gpu_fixture() {
    let scratch = TestDirectory::new();
    let mut dumped_count = 0;
    for path in list_files(&get_fixture_path("")) {
        let fixture = path.file_name().unwrap().to_str().unwrap();
        if !fixture.contains("-h100-") {
            continue;
        }
        let inferred = run_json(&["graph", &copy_dump(&scratch, fixture, None)]);
        assert_eq!(inferred["command_buffer_origin"], "default-rule");
        let buffers = get_command_buffers(&inferred);
        let buffer_count = buffers
            .iter()
            .filter_map(|it| it.1)
            .max()
            .map_or(0, |last| last + 1);
        let xla_text = read_fixture_file(fixture, AFTER_PASSES).unwrap_or_default();
        let expected_count = xla_text.matches("kCommandBuffer").count() as u64;
        assert_eq!(buffer_count, expected_count, "{fixture}");
        if expected_count > 0 {
            let dumped = graph_fixture(fixture);
            assert_eq!(dumped["command_buffer_origin"], "dump", "{fixture}");
            assert_eq!(buffers, get_command_buffers(&dumped), "{fixture}");
            dumped_count += 1;
        }
    }
    assert_eq!(dumped_count, 10);
}

#[test]
fn a_conditional_in_a_command_buffer_needs_no_host_sync() {
    for name in ["switch_machine", "rare_update", "metropolis"] {
        let fixture = format!("{name}-h100-jax0.12");
        for report in [graph_fixture(&fixture), run_fixture(&fixture, &[])] {
            assert!(
                !get_finding_kinds(&report).contains(&"host-sync"),
                "{fixture}"
            );
            assert!(
                !get_finding_kinds(&report).contains(&"dispatch-bound"),
                "{fixture}"
            );
            assert_eq!(report["loops"][0]["syncs_per_iteration"], 0.0);
        }
    }
    let fixture = get_fixture_path("switch_machine-h100-jax0.12");
    let listing = run_text(&["graph", &fixture]);
    let conditional = listing.lines().find(|line| line.contains(" conditional "));
    assert!(
        conditional.unwrap().contains("command buffer 0"),
        "{listing}"
    );

    // Two copies, a broadcast and the loop, then one launch in each of 60 iterations.
    let changes = &run_json(&["diff", &fixture, &fixture])["rows"][0]["changes"];
    let get_metric =
        |name: &str| &iter_array(changes).find(|it| it["metric"] == name).unwrap()["after"];
    assert_eq!(get_metric("thunks dispatched"), 64.0);
    assert_eq!(get_metric("host synchronisations"), 0.0);
}

#[test]
fn a_loop_condition_stays_outside_command_buffers() {
    for fixture in ["collatz-h100-jax0.12", "adaptive_ode-h100-jax0.12"] {
        assert_finding(
            &graph_fixture(fixture),
            "host-sync",
            &["to test its condition"],
        );
    }
}

#[test]
fn the_dump_overrides_the_rule_also_in_saved_programs_and_recordings() {
    let (scratch, fixture) = (TestDirectory::new(), "switch_machine-h100-jax0.12");
    let ungrouped = read_fixture_file(fixture, "thunk_sequence.txt");
    let directory = copy_dump(&scratch, fixture, ungrouped.as_deref());
    let [saved, recording] = ["saved.json", "run.tsr"].map(|name| scratch.get_path(name));
    let phrases = [
        "1 host synchronisation in each of its 60 iterations",
        "predicate of the cond at programs.py:",
    ];
    for args in [
        &["graph", &directory, "--save", &saved][..],
        &["run", &saved, "--record", &recording],
        &["report", &recording],
    ] {
        assert_finding(&run_json(args), "host-sync", &phrases);
    }
    let gate = run_cli(&[
        "diff",
        &get_fixture_path(fixture),
        &directory,
        "--threshold",
        "5",
    ]);
    assert_eq!(gate.status.code(), Some(1));

    let original = run_json(&["graph", &get_fixture_path(fixture), "--save", &saved]);
    let reloaded = run_json(&["graph", &saved]);
    assert_eq!(
        get_command_buffers(&reloaded),
        get_command_buffers(&original)
    );
}

#[test]
fn a_thunk_sequence_of_another_program_falls_back_to_the_rule() {
    let other = read_fixture_file("ensemble-h100-jax0.12", AFTER_PASSES).unwrap();
    for content in ["", "body:\n  kWhile\n0:", &other] {
        let scratch = TestDirectory::new();
        let directory = copy_dump(&scratch, "metropolis-h100-jax0.12", Some(content));
        let report = run_json(&["graph", &directory]);
        assert_eq!(report["command_buffer_origin"], "default-rule");
        assert_eq!(report["loops"][0]["syncs_per_iteration"], 0.0);
    }
}

#[test]
fn capture_keeps_the_thunk_sequence() {
    let scratch = TestDirectory::new();
    let output_directory = scratch.get_path("capture");
    let script = r#"to="$THUNKSCOPE_CAPTURE/process"; mkdir -p "$to" && cp "$0"/module_* "$to""#;
    let fixture = get_fixture_path("metropolis-h100-jax0.12");
    run_cli(&[
        "capture",
        "-o",
        &output_directory,
        "--",
        "sh",
        "-c",
        script,
        &fixture,
    ]);
    assert_eq!(
        run_json(&["graph", &output_directory])["command_buffer_origin"],
        "dump"
    );
}

#[test]
fn files_without_a_grouping_fall_back_to_the_rule() {
    let scratch = TestDirectory::new();
    let path = scratch.get_path("saved.json");
    let original = run_json(&[
        "graph",
        &get_fixture_path("metropolis-h100-jax0.12"),
        "--save",
        &path,
    ]);
    let mut saved: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    saved
        .as_object_mut()
        .unwrap()
        .remove("has_dumped_command_buffers")
        .unwrap();
    let reloaded = run_json(&["graph", &scratch.write_file("old.json", &saved.to_string())]);
    assert_eq!(reloaded["command_buffer_origin"], "default-rule");
    assert_eq!(
        get_command_buffers(&reloaded),
        get_command_buffers(&original)
    );

    // A recording that the previous release made of the same dump.
    let report = run_json(&["report", &get_fixture_path("metropolis-h100-format-1.tsr")]);
    assert!(!get_finding_kinds(&report).contains(&"host-sync"));
    assert_eq!(report["loops"][0]["syncs_per_iteration"], 0.0);
}
