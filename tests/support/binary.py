"""Runs the binary under test, which the THUNKSCOPE environment variable names."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from support.fixtures import REPOSITORY_ROOT
from support.waiting import TIMEOUT_S

DEFAULT_BINARY = REPOSITORY_ROOT / "target" / "debug" / "thunkscope"
PIPED_OUTPUT = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def get_binary():
    return Path(os.environ.get("THUNKSCOPE", DEFAULT_BINARY)).absolute()


def set_binary(path):
    """Selects the binary for this process and its children."""
    os.environ["THUNKSCOPE"] = os.path.abspath(path)


def build_command(*args):
    return [str(arg) for arg in (get_binary(), *args)]


def run_thunkscope(*args, status=0, cwd=None, preexec_fn=None, **environment):
    """Runs the binary to completion, with `environment` added to the inherited variables.

    Unless `status` is None, asserts that it is the exit status and that no thread panicked.
    """
    process = subprocess.run(
        build_command(*args),
        cwd=cwd,
        env=os.environ | environment,
        preexec_fn=preexec_fn,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
        check=False,
    )
    if status is not None:
        assert process.returncode == status, process.stderr
        assert "panicked" not in process.stderr, process.stderr
    return process


def get_report(*args, **options):
    """Runs the binary with `--json`, and returns the parsed output."""
    return json.loads(run_thunkscope(*args, "--json", **options).stdout)


@contextlib.contextmanager
def start_thunkscope(*args, launcher=(), **popen_options):
    """Yields the running process, and kills it if the block raises before it has exited.

    Otherwise the block must make it exit. `launcher` is a command prefix, such as `nohup`.
    """
    with subprocess.Popen(
        [*launcher, *build_command(*args)], text=True, **popen_options
    ) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise
