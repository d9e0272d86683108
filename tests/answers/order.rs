//! Findings about independent work that is serialized.

use crate::commands::*;

#[test]
fn small_towers_gain_nothing_without_buffer_reuse_and_give_the_same_results() {
    let scratch = TestDirectory::new();
    let [with, without] = ["with.npz", "without.npz"].map(|name| scratch.get_path(name));
    assert_no_findings(&graph_fixture("ensemble-jax0.12"));
    let report = run_fixture("ensemble-jax0.12", &["--outputs", &with]);
    assert_no_findings(&report);
    assert!(iter_array(&report["what_if"]).all(|what_if| what_if["speedup"] == 1.0));
    assert_eq!(report["conflicts"][0]["reason"], "reuse");
    assert_eq!(report["what_if"][0]["no_reuse"], true);

    let no_reuse_report = run_fixture("ensemble-jax0.12", &["--no-reuse", "--outputs", &without]);
    assert_no_findings(&no_reuse_report);
    assert_eq!(iter_array(&no_reuse_report["conflicts"]).count(), 0);
    assert_eq!(
        std::fs::read(with).unwrap(),
        std::fs::read(without).unwrap()
    );
    assert_no_findings(&run_json(&["run", &get_fixture_path("stacked_ensemble")]));
}

#[test]
fn independent_collectives_are_ordered_by_the_communicator() {
    let report = run_fixture("collectives-jax0.12", &[]);
    assert_finding(
        &report,
        "communicator-order",
        &["The communicator, not data", "times as long"],
    );
    assert!(!get_finding_kinds(&report).contains(&"straggler"));
    assert_no_findings(&graph_fixture("ordered_by_flag"));
}

/// `sort_count` independent sorts, each of which occupies one worker.
fn make_sorts(sort_count: usize) -> String {
    let mut hlo = "HloModule sorts
        less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }
        ENTRY main {\n"
        .to_owned();
    for index in 0..sort_count {
        hlo += &format!("x{index} = f32[50000] parameter({index})\n");
        hlo += &format!("y{index} = f32[50000] sort(x{index}), dimensions={{0}}, to_apply=less\n");
    }
    let results: Vec<_> = (0..sort_count).map(|index| format!("y{index}")).collect();
    let shapes = vec!["f32[50000]"; sort_count].join(", ");
    hlo + &format!("ROOT all = ({shapes}) tuple({})\n}}", results.join(", "))
}

#[test]
fn xlas_serial_order_is_reported_only_if_workers_would_be_idle() {
    let scratch = TestDirectory::new();
    let sorts = scratch.write_file("sorts.hlo", &make_sorts(2));
    let report = run_json(&["graph", &sorts]);
    assert_eq!(get_finding_kinds(&report), ["serial-in-xla"]);
    let message = report["findings"][0]["message"].as_str().unwrap();
    for phrase in ["times as long (predicted: ", " against ", "on 4 workers"] {
        assert!(message.contains(phrase), "{message}");
    }
    assert_no_findings(&run_json(&["run", &sorts, "--threads", "1"]));
    // Each of the two large products already uses all workers.
    assert_no_findings(&graph_fixture("two_products"));
    assert_no_findings(&graph_fixture("chained_products"));
}

#[test]
fn more_workers_gain_no_more_than_the_parallelism() {
    for name in ["chained_products", "two_products"] {
        let report = run_json(&["run", &get_fixture_path(name), "--threads", "2"]);
        let parallelism = report["critical_path"]["parallelism"].as_f64().unwrap();
        let what_if = iter_array(&report["what_if"])
            .find(|it| it["no_reuse"] == false)
            .unwrap();
        let [speedup, baseline_ns, predicted_ns] =
            ["speedup", "baseline_ns", "predicted_ns"].map(|key| what_if[key].as_f64().unwrap());
        assert!(speedup <= parallelism + 1e-9, "{name}: {what_if}");
        assert!((speedup - baseline_ns / predicted_ns).abs() < 1e-9);
        assert_eq!(what_if["baseline_options"], "--threads 2");
    }
}

#[test]
fn buffers_that_xla_did_not_assign_get_no_finding() {
    let report = run_json(&["graph", &get_fixture_path("own_buffers.hlo")]);
    assert_eq!(report["conflict_totals"][0]["reason"], "reuse");
    assert_no_findings(&report);
}

#[test]
fn dot_labels_edges_by_reason() {
    let directory = get_fixture_path("collectives-jax0.12");
    let (dot, report) = (
        run_text(&["graph", &directory, "--dot"]),
        graph_fixture("collectives-jax0.12"),
    );
    for reason in ["reuse", "communicator"] {
        let edges = iter_array(&report["thunks"]).flat_map(|thunk| iter_array(&thunk["after"]));
        assert_eq!(
            dot.matches(&format!("label=\"{reason}\"")).count(),
            edges.filter(|edge| edge["reason"] == reason).count()
        );
    }
}
