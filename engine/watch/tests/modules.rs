//! The module inspector on dumps and profiles, checked on the live trace and on its recording.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use thunkscope_engine::arrays::write_npz;
use thunkscope_engine::hlo::{ElementType, Literal};
use thunkscope_traces::analysis::script::{ModuleSummary, summarize_modules};
use thunkscope_traces::analysis::{FindingKind, TimeSource};
use thunkscope_traces::import::hook::RetentionReason;
use thunkscope_traces::report::RunReport;
use thunkscope_traces::{Retention, Snapshot, TimeOrigin, Trace};
use thunkscope_watch::modules::{ModuleInspector, ModuleKey};

/// Halves `start` if it is even, and otherwise subtracts 1, until it is 1. From 0 it never ends.
const HALVE: &str = r#"HloModule jit_halve
even { x = s32[] parameter(0)  two = s32[] constant(2)  ROOT half = s32[] divide(x, two) }
odd { x = s32[] parameter(0)  one = s32[] constant(1)  ROOT less = s32[] subtract(x, one) }
test { x = s32[] parameter(0)  one = s32[] constant(1)  ROOT go = pred[] compare(x, one), direction=NE }
step {
  x = s32[] parameter(0)  two = s32[] constant(2)  parity = s32[] remainder(x, two)
  ROOT next = s32[] conditional(parity, x, x), branch_computations={even, odd}, metadata={source_file="/src/halve.py" source_line=4}
}
ENTRY main {
  start = s32[] parameter(0)
  ROOT loop = s32[] while(start), condition=test, body=step, metadata={source_file="/src/halve.py" source_line=7}
}"#;

/// Counts from 0 to its argument.
const COUNT: &str = "HloModule jit_count
test {
  c = (s32[], s32[]) parameter(0)  i = s32[] get-tuple-element(c), index=0  n = s32[] get-tuple-element(c), index=1
  ROOT go = pred[] compare(i, n), direction=LT
}
step {
  c = (s32[], s32[]) parameter(0)  i = s32[] get-tuple-element(c), index=0  n = s32[] get-tuple-element(c), index=1
  one = s32[] constant(1)  j = s32[] add(i, one)  ROOT t = (s32[], s32[]) tuple(j, n)
}
ENTRY main {
  n = s32[] parameter(0)  zero = s32[] constant(0)  t = (s32[], s32[]) tuple(zero, n)
  ROOT loop = (s32[], s32[]) while(t), condition=test, body=step
}";

const TIMEOUT: Duration = Duration::from_secs(600);

struct Script {
    directory: TempDir,
    trace: Trace,
    inspector: ModuleInspector,
}

fn create_key(module: u32) -> ModuleKey {
    ModuleKey { process: 1, module }
}

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/fixtures")
        .join(name)
}

fn create_negation(line: u32) -> String {
    format!(
        r#"HloModule jit_negate
ENTRY main {{ x = f32[4] parameter(0)  ROOT y = f32[4] negate(x), metadata={{source_file="/src/a.py" source_line={line}}} }}"#
    )
}

