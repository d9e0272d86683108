//! Converts a span forest to OTLP spans.

use std::collections::BTreeMap;

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceId};
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status, span};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use thunkscope_recorder::{FAILED, Outcome, Record, SpanKind, UNFINISHED};
use thunkscope_traces::labels::Label;
use thunkscope_traces::report::format_notices;
use thunkscope_traces::{DurationSum, Snapshot, get_thread_name, text};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::describe::SpanDescriber;
use super::forest::{Node, NodeBody, SpanForest, ThreadRecord};
use super::layout::{Interval, compute_intervals};
use super::span_key::SpanKey;
use super::{TransferKey, get_transfer_key};
use crate::attributes::{Attributes, truncate_text};

/// The maximum number of enqueue spans stored for linking from their dequeue.
const MAX_OPEN_TRANSFERS: usize = 1 << 16;
/// The maximum number of findings and notes on one span; OpenTelemetry's default limit.
const MAX_EVENTS: usize = 128;
/// Later iterations omit their number from the span name, since a collector indexes every distinct
/// name.
const NUMBERED_ITERATIONS: u64 = 100;
/// The W3C flag that says that a trace is sampled.
const SAMPLED: u32 = 1;

/// The trace id and span id that identify a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanAddress {
    pub trace_id: TraceId,
    pub span_id: SpanId,
}

impl SpanAddress {
    pub fn in_new_trace() -> Self {
        let ids = RandomIdGenerator::default();
        Self {
            trace_id: ids.new_trace_id(),
            span_id: ids.new_span_id(),
        }
    }

    pub fn from_context(context: &SpanContext) -> Option<Self> {
        context.is_valid().then(|| Self {
            trace_id: context.trace_id(),
            span_id: context.span_id(),
        })
    }

    /// The current `tracing` span, if tracing-opentelemetry knows it.
    pub fn current() -> Option<Self> {
        Self::from_context(tracing::Span::current().context().span().span_context())
    }

    /// Returns a new span id in the same trace.
    pub fn new_in_same_trace(self) -> Self {
        let span_id = RandomIdGenerator::default().new_span_id();
        Self { span_id, ..self }
    }

    pub fn make_link(self, relation: &str) -> Link {
        let mut attributes = Attributes::default();
        attributes.add_text("thunkscope.link", relation);
        Link {
            trace_id: self.trace_id.to_bytes().into(),
            span_id: self.span_id.to_bytes().into(),
            attributes: attributes.0,
            ..Link::default()
        }
    }

    pub fn make_span(self, parent: Option<Self>, name: &str, unix_ns: (u64, u64)) -> Span {
        Span {
            trace_id: self.trace_id.to_bytes().into(),
            span_id: self.span_id.to_bytes().into(),
            parent_span_id: parent.map_or_default(|parent| parent.span_id.to_bytes().into()),
            flags: SAMPLED,
            name: truncate_text(name),
            kind: span::SpanKind::Internal.into(),
            start_time_unix_nano: unix_ns.0,
            end_time_unix_nano: unix_ns.1,
            ..Span::default()
        }
    }
}

/// The enqueues whose dequeue has not been written yet.
#[derive(Default)]
pub struct OpenTransfers(BTreeMap<TransferKey, SpanAddress>);

pub struct SpanBuilder<'a> {
    pub snapshot: &'a Snapshot,
    pub describer: SpanDescriber<'a>,
    /// The run's outcome, if the run ended in this segment.
    pub outcome: Option<&'a Outcome>,
    pub transfers: &'a mut OpenTransfers,
}

