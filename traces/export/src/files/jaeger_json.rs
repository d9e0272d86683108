//! The JSON format of Jaeger's query API, which its UI also accepts as an upload.

use std::collections::BTreeMap;
use std::io::{self, Write};

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use serde::Serialize;

use super::TraceFile;
use crate::exporter::SERVICE_NAME;

const PROCESS_ID: &str = "p1";

pub struct JaegerJsonWriter<W> {
    output: W,
    resource: Vec<KeyValue>,
    /// The main trace's spans, buffered until `close` because Jaeger requires each trace in one
    /// object.
    main_spans: Vec<Span>,
}

impl<W: Write> JaegerJsonWriter<W> {
    pub fn new(mut output: W, envelope: ResourceSpans) -> io::Result<Self> {
        write!(output, r#"{{"data":["#)?;
        Ok(Self {
            output,
            resource: envelope.resource.unwrap_or_default().attributes,
            main_spans: Vec::new(),
        })
    }

    fn write_trace(&mut self, spans: &[Span]) -> io::Result<()> {
        let (service, tags): (Vec<_>, Vec<_>) =
            convert_attributes(&self.resource).partition(|tag| tag.key == SERVICE_NAME);
        let process = Process {
            service_name: service.first().map(|tag| tag.value),
            tags,
        };
        let trace = Trace {
            trace_id: spans.first().map(|span| const_hex::encode(&span.trace_id)),
            spans: spans.iter().map(convert_span).collect(),
            processes: BTreeMap::from([(PROCESS_ID, process)]),
        };
        Ok(serde_json::to_writer(&mut self.output, &trace)?)
    }
}

impl<W: Write + Send> TraceFile for JaegerJsonWriter<W> {
    fn append(&mut self, spans: Vec<Span>) -> io::Result<()> {
        match self.main_spans.first().zip(spans.first()) {
            Some((main, span)) if main.trace_id != span.trace_id => {
                self.write_trace(&spans)?;
                self.output.write_all(b",")
            }
            _ => {
                self.main_spans.extend(spans);
                Ok(())
            }
        }
    }

    fn close(mut self) -> io::Result<()> {
        let main_spans = std::mem::take(&mut self.main_spans);
        self.write_trace(&main_spans)?;
        writeln!(self.output, "]}}")
    }
}

#[derive(Serialize)]
struct Trace<'a> {
    #[serde(rename = "traceID")]
    trace_id: Option<String>,
    spans: Vec<JaegerSpan<'a>>,
    processes: BTreeMap<&'a str, Process<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Process<'a> {
    service_name: Option<TagValue<'a>>,
    tags: Vec<Tag<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JaegerSpan<'a> {
    #[serde(rename = "traceID")]
    trace_id: String,
    #[serde(rename = "spanID")]
    span_id: String,
    operation_name: &'a str,
    references: Vec<Reference>,
    /// In microseconds, as are the other times.
    start_time: u64,
    duration: u64,
    tags: Vec<Tag<'a>>,
    logs: Vec<Log<'a>>,
    #[serde(rename = "processID")]
    process_id: &'a str,
}

#[derive(Serialize)]
struct Reference {
    #[serde(rename = "refType")]
    kind: &'static str,
    #[serde(rename = "traceID")]
    trace_id: String,
    #[serde(rename = "spanID")]
    span_id: String,
}

#[derive(Serialize)]
struct Log<'a> {
    timestamp: u64,
    fields: Vec<Tag<'a>>,
}

#[derive(Serialize)]
struct Tag<'a> {
    key: &'a str,
    r#type: &'static str,
    value: TagValue<'a>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum TagValue<'a> {
    Str(&'a str),
    Bool(bool),
    Int(i64),
}

fn make_tag<'a>(key: &'a str, value: TagValue<'a>) -> Tag<'a> {
    let r#type = match value {
        TagValue::Str(_) => "string",
        TagValue::Bool(_) => "bool",
        TagValue::Int(_) => "int64",
    };
    Tag { key, r#type, value }
}

fn convert_attributes(attributes: &[KeyValue]) -> impl Iterator<Item = Tag<'_>> {
    attributes.iter().filter_map(|KeyValue { key, value, .. }| {
        let value = match value.as_ref()?.value.as_ref()? {
            Value::StringValue(text) => TagValue::Str(text),
            Value::BoolValue(set) => TagValue::Bool(*set),
            Value::IntValue(number) => TagValue::Int(*number),
            _ => return None,
        };
        Some(make_tag(key, value))
    })
}

/// Converts `span` by OpenTelemetry's mapping rules for Jaeger.
fn convert_span(span: &Span) -> JaegerSpan<'_> {
    use TagValue::{Bool, Str};
    let reference = |kind, trace: &[u8], span: &[u8]| Reference {
        kind,
        trace_id: const_hex::encode(trace),
        span_id: const_hex::encode(span),
    };
    let parent = Some(&span.parent_span_id).filter(|id| !id.is_empty());
    let parent = parent.map(|id| reference("CHILD_OF", &span.trace_id, id));
    let links = span.links.iter();
    let links = links.map(|link| reference("FOLLOWS_FROM", &link.trace_id, &link.span_id));
    let mut all_tags: Vec<_> = convert_attributes(&span.attributes).collect();
    match span.kind() {
        SpanKind::Producer => all_tags.push(make_tag("span.kind", Str("producer"))),
        SpanKind::Consumer => all_tags.push(make_tag("span.kind", Str("consumer"))),
        _ => {}
    }
    if let Some(status) = &span.status {
        all_tags.push(make_tag("error", Bool(true)));
        all_tags.push(make_tag("otel.status_code", Str("ERROR")));
        all_tags.push(make_tag("otel.status_description", Str(&status.message)));
    }
    let logs = span.events.iter().map(|event| Log {
        timestamp: event.time_unix_nano / 1000,
        fields: std::iter::once(make_tag("event", Str(&event.name)))
            .chain(convert_attributes(&event.attributes))
            .collect(),
    });
    // Start and end are truncated alike, so that a child stays inside its parent.
    let [start_us, end_us] = [span.start_time_unix_nano, span.end_time_unix_nano].map(|t| t / 1000);
    JaegerSpan {
        trace_id: const_hex::encode(&span.trace_id),
        span_id: const_hex::encode(&span.span_id),
        operation_name: &span.name,
        references: parent.into_iter().chain(links).collect(),
        start_time: start_us,
        duration: end_us.saturating_sub(start_us),
        tags: all_tags,
        logs: logs.collect(),
        process_id: PROCESS_ID,
    }
}
