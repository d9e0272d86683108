"""Which files an output option may replace, and its errors."""

import shutil
import zipfile

import numpy as np
import pytest

from support.binary import run_thunkscope
from support.fixtures import FIXTURES

RNN = FIXTURES / "gated_rnn-jax0.6"
WRITERS = {
    "outputs": ["run", RNN, "--outputs"],
    "outfeed": ["run", FIXTURES / "infeed_training-jax0.5", "--outfeed"],
    "record": ["run", RNN, "--record"],
    "save": ["graph", RNN, "--save"],
    **{
        name: ["export", "run.tsr", "--format", name, "-o"]
        for name in ["otlp-json", "jaeger-json", "perfetto"]
    },
}


@pytest.fixture(params=WRITERS)
def command(request, tmp_path, monkeypatch):
    """A command line that lacks only the path of its output."""
    monkeypatch.chdir(tmp_path)
    if "run.tsr" in WRITERS[request.param]:
        run_thunkscope("run", RNN, "--record", "run.tsr")
    return WRITERS[request.param]


def test_only_an_empty_file_or_one_of_the_same_kind_is_replaced(command, tmp_path):
    output = tmp_path / "output"
    output.touch()
    run_thunkscope(*command, output)
    first_inode = output.stat().st_ino
    run_thunkscope(*command, output)
    assert output.stat().st_size > 0 and output.stat().st_ino != first_inode

    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("data.pkl", "weights")
    for content in [b"\nimport jax\n", b'{"data":[1, 2]}', (tmp_path / "model.zip").read_bytes()]:
        output.write_bytes(content)
        assert "exists and is not" in run_thunkscope(*command, output, status=2).stderr
        assert output.read_bytes() == content


def test_a_full_disk_gives_one_error(command):
    stderr = run_thunkscope(*command, "/dev/full", status=1).stderr
    assert stderr == "error: cannot write /dev/full: No space left on device (os error 28)\n"
    run_thunkscope(*command, "/dev/null")


def test_a_pipe_is_written_directly():
    stdout = run_thunkscope("graph", RNN, "--save", "/dev/stdout").stdout
    assert stdout.startswith('{"thunkscope_program"')


def test_no_file_of_a_capture_is_replaced(tmp_path):
    dump = shutil.copytree(RNN, tmp_path / "dump")
    (dump / "module_0099.jit_other.cpu_after_optimizations.txt").touch()
    other_inputs = dump / "module_0099.jit_other.inputs.npz"
    np.savez(other_inputs, arg0=np.ones(3))
    (tmp_path / "link.npz").symlink_to(other_inputs)
    (dump / "sources").mkdir()
    (dump / "sources" / "__init__.py").touch()
    (dump / "thunkscope-capture.txt").write_text("sources/__init__.py\n")
    for path in [other_inputs, tmp_path / "link.npz", dump / "sources" / "__init__.py"]:
        expected = path.read_bytes()
        assert (
            "belongs to a capture" in run_thunkscope("run", RNN, "--outputs", path, status=2).stderr
        )
        assert path.read_bytes() == expected
    for _ in range(2):
        run_thunkscope("run", RNN, "--outputs", dump / "mine.npz")
