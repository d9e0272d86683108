//! Ingest, retention and the recording file, for many programs on one time base.
//!
//! A [`Trace`] has a [`Store`] for each program, fed by a recorder or opened from a recording. A
//! store's [`Snapshot`] holds exact [`Totals`], a [`summary`] of the whole run and individual
//! [`spans`]. This crate interprets none of them, and words nothing for display.

mod budget;
mod cache;
mod container;
mod counter;
mod files;
mod history;
mod ingest;
mod intervals;
pub mod layout;
mod recording;
mod retention;
mod script;
mod snapshot;
pub mod spans;
mod stats;
mod store;
pub mod summary;
#[cfg(any(test, feature = "synthetic"))]
pub mod synthetic;
pub mod timeline;
mod totals;
mod trace;
mod verify;
pub mod window_data;

pub use container::{RECORDING_EXTENSION, RecordingError, RecordingErrorKind, is_recording};
pub use counter::{Counter, CounterBin};
pub use files::replace_file;
pub use recording::RecordingHandle;
#[cfg(feature = "synthetic")]
pub use recording::testing as recording_testing;
pub use retention::*;
pub use script::{ScriptSpan, ScriptSpanKey, ScriptSpanKind, TimeOrigin, WallTimePart};
pub use snapshot::{Aggregates, Provenance, RecordingNotice, Snapshot, SpanCounts};
pub use stats::*;
pub use store::*;
pub use totals::*;
pub use trace::Trace;
