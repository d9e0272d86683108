//! The hook's events, from import to the report of a script.

use serde_json::{Value, json};
use thunkscope_recorder::clock::Timebase;
use thunkscope_traces::import::hook::{HookImporter, HookProcess};
use thunkscope_traces::report::ScriptReport;
use thunkscope_traces::{Retention, Trace};

const SECOND_NS: u64 = 1_000_000_000;
const TIMEBASE: Timebase = Timebase {
    origin_ticks: 1000,
    origin_unix_ns: 0,
    ns_per_tick: 0.5,
};

fn create_trace() -> Trace {
    Trace::with_budget(TIMEBASE, Retention::REPORT, 1 << 20)
}

/// Defines function 0, `step`, and source N as `/repo/train.py:N`.
fn start_process(importer: &mut HookImporter) -> HookProcess {
    let mut process = HookProcess::default();
    let sources = (0..5)
        .map(|id| json!({"event": "source", "id": id, "source": format!("/repo/train.py:{id}")}));
    let function = json!({"event": "function", "id": 0, "name": "step", "source": 0});
    for event in sources.chain([function]) {
        assert!(
            importer
                .import_line(&mut process, event.to_string().as_bytes())
                .is_some()
        );
    }
    process
}

/// Each element of `processes` has the events of one process.
fn import_script(trace: &Trace, processes: &[&[Value]], duration_s: u64) -> Value {
    let mut importer = HookImporter::new(trace.clone(), "python train.py", 0);
    for events in processes {
        let mut process = start_process(&mut importer);
        for event in *events {
            importer.import_line(&mut process, event.to_string().as_bytes());
        }
        importer.finish_process(process, duration_s * SECOND_NS);
    }
    importer.finish(duration_s * SECOND_NS, "exited with status 0".into());
    build_report(trace)
}

fn build_report(trace: &Trace) -> Value {
    serde_json::to_value(ScriptReport::from_trace(trace)).unwrap()
}

/// A call of `step` at line 1. `times_s` has the start and end of the dispatch, then of the device.
fn make_call(index: u64, times_s: [u64; 4]) -> Value {
    let [a, b, c, d] = times_s.map(|time_s| time_s * SECOND_NS);
    json!({"event": "calls", "rows": [[0, null, index, 1, a, b, c, d]]})
}

fn make_interval(kind: &str, source: u32, start_s: u64, end_s: u64) -> Value {
    json!({"event": "intervals", "kind": kind, "rows": [[source, start_s * SECOND_NS, end_s * SECOND_NS]]})
}

fn make_compilation(phase: &str, start_s: u64, reason: Option<&str>) -> Value {
    json!({
        "event": "compilation", "function": 0, "phase": phase, "source": 1, "reason": reason,
        "start_ns": start_s * SECOND_NS, "end_ns": (start_s + 1) * SECOND_NS, "cache_hit": start_s == 1,
    })
}

fn get_parts(value: &Value) -> [f64; 4] {
    ["compiling_s", "device_s", "blocked_s", "python_s"].map(|part| value[part].as_f64().unwrap())
}

#[test]
fn overlapping_intervals_of_two_processes_count_once_in_wall_time() {
    let first = [
        make_interval("blocking-read", 2, 5, 12),
        make_interval("callback", 3, 6, 8),
        make_call(0, [2, 3, 3, 10]),
        make_compilation("compile", 1, None),
        make_interval("python", 4, 11, 16),
    ];
    let second = [make_call(0, [0, 0, 0, 4])];
    let report = import_script(&create_trace(), &[&first, &second], 20);
    let wall_time = &report["wall_time"];
    assert_eq!(wall_time["total_s"], 20.0);
    assert_eq!(get_parts(wall_time), [1.0, 7.0, 4.0, 8.0]);
    let lines = wall_time["by_line"].as_array().unwrap().iter();
    let lines: Vec<_> = lines
        .map(|line| (line["source"].as_str(), get_parts(line)))
        .collect();
    let expected = [
        (Some("/repo/train.py:1"), [1.0, 7.0, 0.0, 0.0]),
        (None, [0.0, 0.0, 0.0, 4.0]),
        (Some("/repo/train.py:4"), [0.0, 0.0, 0.0, 4.0]),
        (Some("/repo/train.py:2"), [0.0, 0.0, 2.0, 0.0]),
        (Some("/repo/train.py:3"), [0.0, 0.0, 2.0, 0.0]),
    ];
    assert_eq!(lines, expected);
    let function = &report["functions"][0];
    assert_eq!(get_parts(&function["wall_time"]), [1.0, 7.0, 2.0, 0.0]);
    assert_eq!(
        [&function["call_count"], &function["device_s"]],
        [&json!(2), &json!(11.0)]
    );
    assert_eq!(report["waits"][0]["total_s"], 7.0);
}

#[test]
fn compilations_are_grouped_by_the_reason_of_their_trace() {
    let reason = "argument x changed from f32[8] to f32[9]";
    let events = [
        make_compilation("trace", 0, None),
        make_compilation("compile", 1, None),
        make_compilation("trace", 2, Some(reason)),
        make_compilation("lower", 3, None),
        make_compilation("compile", 4, None),
    ];
    let function = &import_script(&create_trace(), &[&events], 5)["functions"][0];
    assert_eq!(
        [&function["compile_count"], &function["compile_s"]],
        [&json!(2), &json!(5.0)]
    );
    let expected = json!([
        {"reason": reason, "source": "/repo/train.py:1", "trace_count": 1, "compile_count": 1, "cache_hit_count": 0, "compile_s": 3.0},
        {"reason": null, "source": "/repo/train.py:1", "trace_count": 1, "compile_count": 1, "cache_hit_count": 1, "compile_s": 2.0},
    ]);
    assert_eq!(function["compilations"], expected);
}

