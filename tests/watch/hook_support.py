"""Runs a script with the hook in watch mode, against a mock of the watcher's socket."""

import contextlib
import json
import os
import socketserver
import subprocess
import sys
import tempfile
import textwrap
import threading
from collections import Counter, namedtuple
from pathlib import Path

from support.fixtures import REPOSITORY_ROOT
from support.waiting import TIMEOUT_S, wait_until

HOOK_DIRECTORY = REPOSITORY_ROOT / "engine" / "capture" / "hook"
DUMP_FLAGS = "--xla_dump_hlo_as_text --xla_dump_large_constants"
IMPORTS = "import jax, jax.numpy as jnp, numpy as np\n"
CallRow = namedtuple(
    "CallRow", "function module index source dispatch_start dispatch_end device_start device_end"
)


class Events(list):
    """The events of one process."""

    def select(self, name, **fields):
        return [e for e in self if e["event"] == name and fields.items() <= e.items()]

    def get_function_ids(self, name):
        return [event["id"] for event in self.select("function") if event["name"] == name]

    def get_calls(self, name):
        rows = (CallRow(*row) for event in self.select("calls") for row in event["rows"])
        ids = self.get_function_ids(name)
        return sorted((row for row in rows if row.function in ids), key=lambda row: row.index)

    def count_calls(self):
        names = {event["id"]: event["name"] for event in self.select("function")}
        return Counter(names[row[0]] for event in self.select("calls") for row in event["rows"])

    def get_compilations(self, name):
        ids = self.get_function_ids(name)
        return [e for e in self.select("compilation", phase="compile") if e["function"] in ids]

    def get_line(self, source):
        """Returns the text of the line that has the id `source`."""
        path, _, number = self.select("source", id=source)[0]["source"].rpartition(":")
        return Path(path).read_text().splitlines()[int(number) - 1].strip()

    def count_interval_lines(self, kind):
        events = self.select("intervals", kind=kind)
        return Counter(self.get_line(row[0]) for event in events for row in event["rows"])


def write_script(directory, source):
    path = directory / "script.py"
    path.write_text(IMPORTS + textwrap.dedent(source))
    return path


def run_alone(script, **environment):
    command = [sys.executable, script]
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT_S}
    return subprocess.run(command, env=os.environ | environment, check=False, **options)


def build_environment(staging_directory, socket_path):
    python_path = filter(None, [str(HOOK_DIRECTORY), os.environ.get("PYTHONPATH")])
    return {
        "XLA_FLAGS": f'{DUMP_FLAGS} --xla_dump_to="{staging_directory}/process"',
        "PYTHONPATH": os.pathsep.join(python_path),
        "THUNKSCOPE_CAPTURE": str(staging_directory),
        "THUNKSCOPE_CAPTURE_FLAGS": DUMP_FLAGS,
        "THUNKSCOPE_CAPTURE_LIBRARIES": "jax flax optax equinox jaxtyping",
        "THUNKSCOPE_WATCH_SOCKET": str(socket_path),
    }


@contextlib.contextmanager
def start_mock_watcher(script, close_after=None):
    """Yields the hook's environment and a list that receives the `Events` of each process.

    The connection is closed after an event of the kind `close_after`.
    """
    processes = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            processes.append(events := Events())
            for line in self.rfile:
                events.append(json.loads(line))
                if events[-1]["event"] == close_after:
                    return

    staging_directory = Path(tempfile.mkdtemp(prefix="staging-", dir=script.parent))
    # The length of a socket's path is limited, so it is not in the test's directory.
    with tempfile.TemporaryDirectory() as directory:
        socket_path = f"{directory}/socket"
        with socketserver.ThreadingUnixStreamServer(socket_path, Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            try:
                yield build_environment(staging_directory, socket_path), processes
            finally:
                server.shutdown()


def watch_processes(script, close_after=None, **environment):
    """Returns the completed process and the `Events` of each process that connected."""
    with start_mock_watcher(script, close_after) as (hook_environment, processes):
        process = run_alone(script, **hook_environment, **environment)
    return process, processes


def watch_script(script, **environment):
    """Returns the standard output and the `Events` of a script that succeeds with no warning."""
    process, [events] = watch_processes(script, **environment)
    assert process.returncode == 0, process.stderr
    assert events.select("warning") == []
    return process.stdout, events


def watch_until(script, condition, **environment):
    """Kills the script once `condition(events)` holds, and returns the events."""
    with start_mock_watcher(script) as (hook_environment, processes):
        environment = os.environ | hook_environment | environment
        with subprocess.Popen([sys.executable, script], env=environment) as process:
            try:
                wait_until(lambda: processes and condition(processes[0]), process, timeout_s=120)
            finally:
                process.kill()
    return processes[0]
