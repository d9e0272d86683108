//! The events of the hook in a script's process, as script spans of a trace.

mod events;
mod importer;
mod process;
mod wall_time;

pub use events::*;
pub use importer::HookImporter;
pub use process::HookProcess;
