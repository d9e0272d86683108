//! Text and JSON reports, and the [`labels`] that every view shares.

mod diff;
mod dot;
mod graph;
pub mod labels;
mod notices;
mod run;
mod run_json;
mod script;
mod script_text;
mod sections;
mod text_writer;

pub use diff::{format_regression, render_diff};
pub use dot::render_dot;
pub use graph::{GraphReport, RunBlocker};
pub use notices::format_notices;
pub use run::RunReport;
pub use script::ScriptReport;
