"""`export --format`, read with the formats' own definitions."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from collector import iterate_spans, parse_json
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from runner import INFEED, LONG, SWITCH

from support.fixtures import count_executions
from traces import assert_complete_traces, count_span_executions


def export_recording(runner, file_format, *extra_args):
    result = runner.run_command(
        "export", "run.tsr", "--format", file_format, "-o", "out", *extra_args
    )
    return result.stats, Path("out").read_bytes()


@pytest.mark.parametrize(
    ("fixture", "repeats", "extra_args"),
    [
        (INFEED, 3, []),
        (LONG, 2, []),
        (SWITCH, 12, ["--all-spans"]),
        ("collectives-jax0.12", 1, []),
    ],
)
def test_otlp_json_decodes_with_exact_counts(runner, fixture, repeats, extra_args):
    report = runner.run_fixture(fixture, "--record", "run.tsr", "--repeat", repeats).report
    stats, content = export_recording(runner, "otlp-json", *extra_args)
    spans = list(iterate_spans(parse_json(content, TracesData())))
    assert assert_complete_traces(spans).total() == stats["sent"]
    assert stats["recorded"] == report["spans"]["emitted"]
    assert (stats["folded"] > 0) == (fixture == LONG)
    assert count_span_executions(spans) == count_executions(report)


def test_jaeger_json_has_each_trace_once_and_complete(runner):
    runner.run_fixture(SWITCH, "--record", "run.tsr", "--repeat", 12)
    stats, content = export_recording(runner, "jaeger-json", "--all-spans")
    traces = json.loads(content)["data"]
    assert len({trace["traceID"] for trace in traces}) == len(traces) > 1
    assert sum(len(trace["spans"]) for trace in traces) == stats["sent"]
    for trace in traces:
        ids = {span["spanID"] for span in trace["spans"]}
        parents = [
            ref["spanID"]
            for span in trace["spans"]
            for ref in span["references"]
            if ref["refType"] == "CHILD_OF"
        ]
        assert len(parents) == len(ids) - 1 and set(parents) <= ids
        assert trace["processes"]["p1"]["serviceName"] == "thunkscope"


@pytest.mark.parametrize("fixture", [INFEED, "ensemble-jax0.12"])
def test_perfetto_has_every_span_on_tracks_with_counters_and_flows(runner, fixture):
    report = runner.run_fixture(fixture, "--record", "run.tsr").report
    stats, content = export_recording(runner, "perfetto")
    trace = Trace.FromString(content)
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size

    tracks = {
        p.track_descriptor.uuid: p.track_descriptor
        for p in trace.packet
        if p.HasField("track_descriptor")
    }
    depth, latest, slices, counters = Counter(), Counter(), Counter(), defaultdict(list)
    started_flows, ended_flows = set(), set()
    for packet in (packet for packet in trace.packet if packet.HasField("track_event")):
        event, track = packet.track_event, tracks[packet.track_event.track_uuid]
        if event.type == TrackEvent.TYPE_COUNTER:
            assert track.HasField("counter")
            counters[track.name].append(event.counter_value)
            continue
        assert packet.timestamp >= latest[track.uuid]
        latest[track.uuid] = packet.timestamp
        depth[track.uuid] += {TrackEvent.TYPE_SLICE_BEGIN: 1, TrackEvent.TYPE_SLICE_END: -1}.get(
            event.type, 0
        )
        assert depth[track.uuid] >= 0
        slices[event.name.split(": branch")[0]] += event.type == TrackEvent.TYPE_SLICE_BEGIN
        started_flows.update(event.flow_ids)
        ended_flows.update(event.terminating_flow_ids)
    assert not +depth
    assert slices.total() == stats["sent"] == report["spans"]["emitted"]
    assert count_executions(report) <= slices
    assert "stream 0" in {track.name for track in tracks.values()}
    assert started_flows == ended_flows
    if fixture == INFEED:
        assert len(started_flows) >= slices["receive infeed"] + slices["receive outfeed"] > 0
        assert len(counters["infeed depth"]) == 2 * slices["receive infeed"]


def test_an_export_never_overwrites_an_unrelated_file(runner, tmp_path):
    runner.run_fixture(INFEED, "--record", "run.tsr")
    (tmp_path / "link").symlink_to("run.tsr")
    (tmp_path / "other").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for output in ["./run.tsr", "link"]:
        rejected = runner.run_command(
            "export", "run.tsr", "--format", "perfetto", "-o", output, status=2
        )
        assert "is an input of this command" in rejected.stderr
    runner.run_command(
        "export",
        "run.tsr",
        "--format",
        "otlp-json",
        "-o",
        "other",
        status=2,
        OTEL_RESOURCE_ATTRIBUTES="bad",
    )
    runner.run_command("export", "run.tsr", status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
