//! One attempt to send one request to a collector, over HTTP or gRPC.

use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use tonic::Code;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use super::settings::{Protocol, Settings, is_loopback};

const USER_AGENT: &str = concat!("thunkscope/", env!("CARGO_PKG_VERSION"));

/// The limit on the response bytes read. A response holds only a count and a message.
const MAX_RESPONSE_BYTES: usize = 1 << 16;
const MAX_TEXT_ERROR_CHARS: usize = 300;

/// The reason that a request failed.
pub(crate) struct SendError {
    pub kind: SendErrorKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SendErrorKind {
    Unreachable,
    /// The collector requests a retry, optionally after the given delay.
    Busy(Option<Duration>),
    Rejected,
}

pub(crate) struct Transport {
    settings: Settings,
    client: Client,
}

enum Client {
    Http(reqwest::Client),
    Grpc(Box<TraceServiceClient<Channel>>),
}

type SendResult = Result<ExportTracePartialSuccess, SendError>;

impl Transport {
    /// Connects lazily, on the first request. Must be called inside a tokio runtime context.
    pub fn new(settings: Settings) -> Result<Self, String> {
        let client = match settings.protocol {
            Protocol::Grpc => {
                build_grpc_client(&settings).map_err(|error| format_root_cause(&*error))?
            }
            _ => build_http_client(&settings).map_err(|error| format_root_cause(&error))?,
        };
        Ok(Self { settings, client })
    }

    pub async fn send(&mut self, request: &ExportTraceServiceRequest) -> SendResult {
        let settings = &self.settings;
        let attempt = async {
            match &mut self.client {
                Client::Http(client) => send_http(client, settings, request).await,
                Client::Grpc(client) => send_grpc(client, settings, request).await,
            }
        };
        let result = tokio::time::timeout(settings.timeout, attempt).await;
        result.unwrap_or_else(|_| {
            Err(SendError {
                kind: SendErrorKind::Unreachable,
                reason: format!("no response within {:?}", settings.timeout),
            })
        })
    }
}

/// Returns the message of the innermost source of `error`. The outer errors only report that a
/// request failed.
fn format_root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}

fn build_http_client(settings: &Settings) -> reqwest::Result<Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .default_headers(settings.headers.clone())
        // A redirect would send the user's headers to a host that they did not configure.
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(&settings.url) {
        builder = builder.no_proxy();
    }
    if let Some(pem) = &settings.ca_certificates {
        builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem)?);
    } else if settings.url.scheme() != "https" {
        // The system may have no certificates, and none is needed.
        builder = builder.tls_certs_only([]);
    }
    if let Some((certificate, key)) = &settings.client_identity {
        let pem = [certificate.as_slice(), b"\n", key].concat();
        builder = builder.identity(reqwest::Identity::from_pem(&pem)?);
    }
    builder.build().map(Client::Http)
}

fn encode_http_body(
    settings: &Settings,
    request: &ExportTraceServiceRequest,
) -> std::io::Result<Vec<u8>> {
    let body = match settings.protocol {
        Protocol::HttpJson => serde_json::to_vec(request)?,
        _ => request.encode_to_vec(),
    };
    if !settings.gzip {
        return Ok(body);
    }
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&body)?;
    encoder.finish()
}

async fn send_http(
    client: &reqwest::Client,
    settings: &Settings,
    request: &ExportTraceServiceRequest,
) -> SendResult {
    let make_error = |kind, reason| SendError { kind, reason };
    let is_json_request = settings.protocol == Protocol::HttpJson;
    let body = encode_http_body(settings, request)
        .map_err(|error| make_error(SendErrorKind::Rejected, error.to_string()))?;
    let mut post = client.post(settings.url.clone()).body(body).header(
        CONTENT_TYPE,
        match is_json_request {
            true => "application/json",
            false => "application/x-protobuf",
        },
    );
    if settings.gzip {
        post = post.header(CONTENT_ENCODING, "gzip");
    }
    let mut response = post.send().await.map_err(|error| {
        make_error(
            SendErrorKind::Unreachable,
            format_root_cause(&error.without_url()),
        )
    })?;
    let body = read_response_body(&mut response).await;
    let header = |name| response.headers().get(name)?.to_str().ok();
    let status = response.status();
    let media_type = header(CONTENT_TYPE)
        .unwrap_or_default()
        .to_ascii_lowercase();
    // A proxy may respond in JSON whatever the request's encoding was.
    let is_json =
        media_type.contains("json") || (is_json_request && !media_type.contains("protobuf"));
    if status.is_success() {
        // Jaeger's UI port responds to every path with its HTML page, and stores nothing.
        if media_type.starts_with("text/html") && !body.is_empty() {
            let reason = "the endpoint responded with a web page, so this is not an OTLP port";
            return Err(make_error(SendErrorKind::Rejected, reason.into()));
        }
        return Ok(parse_partial_success(&body, is_json).unwrap_or_default());
    }
    let kind = match status.as_u16() {
        429 | 502 | 503 | 504 => {
            SendErrorKind::Busy(header(RETRY_AFTER).and_then(parse_retry_after))
        }
        _ => SendErrorKind::Rejected,
    };
    let message = match media_type.starts_with("text/plain") {
        true => parse_text_error(&body),
        false => parse_status_message(&body, is_json),
    };
    let reason = match message.filter(|message| !message.is_empty()) {
        Some(message) => format!("HTTP {status}: {message}"),
        None => format!("HTTP {status}"),
    };
    Err(make_error(kind, reason))
}

