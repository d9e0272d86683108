"""A real Jaeger on free loopback ports.

conda-forge's build is older than Jaeger's OTLP receiver, so `Jaeger.submit` replaces it: it
forwards OTLP's spans to Jaeger's Thrift port, which keeps types, links and events.
"""

import json
import struct
import subprocess
import urllib.error
import urllib.request

from collector import get_attributes

from support.network import NO_PROXY_OPENER, find_free_ports
from support.waiting import SHORT_TIMEOUT_S, wait_until

LISTENERS = [
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
    "query.http-server.host-port",
]
BOOL, I32, I64, STRING, STRUCT, LIST = 2, 8, 10, 11, 12, 15


def encode_struct(fields):
    """A struct in Thrift's binary protocol, from {number: (type, value)}. Bytes are taken as encoded."""
    encoded = b""
    for number, (kind, value) in fields.items():
        if kind == STRING:
            value = struct.pack(">i", len(value.encode())) + value.encode()
        elif kind == LIST:
            value = struct.pack(">bi", STRUCT, len(value)) + b"".join(value)
        elif not isinstance(value, bytes):
            value = struct.pack({BOOL: ">?", I32: ">i", I64: ">q"}[kind], value)
        encoded += struct.pack(">bh", kind, number) + value
    return encoded + b"\0"


def encode_tags(pairs):
    layouts = {str: (0, 3, STRING), bool: (2, 5, BOOL), int: (3, 6, I64)}
    encoded = []
    for key, value in pairs.items():
        tag_type, number, kind = layouts[type(value)]
        encoded.append(encode_struct({1: (STRING, key), 2: (I32, tag_type), number: (kind, value)}))
    return LIST, encoded


def encode_ids(span, first_field):
    parts = [span.trace_id[8:], span.trace_id[:8], span.span_id]
    return {first_field + index: (I64, part) for index, part in enumerate(parts)}


def encode_span(span):
    pairs = get_attributes(span)
    if span.status.code == span.status.STATUS_CODE_ERROR:
        pairs |= {"error": True, "otel.status_description": span.status.message}
    logs = [
        encode_struct(
            {
                1: (I64, event.time_unix_nano // 1000),
                2: encode_tags({"event": event.name} | get_attributes(event)),
            }
        )
        for event in span.events
    ]
    return encode_struct(
        encode_ids(span, 1)
        | {
            4: (I64, span.parent_span_id or 0),
            5: (STRING, span.name),
            6: (LIST, [encode_struct({1: (I32, 1)} | encode_ids(link, 2)) for link in span.links]),
            7: (I32, 1),
            8: (I64, span.start_time_unix_nano // 1000),
            9: (I64, (span.end_time_unix_nano - span.start_time_unix_nano) // 1000),
            10: encode_tags(pairs),
            11: (LIST, logs),
        }
    )


def wait_for_jaeger(condition):
    errors = (urllib.error.URLError, ConnectionError)
    return wait_until(condition, timeout_s=SHORT_TIMEOUT_S, retry_on=errors)


class Jaeger:
    def __init__(self, program):
        addresses = (f"127.0.0.1:{port}" for port in find_free_ports(len(LISTENERS)))
        self.addresses = dict(zip(LISTENERS, addresses, strict=True))
        self.ui = "http://" + self.addresses["query.http-server.host-port"]
        flags = self.addresses | {
            "reporter.grpc.host-port": self.addresses["collector.grpc-server.host-port"],
            "collector.queue-size": 100_000,
            "log-level": "error",
        }
        self.command = [program, *(f"--{name}={value}" for name, value in flags.items())]

    def __enter__(self):
        self.process = subprocess.Popen(self.command)
        try:
            wait_for_jaeger(lambda: self.query("services"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def query(self, path):
        with NO_PROXY_OPENER.open(f"{self.ui}/api/{path}") as response:
            return json.load(response)

    def submit(self, request):
        url = f"http://{self.addresses['collector.http-server.host-port']}/api/traces"
        for source in request.resource_spans:
            resource = get_attributes(source.resource)
            process = encode_struct(
                {1: (STRING, resource.pop("service.name")), 2: encode_tags(resource)}
            )
            encoded = [encode_span(span) for scope in source.scope_spans for span in scope.spans]
            batch = encode_struct({1: (STRUCT, process), 2: (LIST, encoded)})
            NO_PROXY_OPENER.open(
                urllib.request.Request(url, batch, {"Content-Type": "application/x-thrift"})
            ).close()

    def get_spans(self, trace_id, count):
        """Waits for `count` spans, since Jaeger acknowledges spans before it stores them."""

        def get_stored_spans():
            trace_spans = self.query(f"traces/{trace_id}")["data"][0]["spans"]
            return len(trace_spans) >= count and trace_spans

        return wait_for_jaeger(get_stored_spans)
