//! The analysis of a watched script. It reads only the trace, so a recording gives the same results.

mod modules;
mod summary;

pub use modules::*;
pub use summary::*;
