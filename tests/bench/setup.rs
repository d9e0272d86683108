//! Creates a session that records to a store, as the command line does.

use std::sync::Arc;

use thunkscope_engine::recorder::{InputOrigin, Recorder, RunSetup, clock};
use thunkscope_engine::runtime::{CompileOptions, Cpu, Executable, RunOptions, Session};
use thunkscope_engine::thunks::Program;
use thunkscope_traces::{Retention, Store};

pub fn start_session(
    program: Program,
    compile: CompileOptions,
    run: RunOptions,
    retention: Retention,
) -> (Session, Store) {
    let setup = RunSetup {
        timebase: clock::Timebase::starting_now(),
        device: "cpu".into(),
        device_timed: false,
        workers: compile.threads as u32,
        inputs: InputOrigin::default(),
        open_loops: compile.open_loops,
        traced: compile.traced,
        queue_capacity: None,
        max_streams: None,
        load_s: 0.0,
    };
    let store = Store::new(Arc::clone(program.info()), setup, None, retention);
    let executable = Executable::compile(program, &Cpu, compile).unwrap();
    let recorder = Arc::new(Recorder::new(Box::new(store.sink())).unwrap());
    (
        Session::new(executable, run, Some(recorder)).unwrap(),
        store,
    )
}