impl Script {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let trace = Trace::new(Retention::VIEWING);
        trace
            .record_to(&directory.path().join("script.tsr"))
            .unwrap();
        Self {
            inspector: ModuleInspector::start(trace.clone()).unwrap(),
            directory,
            trace,
        }
    }

    fn to_ticks(&self, seconds: f64) -> u64 {
        (seconds * 1e9 / self.trace.timebase().ns_per_tick) as u64
    }

    fn add_module(&self, module: u32, name: &str, hlo: &str) {
        let file_name = format!("module_{module:04}.jit_{name}.cpu_after_optimizations.txt");
        let path = self.directory.path().join(file_name);
        fs::write(&path, hlo).unwrap();
        self.inspector
            .add_module(create_key(module), name.into(), path);
    }

    /// Adds a fixture's module under XLA's id `module`.
    fn add_fixture(&self, module: u32, name: &str) {
        let fixture = get_fixture_path(&format!("{name}-jax0.12"));
        let get_path = |directory: &Path, id: u32, suffix: &str| {
            directory.join(format!(
                "module_{id:04}.jit_{name}.cpu_after_optimizations{suffix}"
            ))
        };
        for suffix in [".txt", "-buffer-assignment.txt"] {
            fs::copy(
                get_path(&fixture, 0, suffix),
                get_path(self.directory.path(), module, suffix),
            )
            .unwrap();
        }
        let path = get_path(self.directory.path(), module, ".txt");
        self.inspector
            .add_module(create_key(module), name.into(), path);
    }

    fn add_calls(&self, module: u32, count: usize, seconds: f64) {
        (0..count).for_each(|_| {
            self.inspector
                .add_call(create_key(module), self.to_ticks(seconds))
        });
    }

    fn retain_call(&self, hlo: &str, index: u64, reason: RetentionReason, argument: Option<i32>) {
        let directory = self.directory.path().join(format!("call-{index}"));
        fs::create_dir_all(&directory).unwrap();
        fs::write(
            directory.join("module_0001.jit_f.cpu_after_optimizations.txt"),
            hlo,
        )
        .unwrap();
        if let Some(argument) = argument {
            let file = fs::File::create(directory.join("module_0001.jit_f.inputs.npz")).unwrap();
            let literal = Literal::from_slice(ElementType::S32, &[], &[argument]);
            write_npz(file, [("arg0".to_owned(), &literal)]).unwrap();
        }
        self.inspector
            .add_retained_call(create_key(1), index, reason, directory);
    }

    fn set_pending_call(&self, index: u64, seconds: f64) {
        self.inspector
            .set_pending_call(create_key(1), index, 0..self.to_ticks(seconds));
    }

    /// Returns the recording and its summary, which must equal that of the live trace.
    fn finish(self) -> (Trace, ModuleSummary) {
        self.inspector.finish(TIMEOUT);
        self.trace.finish_recording();
        let recorded = Trace::open(&self.directory.path().join("script.tsr")).unwrap();
        assert!(!recorded.is_damaged());
        let summary = summarize_modules(&recorded);
        assert_eq!(summary, summarize_modules(&self.trace));
        (recorded, summary)
    }
}

fn list_snapshots(trace: &Trace, origin: TimeOrigin) -> Vec<Snapshot> {
    let stores = trace.get_stores().into_iter();
    (stores.filter(|store| store.time_origin() == origin))
        .map(|store| store.snapshot())
        .collect()
}

fn list_notes(trace: &Trace) -> Vec<String> {
    let totals = trace.get_script_totals().into_iter();
    totals.filter_map(|(key, _)| key.detail.clone()).collect()
}

