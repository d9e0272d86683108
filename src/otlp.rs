//! The `--otlp` options, and live export during a run.

use std::path::{Path, PathBuf};

use thunkscope_export::{Detail, ExportStats, Otlp, Protocol, Settings};
use thunkscope_recorder::Sink;
use thunkscope_traces::text::sanitize;
use thunkscope_traces::{RECORDING_EXTENSION, Store};

use crate::errors::UsageError;
use crate::output::{print_diagnostic, print_stderr};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Export")]
pub struct OtlpArgs {
    /// Send spans to this OpenTelemetry collector; with no URL, to OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, value_name = "URL", num_args = 0..=1)]
    otlp: Option<Option<String>>,
    /// grpc, http/protobuf or http/json [default: grpc on port 4317, else http/protobuf]
    #[arg(long, value_name = "PROTOCOL", requires = "otlp")]
    otlp_protocol: Option<Protocol>,
    /// Export every span, in linked traces, instead of folding long runs
    #[arg(long)]
    all_spans: bool,
}

impl OtlpArgs {
    pub fn get_detail(&self) -> Detail {
        match self.all_spans {
            true => Detail::AllSpans,
            false => Detail::Folded,
        }
    }

    pub fn is_given(&self) -> bool {
        self.otlp.is_some()
    }

    pub fn has_options(&self) -> bool {
        self.is_given() || self.all_spans
    }

    pub fn connect(&self) -> anyhow::Result<Option<(Otlp, Settings)>> {
        let Some(url) = &self.otlp else {
            return Ok(None);
        };
        let settings = Settings::from_env(url.as_deref(), self.otlp_protocol)?;
        for warning in settings.warnings() {
            print_diagnostic("warning", sanitize(warning));
        }
        Ok(Some((
            Otlp::new(settings.clone(), self.get_detail())?,
            settings,
        )))
    }

    /// Starts to export the phases of subcommand `command`, if the user asked for that.
    pub fn start_export(&self, command: &str) -> anyhow::Result<Option<LiveExport>> {
        let Some((otlp, settings)) = self.connect()? else {
            anyhow::ensure!(
                !self.all_spans,
                UsageError("--all-spans needs --otlp".into())
            );
            return Ok(None);
        };
        Ok(Some(LiveExport {
            root: otlp.trace_phases(&format!("thunkscope {command}"))?,
            otlp,
            settings,
            args: self.clone(),
        }))
    }
}

/// An export that runs concurrently with the program.
pub struct LiveExport {
    root: tracing::Span,
    otlp: Otlp,
    settings: Settings,
    args: OtlpArgs,
}

impl LiveExport {
    /// The span to load and run in. Every clone must be dropped before [`Self::finish`].
    pub fn root(&self) -> &tracing::Span {
        &self.root
    }

    /// The sink must come after the store's own sink.
    pub fn create_sink(&self, store: &Store) -> Box<dyn Sink> {
        self.otlp.sink(store)
    }

    /// Creates a recording file although the user named none: a store retains too little to resend
    /// `--all-spans`. [`Self::finish`] removes the file if the export succeeds.
    pub fn create_spool_file(&self, program: &str) -> Option<PathBuf> {
        self.args
            .all_spans
            .then(|| create_fallback_file(program).ok())?
    }

    /// Prints the export statistics, and returns whether every span was delivered. If not, the
    /// trace is kept in `recording`, or else in a new recording.
    pub fn finish(self, store: Option<&Store>, recording: Option<RecordingPath>) -> bool {
        drop(self.root);
        let stats = self.otlp.finish();
        let is_delivered = report_failure(&self.settings, &stats);
        match (is_delivered, recording, store) {
            (true, Some(RecordingPath::Spooled(path)), _) => _ = std::fs::remove_file(path),
            (false, Some(RecordingPath::Requested(path) | RecordingPath::Spooled(path)), _) => {
                print_resend_command(path, &self.settings, &self.args);
            }
            (false, None, Some(store)) => match save_fallback_recording(store) {
                Ok(path) => print_resend_command(&path, &self.settings, &self.args),
                Err(error) => {
                    print_diagnostic("error", format!("the trace could not be kept: {error:#}"))
                }
            },
            _ => {}
        }
        print_diagnostic("export", stats);
        is_delivered
    }
}

/// The file that a run was recorded to.
pub enum RecordingPath<'a> {
    /// Given by `--record`.
    Requested(&'a Path),
    /// Created by [`LiveExport::create_spool_file`].
    Spooled(&'a Path),
}

/// Creates an empty file in the current directory if it is writable, else in the temporary
/// directory.
fn create_fallback_file(program: &str) -> std::io::Result<PathBuf> {
    let name = program.replace(|c: char| !c.is_alphanumeric(), "_");
    let (prefix, suffix) = (
        format!("unsent-{name:.40}-"),
        format!(".{RECORDING_EXTENSION}"),
    );
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(&prefix)
        .suffix(&suffix)
        .disable_cleanup(true);
    let file = builder.tempfile_in(".").or_else(|_| builder.tempfile())?;
    Ok(file.path().components().collect())
}

fn save_fallback_recording(store: &Store) -> anyhow::Result<PathBuf> {
    let path = create_fallback_file(&store.program().name)?;
    store.save(&path)?;
    Ok(path)
}

/// Returns whether every span was delivered.
pub fn report_failure(settings: &Settings, stats: &ExportStats) -> bool {
    if let Some(failure) = &stats.delivery.first_error {
        let collector = settings.format_endpoint();
        print_diagnostic(
            "error",
            format!("exporting to {collector} failed: {}", sanitize(failure)),
        );
    }
    stats.delivery.first_error.is_none()
}

fn print_resend_command(path: &Path, settings: &Settings, args: &OtlpArgs) {
    let (path, collector) = (path.to_string_lossy(), settings.format_endpoint());
    let mut argv = vec!["thunkscope", "export", &path, "--otlp"];
    if let Some(Some(_)) = args.otlp {
        argv.push(&collector);
    }
    if let Some(protocol) = args.otlp_protocol {
        argv.extend(["--otlp-protocol", protocol.name()]);
    }
    argv.extend(args.all_spans.then_some("--all-spans"));
    let command = shlex::try_join(argv).unwrap_or_default();
    print_stderr(format!(
        "The trace is kept in {path}. Send it later with:\n  {command}"
    ));
}
