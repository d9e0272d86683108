//! Several programs on one runtime, in one trace. This is the only test of its process, since it
//! counts the process's threads.

use std::sync::Arc;

use thunkscope_engine::runtime::Runtime;
use thunkscope_job::{EmbeddedProgram, Job, JobBuilder, JobOptions, LoadProgress, ProgramSource};
use thunkscope_recorder::Outcome;
use thunkscope_traces::{Retention, ScriptSpanKind, Trace, TraceBrowser, Workbench};

const NEGATE: &str = "HloModule negate
ENTRY main { x = f32[4] parameter(0)  ROOT negated = f32[4] negate(x) }";

const COUNT_TO_FIVE: &str = "HloModule count
test { i = s32[] parameter(0)  limit = s32[] constant(5)  ROOT below = pred[] compare(i, limit), direction=LT }
step { i = s32[] parameter(0)  one = s32[] constant(1)  ROOT next = s32[] add(i, one) }
ENTRY main { zero = s32[] constant(0)  ROOT loop = s32[] while(zero), condition=test, body=step }";

fn load_job(hlo: &str, runtime: &Arc<Runtime>, trace: &Trace) -> Job {
    let source = ProgramSource::Embedded(EmbeddedProgram {
        name: "test program".into(),
        hlo: hlo.into(),
        buffer_assignment: None,
        source_files: Default::default(),
    });
    let options = JobOptions {
        open_loops: true,
        ..JobOptions::default()
    };
    JobBuilder::load(&source, options, &LoadProgress::default(), runtime, trace)
        .unwrap()
        .build()
}

fn count_threads_named(prefixes: &[&str]) -> usize {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let names =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names
        .filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .count()
}

#[test]
fn two_programs_run_in_turn_on_one_runtime_and_are_read_back_from_one_recording() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("script.tsr");
    let (runtime, trace) = (Runtime::new(2).unwrap(), Trace::new(Retention::VIEWING));
    let recording = trace.record_to(&path).unwrap();
    let mut jobs = [NEGATE, COUNT_TO_FIVE].map(|hlo| load_job(hlo, &runtime, &trace));
    for job_index in [0, 1, 0, 1, 0] {
        assert_eq!(jobs[job_index].run().unwrap(), Outcome::Done);
    }
    assert!(count_threads_named(&["worker", "monitor", "collector"]) <= 3);
    drop(jobs);
    trace.finish_recording();
    assert!(recording.error().is_none());

    let opened = Trace::open(&path).unwrap();
    let stores = opened.get_stores();
    assert_eq!(stores.len(), 2);
    for ((store, live), (thunk_name, count)) in stores
        .iter()
        .zip(trace.get_stores())
        .zip([("negated", 3), ("next", 10)])
    {
        let (snapshot, thunks) = (store.snapshot(), &store.program().thunks);
        let thunk = thunks.position(|thunk| thunk.name == thunk_name).unwrap();
        assert_eq!(snapshot.totals(), live.snapshot().totals());
        assert_eq!(snapshot.totals().thunks[thunk].time.count, count);
        assert_eq!(
            (
                snapshot.totals().invalid_span_count,
                snapshot.totals().lost_spans
            ),
            (0, 0)
        );
        assert_eq!(store.setup().timebase, trace.timebase());
    }

    let timeline = opened.query_timeline(0..=u64::MAX);
    let entries: Vec<_> = (timeline.iter())
        .map(|span| (span.key.kind, span.key.name.as_str(), span.index))
        .collect();
    use ScriptSpanKind::{Call, Compilation};
    let expected = [
        (Compilation, "negate", 0),
        (Compilation, "count", 0),
        (Call, "negate", 0),
        (Call, "count", 0),
        (Call, "negate", 1),
        (Call, "count", 1),
        (Call, "negate", 2),
    ];
    assert_eq!(entries, expected);
    assert!(timeline.is_sorted_by(|a, b| a.end_ticks <= b.start_ticks));

    let browser = TraceBrowser::open(&path).unwrap();
    for (module, expected_name) in browser.list_modules().iter().zip(["negate", "count"]) {
        browser.select_module(&module.name).unwrap();
        assert_eq!(
            browser.get_session().unwrap().store.program().name,
            expected_name
        );
    }
}