#[test]
fn profile_windows_accumulate_as_times_and_spans() {
    let script = Script::start();
    script.add_fixture(0, "gated_rnn");
    script.add_calls(0, 10, 1e-3);
    let origin_ticks = script.trace.timebase().origin_ticks;
    let window_paths = [1, 2].map(|seconds| {
        let path = script.directory.path().join(format!("{seconds}.xplane.pb"));
        fs::copy(
            get_fixture_path("gated_rnn-jax0.12/profile.xplane.pb"),
            &path,
        )
        .unwrap();
        let start_ticks = origin_ticks + script.to_ticks(seconds.into());
        script
            .inspector
            .add_profile(1, path.clone(), start_ticks..start_ticks, None);
        path
    });
    script.inspector.finish(TIMEOUT);
    assert!(!window_paths.iter().any(|path| path.exists()));
    let summary = summarize_modules(&script.trace);
    assert!(!summary.lines.is_empty());
    assert!((summary.lines.iter()).all(|line| line.time_source == TimeSource::XlaProfile));

    let [snapshot] = &list_snapshots(&script.trace, TimeOrigin::XlaProfile)[..] else {
        panic!("expected one store of XLA's spans");
    };
    let totals = snapshot.totals();
    let run_count = totals.runs.finished;
    assert!(run_count >= 2 && run_count % 2 == 0);
    assert_eq!((totals.invalid_span_count, totals.lost_spans), (0, 0));
    let get_totals = |name: &str| {
        &totals.thunks[snapshot
            .program()
            .thunks
            .position(|it| it.name == name)
            .unwrap()]
    };
    assert_eq!(get_totals("add_tanh_fusion").time.count, 40 * run_count);
    assert_eq!(
        snapshot.xla_profile().unwrap().thunks["add_tanh_fusion"].count,
        40 * run_count
    );
    assert_eq!(
        get_totals("while.6").loop_totals.as_ref().unwrap().trips,
        40 * run_count
    );
    let mut branch_counts = get_totals("cond.1.clone")
        .conditional
        .as_ref()
        .unwrap()
        .counts
        .clone();
    branch_counts.sort_unstable();
    assert_eq!(branch_counts, [19 * run_count, 21 * run_count]);
    let runs = &totals.runs.retained;
    let offset_ticks = runs[runs.len() / 2].start_ticks - runs[0].start_ticks;
    assert!((script.trace.timebase().duration_ns(offset_ticks) - 1e9).abs() < 1e3);
    let report = RunReport::from_snapshot(snapshot).render_text(200);
    assert!(report.contains("as XLA's profiler measured it"), "{report}");
    assert!(
        !report.contains(" here") && !report.contains("cold start"),
        "{report}"
    );
}

#[test]
fn lines_are_weighted_by_the_device_time_of_all_calls() {
    let script = Script::start();
    script.add_module(1, "negate", &create_negation(10));
    script.add_module(2, "negate", &create_negation(20));
    script.add_calls(1, 1, 0.1);
    script.add_calls(2, 30, 0.01);
    let (_, summary) = script.finish();
    let lines: Vec<_> = (summary.lines.iter())
        .map(|line| {
            (
                line.source.as_str(),
                (line.share * 100.0).round(),
                line.time_source,
            )
        })
        .collect();
    let expected = [
        ("/src/a.py:20", 75.0, TimeSource::Prediction),
        ("/src/a.py:10", 25.0, TimeSource::Prediction),
    ];
    assert_eq!(lines, expected);
    assert!(summary.notes[0].contains("by the cost model"));
}

#[test]
fn few_of_2000_modules_are_loaded_and_the_heaviest_is_among_them() {
    let script = Script::start();
    for module in 1..=2000 {
        script.add_module(module, "negate", &create_negation(module));
        script.add_calls(module, 1, if module == 1900 { 1.0 } else { 1e-4 });
    }
    let (trace, summary) = script.finish();
    assert!(trace.get_stores().len() <= 100);
    assert_eq!(summary.lines[0].source, "/src/a.py:1900");
    assert!((summary.lines[0].share - 1.0 / 1.1999).abs() < 1e-3);
    assert!(summary.notes.iter().any(|note| note.contains("not loaded")));
}

#[test]
fn replays_accumulate_counts_and_never_use_missing_arguments() {
    let script = Script::start();
    script.add_module(1, "halve", HALVE);
    script.add_calls(1, 3, 1e-6);
    // 8 4 2 1 has three even steps; 7 6 3 2 1 has two of each.
    script.retain_call(HALVE, 0, RetentionReason::Sample, Some(8));
    script.retain_call(HALVE, 1, RetentionReason::Sample, Some(7));
    script.inspector.add_retained_call(
        create_key(1),
        1,
        RetentionReason::Slowest,
        script.directory.path().join("call-1"),
    );
    script.retain_call(HALVE, 2, RetentionReason::Sample, None);
    let (trace, summary) = script.finish();
    assert_eq!(summary.sampled_call_count, 2);
    assert_eq!(summary.branches[0].counts, [5, 2]);
    assert_eq!(summary.findings, []);
    let snapshot = &list_snapshots(&trace, TimeOrigin::Engine)[0];
    let totals = snapshot.totals();
    assert_eq!(
        Vec::from_iter(totals.runs.retained.iter().map(|run| run.run)),
        [0, 1]
    );
    assert_eq!(totals.lost_spans, 0);
    let conditional = totals.thunks.iter().find_map(|it| it.conditional.as_ref());
    assert_eq!(conditional.unwrap().counts, [5, 2]);
    let expected = "A call of halve was not replayed: the call's arguments were not saved";
    assert_eq!(list_notes(&trace), [expected]);
}