#[test]
fn a_pending_call_counts_once_whether_or_not_it_finishes() {
    let make_pending = |index: u64, start_s: u64| {
        json!({
            "event": "pending", "function": 0, "module": null, "index": index, "source": 1,
            "start_ns": start_s * SECOND_NS, "now_ns": (start_s + 2) * SECOND_NS,
        })
    };
    let events = [
        make_pending(0, 0),
        make_call(0, [0, 0, 0, 3]),
        make_pending(1, 4),
        make_pending(1, 4),
    ];
    let report = import_script(&create_trace(), &[&events], 10);
    let function = &report["functions"][0];
    assert_eq!(
        [&function["call_count"], &function["unfinished_call_count"]],
        [2, 1]
    );
    assert_eq!(get_parts(&report["wall_time"]), [0.0, 9.0, 0.0, 1.0]);
}

#[test]
fn malformed_events_are_ignored_with_a_note() {
    let events = [
        json!({"event": "calls", "rows": [[7, null, 0, null, 0, 0, 0, 0]]}),
        json!("text"),
        json!({"event": "memory", "time_ns": -1}),
        json!({"event": "from-a-later-hook", "field": 1}),
        json!({"event": "intervals", "kind": "transfer", "rows": [[1, u64::MAX, 0]]}),
        make_call(0, [0, 0, 0, 1]),
    ];
    let report = import_script(&create_trace(), &[&events], 2);
    let note =
        "Ignored 3 malformed events from the hook. The first error: function 7 is not defined.";
    assert_eq!(report["notes"], json!([note]));
    assert_eq!(report["call_count"], 1);
    assert_eq!(get_parts(&report["wall_time"]), [0.0, 1.0, 0.0, 1.0]);
}

#[test]
fn recordings_have_the_live_report() {
    let directory = tempfile::tempdir().unwrap();
    let [recorded, saved] = ["recorded", "saved"].map(|name| directory.path().join(name));
    let trace = create_trace();
    trace.record_to(&recorded).unwrap();
    let events = [
        make_call(0, [0, 1, 1, 5]),
        make_call(1, [1, 2, 5, 6]),
        make_call(2, [2, 3, 6, 7]),
        make_call(3, [8, 8, 8, 9]),
        json!({"event": "memory", "time_ns": 1, "bytes": 900}),
        json!({"event": "memory", "time_ns": 2, "bytes": 100}),
        json!({"event": "eager", "rows": [[2, 5], [3, 7], [2, 4]]}),
        json!({"event": "warning", "message": "a warning"}),
    ];
    let report = import_script(&trace, &[&events], 10);
    assert_eq!(
        report["dispatch_queue"],
        json!({"mean_depth": 1.75, "max_depth": 3})
    );
    assert_eq!(report["peak_device_memory_bytes"], 900);
    let expected = json!({"source": "/repo/train.py:2", "operation_count": 9});
    assert_eq!(report["outside_jit"]["by_line"][0], expected);
    trace.finish_recording();
    trace.save(&saved).unwrap();
    for path in [&recorded, &saved] {
        assert_eq!(build_report(&Trace::open(path).unwrap()), report);
    }
    let bytes = std::fs::read(&recorded).unwrap();
    std::fs::write(&recorded, &bytes[..bytes.len() - 1]).unwrap();
    let truncated = build_report(&Trace::open(&recorded).unwrap());
    assert!(
        truncated["notes"][0]
            .as_str()
            .unwrap()
            .contains("truncated")
    );
}

#[test]
fn totals_stay_exact_when_spans_are_evicted() {
    // Two intervals for each call, so the wall time is attributed in several steps.
    const CALL_COUNT: u64 = 200_000;
    let trace = create_trace();
    let mut importer = HookImporter::new(trace.clone(), "python", 0);
    let mut process = start_process(&mut importer);
    for first_index in (0..CALL_COUNT).step_by(1000) {
        let rows = (first_index..first_index + 1000).map(|index| {
            let ns = index * 10_000;
            format!(
                "[0,null,{index},1,{ns},{},{},{}]",
                ns + 3000,
                ns + 2000,
                ns + 7000
            )
        });
        let line = format!(
            r#"{{"event":"calls","rows":[{}]}}"#,
            Vec::from_iter(rows).join(",")
        );
        importer.import_line(&mut process, line.as_bytes());
    }
    importer.finish(2 * SECOND_NS, "exited with status 0".into());
    let report = build_report(&trace);
    assert_eq!(report["call_count"], CALL_COUNT);
    assert_eq!(get_parts(&report["wall_time"]), [0.0, 1.0, 0.0, 1.0]);
    assert!(trace.query_timeline(0..=u64::MAX).len() < 5000);
}

#[test]
fn text_report_fits_the_width_and_is_sanitized() {
    let name = format!("\x1b[2J{}", "long_name".repeat(20));
    let events = [
        json!({"event": "function", "id": 0, "name": name, "source": 0}),
        json!({"event": "warning", "message": "first\n\x1b]0;title\x07"}),
        make_call(0, [0, 0, 0, 3]),
    ];
    let trace = create_trace();
    import_script(&trace, &[&events], 4);
    let text = ScriptReport::from_trace(&trace).render_text(80);
    assert!(
        text.contains("4.00 s: 0% compiling, 75% device, 0% blocked, 25% Python"),
        "{text}"
    );
    assert!(!text.contains(['\x1b', '\x07']), "{text}");
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
}