/// Reads and decompresses the body, up to about [`MAX_RESPONSE_BYTES`].
async fn read_response_body(response: &mut reqwest::Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let encoding = response.headers().get(CONTENT_ENCODING);
    if !encoding.is_some_and(|encoding| encoding.as_bytes().eq_ignore_ascii_case(b"gzip")) {
        return body;
    }
    let mut decompressed = Vec::new();
    // The prefix of a truncated stream is still usable, and the status code decides delivery.
    let _ = MultiGzDecoder::new(body.as_slice())
        .take(MAX_RESPONSE_BYTES as u64)
        .read_to_end(&mut decompressed);
    decompressed
}

/// The first line of a plain-text error body.
fn parse_text_error(body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(body);
    let line = text.trim().lines().next()?;
    Some(line.chars().take(MAX_TEXT_ERROR_CHARS).collect())
}

/// The `message` field of a `google.rpc.Status`, encoded as JSON or protobuf.
fn parse_status_message(body: &[u8], is_json: bool) -> Option<String> {
    if !is_json {
        return Some(RpcStatus::decode(body).ok()?.message);
    }
    let status: serde_json::Value = serde_json::from_slice(body).ok()?;
    Some(status["message"].as_str()?.to_owned())
}

fn parse_partial_success(body: &[u8], is_json: bool) -> Option<ExportTracePartialSuccess> {
    if !is_json {
        return ExportTraceServiceResponse::decode(body)
            .ok()?
            .partial_success;
    }
    // The generated type would require both fields, and a number where the protocol has a string.
    let response: serde_json::Value = serde_json::from_slice(body).ok()?;
    let partial = &response["partialSuccess"];
    let count = &partial["rejectedSpans"];
    Some(ExportTracePartialSuccess {
        rejected_spans: count.as_i64().or_else(|| count.as_str()?.parse().ok())?,
        error_message: partial["errorMessage"].as_str().unwrap_or("").into(),
    })
}

fn parse_retry_after(header: &str) -> Option<Duration> {
    header.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = httpdate::parse_http_date(header).ok()?;
        date.duration_since(SystemTime::now()).ok()
    })
}

fn build_grpc_client(settings: &Settings) -> Result<Client, Box<dyn std::error::Error>> {
    let origin = settings.url.origin().ascii_serialization();
    let mut endpoint = Channel::from_shared(origin)?.user_agent(USER_AGENT)?;
    if settings.url.scheme() == "https" {
        let mut tls = match &settings.ca_certificates {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &settings.client_identity {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        endpoint = endpoint.tls_config(tls)?;
    }
    // grpc-go, which Jaeger and the OpenTelemetry Collector use, responds to gzip with gzip.
    let mut client = TraceServiceClient::new(endpoint.connect_lazy())
        .accept_compressed(CompressionEncoding::Gzip);
    if settings.gzip {
        client = client.send_compressed(CompressionEncoding::Gzip);
    }
    Ok(Client::Grpc(Box::new(client)))
}

async fn send_grpc(
    client: &mut TraceServiceClient<Channel>,
    settings: &Settings,
    request: &ExportTraceServiceRequest,
) -> SendResult {
    let mut call = tonic::Request::new(request.clone());
    *call.metadata_mut() = MetadataMap::from_headers(settings.headers.clone());
    let status = match client.export(call).await {
        Ok(response) => return Ok(response.into_inner().partial_success.unwrap_or_default()),
        Err(status) => status,
    };
    // A status that came from the collector has no source; one made by the client does.
    if std::error::Error::source(&status).is_some() {
        return Err(SendError {
            kind: SendErrorKind::Unreachable,
            reason: format_root_cause(&status),
        });
    }
    let delay = parse_retry_info(status.details());
    let kind = match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => SendErrorKind::Busy(delay),
        Code::ResourceExhausted if delay.is_some() => SendErrorKind::Busy(delay),
        _ => SendErrorKind::Rejected,
    };
    let reason = format!("gRPC {:?}: {}", status.code(), status.message());
    Err(SendError { kind, reason })
}

fn parse_retry_info(details: &[u8]) -> Option<Duration> {
    let details = RpcStatus::decode(details).ok()?.details;
    let info = details
        .iter()
        .find(|detail| detail.type_url.ends_with("google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(info.value.as_slice()).ok()?.delay?;
    Duration::from_secs(delay.seconds).checked_add(Duration::from_nanos(delay.nanos.into()))
}

/// The fields of `google.rpc.Status` that are read here.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<RpcDetail>,
}

#[derive(Message)]
struct RpcDetail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, tag = "1")]
    delay: Option<RetryDelay>,
}

#[derive(Message)]
struct RetryDelay {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}
