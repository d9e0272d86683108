//! The destination of finished spans, and the resource that describes their sender.

use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use percent_encoding::percent_decode_str;

use crate::attributes::Attributes;

pub(crate) const PRODUCT: &str = "thunkscope";
pub(crate) const SERVICE_NAME: &str = "service.name";

pub(crate) trait SpanExporter: Send {
    /// Exports `spans`, which belong to one trace. May block while the exporter is backlogged.
    fn export_spans(&mut self, spans: Vec<Span>);

    fn is_backlogged(&self) -> bool {
        false
    }
}

impl<O: SpanExporter> SpanExporter for &mut O {
    fn export_spans(&mut self, spans: Vec<Span>) {
        (**self).export_spans(spans);
    }
}

fn read_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default().trim().to_owned()
}

fn parse_resource_attributes() -> Result<Vec<(String, String)>, String> {
    const NAME: &str = "OTEL_RESOURCE_ATTRIBUTES";
    parse_pairs(&read_variable(NAME)).map_err(|reason| format!("ignoring {NAME}: {reason}"))
}

/// Returns a warning if `OTEL_RESOURCE_ATTRIBUTES` is malformed. Exports then ignore the whole
/// variable, as the OpenTelemetry specification requires.
pub fn check_resource_attributes() -> Result<(), String> {
    parse_resource_attributes().map(drop)
}

/// The resource that the environment describes, with one scope and no spans.
pub(crate) fn build_envelope() -> ResourceSpans {
    let configured_attributes = parse_resource_attributes().unwrap_or_default();
    let service = Some(read_variable("OTEL_SERVICE_NAME")).filter(|name| !name.is_empty());
    // Of two values for one key, the later wins.
    let pairs: std::collections::BTreeMap<_, _> = [(SERVICE_NAME.into(), PRODUCT.into())]
        .into_iter()
        .chain(configured_attributes)
        .chain(service.map(|name| (SERVICE_NAME.into(), name)))
        .collect();
    let mut attributes = Attributes::default();
    for (key, value) in pairs {
        attributes.add_text(&key, &value);
    }
    ResourceSpans {
        resource: Some(Resource {
            attributes: attributes.0,
            ..Resource::default()
        }),
        scope_spans: vec![ScopeSpans {
            scope: Some(InstrumentationScope {
                name: PRODUCT.into(),
                version: env!("CARGO_PKG_VERSION").into(),
                ..InstrumentationScope::default()
            }),
            ..ScopeSpans::default()
        }],
        ..ResourceSpans::default()
    }
}

/// Reads OpenTelemetry's `key=value,key=value` form. An error never repeats a value, which may be secret.
pub(crate) fn parse_pairs(text: &str) -> Result<Vec<(String, String)>, String> {
    let entries = text.split(',').filter(|entry| !entry.trim().is_empty());
    (1..)
        .zip(entries)
        .map(|(number, entry)| {
            let (key, value) = entry
                .split_once('=')
                .ok_or_else(|| format!("entry {number} is not of the form key=value"))?;
            let value = percent_decode_str(value.trim()).decode_utf8_lossy();
            Ok((key.trim().to_owned(), value.into_owned()))
        })
        .collect()
}
