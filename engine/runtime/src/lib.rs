//! Compiles a thunk program for a back end and runs it.
//!
//! [`Executable::compile`] is the prepare phase, [`Session::new`] initializes each device, and
//! [`Session::run`] executes. A [`Handle`] steers the session and feeds its queues from other threads.
//! Sessions made with [`Session::with_runtime`] share the threads of one [`Runtime`].

mod arrays;
mod callback;
mod exec;
mod executable;
mod execution_control;
mod feed;
mod handle;
mod leaves;
mod monitor;
mod options;
mod plan;
mod pool;
mod queue;
mod rendezvous;
mod runtime;
mod session;
mod shared;
mod stopwatch;
mod streams;
mod sync;
mod transfer;
mod waits;

#[cfg(all(test, feature = "loom"))]
mod loom_tests;

pub use callback::CallbackHandler;
pub use executable::Executable;
pub use feed::{Drainer, Feeder, OutfeedTransfer};
pub use handle::Handle;
pub use leaves::{Leaf, Lent};
pub use options::CompileOptions;
pub use options::RunOptions;
pub use runtime::Runtime;
pub use session::{RunSummary, Session};
pub use stopwatch::Stopwatch;
pub use streams::{Stream, StreamPool, StreamRequest};
pub use thunkscope_backend::{
    Backend, Capabilities, DeviceError, HostMemory, check_available_memory,
};
pub use transfer::TransferError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the program needs more memory than this machine can address")]
    TooLarge,
    #[error("{thunk} failed to {phase}: {message}")]
    Thunk {
        thunk: String,
        phase: &'static str,
        message: String,
    },
    #[error(
        "constant {0} has no data: XLA leaves it out of a dump made without --xla_dump_large_constants"
    )]
    ElidedConstant(String),
    #[error("the run cannot stop at {0}: it is inside a small loop")]
    BreakpointInSmallLoop(String),
    /// The caller's request does not match the program.
    #[error("{0}")]
    Mismatch(String),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("failed to create a thread or a trace buffer")]
    System(#[from] std::io::Error),
}
