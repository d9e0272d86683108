"""`run` and `web` with `-- COMMAND` on real JAX scripts."""

import json
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from support.binary import PIPED_OUTPUT, get_report, run_thunkscope, start_thunkscope
from support.waiting import TIMEOUT_S, wait_until

SCRIPT = """\
import jax, jax.numpy as jnp, numpy as np

@jax.jit
def step(x):
    return jax.lax.cond(x[0] >= 0, lambda: x + 1, lambda: jnp.sin(x))

x = np.zeros(8, np.float32)
for _ in range(10):
    x = step(x)
x = step(np.ones(9, np.float32))
for _ in range(3):
    x = jnp.tanh(x)
print(np.asarray(x).tobytes().hex())
"""
STUCK_SCRIPT = """\
import jax, jax.numpy as jnp, numpy as np

@jax.jit
def solve(x, gain):
    return jax.lax.while_loop(lambda v: v.max() > 0.1, lambda v: jnp.tanh(v * gain), x)

for gain in (0.5, 0.5, 4):
    solve(np.ones(4096, np.float32), np.float32(gain)).block_until_ready()
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("script")
    (directory / "train.py").write_text(SCRIPT)
    return directory


@pytest.fixture(scope="module")
def process(directory):
    options = ["--record", "run.tsr", "-o", "dump", "--call", "step:5", "--call", "step:99"]
    return run_thunkscope("run", *options, "--", sys.executable, "train.py", cwd=directory)


def test_the_output_equals_that_of_the_script_alone(directory, process):
    expected = subprocess.check_output([sys.executable, "train.py"], cwd=directory, text=True)
    assert process.stdout == expected


def test_the_recording_has_the_live_text_report(directory, process):
    assert run_thunkscope("report", directory / "run.tsr").stdout in process.stderr


def test_the_report_has_exact_counts_reasons_and_disjoint_times(directory, process):
    report = get_report("report", directory / "run.tsr")
    [function] = report["functions"]
    assert (function["name"], function["call_count"], function["compile_count"]) == ("step", 11, 2)
    reasons = {Path(it["source"]).name: it["reason"] for it in function["compilations"]}
    assert "f32[9]" in reasons["train.py:10"]
    [eager] = report["outside_jit"]["by_line"]
    assert (Path(eager["source"]).name, eager["operation_count"]) == ("train.py:12", 3)
    wall_time = report["wall_time"]
    parts = [wall_time[part] for part in ("compiling_s", "device_s", "blocked_s", "python_s")]
    assert sum(parts) == pytest.approx(wall_time["total_s"])
    assert report["findings"] == []
    assert any(note.startswith("--call step:99 matched no call") for note in report["notes"])


@pytest.mark.parametrize("program", [["dump/calls/step-5"], ["dump", "--module", "module_0000"]])
def test_the_output_directory_opens_on_the_requested_arguments(directory, process, program):
    run_thunkscope("run", *program, "--outputs", "out.npz", cwd=directory)
    assert np.load(directory / "out.npz")["out0"].tolist() == [6] * 8


def test_the_output_directory_is_private(directory, process):
    paths = [directory / "dump", *(directory / "dump").rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_web_serves_the_modules_after_the_script_has_ended(directory):
    command = ["web", "--no-open", "--", sys.executable, "train.py"]
    with start_thunkscope(*command, cwd=directory, **PIPED_OUTPUT) as server:
        url = server.stderr.readline().strip()
        assert any("serving until Ctrl-C" in line for line in server.stderr)

        def get_state():
            with urllib.request.urlopen(f"{url}api/state") as response:
                return json.load(response)

        assert wait_until(lambda: "jit_step" in json.dumps(get_state()), server)
        server.send_signal(signal.SIGINT)
        assert len(server.communicate(timeout=TIMEOUT_S)[0].splitlines()) == 1
    assert server.returncode == 0


def test_a_stuck_call_is_reported_while_it_is_stuck(tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK_SCRIPT)
    command = ["run", "--json", "--timeout", TIMEOUT_S, "--", sys.executable, "stuck.py"]
    with start_thunkscope(*command, cwd=tmp_path, **PIPED_OUTPUT) as watcher:
        assert any("solve is stuck in call 2" in line for line in watcher.stderr)
        watcher.send_signal(signal.SIGTERM)
        report = json.loads(watcher.stderr.read().splitlines()[-1])
    [finding] = report["findings"]
    assert (finding["kind"], Path(finding["source"]).name) == ("hang", "stuck.py:5")
    assert report["functions"][0]["unfinished_call_count"] == 1
