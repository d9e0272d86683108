"""The output directory: which capture it opens as, its modes, and the cost of many modules."""

import contextlib
import shutil
import stat
import subprocess
import sys

from capture_support import MOCK_DUMP, capture_python

from support.binary import run_thunkscope, start_thunkscope


@contextlib.contextmanager
def start_capture(output_directory, *command):
    """Yields once `command` has printed a line. It must exit when its standard input closes."""
    args = ["capture", "-o", output_directory, "--", *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with start_thunkscope(*args, umask=0o022, **pipes) as process:
        assert process.stdout.readline()
        yield process


def capture_mock(output_directory, name):
    run_thunkscope("capture", "-o", output_directory, "--", "sh", "-c", MOCK_DUMP, name)


def assert_opens(path, name):
    assert f"jit_{name} on cpu" in run_thunkscope("run", path).stdout


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_newest_capture_opens_even_if_running_or_killed(tmp_path):
    dump = tmp_path / "dump"
    capture_mock(dump, "first")
    with start_capture(dump, "sh", "-c", MOCK_DUMP + "echo; read line", "second") as process:
        assert_opens(dump, "second")
        process.kill()
    assert_opens(dump, "second")
    assert_opens(shutil.copytree(dump, tmp_path / "copy", copy_function=shutil.copy), "second")
    assert_opens(next(dump.glob("module_*")), "first")

    with start_capture(dump, "sh", "-c", MOCK_DUMP + "echo; read line", "third") as process:
        process.kill()
    assert_opens(dump, "third")
    capture_mock(dump, "fourth")
    assert_opens(dump, "fourth")
    assert_opens(min(dump.glob("capturing-*")), "second")


def test_a_newest_capture_without_modules_does_not_open_as_the_older_one(tmp_path):
    capture_mock(tmp_path, "first")
    with start_capture(tmp_path, "sh", "-c", "echo; read line"):
        assert "has compiled no module" in run_thunkscope("run", tmp_path, status=1).stderr


def test_captured_files_are_private_and_the_scripts_own_are_unchanged(tmp_path):
    dump, script = tmp_path / "dump", tmp_path / "train.py"
    script.write_text("""
import sys, jax, numpy as np
step = jax.jit(lambda x: jax.pure_callback(np.sin, x, x) * np.arange(20))
step(np.ones(20, "f"))
open(sys.argv[1], "w").close()
print(flush=True)
sys.stdin.read()
""")
    script.chmod(0o600)
    dump.mkdir()
    dump.chmod(0o755)
    with start_capture(dump, sys.executable, script, dump / "checkpoint"):
        # XLA creates its files with the script's umask, so their directory protects them.
        (staging,) = dump.glob("capturing-*")
        assert get_mode(staging) == 0o700
        assert get_mode(next(staging.rglob("train.py"))) == 0o600
        assert get_mode(next(staging.rglob("*.inputs.npz"))) == 0o600
    capture_mock(dump, "second")
    assert (get_mode(dump), get_mode(dump / "checkpoint")) == (0o755, 0o644)
    captured = set(dump.rglob("*")) - {dump / "checkpoint"}
    assert {".py", ".npz", ".bin", ".txt"} <= {path.suffix for path in captured}
    assert {
        path for path in captured if get_mode(path) != (0o700 if path.is_dir() else 0o600)
    } == set()


def test_a_new_output_directory_is_private(tmp_path):
    with start_capture(tmp_path / "runs" / "dump", "sh", "-c", "echo; read line"):
        assert (get_mode(tmp_path / "runs"), get_mode(tmp_path / "runs" / "dump")) == (0o755, 0o700)


def test_the_hook_does_not_scan_the_directory_for_each_module(tmp_path):
    script = """
import sys, jax, numpy as np
scans = []
def count_scan(event, args):
    if event in ("os.scandir", "os.listdir") and "process-" in str(args[0]):
        scans.append(args)
sys.addaudithook(count_scan)
for size in range(1, 11):
    jax.jit(jax.lax.neg)(np.ones(size, "f"))
    jax.jit(jax.lax.abs)(np.ones(size, "f"))
print(len(scans))
"""
    result = capture_python(tmp_path, "-c", script, XLA_FLAGS="--xla_dump_hlo_module_re=jit_neg")
    assert result.stdout == "1\n"
    assert len(list(tmp_path.glob("*.inputs.npz"))) == 10
