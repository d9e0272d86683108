//! Warm-up runs leave no trace, and a program that is long or fails has none.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use thunkscope_engine::arrays::ModuleFiles;
use thunkscope_engine::recorder::{Event, Outcome, Recorder, SpanKind};
use thunkscope_engine::runtime::{CompileOptions, Cpu, Executable};
use thunkscope_engine::thunks::{CustomError, Parts, Program, Thunk};
use thunkscope_engine::{
    Driver, DriverOptions, Infeed, InputFiles, Inputs, Outfeed, WarmupOptions,
};

use crate::queues::make_echo_program;
use crate::support::{MemorySink, load_hlo, make_closure_op};

const LONG_BUDGET: Duration = Duration::from_secs(3600);

fn create_driver(
    mut program: Program,
    infeed: Infeed,
    budget: Option<Duration>,
) -> (Driver, MemorySink) {
    let files = InputFiles {
        inputs: None,
        infeed: &infeed,
        module: &ModuleFiles::default(),
    };
    let inputs = Inputs::gather(&mut program, files, &mut |_| ControlFlow::Continue(())).unwrap();
    let executable = Executable::compile(program, &Cpu, CompileOptions::default()).unwrap();
    let log = MemorySink::default();
    let recorder = Arc::new(Recorder::new(Box::new(log.clone())).unwrap());
    let options = DriverOptions {
        outfeed: Outfeed::Collected,
        ..DriverOptions::default()
    };
    let mut driver = Driver::new(executable, inputs, options, recorder).unwrap();
    if let Some(budget) = budget {
        driver.enable_warmup(WarmupOptions {
            budget,
            create_scratch_sink: Box::new(|| Box::new(Vec::new())),
        });
    }
    (driver, log)
}

/// A program of one thunk, which passes `execute` the number of earlier executions.
fn create_counting_program(
    execute: impl Fn(u64) -> Result<(), CustomError> + Send + Sync + 'static,
) -> (Program, Arc<AtomicU64>) {
    let execution_count = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&execution_count);
    let action = make_closure_op(move |_| execute(counter.fetch_add(1, Ordering::Relaxed)));
    let mut parts = Parts::new("counting");
    parts.entry().push(Thunk::new("count", action, &[], &[]));
    (Program::new(parts).unwrap(), execution_count)
}

fn is_warm(log: &MemorySink) -> bool {
    (log.get_events().iter()).any(|event| matches!(event, Event::WarmedUp { .. }))
}

#[test]
fn warmup_changes_no_count_outfeed_or_result() {
    let donating = "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
        ENTRY e { x = f32[8] parameter(0)  ROOT y = f32[8] add(x, x) }";
    // The second program writes more records than the first run may buffer.
    let programs: [&dyn Fn() -> Program; 3] = [
        &|| make_echo_program(5),
        &|| make_echo_program(10_000),
        &|| load_hlo(donating),
    ];
    for create_program in programs {
        let [cold, warm] = [None, Some(LONG_BUDGET)].map(|budget| {
            let (mut driver, log) = create_driver(create_program(), Infeed::Unspecified, budget);
            let outfeed = driver.run().unwrap().outfeed;
            let results = driver.collect_results().unwrap();
            drop(driver);
            assert_eq!(is_warm(&log), budget.is_some());
            let events = log.get_events();
            let runs = events.iter().filter_map(|event| match event {
                Event::RunFinished { run, state, .. } => {
                    let device = &state.devices[0];
                    Some((*run, device.counters.clone(), device.queues[1].enqueued))
                }
                _ => None,
            });
            let record_count = SpanKind::ALL
                .map(|kind| log.get_spans(kind).len() as u64)
                .iter()
                .sum();
            assert_eq!(
                (events.iter()).rfind(|event| matches!(event, Event::RecordsWritten { .. })),
                Some(&Event::RecordsWritten {
                    count: record_count
                })
            );
            let thunk_span_count = log.get_spans(SpanKind::Thunk).len();
            (Vec::from_iter(runs), thunk_span_count, outfeed, results)
        });
        assert_eq!(warm, cold);
    }
}

#[test]
fn a_program_that_fails_or_outlasts_the_budget_runs_once() {
    for (budget, fails) in [(LONG_BUDGET, true), (Duration::ZERO, false)] {
        let (program, execution_count) = create_counting_program(move |_| match fails {
            true => Err("broken".into()),
            false => Ok(()),
        });
        let (mut driver, log) = create_driver(program, Infeed::Unspecified, Some(budget));
        let outcome = driver.run().unwrap().summary.outcome;
        assert_eq!(outcome != Outcome::Done, fails);
        assert_eq!(execution_count.load(Ordering::Relaxed), 1);
        assert_eq!(log.get_spans(SpanKind::Thunk).len(), 1);
        assert!(!is_warm(&log));
    }
}

#[test]
fn a_program_with_an_external_queue_is_not_warmed_up() {
    let (program, execution_count) = create_counting_program(|_| Ok(()));
    let (mut driver, _) = create_driver(program, Infeed::External, Some(LONG_BUDGET));
    driver.run().unwrap();
    assert_eq!(execution_count.load(Ordering::Relaxed), 1);
}

#[test]
fn a_stop_during_warmup_ends_the_first_repeat() {
    let handle = Arc::new(std::sync::OnceLock::<thunkscope_engine::runtime::Handle>::new());
    let stopper = Arc::clone(&handle);
    let (program, execution_count) = create_counting_program(move |index| {
        if index == 1 {
            stopper.wait().stop();
        }
        Ok(())
    });
    let (mut driver, _) = create_driver(program, Infeed::Unspecified, Some(LONG_BUDGET));
    handle.get_or_init(|| driver.handle());
    let outcome = driver.run().unwrap().summary.outcome;
    assert!(matches!(outcome, Outcome::Stopped { .. }), "{outcome:?}");
    assert_eq!(execution_count.load(Ordering::Relaxed), 2);
}
