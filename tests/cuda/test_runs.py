"""Programs on the mock GPU give XLA's results, in any order that CUDA allows."""

import collections
import json
import re
import subprocess
import sys
import urllib.error
import urllib.parse
from pathlib import Path

import numpy as np
import pytest

from support.arrays import run_case
from support.binary import get_binary, get_report, run_thunkscope, start_thunkscope
from support.fixtures import ALL_CASES, FIXTURES, assert_execution_counts
from support.network import NO_PROXY_OPENER
from support.waiting import SHORT_TIMEOUT_S, wait_until

CUDA = ("--device", "cuda")


@pytest.mark.parametrize("case", ALL_CASES, ids=lambda case: case.name)
def test_results_and_counts_match_xla(case, mock, tmp_path):
    assert_execution_counts(case, run_case(case, tmp_path, *CUDA))
    for seed, options in enumerate(["--no-trace --no-reuse", "--max-streams 2 --repeat 2"], 2):
        mock.configure(SEED=seed)
        run_case(case, tmp_path, *CUDA, *options.split())


@pytest.mark.parametrize("name", ["ensemble-jax0.12", "collectives-h100-jax0.12"])
def test_without_event_waits_results_are_wrong(name, mock, tmp_path):
    mock.configure(DROP_WAITS=1)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        for seed in range(4):
            mock.configure(SEED=seed)
            run_case(FIXTURES / name, tmp_path, *CUDA)


@pytest.mark.parametrize(("gpu_count", "device"), [(1, "cuda"), (3, "cuda:2"), (4, "cuda")])
def test_four_devices_are_distributed_over_the_available_gpus(gpu_count, device, mock, tmp_path):
    mock.configure(GPUS=gpu_count)
    run_case(FIXTURES / "collectives-h100-jax0.12", tmp_path, "--device", device)
    assert mock.read_call_counts()["gpus_used"] == gpu_count
    # Each device has three such streams for copies and the clock; the rest are for collectives.
    assert mock.read_call_counts()["streams_of_priority_-5"] > 4 * 3


def record_spans(case, output_directory):
    """Runs `case`, and returns a dict for each span: its attributes, name, start and end."""
    run_case(case, output_directory, *CUDA, "--record", output_directory / "recording")
    run_thunkscope(
        "export",
        output_directory / "recording",
        "--format",
        "otlp-json",
        "-o",
        output_directory / "spans",
    )
    batches = map(json.loads, (output_directory / "spans").read_text().splitlines())
    resources = (resource for batch in batches for resource in batch["resourceSpans"])
    return [
        {
            attribute["key"]: next(iter(attribute["value"].values()))
            for attribute in span["attributes"]
        }
        | {
            "name": span["name"],
            "start": int(span["startTimeUnixNano"]),
            "end": int(span["endTimeUnixNano"]),
        }
        for resource in resources
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]


def test_each_launch_has_an_execution_span_and_none_is_waited_for(mock, tmp_path):
    spans = record_spans(FIXTURES / "transformer_grad-jax0.12", tmp_path)
    launches = {span["name"]: span for span in spans if span.get("thunkscope.span") == "thunk"}
    executions = [span for span in spans if span["name"].startswith("on device: ")]
    assert sorted(span["name"] for span in executions) == sorted(
        f"on device: {name}" for name in launches
    )
    (run,) = (span for span in spans if span.get("thunkscope.span") == "run")
    streams = collections.defaultdict(list)
    for span in executions:
        launch = launches[span["name"].removeprefix("on device: ")]
        assert launch["start"] <= span["start"] <= span["end"] <= run["end"]
        streams[span["thunkscope.stream"]] += [(span["start"], span["end"])]
    assert len(streams) > 1
    assert all(np.all(np.diff(np.ravel(sorted(times))) >= 0) for times in streams.values())
    counts = mock.read_call_counts()
    assert counts["cuStreamSynchronize"] + counts["cuEventSynchronize"] < len(launches) / 5


def test_a_conditional_copies_its_index_and_waits(mock, tmp_path):
    spans = record_spans(FIXTURES / "switch_machine-h100-jax0.12", tmp_path)
    kinds = collections.Counter(span.get("thunkscope.span") for span in spans)
    branch_count = sum(": branch " in span["name"] for span in spans)
    assert kinds["host-copy"] == kinds["host-sync"] == branch_count > 1
    assert mock.read_call_counts()["cuMemHostAlloc"] == 1


