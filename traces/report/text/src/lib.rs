//! The number formats, names and phrases that the engine's errors, the findings, the reports and the
//! dashboards share. It depends on plain data only, so any crate can use it.

mod names;
mod numbers;
mod waits;

pub use names::*;
pub use numbers::*;
pub use waits::*;
