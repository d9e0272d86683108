"""Every `thunkscope` command in a code block of the README or the manual works as documented."""

import http.server
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import jax
import pytest

from support.binary import get_binary, run_thunkscope
from support.fixtures import FIXTURES, REPOSITORY_ROOT
from support.terminal import READ_SIZE, drain_terminal, open_terminal

SCRIPT = """
import jax, jax.numpy as jnp

@jax.jit
def step(x):
    return jax.lax.fori_loop(0, 30, lambda _, v: jnp.sin(v), x)

with jax.profiler.trace("logs"):
    step(jnp.ones(4000)).block_until_ready()
"""


def find_documented_commands():
    # The walkthrough's commands depend on each other, and have a test of their own.
    pages = [
        REPOSITORY_ROOT / "README.md",
        *sorted(set(REPOSITORY_ROOT.glob("docs/*.md")) - {REPOSITORY_ROOT / "docs/walkthrough.md"}),
    ]
    blocks = (block for page in pages for block in page.read_text().split("```")[1::2])
    lines = (line.removeprefix("$ ") for block in blocks for line in block.splitlines())
    commands = (line.split("#")[0].strip() for line in lines)
    return sorted({command for command in commands if re.match("thunkscope( |$)", command)})


@pytest.fixture(scope="module")
def environment():
    directories = [get_binary().parent, Path(sys.executable).parent, os.environ["PATH"]]
    return os.environ | {
        "PATH": os.pathsep.join(map(str, directories)),
        "TERM": "xterm",
        "D": str(FIXTURES / "infeed_training-jax0.5"),
        "XLA_FLAGS": "--xla_dump_hlo_module_re=jit_step",
    }


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, environment):
    """The files that the documented commands assume to exist."""
    directory = tmp_path_factory.mktemp("manual")
    (directory / "train.py").write_text(SCRIPT)
    run_thunkscope(
        "capture", "-o", "dump", "--", "python", "train.py", cwd=directory, **environment
    )
    run_thunkscope("run", "dump", "--record", "run.tsr", cwd=directory)
    for name in ("dump-main", "dump-branch"):
        shutil.copytree(directory / "dump", directory / name)
    return directory


@pytest.fixture(scope="module")
def collector():
    class AcceptingHandler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), AcceptingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run_in_terminal(command, **options):
    master, slave = open_terminal(columns=100, rows=30)
    with subprocess.Popen(
        command, stdin=slave, stdout=slave, start_new_session=True, **options
    ) as process:
        os.close(slave)
        output = b""
        while b"spans" not in output:
            output += os.read(master, READ_SIZE)
        os.write(master, b"q")
        drain_terminal(master)
    return process.returncode


@pytest.mark.parametrize("documented_command", find_documented_commands())
def test_a_documented_command_works(
    documented_command, example_directory, environment, collector, tmp_path
):
    options = {"cwd": shutil.copytree(example_directory, tmp_path / "reader"), "env": environment}
    line = re.sub(r"http://localhost:431[78]", collector, documented_command)
    subcommand = [*line.split(), "tui"][1]
    if subcommand == "web" and "--no-open" not in line:
        line += " --no-open"
    command = ["bash", "-c", f"exec {line}"]
    if subcommand == "tui":
        assert run_in_terminal(command, **options) == 0
    elif subcommand == "web":
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
            address = server.stdout.readline()
            server.send_signal(signal.SIGINT)
        assert address.startswith("http://127.0.0.1:") and server.returncode == 0
    else:
        process = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        has_no_gpu = "--device cuda" in line and "driver" in process.stderr
        assert process.returncode == (1 if has_no_gpu else 0), process.stderr


def test_the_walkthrough_finds_the_copies_and_its_fix_removes_them(environment, tmp_path):
    options = {"cwd": tmp_path, "env": environment | {"XLA_FLAGS": ""}}
    blocks = (REPOSITORY_ROOT / "docs/walkthrough.md").read_text().split("```")[1::2]
    script, fix = (block.splitlines()[1:] for block in blocks if block.startswith("python"))
    before, after, in_ci = (block for block in blocks if block.startswith("\nthunkscope "))

    def run_commands(commands):
        return subprocess.check_output(["bash", "-ec", commands], text=True, **options)

    (tmp_path / "remember.py").write_text("\n".join(script))
    assert "copy-bound" in run_commands(before)
    (tmp_path / "remember.py").write_text("\n".join(script[:10] + fix + script[15:]))
    fixed = run_commands(after)
    assert "jit_remember to jit_remember" in fixed
    # Older versions of XLA still copy the array in the fixed script.
    assert "No findings." in fixed or jax.__version_info__ < (0, 12)
    shutil.copytree(tmp_path / "fast", tmp_path / "new-dump")
    assert "Nothing changed." in run_commands(in_ci)
