//! What a dashboard is given: a [`Workbench`], and the queries that turn a [`Snapshot`] into [`views`].
//!
//! The queries combine the store, the [`analysis`] and the [`labels`], so they sit above all three.
//! This crate also re-exports those, as one dependency for a program that observes runs.

mod console;
mod query;
#[cfg(test)]
mod tests;
pub mod views;
mod workbench;

pub use console::ScriptConsole;
pub use query::*;
pub use thunkscope_report::labels;
pub use thunkscope_store::*;
pub use workbench::*;
pub use {
    thunkscope_analysis as analysis, thunkscope_import as import, thunkscope_report as report,
    thunkscope_text as text,
};
