use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use thunkscope_engine::hlo::{ArrayShape, ElementType, Literal};
use thunkscope_engine::recorder::{
    Event, LaneId, Outcome, Record, Recorder, Sink, SpanKind, ThunkId,
};
use thunkscope_engine::runtime::{CompileOptions, Cpu, Executable, RunOptions, Session};
use thunkscope_engine::thunks::{
    Action, Custom, CustomCall, CustomError, CustomThunk, Program, Registry,
};

/// Everything that a session has emitted.
#[derive(Clone, Default)]
pub struct MemorySink(Arc<Mutex<(Vec<Record>, Vec<Event>)>>);

impl Sink for MemorySink {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        self.0
            .lock()
            .unwrap()
            .0
            .extend(batch.iter().flat_map(|(_, records)| *records));
    }

    fn event(&mut self, event: &Event) {
        self.0.lock().unwrap().1.push(event.clone());
    }
}

impl MemorySink {
    pub fn get_spans(&self, kind: SpanKind) -> Vec<Record> {
        self.0
            .lock()
            .unwrap()
            .0
            .iter()
            .copied()
            .filter(|record| record.kind() == Some(kind))
            .collect()
    }

    pub fn get_events(&self) -> Vec<Event> {
        self.0.lock().unwrap().1.clone()
    }
}

pub fn start_session(
    program: Program,
    thread_count: usize,
    options: RunOptions,
) -> (Session, MemorySink) {
    start_session_with(
        program,
        CompileOptions {
            threads: thread_count,
            ..CompileOptions::default()
        },
        options,
    )
}

pub fn start_session_with(
    program: Program,
    compile: CompileOptions,
    options: RunOptions,
) -> (Session, MemorySink) {
    let log = MemorySink::default();
    let recorder = Arc::new(Recorder::new(Box::new(log.clone())).unwrap());
    let executable = Executable::compile(program, &Cpu, compile).unwrap();
    (
        Session::new(executable, options, Some(recorder)).unwrap(),
        log,
    )
}

pub fn load_hlo(text: &str) -> Program {
    thunkscope_engine::load_text(text, None, &Registry::default()).unwrap()
}

pub fn find_thunk_id(program: &Program, name: &str) -> ThunkId {
    ThunkId::new(
        program
            .thunks()
            .iter()
            .position(|thunk| thunk.name == name)
            .unwrap(),
    )
}

pub fn make_s32_shape(dims: &[usize]) -> ArrayShape {
    ArrayShape::new(ElementType::S32, dims)
}

pub fn make_s32_literal(dims: &[usize], values: &[i32]) -> Literal {
    Literal::from_slice(ElementType::S32, dims, values)
}

/// The message of a run that did not complete.
pub fn get_error_message(outcome: &Outcome) -> &str {
    match outcome {
        Outcome::Done => panic!("expected an error, but the run completed"),
        Outcome::Failed { message, .. }
        | Outcome::Deadlocked { message, .. }
        | Outcome::TimedOut { message, .. }
        | Outcome::Stopped { message, .. } => message,
    }
}

/// Calls `poll` until it returns `Some`, for at most 60 s.
pub fn wait_until<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start_time = Instant::now();
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(
            start_time.elapsed() < Duration::from_secs(60),
            "the condition was not met within 60 s"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}

struct ClosureThunk<F>(F);

impl<F: Fn(CustomCall) -> Result<(), CustomError> + Send + Sync> CustomThunk for ClosureThunk<F> {
    fn kind(&self) -> &str {
        "closure"
    }

    fn execute(&self, call: CustomCall) -> Result<(), CustomError> {
        self.0(call)
    }
}

pub fn make_closure_op(
    execute: impl Fn(CustomCall) -> Result<(), CustomError> + Send + Sync + 'static,
) -> Action {
    Action::Custom(Custom::new(ClosureThunk(execute)))
}
