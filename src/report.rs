//! `thunkscope report`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;
use thunkscope_traces::report::{RunReport, ScriptReport};
use thunkscope_traces::{RecordingError, RecordingErrorKind, Store, Trace};

use crate::errors::UsageError;
use crate::output::print_report;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  thunkscope run dump --record run.tsr\n  thunkscope report run.tsr"
)]
pub struct Args {
    /// A file written by `--record`
    recording: PathBuf,
    /// Print one JSON object, as `run --json` did
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let trace = Trace::open(&args.recording)?;
    let store = select_store(&trace, &args.recording);
    // The whole file is verified, so that corruption shows in the report.
    if let Ok(store) = &store {
        store.verify_chunks();
    }
    if trace.is_script() {
        let report = ScriptReport::from_trace(&trace);
        print_report(args.json, &report, |size| report.render_text(size.width))?;
    } else {
        print_run_report(&store?, args.json)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn select_store(trace: &Trace, path: &Path) -> Result<Store, RecordingError> {
    (trace.find_busiest_store()).ok_or_else(|| RecordingErrorKind::NoProgram.with_path(path))
}

/// Opens a recording for `subcommand`, which covers one program, and so rejects that of a script.
pub fn open_program_recording(path: &Path, subcommand: &str) -> anyhow::Result<Store> {
    let trace = Trace::open(path)?;
    if trace.is_script() {
        bail!(UsageError(format!(
            "{} is the recording of a whole script, and `{subcommand}` covers one program; keep \
             the script's modules with -o DIR, then record one with `thunkscope run DIR --record FILE`",
            path.display()
        )));
    }
    Ok(select_store(&trace, path)?)
}

pub fn print_run_report(store: &Store, json: bool) -> anyhow::Result<()> {
    let report = RunReport::from_snapshot(&store.snapshot());
    print_report(json, &report, |terminal_size| {
        report.render_text_within(terminal_size.width, terminal_size.height)
    })
}
