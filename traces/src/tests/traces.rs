//! Traces of several programs: their recordings, their script spans and their memory budget.

use std::path::Path;
use std::sync::Arc;

use thunkscope_report::format_notices;
use thunkscope_store::recording_testing::read_chunks;
use thunkscope_store::synthetic;
use thunkscope_store::synthetic::TightLoop;

use super::MessageLog;
use crate::{Retention, ScriptSpan, ScriptSpanKey, ScriptSpanKind, Store, TimeOrigin, Trace};

fn create_trace(budget_bytes: usize) -> Trace {
    Trace::with_budget(
        synthetic::make_setup().timebase,
        Retention::VIEWING,
        budget_bytes,
    )
}

fn add_program(trace: &Trace, name: &str, origin: TimeOrigin) -> Store {
    let mut program = synthetic::make_program();
    program.name = name.into();
    let mut setup = synthetic::make_setup();
    setup.open_loops = name.starts_with("tight");
    trace.add_program(Arc::new(program), setup, None, origin)
}

/// A span of 7 ns on the host, one every 10 ns.
fn create_host_span(index: u64) -> ScriptSpan {
    let start_ticks = synthetic::make_setup().timebase.origin_ticks + 10 * index;
    ScriptSpan {
        key: Arc::new(ScriptSpanKey {
            source: Some("train.py:12".into()),
            ..ScriptSpanKey::new(ScriptSpanKind::HostInterval, TimeOrigin::Hook, "load_batch")
        }),
        start_ticks,
        end_ticks: start_ticks + 7,
        index,
    }
}

fn record_two_programs(path: &Path) -> Trace {
    let trace = create_trace(Trace::DEFAULT_BUDGET_BYTES);
    let handle = trace.record_to(path).unwrap();
    let programs = [
        ("train", TimeOrigin::Engine, 30),
        ("evaluate", TimeOrigin::XlaProfile, 60),
    ];
    for (index, (name, origin, iteration_count)) in (0..).zip(programs) {
        let store = add_program(&trace, name, origin);
        MessageLog::from_simulation(iteration_count).replay(&mut *trace.create_sink(&store));
        trace.add_span(create_host_span(index));
    }
    trace.finish_recording();
    assert!(handle.error().is_none());
    trace
}

fn assert_same_contents(actual: &Trace, expected: &Trace) {
    let describe_stores = |trace: &Trace| -> Vec<_> {
        let stores = trace.get_stores().into_iter();
        stores
            .map(|store| {
                (
                    store.program().clone(),
                    store.time_origin(),
                    store.snapshot().totals().clone(),
                )
            })
            .collect()
    };
    assert_eq!(describe_stores(actual), describe_stores(expected));
    assert_eq!(actual.timebase(), expected.timebase());
    assert_eq!(actual.get_script_totals(), expected.get_script_totals());
    assert_eq!(
        actual.query_timeline(0..=u64::MAX),
        expected.query_timeline(0..=u64::MAX)
    );
}

#[test]
fn recorded_and_saved_traces_hold_every_program_and_script_span() {
    let directory = tempfile::tempdir().unwrap();
    let (recorded, saved) = (
        directory.path().join("a.tsr"),
        directory.path().join("b.tsr"),
    );
    let trace = record_two_programs(&recorded);
    trace.save(&saved).unwrap();
    assert_eq!(trace.query_timeline(0..=u64::MAX).len(), 6);
    for path in [recorded, saved] {
        assert_same_contents(&Trace::open(&path).unwrap(), &trace);
        let busiest = Store::open(&path).unwrap();
        assert_eq!(busiest.program().name, "evaluate");
        assert_eq!(
            format_notices(&busiest.snapshot()),
            ["This is one of 2 programs in the recording."]
        );
    }
}

#[test]
fn a_truncated_trace_holds_each_program_up_to_the_cut() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.tsr");
    let trace = record_two_programs(&path);
    let last_spans = read_chunks(&path)
        .into_iter()
        .rfind(|part| part.span_count > 0)
        .unwrap();
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..last_spans.file_range.end]).unwrap();
    let count_spans = |trace: &Trace| -> Vec<u64> {
        let stores = trace.get_stores().into_iter();
        stores
            .map(|store| store.snapshot().totals().spans)
            .collect()
    };
    assert_eq!(
        count_spans(&Trace::open(&path).unwrap()),
        count_spans(&trace)
    );
}

#[test]
fn script_totals_stay_exact_when_single_spans_are_evicted() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.tsr");
    let trace = create_trace(64 << 10);
    (0..10_000).for_each(|index| trace.add_span(create_host_span(index)));
    let retained = trace.query_timeline(0..=u64::MAX);
    assert!(size_of_val(&retained[..]) <= 8 << 10);
    assert_eq!(
        (retained[0].index, retained.last().unwrap().index),
        (0, 9_999)
    );
    let (_, total) = trace.get_script_totals()[0];
    assert_eq!((total.count, total.ns), (10_000, 70_000.0));
    trace.save(&path).unwrap();
    assert_same_contents(&Trace::open(&path).unwrap(), &trace);
}

#[test]
fn programs_share_one_memory_budget_and_keep_exact_totals() {
    const BUDGET_BYTES: usize = 6 << 20;
    let trace = create_trace(BUDGET_BYTES);
    let small = add_program(&trace, "small", TimeOrigin::Engine);
    MessageLog::from_simulation(10).replay(&mut *trace.create_sink(&small));
    for seed in 0..8 {
        let store = add_program(&trace, &format!("tight {seed}"), TimeOrigin::Engine);
        let mut sink = trace.create_sink(&store);
        let mut run = TightLoop::start(seed, &mut *sink);
        let mut span_count = 0;
        for _ in 0..10 {
            span_count += run.prepare_batch(20_000).len() as u64;
            run.send_batch(&mut *sink);
            assert!(trace.get_retained_bytes() <= BUDGET_BYTES);
        }
        assert_eq!(store.snapshot().totals().spans, span_count);
    }
    let count_retained = |store: &Store| store.snapshot().get_span_counts().kept;
    let retained_count: u64 = trace.get_stores().iter().map(count_retained).sum();
    assert!(32 * retained_count <= BUDGET_BYTES as u64);
    assert_eq!(count_retained(&small), small.snapshot().totals().spans);
}