FEED_LOOP = """
body {
  state = (s32[], f32[N], token[]) parameter(0)
  step = s32[] get-tuple-element(state), index=0
  total = f32[N] get-tuple-element(state), index=1
  before = token[] get-tuple-element(state), index=2
  fed = (f32[N], token[]) infeed(before)
  batch = f32[N] get-tuple-element(fed), index=0
  between = token[] get-tuple-element(fed), index=1
  sum = f32[N] add(total, batch)
  after = token[] outfeed(sum, between), outfeed_shape=f32[N]
  one = s32[] constant(1)
  next = s32[] add(step, one)
  ROOT result = (s32[], f32[N], token[]) tuple(next, sum, after)
}
test {
  state = (s32[], f32[N], token[]) parameter(0)
  step = s32[] get-tuple-element(state), index=0
  steps = s32[] constant(STEPS)
  ROOT more = pred[] compare(step, steps), direction=LT
}
ENTRY main {
  zero = s32[] constant(0)
  nothing = f32[] constant(0)
  total = f32[N] broadcast(nothing), dimensions={}
  token = token[] after-all()
  start = (s32[], f32[N], token[]) tuple(zero, total, token)
  end = (s32[], f32[N], token[]) while(start), condition=test, body=body,
    backend_config={"known_trip_count":{"n":"STEPS"}}
  ROOT result = f32[N] get-tuple-element(end), index=1
}
"""


@pytest.mark.parametrize(("size", "steps"), [(3, 400), (2000, 200), (300_000, 8)])
def test_transfers_overlap_with_kernels_and_reuse_their_slots(size, steps, mock, tmp_path):
    program = tmp_path / "feed.hlo"
    program.write_text(FEED_LOOP.replace("[N]", f"[{size}]").replace("STEPS", str(steps)))
    batches = np.random.default_rng(0).integers(0, 9, (steps, size)).astype(np.float32)
    np.savez(tmp_path / "in.npz", leaf0=batches)
    get_report(
        "run", program, *CUDA, "--infeed", tmp_path / "in.npz", "--outfeed", tmp_path / "out.npz"
    )
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["leaf0"], batches.cumsum(0))
    assert size < 1024 or mock.read_call_counts()["copies_ahead_of_kernels"] > 0


def test_a_timeout_ends_a_run_with_work_still_queued(tmp_path):
    program = tmp_path / "feed.hlo"
    program.write_text(FEED_LOOP.replace("[N]", "[2000]").replace("STEPS", "2000000000"))
    assert (
        "time limit" in run_thunkscope("run", program, *CUDA, "--timeout", "0.3", status=1).stderr
    )


def test_the_on_gpu_script_reports_success_and_failure(mock):
    def run_script(*options):
        command = [sys.executable, Path(__file__).with_name("on_gpu.py"), get_binary(), *options]
        return subprocess.run(command, check=False, capture_output=True, text=True)

    timed = run_script("--steps", "speed", "--programs", "spectral_filter", "--xla-platform", "cpu")
    assert timed.returncode == 0 and "XLA profiled over ours traced" in timed.stdout
    mock.configure(GPUS=0)
    failed = run_script("--steps", "fixtures")
    assert failed.returncode == 1 and f"{len(ALL_CASES)} failed" in failed.stdout


def test_a_dashboard_shows_the_work_that_a_stream_has_queued():
    args = ["web", FIXTURES / "heat_stencil-h100-jax0.12", *CUDA, "--no-open", "--port", 0]
    with start_thunkscope(*args, stdout=subprocess.PIPE) as server:
        url = urllib.parse.urljoin(server.stdout.readline().strip(), "api/streams")

        def has_pending_work():
            with NO_PROXY_OPENER.open(url) as response:
                return re.search(rb'"pending":[1-9]', response.read())

        # The route returns an error while the program is loading.
        wait_until(
            has_pending_work, server, timeout_s=SHORT_TIMEOUT_S, retry_on=urllib.error.HTTPError
        )
        server.terminate()
