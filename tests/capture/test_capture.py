"""`thunkscope capture` on real JAX scripts, and on commands that do not use JAX."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from capture_support import MOCK_DUMP, TEST_DIRECTORY, capture_python, get_mock_hlo, run_and_compare

from support.binary import run_thunkscope, start_thunkscope
from support.waiting import wait_until


def test_a_script_on_one_device_is_replayed_from_its_dump(tmp_path):
    dump, script = tmp_path / "my dümp", tmp_path / "träin.py"
    script.write_text((TEST_DIRECTORY / "one_device.py").read_text())
    command = ["--", sys.executable, script, tmp_path / "expected.npz"]
    result = run_thunkscope("capture", "-o", dump, "--profile", *command)
    assert result.stdout == "trained\n"
    assert "thunkscope:" not in result.stderr
    assert f"thunkscope tui '{dump}' --module jit_step" in result.stderr
    assert next(dump.glob("*.jit_step.xplane.pb")).stat().st_size > 0
    assert next((dump / "sources").rglob(script.name)).read_text() == script.read_text()
    script.unlink()
    report = run_and_compare([dump, "--module", "jit_step"], tmp_path / "expected.npz")
    assert "agree with XLA's" in report and script.name in report

    for stage in ("before_optimizations", "cpu_after_optimizations"):
        hlo_path = shutil.copy(next(dump.glob(f"*.jit_step.{stage}.txt")), tmp_path / "bare.hlo")
        inputs = next(dump.glob("*.jit_step.inputs.npz"))
        run_and_compare([hlo_path, "--inputs", inputs], tmp_path / "expected.npz")


def test_a_script_on_four_devices_is_replayed_from_its_dump(tmp_path):
    capture_python(tmp_path / "dump", TEST_DIRECTORY / "four_devices.py", tmp_path / "expected.npz")
    assert "agree with XLA's" in run_and_compare([tmp_path / "dump"], tmp_path / "expected.npz")


def test_the_compilation_cache_is_bypassed_and_later_calls_use_the_fast_path(tmp_path):
    script = f"""
import sys, jax, numpy
jax.config.update("jax_enable_compilation_cache", True)
jax.config.update("jax_compilation_cache_dir", {str(tmp_path / "cache")!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
sine, x, calls = jax.jit(jax.numpy.sin), numpy.ones(3, "f"), []
sine(x)
sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
sine(x)
sys.setprofile(None)
assert not calls, calls
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert any((tmp_path / "cache").iterdir())
    assert "arguments, results" in capture_python(tmp_path / "dump", "-c", script).stderr


def test_a_hung_call_saves_its_arguments_and_is_terminated_by_a_signal(tmp_path):
    script = """
import jax, numpy
def spin(x):
    return jax.lax.while_loop(lambda x: x > 0, lambda x: x * 0.5 + 1, x)
jax.jit(spin)(numpy.float32(7)).block_until_ready()
"""
    args = ["capture", "-o", tmp_path, "--", sys.executable, "-c", script]
    # Standard error has no reader, and is closed before the modules are listed.
    with start_thunkscope(*args, stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: any(tmp_path.rglob("*jit_spin.inputs.npz")), process)
            replay = run_thunkscope("run", tmp_path, "--timeout", "50ms", status=1)
            assert "jit_spin on cpu" in replay.stdout and "hang" in replay.stdout
        finally:
            # Unlike SIGKILL, SIGTERM is forwarded to the captured command.
            process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert np.load(next(tmp_path.glob("*jit_spin.inputs.npz")))["arg0"] == 7


def test_a_command_that_ignores_ctrl_c_gets_advice_on_ending_it(tmp_path):
    script = "trap 'echo received >&2' INT; echo ready >&2; while :; do sleep 0.05; done"
    args = ["capture", "-o", tmp_path, "--", "sh", "-c", script]
    with start_thunkscope(*args, stderr=subprocess.PIPE) as process:
        try:
            for _ in range(2):
                assert process.stderr.readline() in ("ready\n", "received\n")
                process.send_signal(signal.SIGINT)
            assert any("Python ignores Ctrl-C" in process.stderr.readline() for _ in range(3))
        finally:
            # Unlike SIGKILL, SIGTERM is forwarded to the captured command.
            process.terminate()


def test_a_script_runs_under_an_incompatible_jax(tmp_path):
    (tmp_path / "jax.py").write_text("answer = 42")
    (tmp_path / "sitecustomize.py").write_text("print('user sitecustomize')")
    result = capture_python(
        tmp_path / "dump", "-c", "import jax; print(jax.answer)", PYTHONPATH=tmp_path
    )
    assert result.stdout == "user sitecustomize\n42\n"
    assert "incompatible with this JAX version" in result.stderr


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -KILL $$", 137)])
def test_the_exit_status_is_propagated(tmp_path, script, status):
    result = run_thunkscope("capture", "-o", tmp_path, "--", "sh", "-c", script, status=status)
    assert "compiled nothing" in result.stderr
    assert not any(tmp_path.iterdir())


def test_existing_xla_flags_are_preserved(tmp_path):
    command = ["sh", "-c", 'echo "$XLA_FLAGS"']
    result = run_thunkscope("capture", "-o", tmp_path, "--", *command, XLA_FLAGS="--user_flag=1")
    assert result.stdout.startswith("--user_flag=1 --xla_dump_hlo_as_text")


def test_a_missing_command_is_named(tmp_path):
    result = run_thunkscope("capture", "-o", tmp_path, "--", "no-such-python", status=1)
    assert "cannot run no-such-python" in result.stderr


def test_a_later_capture_overwrites_no_file(tmp_path):
    (tmp_path / "module_0000.jit_first.cpu_after_optimizations.txt").write_text("existing\n")
    for name in ("first", "second"):
        run_thunkscope("capture", "-o", tmp_path, "--", "sh", "-c", MOCK_DUMP, name)
    actual = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("mod*")}
    assert actual == {
        "module_0000.jit_first.cpu_after_optimizations.txt": "existing\n",
        "earlier-1/module_0001.jit_first.cpu_after_optimizations.txt": get_mock_hlo("first"),
        "module_0001.jit_second.cpu_after_optimizations.txt": get_mock_hlo("second"),
    }
