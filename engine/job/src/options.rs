//! How a job loads and runs its program.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use thunkscope_engine::runtime::{Backend, Cpu, Error};
use thunkscope_engine::{ErrorFormatter, Infeed, Outfeed};

#[derive(Clone, Copy, Debug, Default)]
pub enum Device {
    #[default]
    Cpu,
    /// The GPU with this ordinal.
    Cuda(usize),
}

impl Device {
    pub(crate) fn open_backend(self) -> Result<Box<dyn Backend>, Error> {
        Ok(match self {
            Self::Cpu => Box::new(Cpu),
            Self::Cuda(ordinal) => Box::new(thunkscope_cuda::Cuda::new(ordinal)?),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub enum OutfeedTarget {
    /// The outfeed is drained and counted.
    #[default]
    None,
    /// An `.npz` file.
    File(PathBuf),
    /// The caller reads it through [`thunkscope_recorder::Control::drain`].
    External,
}

impl OutfeedTarget {
    pub fn as_path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::None | Self::External => None,
        }
    }

    pub(crate) fn to_mode(&self) -> Outfeed {
        match self {
            Self::None => Outfeed::Discarded,
            Self::File(_) => Outfeed::Collected,
            Self::External => Outfeed::External,
        }
    }
}

/// The default is one traced repeat on the CPU, after a warm-up, with no output files.
#[derive(Clone, Debug)]
pub struct JobOptions {
    pub device: Device,
    /// The `.npz` file of the arguments. By default they are the captured ones, or else seeded.
    pub inputs: Option<PathBuf>,
    /// The `.npz` file to write the results to.
    pub outputs: Option<PathBuf>,
    pub infeed: Infeed,
    pub outfeed: OutfeedTarget,
    /// Transfers per second; by default, as fast as the program takes them.
    pub infeed_rate: Option<f64>,
    /// At `infeed_rate`, transfers are sent in bursts of random lengths up to this one.
    pub max_burst_len: u32,
    /// By default, [`thunkscope_engine::default_queue_capacity`].
    pub queue_capacity: Option<NonZeroU32>,
    /// The maximum number of streams of a device that may be borrowed at once.
    pub max_streams: Option<NonZeroU32>,
    /// `None` repeats until the job is stopped.
    pub repeat_count: Option<NonZeroU64>,
    /// The time that warm-up may take; `None` disables it.
    pub warmup_budget: Option<Duration>,
    /// For each run, and for seeding the inputs.
    pub timeout: Option<Duration>,
    /// For each run on seeded inputs, on which a loop may never end, if `timeout` is `None`.
    pub seeded_inputs_timeout: Option<Duration>,
    pub traced: bool,
    /// Gives a span to each thunk inside a small loop.
    pub open_loops: bool,
    /// Gives unrelated values separate buffers.
    pub no_reuse: bool,
    /// Overrides the profile that was captured with the module.
    pub xla_profile: Option<PathBuf>,
    /// Adds each thunk's HLO text to the program's description, for dashboards and exports.
    pub include_hlo_text: bool,
    /// Formats the errors that [`crate::Job::get_control`] returns as text.
    pub error_formatter: Option<ErrorFormatter>,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self {
            device: Device::Cpu,
            inputs: None,
            outputs: None,
            infeed: Infeed::Unspecified,
            outfeed: OutfeedTarget::None,
            infeed_rate: None,
            max_burst_len: 1,
            queue_capacity: None,
            max_streams: None,
            repeat_count: Some(NonZeroU64::MIN),
            warmup_budget: Some(Duration::from_millis(100)),
            timeout: None,
            seeded_inputs_timeout: Some(Duration::from_secs(20)),
            traced: true,
            open_loops: false,
            no_reuse: false,
            xla_profile: None,
            include_hlo_text: false,
            error_formatter: None,
        }
    }
}
