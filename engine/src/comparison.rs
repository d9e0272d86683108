//! Compares the first completed run's results with XLA's, and reports the outcome.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use thunkscope_arrays::{
    ComparisonInputs, DeviceArrays, Evaluator, ModuleFiles, compare_results, format_comparison,
};
use thunkscope_cpu::Cpu;
use thunkscope_hlo::InstrId;
use thunkscope_model::Platform;
use thunkscope_recorder::{Event, Outcome, Recorder, Sink};
use thunkscope_runtime::{CompileOptions, Executable, RunOptions, Session};
use thunkscope_thunks::Registry;

use crate::{Error, load_text};

/// The total time for the reruns that investigate mismatches.
const RERUN_TIMEOUT: Duration = Duration::from_secs(20);

/// One execution by XLA.
pub(crate) struct ReferenceRun {
    arguments: DeviceArrays,
    /// `None` if XLA's results were not recorded.
    results: Option<DeviceArrays>,
    result_paths: Vec<String>,
}

impl ReferenceRun {
    pub(crate) fn new(results: Option<DeviceArrays>, module: &ModuleFiles) -> Self {
        // `capture` writes one pytree path per line beside the results; older captures have none.
        let file = (module.results.as_ref()).map(|results| results.with_extension("paths"));
        let paths = file.and_then(|file| std::fs::read_to_string(file).ok());
        Self {
            arguments: Vec::new(),
            results,
            result_paths: paths.map_or_default(|text| text.lines().map(str::to_owned).collect()),
        }
    }

    pub(crate) fn with_arguments(self, arguments: DeviceArrays) -> Self {
        Self { arguments, ..self }
    }

    /// Compares the results of `session`'s last run, and sends the outcome to `recorder`.
    pub(crate) fn report_comparison(
        self,
        session: &Session,
        recorder: &Arc<Recorder>,
    ) -> Result<(), Error> {
        let program = session.executable().program();
        let comparison = compare_results(&ComparisonInputs {
            module: program.module(),
            is_gpu: program.info().compiled_for == Platform::Gpu,
            arguments: &self.arguments,
            actual: &read_results(session)?,
            expected: self.results.as_ref(),
            result_paths: &self.result_paths,
            evaluator: &UnrecordedEvaluator {
                session,
                deadline: OnceCell::new(),
            },
        });
        let message = format_comparison(&comparison);
        recorder.emit_event(&Event::Comparison(comparison));
        recorder.emit_event(&Event::Note { message });
        Ok(())
    }
}

fn read_results(session: &Session) -> Result<DeviceArrays, thunkscope_runtime::Error> {
    let devices = 0..session.executable().program().device_count();
    devices.map(|device| session.results(device)).collect()
}

/// Runs in sessions of its own, which leave the report, the export and the results unchanged.
struct UnrecordedEvaluator<'a> {
    session: &'a Session,
    /// Set by the first rerun.
    deadline: OnceCell<Instant>,
}

impl UnrecordedEvaluator<'_> {
    fn execute(
        &self,
        get_executable: impl FnOnce() -> Option<Arc<Executable>>,
        arguments: &DeviceArrays,
    ) -> Option<DeviceArrays> {
        if self.session.handle().is_stopped() {
            return None;
        }
        let deadline = self.deadline.get_or_init(|| Instant::now() + RERUN_TIMEOUT);
        let options = RunOptions {
            timeout: Some(deadline.checked_duration_since(Instant::now())?),
            ..RunOptions::default()
        };
        tracing::dispatcher::with_default(&tracing::Dispatch::none(), || {
            let runtime = Arc::clone(self.session.runtime());
            let recorder = runtime
                .create_recorder(Box::new(Vec::<Box<dyn Sink>>::new()))
                .ok()?;
            let mut session =
                Session::with_runtime(runtime, get_executable()?, options, Some(recorder)).ok()?;
            for (device, arguments) in (0..).zip(arguments) {
                session.set_arguments(device, arguments).ok()?;
            }
            let is_done = session.run().ok()?.outcome == Outcome::Done;
            is_done.then(|| read_results(&session).ok())?
        })
    }
}

impl Evaluator for UnrecordedEvaluator<'_> {
    fn compute_results(&self, arguments: &DeviceArrays) -> Option<DeviceArrays> {
        self.execute(|| Some(Arc::clone(self.session.executable())), arguments)
    }

    fn compute_instruction(
        &self,
        instruction: InstrId,
        arguments: &DeviceArrays,
    ) -> Option<DeviceArrays> {
        let compile = || {
            let executable = self.session.executable();
            let text = executable
                .program()
                .module()?
                .with_root(instruction)
                .to_string();
            let program = load_text(&text, None, &Registry::default()).ok()?;
            let options = CompileOptions {
                traced: false,
                ..executable.options().clone()
            };
            Executable::compile(program, &Cpu, options).ok()
        };
        self.execute(compile, arguments)
    }
}
