"""The content of exported traces."""

import signal

import numpy as np
from collector import get_attributes
from runner import INFEED, LONG, SWITCH, Result

from support.binary import PIPED_OUTPUT, start_thunkscope
from support.fixtures import FIXTURES, count_executions
from support.waiting import SHORT_TIMEOUT_S, wait_until
from traces import assert_complete_traces, count_span_executions, filter_by_kind


def iterate_ancestor_kinds(span, by_id):
    while span:
        yield get_attributes(span).get("thunkscope.span", span.name)
        span = by_id.get(span.parent_span_id)


def test_a_short_run_is_exported_completely_under_its_phases(runner, collector):
    result = runner.run_fixture(INFEED, *collector.get_options())
    spans = list(collector.get_spans())
    by_id = {span.span_id: span for span in spans}
    assert result.stats["folded"] == 0
    assert {"load", "compile", "prepare", "initialize", "run"} <= {span.name for span in spans}
    assert not any("thunkscope.partial" in get_attributes(span) for span in spans)

    dequeues = [span for span in filter_by_kind(spans, "dequeue") if span.name == "receive infeed"]
    assert len(dequeues) == len(np.load(FIXTURES / INFEED / "infeed.npz")["leaf0"])
    for dequeue in dequeues:
        assert list(iterate_ancestor_kinds(dequeue, by_id)) == [
            "dequeue",
            "thunk",
            "iteration",
            "thunk",
            "run",
            "run",
            "thunkscope run",
        ]
        enqueue = by_id[dequeue.links[0].span_id]
        assert (enqueue.name, enqueue.kind) == ("send infeed", enqueue.SPAN_KIND_PRODUCER)
        assert (
            get_attributes(enqueue)["messaging.message.id"]
            == get_attributes(dequeue)["messaging.message.id"]
        )
        assert "thunkscope.queue.depth" in get_attributes(dequeue)
    assert {
        get_attributes(span)["thunkscope.stream.priority"]
        for span in filter_by_kind(spans, "stream-borrow")
    }
    thunks = [get_attributes(span) for span in filter_by_kind(spans, "thunk")]
    assert all("thunkscope.duration_ns" in thunk for thunk in thunks)
    assert any(
        thunk.get("thunkscope.critical_path") and thunk["code.file.path"].endswith(".py")
        for thunk in thunks
    )


def test_a_long_run_keeps_its_first_last_and_slowest_iterations_and_exact_counts(runner, collector):
    result = runner.run_fixture(LONG, *collector.get_options())
    spans = list(collector.get_spans())
    assert len(assert_complete_traces(spans)) == 1
    assert result.stats["folded"] > 5000
    assert count_span_executions(spans) == count_executions(result.report)
    assert (
        sum(get_attributes(span).get("thunkscope.folded.count", 0) for span in spans)
        == result.stats["folded"]
    )

    loops = [
        span
        for span in filter_by_kind(spans, "thunk")
        if "thunkscope.trips" in get_attributes(span)
    ]
    outer = max(loops, key=lambda span: get_attributes(span)["thunkscope.duration_ns"])
    iterations = [
        span for span in filter_by_kind(spans, "iteration") if span.parent_span_id == outer.span_id
    ]
    numbers = {get_attributes(span).get("thunkscope.iteration") for span in iterations}
    assert {0, get_attributes(outer)["thunkscope.trips"] - 1} <= numbers
    assert "slowest iteration" in {span.name for span in iterations}
    (run,) = filter_by_kind(spans, "run")
    assert [event.name for event in run.events] == [
        f"finding: {f['kind']}" for f in result.report["findings"]
    ]


def test_branch_counts_match_the_report(runner, collector):
    result = runner.run_fixture(SWITCH, *collector.get_options(), "--all-spans")
    thunks = [get_attributes(span) for span in filter_by_kind(collector.get_spans(), "thunk")]
    assert result.report["branches"]
    for conditional in result.report["branches"]:
        taken = [
            t.get("thunkscope.branch")
            for t in thunks
            if t["thunkscope.thunk.name"] == conditional["name"]
        ]
        assert [taken.count(branch) for branch in range(len(conditional["counts"]))] == conditional[
            "counts"
        ]


def test_a_run_that_fails_has_error_status_with_the_cause(runner, collector, tmp_path):
    np.savez(
        tmp_path / "few.npz",
        **{k: v[:2] for k, v in np.load(FIXTURES / INFEED / "infeed.npz").items()},
    )
    dump = FIXTURES / INFEED
    runner.run_command(
        "run",
        dump,
        "--inputs",
        dump / "inputs.npz",
        "--infeed",
        "few.npz",
        *collector.get_options(),
        status=1,
    )
    spans = list(collector.get_spans())
    assert_complete_traces(spans)
    failed = [span for span in spans if span.status.code == span.status.STATUS_CODE_ERROR]
    assert "infeed" in filter_by_kind(failed, "run")[0].status.message
    assert "infeed" in {get_attributes(span).get("thunkscope.thunk.kind") for span in failed}


def test_synthetic_inputs_are_labelled(runner, collector, tmp_path):
    (module,) = (FIXTURES / "gated_rnn-jax0.12").glob("*optimizations.txt")
    (tmp_path / "alone.txt").write_bytes(module.read_bytes())
    runner.run_command("run", "alone.txt", *collector.get_options())
    (run,) = filter_by_kind(collector.get_spans(), "run")
    assert "made-up inputs" in run.name and get_attributes(run)["thunkscope.inputs.made_up"]


def test_runs_in_several_processes_join_the_trace_of_traceparent(runner, collector):
    trace, parent = "4f" * 16, "a1" * 8
    for _ in range(2):
        assert (
            runner.run_fixture(
                INFEED, *collector.get_options(), TRACEPARENT=f"00-{trace}-{parent}-00"
            ).trace_id
            == trace
        )
    spans = list(collector.get_spans())
    assert assert_complete_traces(
        spans, external_parents=[bytes.fromhex(trace + parent)]
    ).keys() == {trace}
    assert [span.name for span in spans if span.parent_span_id.hex() == parent] == [
        "thunkscope run"
    ] * 2


def test_many_repeats_are_bounded_and_still_counted_exactly(runner, collector):
    result = runner.run_fixture("gated_rnn-jax0.12", "--repeat", 1500, *collector.get_options())
    spans = list(collector.get_spans())
    assert len(assert_complete_traces(spans)) > 1
    assert result.stats["sent"] == len(spans) < result.stats["folded"]
    assert count_span_executions(spans) == count_executions(result.report)


def test_spans_are_streamed_during_a_run_and_flushed_on_ctrl_c(runner, collector):
    args = [*runner.get_run_args(INFEED), "--infeed-rate", 0.3, *collector.get_options()]
    with start_thunkscope(*args, **PIPED_OUTPUT) as process:
        wait_until(
            lambda: filter_by_kind(collector.get_spans(), "iteration"), timeout_s=SHORT_TIMEOUT_S
        )
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        result = Result(*process.communicate(timeout=SHORT_TIMEOUT_S))
    spans = list(collector.get_spans())
    assert_complete_traces(spans)
    assert result.stats["sent"] == len(spans)
    assert any(
        get_attributes(span).get("thunkscope.unfinished") for span in filter_by_kind(spans, "thunk")
    )
