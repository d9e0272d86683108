//! Sends traces to an OpenTelemetry collector.

mod phases;
mod sender;
mod settings;
mod transport;

use std::sync::Arc;

use opentelemetry::trace::TraceContextExt;
use parking_lot::Mutex;
use thunkscope_recorder::Sink;
use thunkscope_traces::Store;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use crate::trace::{ExportProgress, ExportSink, SegmentWriter, SpanAddress, write_recording};
use crate::{Detail, Error, ExportStats, exporter};
use sender::BatchSender;

pub use settings::{Protocol, Settings};

/// One export to one collector.
///
/// ```no_run
/// # use thunkscope_export::{Detail, Otlp, Settings};
/// # use thunkscope_recorder::{Recorder, Sink};
/// # fn example(store: thunkscope_traces::Store) -> Result<(), Box<dyn std::error::Error>> {
/// let otlp = Otlp::new(Settings::from_env(Some("localhost:4318"), None)?, Detail::Folded)?;
/// let sinks: Vec<Box<dyn Sink>> = vec![Box::new(store.sink()), otlp.sink(&store)];
/// let recorder = Recorder::new(Box::new(sinks))?;
/// // Run with this recorder, inside any `tracing` span that tracing-opentelemetry exports.
/// drop(recorder);
/// println!("{}", otlp.finish());
/// # Ok(())
/// # }
/// ```
pub struct Otlp {
    sender: BatchSender,
    detail: Detail,
    progress: Arc<Mutex<ExportProgress>>,
}

impl Otlp {
    /// Connects lazily, when the first batch is sent.
    pub fn new(settings: Settings, detail: Detail) -> Result<Self, Error> {
        Ok(Self {
            sender: BatchSender::start(settings, exporter::build_envelope())?,
            detail,
            progress: Arc::default(),
        })
    }

    /// For a program with no `tracing` subscriber of its own: installs one that sends the engine's
    /// phases, and returns the span to run them in. That span is under `TRACEPARENT` if it is set,
    /// and must be dropped before [`Self::finish`].
    pub fn trace_phases(&self, root_name: &str) -> Result<tracing::Span, Error> {
        let layer = phases::build_layer(
            self.sender.queue.clone(),
            Arc::clone(&self.progress),
            self.detail,
        );
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;
        let _inherited = phases::read_inherited_context().attach();
        let root = tracing::info_span!("root", otel.name = root_name);
        // Reading the context starts the span, while the inherited context is still current.
        root.context();
        Ok(root)
    }

    /// Exports the runs that `store` ingests, each as a child of the `tracing` span that it starts
    /// in. This sink reads `store`, so it must come after the store's own sink.
    pub fn sink(&self, store: &Store) -> Box<dyn Sink> {
        let queue = self.sender.queue.clone();
        let writer = SegmentWriter::new(queue, Arc::clone(&self.progress), get_caller_span());
        Box::new(ExportSink::new(store.clone(), writer, self.detail, true))
    }

    /// Exports a recording, or any store that is finished.
    pub fn send_recording(&self, store: &Store) -> Result<(), Error> {
        let queue = self.sender.queue.clone();
        write_recording(store, self.detail, queue, &self.progress, get_caller_span())
    }

    /// Blocks until every span is delivered or dropped. Drop the recorder first.
    pub fn finish(self) -> ExportStats {
        let delivery = self.sender.finish();
        ExportStats {
            delivery,
            ..self.progress.lock().stats.clone()
        }
    }
}

/// The current `tracing` span, else the one that `TRACEPARENT` names.
fn get_caller_span() -> Option<SpanAddress> {
    SpanAddress::current().or_else(|| {
        SpanAddress::from_context(phases::read_inherited_context().span().span_context())
    })
}
