//! Exports runs and recordings: to an OpenTelemetry collector with [`Otlp`], or to a file with
//! [`write_file`]. The crate sends nothing unless the caller starts an export.

mod attributes;
mod exporter;
mod files;
mod otlp;
mod signature;
mod stats;
mod trace;

pub use exporter::check_resource_attributes;
pub use files::{Format, write_file};
pub use otlp::{Otlp, Protocol, Settings};
pub use signature::is_exported_trace;
pub use stats::{DeliveryStats, ExportStats};
pub use trace::Detail;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{name}: {reason}")]
    Setting { name: String, reason: String },
    #[error("a tracing subscriber is already installed")]
    Subscriber(#[from] tracing::subscriber::SetGlobalDefaultError),
    #[error(transparent)]
    Recording(#[from] thunkscope_traces::RecordingError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
