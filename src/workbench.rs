//! What `tui` and `web` show: a recording, or the modules of a dump, one of them running.

use std::mem::DropGuard;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::bail;
use thunkscope_engine::arrays::{ModuleFiles, pick_module, rank_modules};
use thunkscope_engine::runtime::Runtime;
use thunkscope_job::{Job, JobOutput, LOAD_STACK_BYTES, LoadProgress, ProgramSource};
use thunkscope_recorder::Outcome;
use thunkscope_traces::{
    ModuleEntry, TraceBrowser, TraceSession, Workbench, WorkbenchStage, is_recording,
};

use crate::errors::{UsageError, format_error, get_wait_hint};
use crate::launch::{self, OutputMode};
use crate::options::RunArgs;
use crate::otlp::LiveExport;
use crate::output::print_diagnostic;
use crate::{demo_program, open};

struct RunnerState {
    stage: WorkbenchStage,
    source: Option<ProgramSource>,
    /// `source` has changed since the runner last took it.
    is_load_requested: bool,
    is_closing: bool,
    /// The progress of the latest module that the runner began to load.
    load_progress: Arc<LoadProgress>,
}

struct ModuleWorkbench {
    modules: Vec<ModuleFiles>,
    runtime: Arc<Runtime>,
    /// A second module would overwrite the first one's files.
    writes_files: bool,
    state: Mutex<RunnerState>,
    changed: Condvar,
}

