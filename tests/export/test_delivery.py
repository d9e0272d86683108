"""How spans reach a collector, and what happens when they do not."""

import itertools
import shlex
import socket
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
from collector import Collector, MockResponse, get_attributes
from runner import INFEED, LONG, SWITCH

from support.fixtures import count_executions
from traces import assert_complete_traces, count_span_executions

PROTOCOLS = ["grpc", "http/protobuf", "http/json"]


def test_a_million_spans_are_delivered_despite_429_and_503(runner, tmp_path):
    def get_response(index):
        error_responses = {
            3: MockResponse(429, retry_after=1),
            4: MockResponse(429),
            5: MockResponse(503),
            6: MockResponse(503),
        }
        return error_responses.get(index % 60, MockResponse())

    repeats = 1_000_000 // runner.run_fixture(LONG).report["spans"]["emitted"] + 1
    with Collector(get_response) as collector:
        result = runner.run_fixture(
            LONG, "--repeat", repeats, "--all-spans", *collector.get_options()
        )
    assert result.stats["recorded"] == result.report["spans"]["emitted"] >= 1_000_000
    assert result.stats["folded"] == 0
    assert assert_complete_traces(collector.get_spans()).total() == result.stats["sent"]
    assert count_span_executions(collector.get_spans()) == count_executions(result.report)
    assert max(attempt.size for attempt in collector.attempts) < 4 << 20
    assert Counter(attempt.mock_response.status for attempt in collector.attempts).keys() == {
        200,
        429,
        503,
    }
    for attempt, next_attempt in itertools.pairwise(collector.attempts):
        assert next_attempt.timestamp - attempt.timestamp >= (
            attempt.mock_response.retry_after or 0
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_protocol_retries_and_reads_the_standard_variables(runner, protocol):
    with Collector(lambda index: MockResponse(503 if index < 2 else 200)) as collector:
        result = runner.run_fixture(
            INFEED,
            "--otlp",
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.get_url(protocol),
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
            OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20abc",
            OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
            OTEL_SERVICE_NAME="trainer",
            OTEL_RESOURCE_ATTRIBUTES="service.name=loses,host.name=node%207",
        )
    assert assert_complete_traces(collector.get_spans()).total() == result.stats["sent"]
    assert {attempt.headers["authorization"] for attempt in collector.attempts} == {"Bearer abc"}
    for request in collector.get_requests():
        assert get_attributes(request.resource_spans[0].resource) == {
            "service.name": "trainer",
            "host.name": "node 7",
        }


def test_nothing_is_sent_without_the_otlp_flag(runner, collector):
    runner.run_fixture(INFEED, OTEL_EXPORTER_OTLP_ENDPOINT=collector.get_url())
    assert not collector.attempts


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_spans_acknowledged_with_gzip_count_as_sent(runner, protocol):
    with Collector(lambda index: MockResponse(is_gzipped=True)) as collector:
        result = runner.run_fixture(
            INFEED, *collector.get_options(protocol), OTEL_EXPORTER_OTLP_COMPRESSION="gzip"
        )
    assert assert_complete_traces(collector.get_spans()).total() == result.stats["sent"] > 0


@pytest.mark.parametrize(
    ("protocol", "mock_response"),
    [
        *((protocol, MockResponse(400)) for protocol in PROTOCOLS),
        *((protocol, MockResponse(400, is_gzipped=True)) for protocol in PROTOCOLS),
        (
            "http/protobuf",
            MockResponse(401, raw_body=("application/json", b'{"message":"as scripted"}')),
        ),
        ("http/json", MockResponse(403, raw_body=("text/plain; charset=utf-8", b"as scripted\n"))),
    ],
)
def test_the_message_of_an_error_response_is_reported(runner, protocol, mock_response):
    with Collector(lambda index: mock_response) as collector:
        result = runner.run_fixture(INFEED, *collector.get_options(protocol), status=1)
    assert ": as scripted\n" in result.stderr


def test_invalid_variables_get_a_warning_and_the_default(runner, collector):
    names = ["PROTOCOL", "COMPRESSION", "TIMEOUT", "INSECURE", "HEADERS"]
    env = {f"OTEL_EXPORTER_OTLP_{name}": "zstd" for name in names}
    env["OTEL_RESOURCE_ATTRIBUTES"] = "host.name=a,no-value"
    result = runner.run_fixture(INFEED, "--otlp", collector.get_url(), "--record", "run.tsr", **env)
    assert assert_complete_traces(collector.get_spans()).total() == result.stats["sent"] > 0
    for name in env:
        assert result.stderr.count(f"warning: ignoring {name}: ") == 1
    for request in collector.get_requests():
        assert get_attributes(request.resource_spans[0].resource) == {"service.name": "thunkscope"}

    exported = runner.run_command(
        "export", "run.tsr", "--format", "otlp-json", "-o", "run.json", **env
    )
    assert "warning: ignoring OTEL_RESOURCE_ATTRIBUTES: " in exported.stderr


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_spans_rejected_in_a_success_are_counted(runner, protocol, is_gzipped):
    with Collector(lambda index: MockResponse(rejected=1, is_gzipped=is_gzipped)) as collector:
        result = runner.run_fixture(INFEED, *collector.get_options(protocol), status=1)
    assert result.stats["rejected"] == len(collector.attempts)
    assert "over quota" in result.stderr


@pytest.mark.parametrize("protocol", PROTOCOLS[:2])
def test_a_rejected_request_is_not_retried(runner, protocol):
    runner.run_fixture(INFEED, "--record", "run.tsr")
    with Collector(lambda index: MockResponse(400)) as collector:
        result = runner.run_command("export", "run.tsr", *collector.get_options(protocol), status=1)
    assert result.stats["sent"] == 0 < result.stats["rejected"]
    assert len({attempt.size for attempt in collector.attempts}) == len(collector.attempts)


@pytest.mark.parametrize(
    ("fixture", "protocol", "extra_args"),
    [
        (LONG, "http/protobuf", []),
        (INFEED, "grpc", []),
        (SWITCH, "grpc", ["--all-spans"]),
    ],
)
def test_with_the_collector_down_the_printed_command_sends_the_trace_later(
    runner, fixture, protocol, extra_args
):
    # Bound and not listening: connections are refused, and no other process can bind the port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        result = runner.run_fixture(
            fixture, "--otlp", url, "--otlp-protocol", protocol, *extra_args, status=1
        )
    assert result.stats["sent"] == 0 < result.stats["undelivered"]
    with Collector() as collector:
        command = result.stderr.splitlines()[-2].replace(url, collector.get_url(protocol))
        resent = runner.run_command(*shlex.split(command)[1:])
    assert assert_complete_traces(collector.get_spans()).total() == resent.stats["sent"]
    assert count_span_executions(collector.get_spans()) == count_executions(result.report)
    assert (resent.stats["folded"] == 0) == (result.stats["folded"] == 0)


