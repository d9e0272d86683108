//! Exports traces to files.

mod jaeger_json;
mod otlp_json;
mod perfetto;
mod perfetto_wire;

use std::io::{self, BufWriter, Write};
use std::str::FromStr;
use std::sync::Arc;

use opentelemetry_proto::tonic::trace::v1::Span;
use thunkscope_traces::Store;

use crate::exporter::{SpanExporter, build_envelope};
use crate::trace::write_recording;
use crate::{Detail, Error, ExportStats};

/// The capacity of a pipe.
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    OtlpJson,
    JaegerJson,
    /// Holds every span that the store has, whatever the [`Detail`].
    Perfetto,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::OtlpJson, Self::JaegerJson, Self::Perfetto];

    pub fn name(self) -> &'static str {
        match self {
            Self::OtlpJson => "otlp-json",
            Self::JaegerJson => "jaeger-json",
            Self::Perfetto => "perfetto",
        }
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let format = Self::ALL.into_iter().find(|format| format.name() == name);
        format.ok_or_else(|| format!("{name:?} is none of otlp-json, jaeger-json and perfetto"))
    }
}

/// Writes a finished store to `output`. In the result, `delivery.sent` counts the spans written.
pub fn write_file(
    store: &Store,
    format: Format,
    detail: Detail,
    output: impl Write + Send,
) -> Result<ExportStats, Error> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
    let stats = match format {
        Format::OtlpJson => write_traces(
            store,
            detail,
            otlp_json::OtlpJsonWriter::new(&mut output, build_envelope())?,
        ),
        Format::JaegerJson => write_traces(
            store,
            detail,
            jaeger_json::JaegerJsonWriter::new(&mut output, build_envelope())?,
        ),
        Format::Perfetto => perfetto::write_trace(store, &mut output),
    }?;
    output.flush()?;
    Ok(stats)
}

/// A file writer for OTLP spans.
trait TraceFile: Send {
    /// Appends `spans`, which belong to one trace. The first call is for the main trace; later
    /// calls may be too.
    fn append(&mut self, spans: Vec<Span>) -> io::Result<()>;
    fn close(self) -> io::Result<()>;
}

/// Counts the spans written to `file`, and stores the first error.
struct FileExporter<F> {
    file: F,
    written_count: io::Result<u64>,
}

impl<F: TraceFile> SpanExporter for FileExporter<F> {
    fn export_spans(&mut self, spans: Vec<Span>) {
        if let Ok(previous_count) = self.written_count {
            let total = previous_count + spans.len() as u64;
            self.written_count = self.file.append(spans).map(|()| total);
        }
    }
}

fn write_traces(store: &Store, detail: Detail, file: impl TraceFile) -> Result<ExportStats, Error> {
    let mut exporter = FileExporter {
        file,
        written_count: Ok(0),
    };
    let progress = Arc::default();
    write_recording(store, detail, &mut exporter, &progress, None)?;
    let mut stats = progress.lock().stats.clone();
    stats.delivery.sent = exporter.written_count?;
    exporter.file.close()?;
    Ok(stats)
}
