"""Arguments and results that are sharded over processes, or that have no data."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from capture_support import TEST_DIRECTORY, capture_python, run_and_compare

from support.binary import build_command, run_thunkscope
from support.network import find_free_ports
from support.waiting import TIMEOUT_S

SCRIPT = TEST_DIRECTORY / "distributed.py"


def capture_each_process(output_directories, results_directory):
    (port,) = find_free_ports(1)
    processes = [
        subprocess.Popen(
            build_command("capture", "-o", directory, "--", sys.executable, SCRIPT)
            + [str(port), str(process_id), results_directory]
        )
        for process_id, directory in enumerate(output_directories)
    ]
    try:
        assert [process.wait(TIMEOUT_S) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.terminate()


def assert_replays_all_devices(program, results_directory):
    shards = [np.load(results_directory / f"expected{process_id}.npz") for process_id in (0, 1)]
    np.savez(results_directory / "expected.npz", **shards[0], **shards[1])
    report = run_and_compare([program, "--module", "step"], results_directory / "expected.npz")
    assert "agree with XLA's" in report


def test_a_single_process_directory_names_the_missing_devices(tmp_path):
    capture_each_process([tmp_path / "first", tmp_path / "second"], tmp_path)
    for name, missing in [("first", "0, 2"), ("second", "1, 3")]:
        inputs = next((tmp_path / name).glob("*.jit_step.inputs.npz"))
        for options in [[], ["--inputs", inputs]]:
            result = run_thunkscope("run", tmp_path / name, "--module", "step", *options, status=1)
            assert f"the shards of devices {missing} are missing" in result.stderr
            assert result.stdout == ""
    for path in (tmp_path / "second").glob("*.jit_step.*"):
        shutil.copy(path, tmp_path / "first")
    assert_replays_all_devices(tmp_path / "first", tmp_path)


def test_the_captures_of_one_job_share_a_directory(tmp_path):
    dump = tmp_path / "dump"
    capture_each_process([dump, dump], tmp_path)
    assert not any(dump.glob("earlier-*"))
    assert_replays_all_devices(dump, tmp_path)
    for program in dump.glob("*.jit_step.cpu_after_optimizations.txt"):
        assert_replays_all_devices(program, tmp_path)

    # A second job, under one capture, replaces both.
    launcher = '"$0" "$1" "$2" 0 "$3" & "$0" "$1" "$2" 1 "$3" && wait $!'
    command = ["sh", "-c", launcher, sys.executable, SCRIPT, *find_free_ports(1), tmp_path]
    result = run_thunkscope("capture", "-o", dump, "--", *command)
    assert "--module jit_step" in result.stderr
    for directory in (dump, dump / "earlier-1"):
        assert len(list(directory.glob("*.jit_step.inputs.npz"))) == 2
        assert_replays_all_devices(directory, tmp_path)


@pytest.fixture(scope="module")
def token_dump(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tokens")
    assert "thunkscope:" not in capture_python(directory, TEST_DIRECTORY / "tokens.py").stderr
    return directory


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("token_result", {"out0": [0, 2, 4, 6]}),
        ("token_argument", {"out0": [0, 4, 8, 12], "out1": [0, -2, -4, -6]}),
        ("sharded_tokens", {"out0@0": [0, 2], "out0@1": [4, 6]}),
        (
            "float0_result",
            {"out0@0": [0, 0], "out0@1": [0, 0], "out1@0": [0, 2], "out1@1": [8, 18]},
        ),
        (
            "float0_argument",
            {"out0@0": [0] * 4, "out0@1": [0] * 4, "out1@0": [0, 2], "out1@1": [4, 6]},
        ),
    ],
)
def test_tokens_and_float0_values_are_replayed(token_dump, tmp_path, name, expected):
    np.savez(tmp_path / "expected.npz", **expected)
    report = run_and_compare([token_dump, "--module", name], tmp_path / "expected.npz")
    assert "agree with XLA's" in report
