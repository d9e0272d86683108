"""`run -- COMMAND` as a launcher: streams, signals, exit status, files and options. No JAX runs."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.binary import PIPED_OUTPUT, build_command, get_report, run_thunkscope, start_thunkscope
from support.fixtures import FIXTURES
from support.waiting import TIMEOUT_S

# Sends a call of `step` and the text of argv[1], as the hook of one process would.
MOCK_HOOK = """
import json, os, socket, sys, time
connection = socket.socket(socket.AF_UNIX)
connection.connect(os.environ["THUNKSCOPE_WATCH_SOCKET"])
events = [
    {"event": "function", "id": 0, "name": "step", "source": None},
    {"event": "calls", "rows": [[0, None, 0, None, *[time.monotonic_ns()] * 4]]},
]
connection.sendall("".join(json.dumps(event) + "\\n" for event in events).encode())
connection.sendall(sys.argv[1].encode())
"""


def is_running(process_id):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True, text=True, check=False
    )
    return state.stdout.strip()[:1] not in ("", "Z")


def test_streams_and_exit_status_pass_through():
    command = build_command("run", "--json", "--", "sh", "-c", "cat; printf partial >&2; exit 7")
    process = subprocess.run(
        command, input="text", capture_output=True, text=True, timeout=TIMEOUT_S, check=False
    )
    assert (process.returncode, process.stdout) == (7, "text")
    script_output, report = process.stderr.splitlines()
    assert script_output == "partial"
    assert json.loads(report)["outcome"] == "exited with status 7"
    assert "imported JAX" in json.loads(report)["notes"][0]


def test_a_signal_reaches_the_command_and_the_report_is_printed():
    command = ["sh", "-c", "echo ready; exec sleep 600"]
    with start_thunkscope("run", "--", *command, **PIPED_OUTPUT) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGTERM)
        assert "ended by signal 15" in process.communicate(timeout=TIMEOUT_S)[1]
    assert process.returncode == -signal.SIGTERM


def test_the_timeout_ends_descendants_that_ignore_sigterm():
    script = "trap '' TERM; sh -c 'sleep 600 & echo $!; wait' & wait"
    process = run_thunkscope("run", "--timeout", "2", "--", "sh", "-c", script, status=1)
    assert "ended at the timeout of 2.00 s" in process.stderr
    assert not is_running(int(process.stdout))


def test_several_processes_join_one_trace_and_malformed_lines_get_a_note(tmp_path):
    (tmp_path / "hook.py").write_text(MOCK_HOOK)
    script = '"$0" hook.py "" & "$0" hook.py "not JSON\n" & "$0" hook.py \'{"event":\'; wait'
    process = run_thunkscope(
        "run", "--json", "--", "sh", "-c", script, sys.executable, cwd=tmp_path
    )
    report = json.loads(process.stderr)
    assert [(it["name"], it["call_count"]) for it in report["functions"]] == [("step", 3)]
    [note] = report["notes"]
    assert note.startswith("Ignored 1 malformed event from the hook.")


def test_a_crash_leaves_a_recording_with_the_live_report_and_no_secret(tmp_path):
    (tmp_path / "crash.py").write_text(MOCK_HOOK + "os.kill(os.getpid(), 9)")
    command = [sys.executable, "crash.py", "", "--api-key=secret"]
    options = ["--json", "--record", "run.tsr"]
    process = run_thunkscope("run", *options, "--", *command, cwd=tmp_path, status=137)
    report = get_report("report", tmp_path / "run.tsr")
    assert report == json.loads(process.stderr)
    assert report["command"] == f"{Path(sys.executable).name} crash.py"
    assert (report["outcome"], report["call_count"]) == ("ended by signal 9", 1)
    for arguments in (["diff", "run.tsr"], ["export", "--format", "perfetto", "-o", "out"]):
        error = run_thunkscope(*arguments, "run.tsr", cwd=tmp_path, status=2).stderr
        assert "recording of a whole script" in error


@pytest.mark.parametrize("directory_name", ["short", "too-long-for-a-socket-" * 6])
def test_temporary_files_are_private_and_removed(tmp_path, directory_name):
    (directory := tmp_path / directory_name).mkdir()
    script = 'ls -ld "$TMPDIR"/* "$(dirname "$THUNKSCOPE_WATCH_SOCKET")"'
    listing = run_thunkscope("run", "--", "sh", "-c", script, TMPDIR=str(directory)).stdout
    assert {line[:10] for line in listing.splitlines()} == {"drwx------"}
    assert not any(Path(line.split()[-1]).exists() for line in listing.splitlines())


def test_a_missing_command_does_not_replace_a_recording(tmp_path):
    run_thunkscope("run", "--record", "run.tsr", "--", "true", cwd=tmp_path)
    recording = (tmp_path / "run.tsr").read_bytes()
    process = run_thunkscope("run", "--record", "run.tsr", "--", "./absent", cwd=tmp_path, status=1)
    assert "cannot run ./absent" in process.stderr
    assert (tmp_path / "run.tsr").read_bytes() == recording


@pytest.mark.parametrize("subcommand", ["run", "tui", "web"])
@pytest.mark.parametrize(
    "option",
    [
        "--repeat=2",
        "--device=cpu",
        "--inputs=in.npz",
        "--no-trace",
        "--otlp",
        "--all-spans",
        "--call=step",
    ],
)
def test_an_inapplicable_option_is_rejected_before_the_command_starts(subcommand, option):
    process = run_thunkscope(subcommand, option, "--", "echo", "started", status=2)
    assert option.split("=")[0] in process.stderr
    assert process.stdout == ""


@pytest.mark.parametrize("arguments", [["--output=dump"], ["--call=step:1"], ["--", "true"]])
def test_a_program_rejects_the_options_of_a_script(arguments, tmp_path):
    program = FIXTURES / "infeed_training-jax0.5"
    process = run_thunkscope("run", program, *arguments, cwd=tmp_path, status=2)
    assert "COMMAND" in process.stderr
