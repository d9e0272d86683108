//! The options that `run`, `tui` and `web` share.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use thunkscope_engine::Infeed;
use thunkscope_engine::arrays::ModuleFiles;
use thunkscope_engine::runtime::{CompileOptions, Runtime};
use thunkscope_job::{Device, JobOptions, OutfeedTarget};

use crate::errors::UsageError;
use crate::files;
use crate::files::FileKind;
use crate::otlp::OtlpArgs;

/// Given instead of a file, this lets another process use a queue through the JSON API of `web`.
const API_PATH: &str = "api";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Running")]
pub struct RunArgs {
    /// The module to take from a directory that holds several
    #[arg(long, value_name = "NAME")]
    pub module: Option<String>,
    /// Where to run
    #[arg(long, value_name = "cpu|cuda[:N]", default_value = "cpu", value_parser = parse_device)]
    pub device: Device,
    /// The arguments, as arg0, arg1, ... [default: what was captured, else seeded values]
    #[arg(long, value_name = "FILE.npz")]
    pub inputs: Option<PathBuf>,
    /// Write the results, as out0, out1, ...
    #[arg(long, value_name = "FILE.npz")]
    pub outputs: Option<PathBuf>,
    /// The infeed, as leaf0, leaf1, ... stacked over transfers; with `web`, `api` takes it over HTTP
    #[arg(long, value_name = "FILE.npz")]
    pub infeed: Option<PathBuf>,
    /// Write the outfeed in the same form; with `web`, `api` offers it over HTTP
    #[arg(long, value_name = "FILE.npz")]
    pub outfeed: Option<PathBuf>,
    /// Transfers a second [default: as fast as they are taken]
    #[arg(long, value_name = "RATE", value_parser = parse_positive)]
    pub infeed_rate: Option<f64>,
    /// Transfers that a queue holds before its producer waits [default: 256, or fewer past 32 MiB]
    #[arg(long, value_name = "N")]
    pub queue_capacity: Option<NonZeroU32>,
    /// Streams of a device that may be borrowed at once [default: no limit]
    #[arg(long, value_name = "N")]
    pub max_streams: Option<NonZeroU32>,
    /// Workers [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub threads: Option<u32>,
    /// Runs, each from the same inputs [default: 1 for `run`, else until stopped]
    #[arg(long, value_name = "N")]
    pub repeat: Option<NonZeroU64>,
    /// Report the first run as it is, without warming up a short program first
    #[arg(long)]
    pub no_warmup: bool,
    /// End a run or a script that takes longer, as in 30, 500ms or 2min [default: 20 s for `run` on seeded values]
    #[arg(long, value_name = "SECONDS", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Give a span to each thunk inside a loop that XLA compiles into one kernel
    #[arg(long)]
    pub open_loops: bool,
    /// Give unrelated values separate bytes, to measure what buffer reuse costs
    #[arg(long)]
    pub no_reuse: bool,
    /// Lay XLA's own times beside ours [default: the profile that `capture --profile` took]
    #[arg(long, value_name = "FILE.xplane.pb")]
    pub xla_profile: Option<PathBuf>,
    /// Keep every span in a recording
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub otlp: OtlpArgs,
}

impl RunArgs {
    pub fn get_infeed(&self) -> Infeed {
        match &self.infeed {
            None => Infeed::Unspecified,
            Some(path) if path == Path::new(API_PATH) => Infeed::External,
            Some(path) => Infeed::File(path.clone()),
        }
    }

    pub fn get_outfeed(&self) -> OutfeedTarget {
        match &self.outfeed {
            None => OutfeedTarget::None,
            Some(path) if path == Path::new(API_PATH) => OutfeedTarget::External,
            Some(path) => OutfeedTarget::File(path.clone()),
        }
    }

    pub fn get_outfeed_file(&self) -> Option<&Path> {
        (self.outfeed.as_deref()).filter(|_| self.get_outfeed().as_path().is_some())
    }

    pub fn start_runtime(&self) -> anyhow::Result<Arc<Runtime>> {
        let default_count = CompileOptions::default().threads;
        Ok(Runtime::new(
            self.threads.map_or(default_count, |count| count as usize),
        )?)
    }

    pub fn to_job_options(&self) -> JobOptions {
        let defaults = JobOptions::default();
        JobOptions {
            device: self.device,
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            infeed: self.get_infeed(),
            outfeed: self.get_outfeed(),
            infeed_rate: self.infeed_rate,
            queue_capacity: self.queue_capacity,
            max_streams: self.max_streams,
            repeat_count: self.repeat.or(defaults.repeat_count),
            warmup_budget: defaults.warmup_budget.filter(|_| !self.no_warmup),
            timeout: self.timeout,
            open_loops: self.open_loops,
            no_reuse: self.no_reuse,
            xla_profile: self.xla_profile.clone(),
            ..defaults
        }
    }

    /// Checked before anything is loaded, so that a long run is not lost to a mistyped path.
    pub fn check_outputs(&self, modules: &[ModuleFiles]) -> anyhow::Result<()> {
        let infeed = self
            .infeed
            .as_deref()
            .filter(|_| matches!(self.get_infeed(), Infeed::File(_)));
        let input_paths = [self.inputs.as_deref(), infeed, self.xla_profile.as_deref()]
            .into_iter()
            .flatten();
        let outputs = [
            ("--outputs", FileKind::Arrays, self.outputs.as_deref()),
            ("--outfeed", FileKind::Arrays, self.get_outfeed_file()),
            ("--record", FileKind::Recording, self.record.as_deref()),
        ];
        files::check_outputs(
            &outputs,
            input_paths.chain(
                modules
                    .iter()
                    .flat_map(ModuleFiles::paths)
                    .map(PathBuf::as_path),
            ),
        )
    }

    /// Whether a file is named that only a run would read or write.
    pub fn has_run_files(&self) -> bool {
        [
            &self.inputs,
            &self.outputs,
            &self.infeed,
            &self.outfeed,
            &self.xla_profile,
            &self.record,
        ]
        .iter()
        .any(|path| path.is_some())
    }

    /// Rejects `--infeed api` and `--outfeed api`, for the commands that have no server.
    pub fn reject_api_queues(&self) -> Result<(), UsageError> {
        match (self.get_infeed(), self.get_outfeed()) {
            (Infeed::External, _) | (_, OutfeedTarget::External) => Err(UsageError(format!(
                "only `web` serves a queue over HTTP; for a file named {API_PATH}, write ./{API_PATH}"
            ))),
            _ => Ok(()),
        }
    }
}

fn parse_device(text: &str) -> Result<Device, &'static str> {
    match text.split_once(':') {
        None if text == "cpu" => Ok(Device::Cpu),
        None if text == "cuda" => Ok(Device::Cuda(0)),
        Some(("cuda", ordinal)) if let Ok(ordinal) = ordinal.parse() => Ok(Device::Cuda(ordinal)),
        _ => Err("expected cpu, cuda or cuda:N"),
    }
}

fn parse_positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or("expected a number above zero")
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    };
    parsed.and_then(|time| {
        if time.is_zero() {
            Err("expected a time above zero".into())
        } else {
            Ok(time)
        }
    })
}
