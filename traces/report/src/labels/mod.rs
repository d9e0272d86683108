//! The labels that the reports, the dashboards and the exporters share.
//!
//! This module depends on plain data types only. `ui-web/src/typescript.rs` generates the page's
//! tables from it, and the cases that test the page's formatters.

mod enums;
mod spans;

pub use enums::*;
pub use spans::*;
