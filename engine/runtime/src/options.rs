//! How a program is compiled and run.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use crate::StreamPool;

#[derive(Clone, Debug)]
pub struct CompileOptions {
    /// The number of worker threads, for compiling and then for running.
    pub threads: usize,
    /// When false, the code reads no clock and records no spans; branches and trips are still
    /// counted.
    pub traced: bool,
    /// Gives a span to each thunk inside a loop that XLA compiles into one kernel.
    pub open_loops: bool,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            traced: true,
            open_loops: false,
        }
    }
}

#[derive(Clone)]
pub struct RunOptions {
    /// The pool from which streams are borrowed. With `None`, everything runs on one stream and an
    /// async start fails.
    pub borrower: Option<Arc<StreamPool>>,
    /// The number of transfers that a queue holds before its producer blocks.
    pub queue_capacity: Option<usize>,
    /// The timeout for each run, excluding time spent paused.
    pub timeout: Option<Duration>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            borrower: Some(StreamPool::new(None)),
            queue_capacity: None,
            timeout: None,
        }
    }
}
