import os

import pytest
from collector import Collector, get_attributes
from jaeger import Jaeger
from runner import INFEED

from support.fixtures import count_executions
from traces import assert_complete_traces, count_span_executions


@pytest.fixture(scope="module")
def jaeger():
    if not os.environ.get("JAEGER"):
        pytest.skip("JAEGER does not name a jaeger-all-in-one")
    with Jaeger(os.environ["JAEGER"]) as server:
        yield server


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
@pytest.mark.parametrize("fixture", [INFEED, "ensemble-jax0.12"])
def test_jaeger_finds_every_span_with_its_parent_and_attributes(runner, jaeger, protocol, fixture):
    with Collector(forward=jaeger.submit) as collector:
        result = runner.run_fixture(fixture, *collector.get_options(protocol))
    sent = list(collector.get_spans())
    assert assert_complete_traces(sent) == {result.trace_id: result.stats["sent"]}
    assert result.stats["recorded"] == result.report["spans"]["emitted"]
    assert count_span_executions(sent) == count_executions(result.report)

    stored = {
        span["spanID"].zfill(16): span for span in jaeger.get_spans(result.trace_id, len(sent))
    }
    assert len(stored) == len(sent)
    for span in sent:
        stored_span = stored[span.span_id.hex()]
        assert stored_span["operationName"] == span.name
        expected = {("FOLLOWS_FROM", link.span_id.hex()) for link in span.links}
        expected |= {("CHILD_OF", span.parent_span_id.hex())} if span.parent_span_id else set()
        assert {
            (ref["refType"], ref["spanID"].zfill(16)) for ref in stored_span["references"]
        } == expected
        assert (
            get_attributes(span).items()
            <= {tag["key"]: tag["value"] for tag in stored_span["tags"]}.items()
        )
        assert len(stored_span["logs"]) == len(span.events)
