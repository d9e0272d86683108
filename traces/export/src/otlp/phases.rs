//! The engine's phases, from `tracing` through tracing-opentelemetry to the collector.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider, Span, SpanData, SpanProcessor};
use parking_lot::Mutex;
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use super::sender::SpanQueue;
use crate::Detail;
use crate::exporter::PRODUCT;
use crate::trace::ExportProgress;

/// With [`Detail::AllSpans`], the phases of later runs are added to the main trace until it has
/// this many spans.
const MAX_MAIN_SPANS_WITH_PHASES: usize = 18_000;

/// The trace context in `TRACEPARENT` and `TRACESTATE`. A malformed value is ignored, as W3C
/// requires.
pub(super) fn read_inherited_context() -> Context {
    let carrier: HashMap<String, String> = ["TRACEPARENT", "TRACESTATE"]
        .into_iter()
        .filter_map(|name| Some((name.to_lowercase(), std::env::var(name).ok()?)))
        .collect();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

pub(super) fn build_layer<S>(
    queue: SpanQueue,
    progress: Arc<Mutex<ExportProgress>>,
    detail: Detail,
) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let provider = SdkTracerProvider::builder()
        // The user requested this export, so the caller's sampling decision is overridden.
        .with_sampler(Sampler::AlwaysOn)
        .with_span_processor(PhaseProcessor {
            queue,
            progress,
            detail,
        })
        .build();
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer(PRODUCT))
        .with_location(false)
        .with_tracked_inactivity(false)
        .with_threads(false)
        .with_target(false)
        // The HTTP client emits spans too, and exporting those would create a feedback loop.
        .with_filter(filter_fn(|metadata| metadata.target().starts_with(PRODUCT)))
}

struct PhaseProcessor {
    queue: SpanQueue,
    progress: Arc<Mutex<ExportProgress>>,
    detail: Detail,
}

impl std::fmt::Debug for PhaseProcessor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PhaseProcessor").finish_non_exhaustive()
    }
}

impl SpanProcessor for PhaseProcessor {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        // The engine sets this field on the phase of a warm-up run.
        if (span.attributes.iter()).any(|attribute| attribute.key.as_str() == "discarded") {
            return;
        }
        let mut progress = self.progress.lock();
        progress.stats.added += 1;
        let is_after_close = progress.main_closed_at.is_some_and(|t| span.start_time > t);
        if is_after_close
            && (self.detail == Detail::Folded
                || progress.main_span_count >= MAX_MAIN_SPANS_WITH_PHASES)
        {
            progress.stats.folded += 1;
            return;
        }
        progress.main_span_count += 1;
        let trace = span.span_context.trace_id();
        let trace_id = &mut progress.stats.trace_id;
        trace_id.get_or_insert_with(|| trace.to_string());
        self.queue.push(span.into());
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
