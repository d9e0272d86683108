//! A list of OTLP attributes.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};

/// Names in a dump have no length limit, and one span must stay small relative to a request.
const MAX_TEXT_BYTES: usize = 2048;

pub fn truncate_text(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

#[derive(Clone, Default)]
pub struct Attributes(pub Vec<KeyValue>);

impl Attributes {
    fn add(&mut self, key: &str, value: Value) -> &mut Self {
        self.0.push(KeyValue {
            key: key.into(),
            value: Some(AnyValue { value: Some(value) }),
            ..KeyValue::default()
        });
        self
    }

    /// Adds nothing if `text` is empty.
    pub fn add_text(&mut self, key: &str, text: &str) -> &mut Self {
        if text.is_empty() {
            return self;
        }
        self.add(key, Value::StringValue(truncate_text(text)))
    }

    pub fn add_number(&mut self, key: &str, number: impl Into<u64>) -> &mut Self {
        let number = i64::try_from(number.into()).unwrap_or(i64::MAX);
        self.add(key, Value::IntValue(number))
    }

    /// Adds `key` only if `is_set` is true, so that a search for the key finds only flagged spans.
    pub fn add_flag(&mut self, key: &str, is_set: bool) -> &mut Self {
        if !is_set {
            return self;
        }
        self.add(key, Value::BoolValue(true))
    }
}
