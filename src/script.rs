//! `run`, `tui` and `web` with `-- COMMAND`: watches a script and prints its report.

use std::ffi::OsString;
use std::io::PipeWriter;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, bail};
use thunkscope_traces::report::ScriptReport;
use thunkscope_traces::text::format_plural;
use thunkscope_traces::{RecordingHandle, Retention, Trace};
use thunkscope_watch::{
    CallSelector, KeptFiles, ScriptOutcome, WatchOptions, WatchResult, Watcher,
};

use crate::errors::{UsageError, format_error};
use crate::options::RunArgs;
use crate::output::{get_stderr_width, print_diagnostic, print_json_to_stderr, print_stderr};

/// The ids of the options that configure the engine's run of one program.
const PROGRAM_OPTIONS: [&str; 16] = [
    "program",
    "module",
    "device",
    "inputs",
    "outputs",
    "infeed",
    "outfeed",
    "infeed_rate",
    "queue_capacity",
    "max_streams",
    "threads",
    "repeat",
    "no_warmup",
    "open_loops",
    "no_reuse",
    "xla_profile",
];

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Watching a script")]
pub struct ScriptArgs {
    /// Keep the dumps and the retained calls in this directory
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Also retain the arguments of this call, counted from 0; may be repeated
    #[arg(long, value_name = "FUNCTION:N")]
    call: Vec<CallSelector>,
    /// A command that uses JAX, and its arguments
    #[arg(last = true, conflicts_with_all = PROGRAM_OPTIONS)]
    command: Vec<OsString>,
}

impl ScriptArgs {
    /// Whether there is a command to watch. Rejects the options that apply only to the other case.
    pub fn validate(&self, options: &RunArgs) -> Result<bool, UsageError> {
        let has_command = !self.command.is_empty();
        let message = match has_command {
            false if self.output.is_some() => "--output applies only to `-- COMMAND`",
            false if !self.call.is_empty() => "--call applies only to `-- COMMAND`",
            true if options.otlp.has_options() => {
                "--otlp and --all-spans cannot export a whole script; keep its modules with -o DIR, \
                 then export one with `thunkscope run DIR --otlp URL`"
            }
            _ => return Ok(has_command),
        };
        Err(UsageError(message.into()))
    }
}

/// A command that has been started, and its trace.
pub struct ScriptRun {
    trace: Trace,
    watcher: Watcher,
    recording: Option<(PathBuf, std::io::Result<RecordingHandle>)>,
    output_directory: Option<PathBuf>,
}

/// A command that has ended, and its complete trace.
pub struct FinishedScript {
    trace: Trace,
    result: WatchResult,
    recording_error: Option<anyhow::Error>,
    output_directory: Option<PathBuf>,
}

impl ScriptRun {
    pub fn start(
        args: ScriptArgs,
        options: &RunArgs,
        trace: Trace,
        output_pipes: Option<[PipeWriter; 2]>,
    ) -> anyhow::Result<Self> {
        let Some((program, arguments)) = args.command.split_first() else {
            bail!(UsageError("`--` must be followed by a command".into()));
        };
        options.check_outputs(&[])?;
        let watcher = Watcher::start(WatchOptions {
            program: program.clone(),
            arguments: arguments.to_vec(),
            output_directory: args.output.clone(),
            requested_calls: args.call,
            timeout: options.timeout,
            // A dashboard that has taken the terminal shows the finding itself.
            hang_handler: output_pipes.is_none().then_some(print_hang),
            output_pipes,
        })?;
        // Only now, so that a mistyped command does not replace an earlier recording.
        let recording = (options.record.as_ref()).map(|path| (path.clone(), trace.record_to(path)));
        Ok(Self {
            trace,
            watcher,
            recording,
            output_directory: args.output,
        })
    }

    /// Setting `stop_flag` ends the command.
    pub fn wait(self, stop_flag: &AtomicBool) -> anyhow::Result<FinishedScript> {
        let result = self.watcher.wait(&self.trace, stop_flag)?;
        self.trace.finish_recording();
        let recording_error = self.recording.and_then(|(path, handle)| {
            let written = handle.and_then(|handle| handle.error().map_or(Ok(()), Err));
            (written.with_context(|| format!("cannot write the recording {}", path.display())))
                .err()
        });
        Ok(FinishedScript {
            trace: self.trace,
            result,
            recording_error,
            output_directory: self.output_directory,
        })
    }
}

impl FinishedScript {
    pub fn get_outcome(&self) -> ScriptOutcome {
        self.result.outcome
    }

    pub fn is_termination_requested(&self) -> bool {
        self.result.is_termination_requested
    }

    /// Standard output is reserved for the command. With `json`, the report is the last line.
    pub fn print_report(&self, json: bool) {
        let report = ScriptReport::from_trace(&self.trace);
        if !json {
            print_stderr(format!("\n{}", report.render_text(get_stderr_width())));
        }
        match (&self.result.kept_files, &self.output_directory) {
            (Ok(files), Some(directory)) => print_kept_files(files, directory),
            (Ok(_), None) => {}
            (Err(error), _) => print_diagnostic("error", error),
        }
        if let Some(error) = &self.recording_error {
            print_diagnostic("error", format_error(error));
        }
        if let outcome @ ScriptOutcome::TimedOut(_) = self.result.outcome {
            print_diagnostic("error", format!("the command was {outcome}"));
        }
        if json {
            print_json_to_stderr(&report);
        }
    }

    /// The command's exit status, or 1 if the command succeeded and a requested file is missing.
    pub fn into_exit_code(self) -> ExitCode {
        let has_error = self.recording_error.is_some() || self.result.kept_files.is_err();
        match self.result.outcome {
            ScriptOutcome::Exited(status) if !status.success() => {
                thunkscope_capture::propagate_exit_status(status)
            }
            ScriptOutcome::TimedOut(_) => ExitCode::FAILURE,
            _ => ExitCode::from(u8::from(has_error)),
        }
    }
}

fn print_hang(message: &str) {
    print_diagnostic("thunkscope", message);
}

fn print_kept_files(files: &KeptFiles, directory: &Path) {
    if let Some(earlier) = &files.earlier_directory {
        print_stderr(format!(
            "The earlier capture is now in {}.",
            earlier.display()
        ));
    }
    if let Some(first) = files.call_directories.first() {
        let path = directory.join(first);
        let calls = format_plural(files.call_directories.len() as f64, "retained call");
        let command = shlex::try_join(["thunkscope", "tui", &path.to_string_lossy()]);
        print_stderr(format!(
            "\n{} has the dumps and {calls}. Open one with:\n  {}",
            directory.display(),
            command.unwrap_or_default()
        ));
    }
}

/// `thunkscope run -- COMMAND`
pub fn run(args: ScriptArgs, options: &RunArgs, json: bool) -> anyhow::Result<ExitCode> {
    let script = ScriptRun::start(args, options, Trace::new(Retention::REPORT), None)?;
    let script = script.wait(&AtomicBool::new(false))?;
    script.print_report(json);
    Ok(script.into_exit_code())
}
