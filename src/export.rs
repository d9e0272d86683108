//! `thunkscope export`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::ArgGroup;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use thunkscope_export::{Detail, ExportStats, Format, check_resource_attributes, write_file};
use thunkscope_traces::report::format_notices;
use thunkscope_traces::{Store, replace_file};

use crate::files;
use crate::otlp::{OtlpArgs, report_failure};
use crate::output::print_diagnostic;
use crate::report::open_program_recording;

const STDOUT: &str = "-";

#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("destination").required(true).args(["otlp", "format"])),
    after_help = "Examples:
  thunkscope export run.tsr --otlp http://localhost:4318
  thunkscope export run.tsr --format perfetto -o run.pftrace"
)]
pub struct Args {
    /// A file written by --record, or saved from a dashboard
    recording: PathBuf,
    /// Write a file in this format
    #[arg(long, requires = "output", value_parser = create_format_parser())]
    format: Option<Format>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", conflicts_with = "otlp")]
    output: Option<PathBuf>,
    #[command(flatten)]
    otlp: OtlpArgs,
}

fn create_format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.map(Format::name)).try_map(|name| name.parse::<Format>())
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let store = open_program_recording(&args.recording, "export")?;
    if args.format.is_some()
        && let Err(warning) = check_resource_attributes()
    {
        print_diagnostic("warning", warning);
    }
    let mut is_delivered = true;
    let stats = match (args.otlp.connect()?, args.format.zip(args.output)) {
        (Some((otlp, settings)), _) => {
            otlp.send_recording(&store)?;
            let stats = otlp.finish();
            is_delivered = report_failure(&settings, &stats);
            stats
        }
        (None, Some((format, output))) => {
            let file = Some(output.as_path()).filter(|&path| path != Path::new(STDOUT));
            files::check_outputs(
                &[("--output", files::FileKind::ExportedTrace, file)],
                [args.recording.as_path()],
            )?;
            write_export(&store, format, args.otlp.get_detail(), &output)
                .with_context(|| format!("cannot write {}", output.display()))?
        }
        (None, None) => bail!("say where to export: --otlp URL, or --format with -o"),
    };
    for notice in format_notices(&store.snapshot()) {
        print_diagnostic("note", notice);
    }
    print_diagnostic("export", stats);
    Ok(ExitCode::from(u8::from(!is_delivered)))
}

fn write_export(
    store: &Store,
    format: Format,
    detail: Detail,
    path: &Path,
) -> anyhow::Result<ExportStats> {
    if path == Path::new(STDOUT) {
        return Ok(write_file(store, format, detail, std::io::stdout())?);
    }
    replace_file(path, |file| Ok(write_file(store, format, detail, file)?))
}