/// Returns the findings for a pending call of `hlo` after 20 calls of `finished_call_s` each.
fn find_pending_call_findings(
    hlo: &str,
    finished_call_s: f64,
    argument: Option<i32>,
) -> ModuleSummary {
    let script = Script::start();
    script.add_module(1, "halve", hlo);
    script.add_calls(1, 20, finished_call_s);
    script.set_pending_call(20, 12.0);
    if argument.is_some() {
        script.retain_call(hlo, 20, RetentionReason::Stuck, argument);
    }
    script.finish().1
}

#[test]
fn stuck_call_is_located_by_its_replay_or_by_the_structure() {
    for (argument, evidence) in [(Some(0), "replay"), (None, "Nothing else")] {
        let summary = find_pending_call_findings(HALVE, 1e-4, argument);
        let [finding] = &summary.findings[..] else {
            panic!("{summary:?}");
        };
        assert_eq!(finding.kind, FindingKind::Hang);
        assert_eq!(finding.source.as_deref(), Some("/src/halve.py:7"));
        let message = &finding.message;
        assert!(
            message.contains("halve was stuck in call 20") && message.contains(evidence),
            "{message}"
        );
        assert_eq!(summary.sampled_call_count, 0);
    }
}

#[test]
fn long_calls_are_not_hangs() {
    let cases = [
        ("its replay completes", HALVE, 1e-4, Some(8)),
        ("other calls are long too", HALVE, 5.0, None),
        ("its loop is counted", COUNT, 1e-4, None),
        ("it has no loop", &create_negation(1), 1e-4, None),
    ];
    for (reason, hlo, finished_call_s, argument) in cases {
        let summary = find_pending_call_findings(hlo, finished_call_s, argument);
        assert_eq!(summary.findings, [], "{reason}");
    }
}

#[test]
fn call_queued_behind_a_long_call_is_not_a_hang() {
    let script = Script::start();
    script.add_module(1, "count", COUNT);
    script.add_module(2, "halve", HALVE);
    script.set_pending_call(0, 60.0);
    script
        .inspector
        .set_pending_call(create_key(2), 0, 1..script.to_ticks(60.0));
    assert_eq!(script.finish().1.findings, []);
}

#[test]
fn call_that_finishes_is_not_a_hang() {
    let script = Script::start();
    script.add_module(1, "halve", HALVE);
    script.set_pending_call(0, 60.0);
    script.add_calls(1, 1, 61.0);
    assert_eq!(script.finish().1.findings, []);
}

#[test]
fn unreadable_dump_and_profile_become_notes() {
    let script = Script::start();
    script.add_module(1, "broken", "HloModule broken ENTRY {");
    script.add_calls(1, 1, 1.0);
    let path = script.directory.path().join("window.xplane.pb");
    fs::write(&path, [0xff; 16]).unwrap();
    script.inspector.add_profile(1, path, 0..1, None);
    script.inspector.finish(TIMEOUT);
    let mut notes = list_notes(&script.trace);
    notes.sort();
    assert!(
        notes[0].starts_with("Cannot load a module of broken: "),
        "{notes:?}"
    );
    assert!(notes[1].contains("unreadable"), "{notes:?}");
}
