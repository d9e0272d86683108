//! One program from loading to its last repeat, connected to a store and to its output files.
//!
//! [`JobBuilder::load`] reads and compiles a [`ProgramSource`]. A recording and other sinks, such as
//! exporters, are attached to the builder, and [`Job::run`] then runs the repeats. Any number of
//! jobs can share one runtime and one trace.

mod builder;
mod job;
mod options;
mod progress;
mod replay;
mod shared_sink;
mod source;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use builder::JobBuilder;
pub use job::{Job, JobOutput, Recording};
pub use options::{Device, JobOptions, OutfeedTarget};
pub use progress::LoadProgress;
pub use replay::{Replay, ReplayResult, Replayer};
pub use shared_sink::SharedSink;
pub use source::{EmbeddedProgram, ProgramSource};

/// The stack for a thread that loads a program: as much as the main thread has, since calls nest deeply.
pub const LOAD_STACK_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] thunkscope_engine::Error),
    #[error(transparent)]
    Profile(Box<dyn std::error::Error + Send + Sync>),
    #[error("seeding the inputs passed the time limit of {} s", .0.as_secs_f64())]
    SeedingTimedOut(Duration),
    #[error("the call's arguments were not saved")]
    MissingArguments,
    #[error("cannot write {}", path.display())]
    Write { path: PathBuf, source: io::Error },
}

impl From<thunkscope_engine::runtime::Error> for Error {
    fn from(error: thunkscope_engine::runtime::Error) -> Self {
        Self::Engine(error.into())
    }
}
