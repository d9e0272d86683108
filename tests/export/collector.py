"""An OTLP receiver on loopback, for HTTP and gRPC, that stores requests and can return errors."""

import base64
import gzip
import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service_grpc

GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    429: grpc.StatusCode.UNAVAILABLE,
    503: grpc.StatusCode.UNAVAILABLE,
}
# A `google.rpc.Status` in each encoding.
JSON_ERROR_STATUS = b'{"code": 3, "message": "as scripted"}'
PROTOBUF_ERROR_STATUS = b"\x08\x03\x12\x0bas scripted"


@dataclass
class MockResponse:
    status: int = 200
    retry_after: int | None = None
    rejected: int = 0
    is_gzipped: bool = False
    # A media type and a body that replace the OTLP response over HTTP.
    raw_body: tuple[str, bytes] | None = None


@dataclass
class Attempt:
    timestamp: float
    size: int
    headers: dict
    mock_response: MockResponse


def parse_json(text, message):
    """OTLP's JSON is protobuf's, except for ids, which are hex where protobuf has base64."""

    def convert_ids(fields):
        for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
        return fields

    return json_format.ParseDict(json.loads(text, object_hook=convert_ids), message)


def get_attributes(message):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes
    }


def iterate_spans(message):
    for resource in message.resource_spans:
        for scope in resource.scope_spans:
            yield from scope.spans


class Collector(service_grpc.TraceServiceServicer):
    """`get_response` maps a request index to its response. `forward` gets accepted requests."""

    def __init__(
        self, get_response=lambda index: MockResponse(), forward=lambda request: None, tls=None
    ):
        self.get_response, self.forward = get_response, forward
        self.attempts, self.accepted = [], []
        self.lock = threading.Lock()
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.http.collector = self
        self.grpc = grpc.server(ThreadPoolExecutor(2))
        service_grpc.add_TraceServiceServicer_to_server(self, self.grpc)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            context.load_verify_locations(tls.authority)
            context.verify_mode = ssl.CERT_REQUIRED
            self.http.socket = context.wrap_socket(self.http.socket, server_side=True)
            pair = (tls.key.read_bytes(), tls.certificate.read_bytes())
            credentials = grpc.ssl_server_credentials([pair], tls.authority.read_bytes(), True)
            self.grpc_port = self.grpc.add_secure_port("127.0.0.1:0", credentials)
        else:
            self.grpc_port = self.grpc.add_insecure_port("127.0.0.1:0")
        self.scheme = "https" if tls else "http"

    def __enter__(self):
        self.grpc.start()
        threading.Thread(target=self.http.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.grpc.stop(None)
        self.http.shutdown()
        self.http.server_close()

    def get_url(self, protocol="http/protobuf"):
        port = self.grpc_port if protocol == "grpc" else self.http.server_port
        return f"{self.scheme}://127.0.0.1:{port}"

    def get_options(self, protocol="http/protobuf"):
        return ["--otlp", self.get_url(protocol), "--otlp-protocol", protocol]

    def get_requests(self):
        return map(service.ExportTraceServiceRequest.FromString, list(self.accepted))

    def get_spans(self):
        return (span for request in self.get_requests() for span in iterate_spans(request))

    def receive(self, request, size, headers):
        with self.lock:
            mock_response = self.get_response(len(self.attempts))
            self.attempts.append(Attempt(time.monotonic(), size, headers, mock_response))
            if mock_response.status == 200:
                # As bytes, because a million decoded spans take gigabytes.
                self.accepted.append(request.SerializeToString())
                self.forward(request)
        response = service.ExportTraceServiceResponse()
        if mock_response.rejected:
            response.partial_success.rejected_spans = mock_response.rejected
            response.partial_success.error_message = "over quota"
        return mock_response, response

    def Export(self, request, context):
        mock_response, response = self.receive(
            request, request.ByteSize(), dict(context.invocation_metadata())
        )
        if mock_response.is_gzipped:
            context.set_compression(grpc.Compression.Gzip)
        if mock_response.status != 200:
            context.abort(GRPC_CODES[mock_response.status], "as scripted")
        return response


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/v1/traces":
            return self.send_error(404)
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        is_json = self.headers["Content-Type"] == "application/json"
        request = service.ExportTraceServiceRequest()
        if is_json:
            parse_json(body, request)
        else:
            request.ParseFromString(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        mock_response, response = self.server.collector.receive(request, len(body), headers)
        if mock_response.status != 200:
            reply = JSON_ERROR_STATUS if is_json else PROTOBUF_ERROR_STATUS
        elif is_json:
            reply = json_format.MessageToJson(response).encode()
        else:
            reply = response.SerializeToString()
        media_type, reply = mock_response.raw_body or (self.headers["Content-Type"], reply)
        self.send_response(mock_response.status)
        self.send_header("Content-Type", media_type)
        if mock_response.is_gzipped:
            reply = gzip.compress(reply)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(reply)))
        if mock_response.retry_after is not None:
            self.send_header("Retry-After", str(mock_response.retry_after))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