/// Shows PROGRAM, RECORDING or the demo until `dashboard` returns.
pub fn run_dashboard(
    path: Option<&Path>,
    args: &RunArgs,
    command: &str,
    dashboard: impl FnOnce(Arc<dyn Workbench>) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    if let Some(path) = path.filter(|path| is_recording(path)) {
        if args.has_run_files() {
            bail!(UsageError(format!(
                "{} is a recording, so the options for running a program do not apply",
                path.display()
            )));
        }
        if args.otlp.is_given() {
            bail!(UsageError(format!(
                "{0} is a recording; send it with `thunkscope export {0} --otlp URL`",
                path.display()
            )));
        }
        dashboard(Arc::new(TraceBrowser::open(path)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let modules = path
        .map(open::list_modules)
        .transpose()?
        .unwrap_or_default();
    let modules: Vec<ModuleFiles> = rank_modules(&modules).cloned().collect();
    args.check_outputs(&modules)?;
    let source = match (&modules[..], &args.module) {
        ([], _) => Some(demo_program::create_source()),
        ([_, _, ..], None) => None,
        (_, name) => Some(ProgramSource::Module(
            pick_module(&modules, name.as_deref())
                .map_err(anyhow::Error::msg)?
                .0
                .clone(),
        )),
    };
    let state = RunnerState {
        stage: source
            .as_ref()
            .map_or(WorkbenchStage::SelectingModule, make_loading_state),
        is_load_requested: source.is_some(),
        source,
        is_closing: false,
        load_progress: Arc::default(),
    };
    let writes_files =
        args.record.is_some() || args.outputs.is_some() || args.get_outfeed_file().is_some();
    let workbench = Arc::new(ModuleWorkbench {
        modules,
        runtime: args.start_runtime()?,
        writes_files,
        state: Mutex::new(state),
        changed: Condvar::new(),
    });
    let export = args.otlp.start_export(command)?;
    let (dashboard_result, (trace, failure)) = std::thread::scope(|scope| {
        let runner = std::thread::Builder::new()
            .name("worker 0".into())
            .stack_size(LOAD_STACK_BYTES);
        let runner = runner.spawn_scoped(scope, || {
            workbench.run_requested_modules(args, export.as_ref())
        })?;
        // Ends the runner when the dashboard ends, even by a panic.
        let close_guard = DropGuard::new(&workbench, |workbench| {
            workbench.interrupt_runner(|state| state.is_closing = true);
        });
        let dashboard_result = dashboard(workbench.clone());
        drop(close_guard);
        anyhow::Ok((
            dashboard_result,
            runner
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        ))
    })?;
    if let Some(failure) = &failure {
        print_diagnostic("error", failure);
    }
    let is_delivered = launch::deliver_trace(trace.as_ref(), args, export);
    dashboard_result.map(|()| ExitCode::from(u8::from(failure.is_some() || !is_delivered)))
}

fn make_loading_state(source: &ProgramSource) -> WorkbenchStage {
    WorkbenchStage::Loading {
        module: source.name().to_owned(),
    }
}

impl ModuleWorkbench {
    fn lock_state(&self) -> MutexGuard<'_, RunnerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stops the current job, applies `change` and wakes the runner.
    fn interrupt_runner(&self, change: impl FnOnce(&mut RunnerState)) {
        let mut state = self.lock_state();
        if let WorkbenchStage::Ready(TraceSession {
            control: Some(control),
            ..
        }) = &state.stage
        {
            control.stop();
        }
        state.load_progress.cancel();
        change(&mut state);
        self.changed.notify_all();
    }

    /// Publishes `stage` unless another module was requested or the dashboard is closing. Returns
    /// whether it did.
    fn publish_state(&self, stage: WorkbenchStage) -> bool {
        let mut state = self.lock_state();
        let is_current = !state.is_load_requested && !state.is_closing;
        if is_current {
            state.stage = stage;
        }
        is_current
    }

    /// Returns the last module's trace, and why it failed if it did.
    fn run_requested_modules(
        &self,
        args: &RunArgs,
        export: Option<&LiveExport>,
    ) -> (Option<JobOutput>, Option<String>) {
        let _root = export.map(|export| export.root().enter());
        let mut last = (None, None);
        loop {
            let mut state = self
                .changed
                .wait_while(self.lock_state(), |state| {
                    !state.is_load_requested && !state.is_closing
                })
                .unwrap_or_else(PoisonError::into_inner);
            state.is_load_requested = false;
            let Some(source) = state.source.clone().filter(|_| !state.is_closing) else {
                return last;
            };
            state.load_progress = Arc::default();
            let progress = Arc::clone(&state.load_progress);
            drop(state);
            last = match launch::load_job(
                &source,
                args,
                OutputMode::Dashboard,
                export,
                &progress,
                &self.runtime,
            ) {
                Ok(job) => self.run_job(job),
                Err(_) if progress.is_cancelled() => (None, None),
                Err(error) => {
                    let message = format_error(&error);
                    self.publish_state(WorkbenchStage::LoadFailed {
                        module: source.name().to_owned(),
                        message: message.clone(),
                    });
                    (None, Some(message))
                }
            };
        }
    }

    fn run_job(&self, mut job: Job) -> (Option<JobOutput>, Option<String>) {
        let session = TraceSession {
            store: job.store().clone(),
            control: Some(job.get_control()),
        };
        let failure = match self
            .publish_state(WorkbenchStage::Ready(session))
            .then(|| job.run())
        {
            None | Some(Ok(Outcome::Done | Outcome::Stopped { .. })) => None,
            Some(Ok(
                Outcome::Failed { message, .. }
                | Outcome::Deadlocked { message, .. }
                | Outcome::TimedOut { message, .. },
            )) => Some(message + get_wait_hint(&job.store().snapshot().totals().live)),
            Some(Err(error)) => {
                let message = format_error(&error.into());
                job.add_note(message.clone());
                Some(message)
            }
        };
        (Some(job.close()), failure)
    }
}

impl Workbench for ModuleWorkbench {
    fn get_state(&self) -> WorkbenchStage {
        self.lock_state().stage.clone()
    }

    fn list_modules(&self) -> Vec<ModuleEntry> {
        let state = self.lock_state();
        let current = state.source.as_ref().map(ProgramSource::name);
        self.modules
            .iter()
            .map(|files| ModuleEntry {
                name: files.name.clone(),
                bytes: files.bytes,
                current: current == Some(&files.name),
            })
            .collect()
    }

    fn select_module(&self, module: &str) -> Result<(), String> {
        let source = ProgramSource::Module(pick_module(&self.modules, Some(module))?.0.clone());
        if self.writes_files
            && matches!(
                self.get_state(),
                WorkbenchStage::Ready(_) | WorkbenchStage::Loading { .. }
            )
        {
            return Err("another module would overwrite the files of --record, --outputs or --outfeed; start again with --module".into());
        }
        self.interrupt_runner(|state| {
            (state.stage, state.source, state.is_load_requested) =
                (make_loading_state(&source), Some(source), true)
        });
        Ok(())
    }

    fn read_source(&self, file: &str) -> Option<String> {
        self.get_session()?
            .store
            .program()
            .frames
            .iter()
            .find(|frame| frame.file == file)?;
        let source = self.lock_state().source.clone()?;
        source.read_source_file(file)
    }
}
