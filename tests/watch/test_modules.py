"""XLA's times, replays and module findings of watched scripts."""

import sys
from pathlib import Path

import pytest

from support.binary import get_report, run_thunkscope

HEADER = """\
import os, sys, jax, jax.numpy as jnp, numpy as np
from jax import lax
"""


def watch_script(directory, body, *options, expected_status=0):
    """Returns the JSON report of the script's recording."""
    (directory / "script.py").write_text(HEADER + body)
    command = ["run", "--record", "run.tsr", *options, "--", sys.executable, "script.py"]
    run_thunkscope(*command, cwd=directory, status=expected_status)
    return get_report("report", directory / "run.tsr")


def find_source(body, marker):
    lines = (HEADER + body).splitlines()
    return f"script.py:{next(n for n, line in enumerate(lines, 1) if marker in line)}"


def list_findings(report):
    return [(it["kind"], Path(it["source"] or "").name) for it in report["findings"]]


def test_lines_cover_all_calls_with_xla_times(tmp_path):
    body = """
@jax.jit
def prepare(x):
    return jnp.cumsum(jnp.sin(x), 0)

@jax.jit
def rank(x):
    y = jnp.sort(x, 1)  # hottest
    return y * 2 + 1

x = prepare(np.random.default_rng(0).random((64, 2048), np.float32))
for width in (2048, 1024):
    part = x[:, :width]
    for _ in range(20):
        rank(part).block_until_ready()
"""
    hottest = watch_script(tmp_path, body)["lines"][0]
    assert Path(hottest["source"]).name == find_source(body, "# hottest")
    assert hottest["basis"] == "xla-profile"
    assert hottest["share"] > 0.5


def test_branch_counts_add_up_over_the_replayed_calls(tmp_path):
    body = """
@jax.jit
def clip_all(values):
    def clip(_, value):
        return None, lax.cond(value > 6, jnp.cos, jnp.sin, value)
    return lax.scan(clip, None, values)[1]

for _ in range(5):
    clip_all(np.arange(10, dtype=np.float32)).block_until_ready()
"""
    report = watch_script(tmp_path, body, "--call", "clip_all:2", "--call", "clip_all:4")
    call_count = report["sampled_call_count"]
    assert call_count >= 2
    assert [it["counts"] for it in report["branches"]] == [[7 * call_count, 3 * call_count]]


def test_callback_in_a_loop_is_found_and_a_replay_does_not_call_it(tmp_path):
    body = """
call_count = 0

def damp(state):
    global call_count
    call_count += 1
    return state * np.float32(0.5)

@jax.jit
def relax(state):
    def step(state, _):
        return jax.pure_callback(damp, state, state) + 1, None  # callback
    return lax.scan(step, state, length=200)[0]

for _ in range(10):
    relax(jnp.ones(32)).block_until_ready()
assert call_count == 2000
"""
    report = watch_script(tmp_path, body)
    assert ("host-callback", find_source(body, "# callback")) in list_findings(report)[:2]


def test_callback_loop_that_hardly_matters_gets_no_finding(tmp_path):
    body = """
@jax.jit
def initialize(state):
    return lax.fori_loop(0, 10, lambda _, x: jax.pure_callback(np.sqrt, x, x), state)

@jax.jit
def train(x):
    return jnp.sort(x * x, 1)

initialize(jnp.ones(8)).block_until_ready()
x = np.random.default_rng(0).random((128, 2048), np.float32)
for _ in range(40):
    train(x).block_until_ready()
"""
    assert list_findings(watch_script(tmp_path, body)) == []


# The script ends itself once call 3 has run for 6 s, so that start-up time does not matter.
LONG_CALL_DRIVER = """
import signal
for index, argument in enumerate(ARGUMENTS):
    if index == 3:
        signal.alarm(6)
    search(np.int32(argument)).block_until_ready()
"""
KILLED_BY_ALARM = 128 + 14


@pytest.mark.parametrize("size", [1, 4096], ids=["one kernel", "many thunks"])
def test_stuck_call_is_named_with_its_loop(tmp_path, size):
    body = f"""
@jax.jit
def search(target):
    def advance(carry):
        return (carry[0] + 2) % 64, jnp.sin(carry[1])
    return lax.while_loop(lambda c: c[0] != target, advance, (0, jnp.ones({size})))[1]  # loop

ARGUMENTS = [2, 8, 32, 7]
"""
    report = watch_script(tmp_path, body + LONG_CALL_DRIVER, expected_status=KILLED_BY_ALARM)
    assert list_findings(report)[0] == ("hang", find_source(body, "# loop"))
    assert "search was stuck in call 3" in report["findings"][0]["message"]


def test_counted_loop_that_makes_progress_is_no_hang(tmp_path):
    body = """
@jax.jit
def search(step_count):
    return lax.fori_loop(0, step_count, lambda _, x: jnp.sin(x) + 1, jnp.ones(4096))

ARGUMENTS = [2, 8, 32, 2_000_000_000]
"""
    report = watch_script(tmp_path, body + LONG_CALL_DRIVER, expected_status=KILLED_BY_ALARM)
    assert "hang" not in [kind for kind, _ in list_findings(report)]
