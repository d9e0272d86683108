//! `thunkscope run`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use thunkscope_engine::runtime::Handle;
use thunkscope_job::{LoadProgress, ProgramSource};
use thunkscope_recorder::Outcome;

use crate::errors::{format_error, get_wait_hint};
use crate::launch::{self, OutputMode};
use crate::options::RunArgs;
use crate::output::print_diagnostic;
use crate::script::ScriptArgs;
use crate::{open, progress, report, script, signals};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  thunkscope run -- python train.py\n  thunkscope run dump\n  thunkscope run dump --inputs in.npz --outputs out.npz --record run.tsr"
)]
pub struct Args {
    /// A dump directory, an HLO file or a saved program
    #[arg(required_unless_present = "command")]
    program: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Read no clock and emit no spans, to measure what tracing costs
    #[arg(long, conflicts_with_all = ["record", "otlp", "command"])]
    no_trace: bool,
    #[command(flatten)]
    options: RunArgs,
    #[command(flatten)]
    script: ScriptArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.script.validate(&args.options)?;
    let Some(program) = &args.program else {
        return script::run(args.script, &args.options, args.json);
    };
    args.options.reject_api_queues()?;
    let module = open::open_module(program, args.options.module.as_deref())?;
    args.options.check_outputs(std::slice::from_ref(&module))?;
    let mode = if args.no_trace {
        OutputMode::Untraced
    } else {
        OutputMode::Report
    };
    run_and_report(
        &ProgramSource::Module(module),
        &args.options,
        mode,
        args.json,
    )
}

pub fn run_and_report(
    source: &ProgramSource,
    options: &RunArgs,
    mode: OutputMode,
    json: bool,
) -> anyhow::Result<ExitCode> {
    let export = options.otlp.start_export("run")?;
    let root = export
        .as_ref()
        .map(|export| export.root().clone().entered());
    let loaded_handle = Arc::new(OnceLock::<Handle>::new());
    let handle = Arc::clone(&loaded_handle);
    let interrupt = signals::install_interrupt_handler(move || match handle.get() {
        Some(handle) => handle.stop(),
        // There is nothing to report yet, and compiling cannot be cancelled.
        None => {
            print_diagnostic("error", "stopped while loading the program");
            std::process::exit(1);
        }
    })?;
    let load_progress = Arc::<LoadProgress>::default();
    let progress = progress::show_seeding(Arc::clone(&load_progress));
    let mut job = launch::load_job(
        source,
        options,
        mode,
        export.as_ref(),
        &load_progress,
        &options.start_runtime()?,
    )?;
    loaded_handle.get_or_init(|| job.get_handle());
    drop(progress);
    let progress = progress::show_runs(job.store().clone());
    let outcome = job.run();
    drop((progress, root));
    let trace = job.close();

    let reported = report::print_run_report(&trace.store, json);
    let hint = get_wait_hint(&trace.store.snapshot().totals().live);
    let is_done = match outcome {
        Ok(Outcome::Done) => true,
        Ok(
            Outcome::Failed { message, .. }
            | Outcome::Deadlocked { message, .. }
            | Outcome::Stopped { message, .. },
        ) => {
            print_diagnostic("error", message + hint);
            false
        }
        Ok(Outcome::TimedOut { message, .. }) => {
            print_diagnostic("error", message + hint);
            if options.timeout.is_none() {
                print_diagnostic(
                    "note",
                    "a loop may never end on seeded values; give real ones with --inputs, or more time with --timeout",
                );
            }
            false
        }
        Err(error) => {
            print_diagnostic("error", format_error(&error.into()));
            false
        }
    };
    let is_delivered = launch::deliver_trace(Some(&trace), options, export);
    drop(interrupt);
    reported.map(|()| ExitCode::from(u8::from(!(is_done && is_delivered))))
}
