//! Batches spans by byte size and sends them from a dedicated thread, with retries.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use parking_lot::{Condvar, Mutex};
use prost::Message;
use tokio::runtime::Runtime;

use super::settings::{Protocol, Settings};
use super::transport::{SendError, SendErrorKind, Transport};
use crate::Error;
use crate::exporter::SpanExporter;
use crate::stats::DeliveryStats;

/// Well under the 4 MiB that collectors accept over gRPC.
const BATCH_BYTES: usize = 2 << 20;
/// Measured as protobuf; JSON takes up to six times that.
const JSON_BATCH_BYTES: usize = 512 << 10;
/// How long a batch waits for more spans.
const LINGER: Duration = Duration::from_millis(200);
/// The number of queued spans above which the producer blocks.
const MAX_BACKLOG_SPANS: usize = 20_000;

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// How long one batch is retried while the collector reports that it is busy.
const BUSY_RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long one batch is retried while the collector is unreachable.
const UNREACHABLE_RETRY_TIMEOUT: Duration = Duration::from_secs(3);
/// After a batch exhausts its retries, batches are dropped for this long, so that an unreachable
/// collector costs one timeout.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Backlog {
    span_count: Mutex<usize>,
    decreased: Condvar,
}

/// The producer side of the span channel. Sending `None` stops the worker thread.
#[derive(Clone)]
pub(crate) struct SpanQueue {
    sender: Sender<Option<Span>>,
    backlog: Arc<Backlog>,
}

impl SpanQueue {
    /// Enqueues `span` without blocking.
    pub fn push(&self, span: Span) {
        let mut queued_count = self.backlog.span_count.lock();
        *queued_count += usize::from(self.sender.send(Some(span)).is_ok());
    }
}

impl SpanExporter for SpanQueue {
    fn export_spans(&mut self, spans: Vec<Span>) {
        let mut queued_count = self.backlog.span_count.lock();
        self.backlog
            .decreased
            .wait_while(&mut queued_count, |queued_count| {
                *queued_count > MAX_BACKLOG_SPANS
            });
        drop(queued_count);
        spans.into_iter().for_each(|span| self.push(span));
    }

    fn is_backlogged(&self) -> bool {
        *self.backlog.span_count.lock() > MAX_BACKLOG_SPANS
    }
}

pub(crate) struct BatchSender {
    pub queue: SpanQueue,
    thread: JoinHandle<DeliveryStats>,
}

impl BatchSender {
    /// `envelope` has the resource and one empty scope.
    pub fn start(settings: Settings, envelope: ResourceSpans) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let batch_bytes = match settings.protocol {
            Protocol::HttpJson => JSON_BATCH_BYTES,
            _ => BATCH_BYTES,
        };
        let transport = {
            let _entered = runtime.enter();
            Transport::new(settings)
        };
        let transport = match transport {
            Ok(transport) => transport,
            Err(reason) => {
                runtime.shutdown_background();
                let name = "the TLS settings".into();
                return Err(Error::Setting { name, reason });
            }
        };
        let (sender, receiver) = channel();
        let backlog = Arc::<Backlog>::default();
        let worker = SenderWorker {
            runtime,
            transport,
            envelope,
            batch_bytes,
            backlog: Arc::clone(&backlog),
            last_failure_time: None,
            delivery: DeliveryStats::default(),
        };
        let thread = std::thread::Builder::new()
            .name("otlp".into())
            .spawn(move || worker.run(receiver))?;
        let queue = SpanQueue { sender, backlog };
        Ok(Self { queue, thread })
    }

    /// Blocks until every queued span is delivered or dropped.
    pub fn finish(self) -> DeliveryStats {
        // This fails only if the thread has panicked, which `join` reports.
        let _ = self.queue.sender.send(None);
        let delivery = self.thread.join();
        delivery.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct SenderWorker {
    runtime: Runtime,
    transport: Transport,
    envelope: ResourceSpans,
    batch_bytes: usize,
    backlog: Arc<Backlog>,
    last_failure_time: Option<Instant>,
    delivery: DeliveryStats,
}

impl SenderWorker {
    fn run(mut self, receiver: Receiver<Option<Span>>) -> DeliveryStats {
        let mut is_open = true;
        while is_open && let Ok(Some(first)) = receiver.recv() {
            let deadline = Instant::now() + LINGER;
            let mut byte_count = first.encoded_len();
            let mut batch = vec![first];
            // One span is small relative to the margin below the collector's limit, so the last
            // span may exceed `batch_bytes`.
            while byte_count < self.batch_bytes {
                match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(Some(span)) => {
                        byte_count += span.encoded_len();
                        batch.push(span);
                    }
                    other => {
                        is_open = other.is_err();
                        break;
                    }
                }
            }
            let span_count = batch.len();
            self.send_batch(batch);
            *self.backlog.span_count.lock() -= span_count;
            self.backlog.decreased.notify_all();
        }
        // A hung DNS lookup must not block the exit.
        self.runtime.shutdown_background();
        self.delivery
    }

    fn send_batch(&mut self, spans: Vec<Span>) {
        let span_count = spans.len() as u64;
        if self
            .last_failure_time
            .is_some_and(|failure_time| failure_time.elapsed() < FAILURE_COOLDOWN)
        {
            self.delivery.undelivered += span_count;
            return;
        }
        let mut request = ExportTraceServiceRequest {
            resource_spans: vec![self.envelope.clone()],
        };
        request.resource_spans[0].scope_spans[0].spans = spans;
        let (rejected, reason) = match self.send_with_retries(&request) {
            Ok(rejection) => rejection,
            Err(failure) if failure.kind == SendErrorKind::Rejected => (span_count, failure.reason),
            Err(failure) => {
                self.last_failure_time = Some(Instant::now());
                self.delivery.undelivered += span_count;
                self.delivery.first_error.get_or_insert(failure.reason);
                return;
            }
        };
        let rejected = rejected.min(span_count);
        self.last_failure_time = None;
        self.delivery.sent += span_count - rejected;
        self.delivery.rejected += rejected;
        if rejected > 0 {
            self.delivery.first_error.get_or_insert(reason);
        }
    }

    /// Returns the number of spans that the collector rejected, and the reason.
    fn send_with_retries(
        &mut self,
        request: &ExportTraceServiceRequest,
    ) -> Result<(u64, String), SendError> {
        let started = Instant::now();
        let mut backoff = INITIAL_BACKOFF;
        loop {
            let failure = match self.runtime.block_on(self.transport.send(request)) {
                Ok(partial) => {
                    let reason = format!("the collector rejected spans: {}", partial.error_message);
                    return Ok((partial.rejected_spans.max(0) as u64, reason));
                }
                Err(failure) => failure,
            };
            // Jitter prevents the machines of one job from retrying simultaneously.
            let jittered = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            let (delay, retry_timeout) = match failure.kind {
                SendErrorKind::Busy(retry_after) => (
                    jittered.max(retry_after.unwrap_or_default()),
                    BUSY_RETRY_TIMEOUT,
                ),
                SendErrorKind::Unreachable if self.last_failure_time.is_none() => {
                    (jittered, UNREACHABLE_RETRY_TIMEOUT)
                }
                _ => return Err(failure),
            };
            if started.elapsed().saturating_add(delay) > retry_timeout {
                return Err(failure);
            }
            std::thread::sleep(delay);
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }
}
