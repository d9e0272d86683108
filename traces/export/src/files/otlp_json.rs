//! OTLP's JSON encoding: one `TracesData` object, streamed span by span.

use std::io::{self, Write};

use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};

use super::TraceFile;

pub struct OtlpJsonWriter<W> {
    output: W,
    separator: &'static str,
}

impl<W: Write> OtlpJsonWriter<W> {
    pub fn new(mut output: W, envelope: ResourceSpans) -> io::Result<Self> {
        let resource = serde_json::to_string(&envelope.resource)?;
        let scope = serde_json::to_string(&envelope.scope_spans[0].scope)?;
        write!(output, r#"{{"resourceSpans":[{{"resource":{resource},"#)?;
        write!(output, r#""scopeSpans":[{{"scope":{scope},"spans":["#)?;
        Ok(Self {
            output,
            separator: "",
        })
    }
}

impl<W: Write + Send> TraceFile for OtlpJsonWriter<W> {
    fn append(&mut self, spans: Vec<Span>) -> io::Result<()> {
        for span in spans {
            let separator = std::mem::replace(&mut self.separator, ",");
            self.output.write_all(separator.as_bytes())?;
            serde_json::to_writer(&mut self.output, &span)?;
        }
        Ok(())
    }

    fn close(mut self) -> io::Result<()> {
        writeln!(self.output, "]}}]}}]}}")
    }
}
