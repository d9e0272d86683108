//! Runs a JAX command with the hook, and builds its trace while it runs.

mod hang_monitor;
mod listener;
pub mod modules;
mod process_tree;
mod retained;
mod router;
mod watcher;

pub use hang_monitor::HangHandler;
pub use retained::CallSelector;
pub use watcher::{KeptFiles, ScriptOutcome, WatchOptions, WatchResult, Watcher};
