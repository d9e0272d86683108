//! Reads what other profilers measured: XLA's profile, as times for the thunks of a program.

pub mod hook;
mod profile;
mod profile_spans;
mod profile_times;
mod profile_window;
mod xplane;

pub use profile::{ProfileError, read_profile};
pub use profile_spans::SpanImporter;
pub use profile_window::{ModuleWindow, ProfiledModule, read_profile_window};
