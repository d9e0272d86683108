//! Findings about slow loops.

use thunkscope_engine::hlo::{ElementType, Literal};

use crate::commands::*;

#[test]
fn a_scan_over_scalars_is_bound_by_dispatch() {
    let phrases = [
        "thunks that move only",
        "each of its 20 iterations",
        "dispatch, not arithmetic",
    ];
    assert_finding(
        &run_fixture("scalar_leaves-open-jax0.12", &[]),
        "dispatch-bound",
        &phrases,
    );
    assert_finding(
        &graph_fixture("scalar_leaves-open-jax0.12"),
        "dispatch-bound",
        &phrases,
    );
    assert_no_findings(&run_json(&["run", &get_fixture_path("stacked_leaves")]));
}

#[test]
fn a_loop_in_one_kernel_is_never_bound_by_dispatch() {
    assert_no_findings(&run_fixture("collatz-jax0.12", &[]));
    assert_no_findings(&run_fixture("collatz-jax0.12", &["--open-loops"]));
}

/// The total number of steps that the fixture's program takes from `starts`.
fn count_collatz_steps(starts: &[i32]) -> u64 {
    let next = |&n: &i32| (n != 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    starts
        .iter()
        .map(|&start| std::iter::successors(Some(start), next).count() as u64 - 1)
        .sum()
}

#[test]
fn a_trivial_loop_of_over_a_million_spans_has_exact_totals_on_one_screen() {
    let scratch = TestDirectory::new();
    let starts = [77_031; 29];
    let inputs = scratch.write_npz(
        "in.npz",
        &[(
            "arg0".into(),
            Literal::from_slice(ElementType::S32, &[29], &starts),
        )],
    );
    let (steps, directory) = (
        count_collatz_steps(&starts),
        get_fixture_path("collatz-open-jax0.12"),
    );
    let args = ["run", &directory, "--inputs", &inputs, "--repeat", "20"];
    let report = run_json(&args);
    assert_finding(
        &report,
        "dispatch-bound",
        &["each of its 10,150 iterations"],
    );
    assert_eq!(
        report["loops"][0]["iterations"]
            .as_u64()
            .max(report["loops"][1]["iterations"].as_u64()),
        Some(20 * steps)
    );
    let branch_count: u64 = iter_array(&report["branches"][0]["counts"])
        .map(|count| count.as_u64().unwrap())
        .sum();
    assert_eq!(branch_count, 20 * steps);

    assert!(report["spans"]["emitted"].as_u64() > Some(1_000_000));
    assert_eq!(report["spans"]["lost"], 0);
    assert!(run_text(&args).lines().count() <= 24);
}

#[test]
fn a_cond_that_passes_its_carry_through_is_copy_bound() {
    let report = run_fixture("rare_update-jax0.12", &[]);
    let share = 2 * report["branches"][0]["counts"][0].as_u64().unwrap();
    let branch = format!(
        "branch 0 of the cond at programs.py:292 copies 12.5 KiB and runs {share}% of the time"
    );
    assert_finding(
        &report,
        "copy-bound",
        &["KiB in each of its 50 iterations", &branch],
    );
    assert_eq!(
        get_finding_kinds(&graph_fixture("rare_update-jax0.12")),
        ["copy-bound"]
    );
    assert_no_findings(&run_json(&["run", &get_fixture_path("row_update")]));
}

#[test]
fn a_switch_in_a_gpu_loop_takes_the_same_branches_without_a_host_sync() {
    let report = run_fixture("switch_machine-h100-jax0.12", &[]);
    assert!(!get_finding_kinds(&report).contains(&"host-sync"));
    assert_eq!(
        report["branches"][0]["counts"],
        run_fixture("switch_machine-jax0.12", &[])["branches"][0]["counts"]
    );
    assert!(!get_finding_kinds(&report).contains(&"constant-predicate"));
    assert_no_findings(&run_fixture("heat_stencil-h100-jax0.12", &[]));
}

#[test]
fn reports_a_callback_only_if_every_iteration_calls_it() {
    assert_finding(
        &graph_fixture("chatty"),
        "host-callback",
        &["in each of its 30 iterations"],
    );
    assert_no_findings(&graph_fixture("debug_print-jax0.12"));
    assert_no_findings(&run_fixture("debug_print-jax0.12", &[]));
}

#[test]
fn reports_a_constant_predicate_with_or_without_spans() {
    let scratch = TestDirectory::new();
    let code = (
        "arg1".into(),
        Literal::from_slice(ElementType::S32, &[60], &[2; 60]),
    );
    let inputs = scratch.write_npz("in.npz", &[make_zeros("arg0", &[300]), code]);
    for (fixture, option) in [
        ("switch_machine-h100-jax0.12", "--repeat=2"),
        ("switch_machine-jax0.12", "--no-trace"),
    ] {
        let report = run_json(&[
            "run",
            &get_fixture_path(fixture),
            "--inputs",
            &inputs,
            option,
        ]);
        assert_finding(
            &report,
            "constant-predicate",
            &["took branch 2 all 60 times"],
        );
    }
}

#[test]
fn a_loop_lists_slowest_iterations_and_its_copies_have_source_lines() {
    let report = run_fixture("gated_rnn-jax0.12", &[]);
    let loop_thunk = iter_array(&report["thunks"])
        .find(|thunk| thunk["kind"] == "while")
        .unwrap();
    let slowest: Vec<_> = iter_array(&loop_thunk["slowest_iterations"]).collect();
    assert!(
        slowest.len() > 1
            && slowest
                .iter()
                .all(|iteration| iteration["number"].as_u64() < Some(40)),
        "{slowest:?}"
    );
    let copies: Vec<_> = iter_array(&report["thunks"])
        .filter(|thunk| thunk["kind"] == "copy")
        .collect();
    assert!(!copies.is_empty());
    assert!(
        copies.iter().all(|copy| copy["source"]
            .as_str()
            .is_some_and(|source| source.starts_with("programs.py:"))),
        "{copies:?}"
    );
}

#[test]
fn reports_an_infinite_loop_on_timeout() {
    let scratch = TestDirectory::new();
    let inputs = scratch.write_npz(
        "in.npz",
        &[("arg0".into(), Literal::zeros(ElementType::S32, &[29]))],
    );
    for fixture in ["collatz-jax0.12", "collatz-open-jax0.12"] {
        let report = run_json_with_status(
            1,
            &[
                "run",
                &get_fixture_path(fixture),
                "--inputs",
                &inputs,
                "--timeout",
                "0.3",
            ],
        );
        assert_finding(&report, "hang", &["was still going after"]);
        assert!(iter_array(&report["open"]).next().is_some());
    }
}

#[test]
fn ordinary_programs_get_no_findings() {
    for name in [
        "mlp_adam",
        "transformer_grad",
        "convnet_grad",
        "heat_stencil",
        "gated_rnn",
    ] {
        let fixture = format!("{name}-jax0.12");
        assert_no_findings(&graph_fixture(&fixture));
        assert_no_findings(&run_fixture(&fixture, &[]));
    }
}

#[test]
fn attributes_time_to_lines_and_named_scopes() {
    let report = run_json(&["run", &get_fixture_path("stacked_ensemble")]);
    let scopes: Vec<_> = iter_array(&report["scopes"])
        .map(|scope| scope["scope"].as_str().unwrap())
        .collect();
    assert_eq!(scopes, ["tower", "tower/layer"]);
    let shares: f64 = iter_array(&report["lines"])
        .map(|line| line["share"].as_f64().unwrap())
        .sum();
    assert!((shares - 1.0).abs() < 1e-9);
    assert!(run_text(&["run", &get_fixture_path("stacked_ensemble")]).contains("MADE-UP INPUTS"));
}
