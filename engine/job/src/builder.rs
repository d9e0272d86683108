//! Loads and compiles a job's program, and connects its sinks.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use thunkscope_engine::arrays::ModuleFiles;
use thunkscope_engine::runtime::{
    CompileOptions, Executable, RunOptions, Runtime, Stopwatch, StreamPool,
};
use thunkscope_engine::thunks::Program;
use thunkscope_engine::{
    Driver, DriverOptions, InputFiles, Inputs, RateLimiter, WarmupOptions, default_queue_capacity,
};
use thunkscope_recorder::{Recorder, RunSetup, Sink, clock};
use thunkscope_traces::import::read_profile;
use thunkscope_traces::{ScriptSpan, ScriptSpanKey, ScriptSpanKind, Store, TimeOrigin, Trace};

use crate::source::describe_edited_sources;
use crate::{Error, Job, JobOptions, JobOutput, LoadProgress, ProgramSource, Recording};

/// A job that is ready to run, and still accepts sinks.
pub struct JobBuilder {
    job: Job,
    recorder: Arc<Recorder>,
    trace: Trace,
    compilation: ScriptSpan,
    sinks: Vec<Box<dyn Sink>>,
    source_warning: Option<String>,
}

impl JobBuilder {
    /// Reads the program and its inputs, compiles it for `runtime` and adds it to `trace`. It writes no file.
    pub fn load(
        source: &ProgramSource,
        options: JobOptions,
        progress: &LoadProgress,
        runtime: &Arc<Runtime>,
        trace: &Trace,
    ) -> Result<Self, Error> {
        let backend = options.device.open_backend()?;
        let start_time = Instant::now();
        let mut program = source.load_program(options.no_reuse)?;
        if options.include_hlo_text {
            program.attach_hlo_text();
        }
        let module = match source {
            ProgramSource::Module(module) => module,
            ProgramSource::Embedded(_) => &ModuleFiles::default(),
        };
        let mut load_duration = start_time.elapsed();
        let inputs = gather_inputs(&mut program, module, &options, progress)?;
        // Reading the user's arrays is left out, so that `load_s` compares with XLA's compile time.
        if inputs.origin.is_synthetic {
            load_duration = start_time.elapsed();
        }
        let profile = (options.xla_profile.as_deref().or(module.profile.as_deref()))
            .map(|path| read_profile(path, program.info()).map(Arc::new))
            .transpose()
            .map_err(|error| Error::Profile(error.into()))?;

        let thread_count = runtime.worker_count();
        let compile_options = CompileOptions {
            threads: thread_count,
            traced: options.traced,
            open_loops: options.open_loops,
        };
        let (compile_start_time, compile_start_ticks) = (Instant::now(), clock::now());
        let executable = Executable::compile(program, &*backend, compile_options)?;
        let compile_end_ticks = clock::now();
        load_duration += compile_start_time.elapsed();

        let info = Arc::clone(executable.program().info());
        let origin = inputs.origin.clone();
        let queue_capacity =
            (options.queue_capacity).map_or_else(|| default_queue_capacity(&info), u32::from);
        let max_streams = options.max_streams.map(u32::from);
        let seeded_inputs_timeout = options
            .seeded_inputs_timeout
            .filter(|_| origin.is_synthetic);
        let driver_options = DriverOptions {
            runtime: Some(Arc::clone(runtime)),
            run: RunOptions {
                borrower: Some(StreamPool::new(max_streams.map(|count| count as usize))),
                queue_capacity: Some(queue_capacity as usize),
                timeout: options.timeout.or(seeded_inputs_timeout),
            },
            rate_limiter: RateLimiter::with_bursts(options.infeed_rate, options.max_burst_len),
            outfeed: options.outfeed.to_mode(),
            error_formatter: options.error_formatter,
        };
        let recorder = runtime.create_recorder(Box::new(Vec::new()))?;
        let mut driver = Driver::new(executable, inputs, driver_options, Arc::clone(&recorder))?;

        let setup = RunSetup {
            timebase: trace.timebase(),
            device: backend.name(),
            device_timed: backend.capabilities().has_device_clock,
            workers: thread_count as u32,
            inputs: origin,
            open_loops: options.open_loops,
            traced: options.traced,
            queue_capacity: Some(queue_capacity),
            max_streams,
            load_s: load_duration.as_secs_f64(),
        };
        let retention = trace.retention();
        let store = trace.add_program(
            Arc::clone(&info),
            setup.clone(),
            profile,
            TimeOrigin::Engine,
        );
        if let Some(budget) = options.warmup_budget {
            driver.enable_warmup(WarmupOptions {
                budget,
                create_scratch_sink: Box::new(move || {
                    Box::new(Store::new(info, setup, None, retention).sink())
                }),
            });
        }
        Ok(Self {
            recorder,
            trace: trace.clone(),
            compilation: ScriptSpan {
                key: Arc::new(ScriptSpanKey {
                    program: Some(store.program_id()),
                    ..ScriptSpanKey::new(
                        ScriptSpanKind::Compilation,
                        TimeOrigin::Engine,
                        &store.program().name,
                    )
                }),
                start_ticks: compile_start_ticks,
                end_ticks: compile_end_ticks,
                index: 0,
            },
            sinks: Vec::new(),
            source_warning: describe_edited_sources(module, store.program()),
            job: Job {
                driver,
                output: JobOutput {
                    store,
                    recording: None,
                },
                options,
            },
        })
    }

    pub fn store(&self) -> &Store {
        self.job.store()
    }

    /// Replaces the file at `path` with a recording of every span of the trace, which must have had
    /// no job built yet. The file is complete once the trace and its jobs are dropped.
    pub fn record_to(&mut self, path: &Path) -> Result<(), Error> {
        let path = path.to_owned();
        match self.trace.record_to(&path) {
            Ok(handle) => {
                self.job.output.recording = Some(Recording { path, handle });
                Ok(())
            }
            Err(source) => Err(Error::Write { path, source }),
        }
    }

    /// Adds a sink, such as an exporter, which receives each message after the store has.
    pub fn add_sink(&mut self, sink: Box<dyn Sink>) {
        self.sinks.push(sink);
    }

    pub fn build(mut self) -> Job {
        self.trace.add_span(self.compilation);
        // The store's sink comes first, since the others may read the store.
        self.sinks
            .insert(0, self.trace.create_sink(self.job.store()));
        self.recorder.set_sink(Box::new(self.sinks));
        if let Some(warning) = self.source_warning {
            self.job.add_note(warning);
        }
        self.job
    }
}

fn gather_inputs(
    program: &mut Program,
    module: &ModuleFiles,
    options: &JobOptions,
    progress: &LoadProgress,
) -> Result<Inputs, Error> {
    let files = InputFiles {
        inputs: options.inputs.as_deref(),
        infeed: &options.infeed,
        module,
    };
    let (mut stopwatch, mut exceeded_timeout) = (Stopwatch::start(), None);
    let inputs = Inputs::gather(program, files, &mut |seeded_bytes| {
        progress.set_seeded_bytes(seeded_bytes);
        exceeded_timeout = (options.timeout).filter(|&timeout| stopwatch.read_elapsed() > timeout);
        match exceeded_timeout.is_some() || progress.is_cancelled() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    match exceeded_timeout {
        Some(timeout) => Err(Error::SeedingTimedOut(timeout)),
        None => Ok(inputs?),
    }
}
