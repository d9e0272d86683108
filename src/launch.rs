//! Connects the options of `run`, `tui` and `web` to a job and to its export.

use std::sync::Arc;

use thunkscope_engine::runtime::Runtime;
use thunkscope_job::{Job, JobBuilder, JobOptions, JobOutput, LoadProgress, ProgramSource};
use thunkscope_traces::{Retention, Trace};

use crate::options::RunArgs;
use crate::otlp::{LiveExport, RecordingPath};
use crate::output::print_diagnostic;
use crate::{demo_program, errors};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputMode {
    Dashboard,
    Report,
    /// A report, with `--no-trace`.
    Untraced,
}

pub fn load_job(
    source: &ProgramSource,
    args: &RunArgs,
    mode: OutputMode,
    export: Option<&LiveExport>,
    progress: &LoadProgress,
    runtime: &Arc<Runtime>,
) -> anyhow::Result<Job> {
    let mut options = JobOptions {
        traced: mode != OutputMode::Untraced,
        include_hlo_text: args.record.is_some(),
        error_formatter: Some(errors::format_engine_error),
        ..args.to_job_options()
    };
    if mode == OutputMode::Dashboard {
        (options.repeat_count, options.seeded_inputs_timeout) = (args.repeat, None);
    }
    let mut retention = Retention::REPORT;
    if mode == OutputMode::Dashboard || export.is_some() {
        (options.include_hlo_text, retention) = (true, Retention::VIEWING);
    }
    // The demo is the only embedded program.
    if let ProgramSource::Embedded(_) = source {
        demo_program::configure_infeed(&mut options);
    }
    let trace = Trace::new(retention);
    let mut builder = JobBuilder::load(source, options, progress, runtime, &trace)?;
    let create_spool = || export?.create_spool_file(&builder.store().program().name);
    if let Some(path) = args.record.clone().or_else(create_spool) {
        builder.record_to(&path)?;
    }
    if let Some(export) = export {
        builder.add_sink(export.create_sink(builder.store()));
    }
    Ok(builder.build())
}

/// Ends the export, and returns whether every span reached the recording and the collector.
pub fn deliver_trace(
    trace: Option<&JobOutput>,
    args: &RunArgs,
    export: Option<LiveExport>,
) -> bool {
    let recording = trace.and_then(|trace| trace.recording.as_ref());
    let failure = recording.and_then(|recording| {
        let (path, error) = (recording.path.display(), recording.handle.error()?);
        Some(format!("the recording {path} was cut short: {error}"))
    });
    if let Some(failure) = &failure {
        print_diagnostic("error", failure);
    }
    let recording = recording.map(|recording| match args.record {
        Some(_) => RecordingPath::Requested(&recording.path),
        None => RecordingPath::Spooled(&recording.path),
    });
    export.is_none_or(|export| export.finish(trace.map(|trace| &trace.store), recording))
        && failure.is_none()
}
