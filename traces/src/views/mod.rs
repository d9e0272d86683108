//! The parameters and results of queries. Timestamps are nanoseconds since the timebase's origin.

mod panels;
mod program;
mod status;
mod thunks;

pub use panels::*;
pub use program::*;
pub use status::*;
pub use thunks::*;
pub use thunkscope_store::SpanCounts;
pub use thunkscope_store::timeline::*;
