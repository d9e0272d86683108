"""Recording of host callback results, and their replay."""

import json
import subprocess
import sys

import numpy as np
import pytest
from capture_support import TEST_DIRECTORY, capture_python, run_and_compare, run_to_failure

from support.binary import get_report, run_thunkscope

FUNCTIONS = [
    "in_loop",
    "in_branches",
    "impure",
    "mixed_types",
    "shared_function",
    "without_results",
    "per_device",
    "on_first_device",
]
LOOP_SCRIPT = """
import os, jax, numpy as np
def increment(x):
    {statement}
    return x + 1
def count(x):
    return jax.lax.fori_loop(0, 10, lambda _, x: jax.pure_callback(increment, x, x), x)
try:
    print(jax.jit(count)(np.float32(0)))
except Exception as error:
    print(type(error).__name__, str(error).splitlines()[-1])
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("callbacks")
    result = capture_python(directory / "dump", TEST_DIRECTORY / "callbacks.py", directory)
    assert "thunkscope:" not in result.stderr
    return directory


def assert_fails_at_callback(expected_message, *run_args):
    errors, report = run_to_failure(*run_args)
    assert expected_message in errors and "infeed" not in errors
    assert '"hang"' not in json.dumps(report) and "queue-starved" not in json.dumps(report)
    text = run_thunkscope("run", *run_args, status=1).stdout
    assert "Failed" in text and "Deadlocked" not in text and "--infeed" not in text


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("options", [[], ["--repeat", 3, "--threads", 1, "--no-reuse"]])
def test_a_replay_uses_the_recorded_results(directory, name, options):
    run_args = [directory / "dump", "--module", name, *options]
    report = run_and_compare(run_args, directory / f"{name}.npz")
    assert "queue-starved" not in report


def test_results_follow_their_operands_when_the_call_order_differs(directory, tmp_path):
    """Reverses the three records of a callback that three thunks share."""
    for path in (directory / "dump").glob("*.jit_shared_function.*"):
        content = path.read_bytes()
        if path.name.endswith("callbacks.bin"):
            magic, records = content.split(b"\n", 1)
            records = np.frombuffer(records, np.uint8).reshape(3, -1)
            content = magic + b"\n" + records[::-1].tobytes()
        (tmp_path / path.name).write_bytes(content)
    run_and_compare([tmp_path], directory / "shared_function.npz")


def test_each_recorded_result_is_an_infeed_transfer(directory, tmp_path):
    run_args = [directory / "dump", "--module", "in_loop", "--record", tmp_path / "run.tsr"]
    report = run_thunkscope("run", *run_args, "--outfeed", tmp_path / "operands.npz").stdout
    assert "agree with XLA's" in report
    assert np.load(tmp_path / "operands.npz")["leaf0"].shape == (500, 8)
    queues = get_report("report", tmp_path / "run.tsr")["queues"]
    assert [queue["dequeued"] for queue in queues] == [500, 500]


def test_other_arguments_have_no_recorded_results(directory):
    inputs = next((directory / "dump").glob("*.jit_in_loop.inputs.npz"))
    run_args = [directory / "dump", "--module", "in_loop", "--inputs", inputs]
    assert_fails_at_callback("no recorded results", *run_args)


def test_seeded_arguments_have_no_recorded_results(directory, tmp_path):
    program = next((directory / "dump").glob("*.jit_in_loop.cpu_after_optimizations.txt"))
    (tmp_path / "loop.hlo").write_text(program.read_text())
    assert_fails_at_callback("no recorded results", tmp_path / "loop.hlo")


def test_an_infeed_file_overrides_the_recorded_results(directory, tmp_path):
    np.savez(tmp_path / "infeed.npz", leaf0=np.full((500, 8), 4, np.float32))
    np.savez(tmp_path / "expected.npz", out0=np.full(8, 4.1, np.float32))
    run_args = [directory / "dump", "--module", "in_loop", "--infeed", tmp_path / "infeed.npz"]
    run_and_compare(run_args, tmp_path / "expected.npz")


def test_recording_stops_at_the_byte_budget(tmp_path):
    script = LOOP_SCRIPT.format(statement="pass")
    result = capture_python(tmp_path, "-c", script, THUNKSCOPE_CALLBACK_BYTES="100")
    assert result.stdout == "10.0\n"
    expected = "too few recorded results (4): recording stopped because the limit of 100 bytes"
    assert_fails_at_callback(expected, tmp_path, "--module", "count")


def test_a_killed_script_keeps_the_results_recorded_so_far(tmp_path):
    script = LOOP_SCRIPT.format(statement="if np.asarray(x) == 6: os._exit(9)")
    capture_python(tmp_path, "-c", script, status=9)
    assert_fails_at_callback("too few recorded results (6)", tmp_path, "--module", "count")
    log = next(tmp_path.glob("*.callbacks.bin"))
    log.write_bytes(log.read_bytes()[:-1])
    assert_fails_at_callback("too few recorded results (5)", tmp_path, "--module", "count")


def test_an_exception_reaches_the_script_and_fails_the_replay(tmp_path):
    script = LOOP_SCRIPT.format(statement="if np.asarray(x) == 3: raise KeyError('no such batch')")
    expected = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert capture_python(tmp_path, "-c", script).stdout == expected
    assert_fails_at_callback("KeyError: 'no such batch'", tmp_path, "--module", "count")


def test_a_concurrent_call_is_not_recorded_as_part_of_the_first(tmp_path):
    script = """
import threading, jax, numpy as np
started, finished = threading.Event(), threading.Event()
def increment(x):
    if np.asarray(x) == 2:
        started.set()
        finished.wait(60)
    return np.asarray(x) + 1
@jax.jit
def count(x):
    return jax.lax.fori_loop(0, 4, lambda _, x: jax.pure_callback(increment, x, x), x)
first = threading.Thread(target=count, args=[np.float32(0)])
first.start()
started.wait()
# JAX makes a call with the same argument types wait for the first, so this one differs.
second = count(jax.device_put(np.float32(50)))
finished.set()
first.join()
print(second)
"""
    assert capture_python(tmp_path, "-c", script).stdout == "54.0\n"
    expected = "too few recorded results (2): recording stopped because a second call"
    assert_fails_at_callback(expected, tmp_path, "--module", "count")