def test_an_unresponsive_collector_times_out(runner):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        result = runner.run_fixture(
            INFEED, "--otlp", url, status=1, OTEL_EXPORTER_OTLP_TIMEOUT="300"
        )
    assert "no response within 300ms" in result.stderr


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    files = SimpleNamespace(
        **{name: directory / name for name in ["authority", "signing_key", "certificate", "key"]}
    )
    openssl_command = shlex.split(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    )
    authority = ["-subj", "/CN=authority", "-out", files.authority, "-keyout", files.signing_key]
    leaf = ["-subj", "/CN=leaf", "-out", files.certificate, "-keyout", files.key]
    leaf += ["-CA", files.authority, "-CAkey", files.signing_key]
    leaf += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    for options in [authority, leaf]:
        subprocess.run([*openssl_command, *options], check=True, capture_output=True)
    return files


@pytest.mark.parametrize("protocol", PROTOCOLS[:2])
def test_tls_verifies_the_collector_and_presents_the_client_certificate(runner, tls, protocol):
    identity = {
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": tls.certificate,
        "OTEL_EXPORTER_OTLP_CLIENT_KEY": tls.key,
    }
    with Collector(tls=tls) as collector:
        untrusted = runner.run_fixture(
            INFEED, *collector.get_options(protocol), status=1, **identity
        )
        assert "certificate" in untrusted.stderr and not collector.attempts
        result = runner.run_fixture(
            INFEED,
            *collector.get_options(protocol),
            OTEL_EXPORTER_OTLP_CERTIFICATE=tls.authority,
            **identity,
        )
    assert assert_complete_traces(collector.get_spans()).total() == result.stats["sent"]
