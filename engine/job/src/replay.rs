//! Runs recorded calls of one module, each on its own arguments and callback results.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use thunkscope_engine::arrays::ModuleFiles;
use thunkscope_engine::runtime::{
    Backend, CompileOptions, Cpu, Executable, Handle, RunOptions, Runtime, StreamPool,
};
use thunkscope_engine::thunks::Program;
use thunkscope_engine::{
    Driver, DriverOptions, Infeed, InputFiles, Inputs, default_queue_capacity,
};
use thunkscope_model::ProgramInfo;
use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::{InputOrigin, Outcome, RunSetup, Sink};

use crate::Error;

/// A module that is compiled for one CPU worker. It holds no device memory between replays.
pub struct Replayer {
    executable: Arc<Executable>,
    /// A copy of the executable's program, since reading inputs needs mutable access to one.
    program: Program,
    load_s: f64,
}

/// One call that is ready to run.
pub struct Replay {
    driver: Driver,
}

pub struct ReplayResult {
    pub outcome: Outcome,
    /// The program's counters for this call, summed over the devices.
    pub counters: Vec<u64>,
}

impl Replayer {
    pub fn compile(program: Program) -> Result<Self, Error> {
        let start_time = Instant::now();
        let copy = Program::new(program.to_parts()).map_err(thunkscope_engine::Error::from)?;
        let options = CompileOptions {
            threads: 1,
            ..CompileOptions::default()
        };
        Ok(Self {
            executable: Executable::compile(program, &Cpu, options)?,
            program: copy,
            load_s: start_time.elapsed().as_secs_f64(),
        })
    }

    pub fn get_program_info(&self) -> &Arc<ProgramInfo> {
        self.executable.program().info()
    }

    /// The setup of a store that receives the replays.
    pub fn create_setup(&self, timebase: Timebase) -> RunSetup {
        RunSetup {
            timebase,
            device: Cpu.name(),
            device_timed: false,
            workers: 1,
            inputs: InputOrigin {
                label: "sampled calls of the script".into(),
                is_synthetic: false,
            },
            open_loops: false,
            traced: true,
            queue_capacity: Some(default_queue_capacity(self.get_program_info())),
            max_streams: None,
            load_s: self.load_s,
        }
    }

    /// Reads the call in `files`. It fails if any input is missing: nothing is ever synthesized.
    /// `sink` receives [`thunkscope_recorder::Event::Closed`] when the replay is dropped.
    pub fn load_call(
        &mut self,
        files: &ModuleFiles,
        runtime: &Arc<Runtime>,
        timeout: Duration,
        sink: Box<dyn Sink>,
    ) -> Result<Replay, Error> {
        let has_parameters = self
            .program
            .filter_arrays(self.program.parameters())
            .next()
            .is_some();
        if has_parameters && files.inputs.is_none() {
            return Err(Error::MissingArguments);
        }
        let input_files = InputFiles {
            inputs: None,
            infeed: &Infeed::Unspecified,
            module: files,
        };
        let mut inputs = Inputs::gather(&mut self.program, input_files, &mut |_| {
            ControlFlow::Break(())
        })?;
        if inputs.origin.is_synthetic {
            return Err(Error::MissingArguments);
        }
        inputs.disable_comparison();
        let options = DriverOptions {
            runtime: Some(Arc::clone(runtime)),
            run: RunOptions {
                borrower: Some(StreamPool::new(None)),
                queue_capacity: Some(default_queue_capacity(self.get_program_info()) as usize),
                timeout: Some(timeout),
            },
            ..DriverOptions::default()
        };
        let recorder = runtime.create_recorder(sink)?;
        let driver = Driver::new(Arc::clone(&self.executable), inputs, options, recorder)?;
        Ok(Replay { driver })
    }
}

impl Replay {
    /// Returns a handle for stopping the replay from another thread.
    pub fn get_handle(&self) -> Handle {
        self.driver.handle()
    }

    pub fn run(mut self) -> Result<ReplayResult, Error> {
        let outcome = self.driver.run()?.summary.outcome;
        let handle = self.get_handle();
        let mut counters = vec![0; handle.executable().program().info().counters as usize];
        for device in handle.get_live_state().devices {
            (counters.iter_mut().zip(device.counters)).for_each(|(sum, count)| *sum += count);
        }
        Ok(ReplayResult { outcome, counters })
    }
}