impl SpanBuilder<'_> {
    /// One span for each node, parents first, with the roots under `parent`.
    pub fn build_spans(
        &mut self,
        forest: &SpanForest,
        segment_interval: Interval,
        parent: SpanAddress,
    ) -> Vec<Span> {
        let timebase = self.describer.setup.timebase;
        let intervals = compute_intervals(forest, segment_interval, timebase.ns_per_tick);
        let addresses: Vec<_> = forest
            .nodes
            .iter()
            .map(|_| parent.new_in_same_trace())
            .collect();
        for (node, &address) in forest.nodes.iter().zip(&addresses) {
            let key = node.record().and_then(get_transfer_key);
            if let (SpanKind::Enqueue, Some(key)) = (node.site.kind, key) {
                self.transfers.0.insert(key, address);
            }
        }
        let mut spans = Vec::with_capacity(forest.nodes.len());
        let mut has_reported_findings = false;
        for id in forest.list_top_down() {
            let node = &forest.nodes[id];
            let (start, end) = intervals[id];
            let mut span = addresses[id].make_span(
                Some(node.parent.map_or(parent, |id| addresses[id])),
                &self.format_name(forest, node),
                (timebase.unix_ns(start), timebase.unix_ns(end)),
            );
            let mut attributes = Attributes::default();
            self.describer
                .add_key_attributes(node.site, &mut attributes);
            match node.body {
                NodeBody::Single(single) => {
                    self.fill_single_span(node.site, single, &mut span, &mut attributes)
                }
                NodeBody::Aggregate(sum) => add_aggregate_attributes(sum, &mut attributes),
            }
            span.attributes = attributes.0;
            if node.site == SpanKey::RUN && !std::mem::replace(&mut has_reported_findings, true) {
                span.events = self.build_finding_events(span.end_time_unix_nano);
            }
            spans.push(span);
        }
        while self.transfers.0.len() > MAX_OPEN_TRANSFERS {
            self.transfers.0.pop_first();
        }
        spans
    }

    fn format_name(&self, forest: &SpanForest, node: &Node) -> String {
        let site_name = || self.describer.get_key_name(node.site);
        match (node.body, node.site.kind) {
            (NodeBody::Single((_, record)), SpanKind::Iteration) => {
                match (self.is_slowest(&record), record.arg) {
                    (true, _) if forest.is_aggregated(node.site) => "slowest iteration".into(),
                    (_, number @ ..NUMBERED_ITERATIONS) => format!("iteration {number}"),
                    _ => site_name(),
                }
            }
            (NodeBody::Single((_, record)), _) => self.describer.get_span_name(node.site, &record),
            (NodeBody::Aggregate(DurationSum { count: 0, .. }), _) => {
                format!("{} (in part)", site_name())
            }
            (NodeBody::Aggregate(sum), SpanKind::Iteration) => {
                format!(
                    "{} folded",
                    text::format_plural(sum.count as f64, "iteration")
                )
            }
            (NodeBody::Aggregate(sum), _) => {
                format!("{} ×{}", site_name(), text::format_count(sum.count))
            }
        }
    }

    fn is_slowest(&self, iteration: &Record) -> bool {
        let start_ns = self.describer.setup.timebase.relative_ns(iteration.start);
        let totals = self
            .snapshot
            .totals()
            .thunks
            .get(iteration.subject as usize);
        totals
            .and_then(|thunk| thunk.loop_totals.as_ref()?.slowest.first())
            .is_some_and(|slowest| (slowest.start_ns - start_ns).abs() < 1.0)
    }

    fn fill_single_span(
        &mut self,
        site: SpanKey,
        single: ThreadRecord,
        span: &mut Span,
        to: &mut Attributes,
    ) {
        let (thread_id, record) = single;
        let ns = self.describer.setup.timebase.duration_ns(record.ticks());
        to.add_number("thunkscope.duration_ns", ns.round() as u64)
            .add_text("thread.name", &get_thread_name(self.snapshot, thread_id));
        if self.describer.program.devices > 1 {
            to.add_number("thunkscope.device", record.device);
        }
        self.describer.add_record_attributes(site, &record, to);
        span.status = self.get_error_message(site, &record).map(|message| Status {
            message: truncate_text(message),
            code: StatusCode::Error.into(),
        });
        match site.kind {
            SpanKind::Enqueue => span.kind = span::SpanKind::Producer.into(),
            SpanKind::Dequeue => {
                span.kind = span::SpanKind::Consumer.into();
                let enqueue =
                    get_transfer_key(&record).and_then(|key| self.transfers.0.remove(&key));
                span.links.extend(enqueue.map(|to| to.make_link("enqueue")));
            }
            _ => {}
        }
    }

    fn get_error_message(&self, site: SpanKey, record: &Record) -> Option<&str> {
        let (message, thunk) = match self.outcome {
            Some(
                Outcome::Failed { message, thunk }
                | Outcome::Deadlocked { message, thunk }
                | Outcome::TimedOut { message, thunk },
            ) => (message, *thunk),
            // The user stopped the run, so open spans are unfinished but not failed.
            Some(Outcome::Stopped { .. }) => return None,
            _ => return (record.flags & FAILED != 0).then_some("failed"),
        };
        if record.flags & (FAILED | UNFINISHED) == 0 {
            return None;
        }
        let caused_failure = site == SpanKey::RUN || thunk == Some(record.thunk_id());
        Some(if caused_failure {
            message
        } else {
            "the run failed"
        })
    }

    fn build_finding_events(&self, time_unix_nano: u64) -> Vec<Event> {
        let event = |name: String, attributes: Attributes| Event {
            time_unix_nano,
            name,
            attributes: attributes.0,
            ..Event::default()
        };
        let findings = self.describer.analysis.findings.iter().map(|finding| {
            let mut attributes = Attributes::default();
            attributes
                .add_text("message", &finding.message)
                .add_text(
                    "thunkscope.thunk.name",
                    finding.thunk.as_deref().unwrap_or(""),
                )
                .add_text("thunkscope.source", finding.source.as_deref().unwrap_or(""))
                .add_text("thunkscope.basis", finding.time_source.label());
            event(format!("finding: {}", finding.kind.name()), attributes)
        });
        let notes = self.snapshot.totals().notes.iter().cloned();
        let notes = notes.chain(format_notices(self.snapshot)).map(|note| {
            let mut attributes = Attributes::default();
            attributes.add_text("message", &note);
            event("note".into(), attributes)
        });
        findings.chain(notes).take(MAX_EVENTS).collect()
    }
}

pub fn add_aggregate_attributes(sum: DurationSum, attributes: &mut Attributes) {
    match sum.count {
        0 => attributes.add_flag("thunkscope.partial", true),
        count => attributes
            .add_number("thunkscope.folded.count", count)
            .add_number("thunkscope.folded.total_ns", sum.ns.round() as u64),
    };
}
