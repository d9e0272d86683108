//! `tui` and `web` with `-- COMMAND`: a dashboard over the trace of a running script.

use std::mem::DropGuard;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use thunkscope_traces::{Retention, Trace, TraceBrowser, Workbench};

use crate::errors::format_error;
use crate::options::RunArgs;
use crate::output::print_diagnostic;
use crate::script::{ScriptArgs, ScriptRun};
use crate::script_output::ScriptOutput;
use crate::signals;

/// Closing the dashboard ends the script. Its output and the report are printed then.
pub fn run_in_terminal(args: ScriptArgs, options: &RunArgs) -> anyhow::Result<ExitCode> {
    let (output, pipes) = ScriptOutput::start().context("cannot keep the command's output")?;
    let trace = Trace::new(Retention::VIEWING);
    let workbench = Arc::new(TraceBrowser::new(trace.clone()).with_console(output.get_console()));
    let script = ScriptRun::start(args, options, trace, Some(pipes))?;
    let stop_flag = AtomicBool::new(false);
    let (dashboard_result, script) = std::thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            let script = script.wait(&stop_flag);
            output.get_console().set_status(match &script {
                Ok(script) => script.get_outcome().to_string(),
                Err(error) => format_error(error),
            });
            script
        });
        // Ends the script even if the dashboard panics.
        let stop_guard = DropGuard::new(&stop_flag, |flag| flag.store(true, Ordering::Relaxed));
        let dashboard_result = thunkscope_tui::run(workbench);
        drop(stop_guard);
        (dashboard_result, waiter.join())
    });
    if let Err(error) = output.print() {
        print_diagnostic(
            "error",
            format!("the command's output is incomplete: {error}"),
        );
    }
    let script = script.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    script.print_report(false);
    dashboard_result?;
    Ok(script.into_exit_code())
}

/// `start_server` returns a guard. The server outlives the script, until a termination signal.
pub fn run_with_server<Guard>(
    args: ScriptArgs,
    options: &RunArgs,
    start_server: impl FnOnce(Arc<dyn Workbench>) -> anyhow::Result<Guard>,
) -> anyhow::Result<ExitCode> {
    let trace = Trace::new(Retention::VIEWING);
    let server = start_server(Arc::new(TraceBrowser::new(trace.clone())))?;
    let script = ScriptRun::start(args, options, trace, None)?.wait(&AtomicBool::new(false))?;
    script.print_report(false);
    if !script.is_termination_requested() {
        let wait_for_interrupt = signals::create_interrupt_waiter()?;
        print_diagnostic("note", "serving until Ctrl-C");
        wait_for_interrupt();
    }
    drop(server);
    Ok(script.into_exit_code())
}
