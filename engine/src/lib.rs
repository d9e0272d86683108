//! Loads, lowers, compiles and executes XLA thunk programs.
//!
//! ```
//! use thunkscope_engine::hlo::{ElementType, Literal};
//! use thunkscope_engine::runtime::{CompileOptions, Cpu, Executable, RunOptions, Session};
//! use thunkscope_engine::thunks::Registry;
//!
//! let hlo = "ENTRY double { x = f32[2] parameter(0)  ROOT y = f32[2] add(x, x) }";
//! let program = thunkscope_engine::load_text(hlo, None, &Registry::default())?;
//! let options = CompileOptions { traced: false, ..CompileOptions::default() };
//! let executable = Executable::compile(program, &Cpu, options)?;
//! let mut session = Session::new(executable, RunOptions::default(), None)?;
//! session.set_arguments(0, [&Literal::from_slice(ElementType::F32, &[2], &[1.5_f32, 4.0])])?;
//! session.run()?;
//! assert_eq!(session.results(0)?[0].to_vec::<f32>(), [3.0, 8.0]);
//! # Ok::<(), thunkscope_engine::Error>(())
//! ```
//!
//! [`thunks`] builds and changes programs, and [`runtime`] runs them. This crate adds what the
//! command line needs around those: files, [`Inputs`], and a [`Driver`] that feeds and repeats.

mod callback_replay;
mod comparison;
mod control;
mod driver;
mod feeding;
mod inputs;
mod load;
mod shapes;
mod shard_files;
mod warmup;

pub use driver::{Driver, DriverOptions, RepeatResult};
pub use feeding::{Outfeed, RateLimiter, default_queue_capacity};
pub use inputs::{Infeed, InputFiles, Inputs};
pub use load::{load, load_text};
pub use warmup::WarmupOptions;
pub use {
    thunkscope_arrays as arrays, thunkscope_hlo as hlo, thunkscope_recorder as recorder,
    thunkscope_thunks as thunks,
};

/// Formats an error for a user, with any hints that the caller adds, such as its own options.
pub type ErrorFormatter = fn(&Error) -> String;

/// The executor, together with the CPU back end.
pub mod runtime {
    pub use thunkscope_cpu::Cpu;
    pub use thunkscope_runtime::*;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Hlo(#[from] hlo::Error),
    #[error(transparent)]
    Program(#[from] thunks::Error),
    #[error("{path}: {cause}")]
    Saved { path: String, cause: thunks::Error },
    #[error(transparent)]
    Arrays(#[from] arrays::Error),
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
    #[error(transparent)]
    SeedingCancelled(#[from] arrays::SeedingCancelled),
    #[error("{thunk} takes {shapes} from the infeed, and with real inputs nothing is made up")]
    MissingInfeed { thunk: String, shapes: String },
    #[error("this run's {} is not open to other processes", match .0 {
        recorder::Direction::Infeed => "infeed",
        recorder::Direction::Outfeed => "outfeed",
    })]
    QueueNotExternal(recorder::Direction),
    #[error("{0}")]
    Inputs(String),
}
