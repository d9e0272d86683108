//! A program that already exports its own `tracing` spans. This is a test binary of its own,
//! because a process has one global subscriber.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_sdk::trace::SdkTracerProvider;
use prost::Message;
use thunkscope_export::{Detail, Error, Otlp, Protocol, Settings};
use thunkscope_recorder::Sink;
use thunkscope_traces::synthetic::{self, Simulation};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

/// Starts an OTLP/HTTP collector on loopback. Returns its address and a channel of the spans that
/// it receives.
fn start_mock_collector() -> (String, Receiver<Span>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (sender, spans) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let length = lines
                .take_while(|line| !line.is_empty())
                .filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                .last();
            let mut body = vec![0; length.unwrap()];
            stream.read_exact(&mut body).unwrap();
            let mut request = ExportTraceServiceRequest::decode(&*body).unwrap();
            for span in request.resource_spans[0].scope_spans[0].spans.drain(..) {
                sender.send(span).unwrap();
            }
            let response = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
            stream.get_mut().write_all(response).unwrap();
        }
    });
    (address, spans)
}

#[test]
fn each_run_is_child_of_enclosing_user_span() {
    let tracer = SdkTracerProvider::builder().build().tracer("the user's");
    let layer = tracing_opentelemetry::layer().with_tracer(tracer);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();

    let (address, spans) = start_mock_collector();
    let settings = Settings::from_env(Some(&address), Some(Protocol::HttpProtobuf)).unwrap();
    let otlp = Otlp::new(settings, Detail::Folded).unwrap();
    assert!(matches!(
        otlp.trace_phases("root"),
        Err(Error::Subscriber(_))
    ));

    let job = tracing::info_span!("job").entered();
    let store = synthetic::make_empty_store();
    let mut sinks: Vec<Box<dyn Sink>> = vec![Box::new(store.sink()), otlp.sink(&store)];
    let mut simulation = Simulation::new(3);
    let steps = [(); 2].map(|()| {
        let step = tracing::info_span!("step").entered();
        simulation.run(&mut sinks, 4);
        step.context().span().span_context().span_id().to_bytes()
    });
    simulation.close(&mut sinks);
    drop(sinks);
    let stats = otlp.finish();

    let spans: Vec<Span> = spans.try_iter().collect();
    let emitted = store.snapshot().get_span_counts().emitted;
    assert_eq!([stats.delivery.sent, spans.len() as u64], [emitted; 2]);
    let trace = job.context().span().span_context().trace_id().to_bytes();
    assert!(spans.iter().all(|span| span.trace_id == trace));
    let runs = spans
        .iter()
        .filter(|it| it.name.starts_with(&store.program().name));
    let parents: Vec<_> = runs.map(|run| &run.parent_span_id[..]).collect();
    assert_eq!(parents, steps);
}
