"""The command line: files, error messages and exit statuses."""

import codecs
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest

from support.arrays import run_case
from support.binary import PIPED_OUTPUT, build_command, get_report, run_thunkscope, start_thunkscope
from support.fixtures import FIXTURES, INFINITE_LOOP_HLO, find_hlo_file
from support.terminal import drain_terminal, open_terminal

RNN = FIXTURES / "gated_rnn-jax0.6"
TRAINING = FIXTURES / "infeed_training-jax0.5"


def load_arguments():
    inputs = np.load(RNN / "inputs.npz")
    return [inputs[f"arg{index}"] for index in range(3)]


def test_with_no_terminal_the_demo_prints_its_report():
    assert "train.py:" in run_thunkscope().stdout


@pytest.mark.parametrize(
    "save",
    [
        lambda file, arrays: np.savez(file, *arrays),
        lambda file, arrays: np.savez_compressed(file, *arrays),
        lambda file, arrays: np.savez(file, *map(np.asfortranarray, arrays)),
        lambda file, arrays: np.savez(file, *(array.astype(">f4") for array in arrays)),
        lambda file, arrays: np.savez(file, **dict(zip(["h", "w", "xs"], arrays, strict=True))),
    ],
    ids=["plain", "compressed", "fortran", "big-endian", "by name"],
)
def test_inputs_load_from_every_npz_variant(save, tmp_path):
    case = shutil.copytree(RNN, tmp_path / "a földer with spaces")
    save(case / "inputs.npz", load_arguments())
    run_case(case, tmp_path)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda a: [a[0].T, *a[1:]], "arr_0 is f32[32,4], but the program's arg0 (h) is f32[4,32]"),
        (lambda a: [a[0], a[1].astype(float), a[2]], "arr_1 is f64[32,32], but the program's arg1"),
        (lambda a: a[:2], "arg2 (xs) is f32[40,32], of 3 arrays in all"),
        (lambda a: [*a, a[0]], "it holds arr_3, but the program takes only 3 arrays"),
    ],
)
def test_mismatched_inputs_name_the_parameter_and_both_shapes(corrupt, message, tmp_path):
    np.savez(tmp_path / "in.npz", *corrupt(load_arguments()))
    assert message in run_thunkscope("run", RNN, "--inputs", tmp_path / "in.npz", status=1).stderr


def test_real_inputs_are_never_mixed_with_synthetic_values(tmp_path):
    missing_infeed = run_thunkscope("run", TRAINING, "--inputs", TRAINING / "inputs.npz", status=1)
    assert "--infeed" in missing_infeed.stderr
    elided = tmp_path / "elided.hlo"
    elided.write_text(
        "ENTRY e { x = f32[12] parameter(0)  k = f32[12] constant({...})  y = f32[12] add(x, k) }"
    )
    np.savez(tmp_path / "in.npz", np.ones(12, np.float32))
    rejected = run_thunkscope("run", elided, "--inputs", tmp_path / "in.npz", status=1)
    assert "--xla_dump_large_constants" in rejected.stderr
    assert "MADE-UP" in run_thunkscope("run", elided).stdout


def test_no_output_overwrites_an_input_or_another_output(tmp_path):
    case = shutil.copytree(RNN, tmp_path / "case")
    before = {file: file.read_bytes() for file in case.iterdir()}
    (tmp_path / "link").hardlink_to(case / "inputs.npz")
    inputs = ["--inputs", case / "inputs.npz"]
    run_thunkscope("run", case, *inputs, "--outputs", case / "." / "inputs.npz", status=2)
    run_thunkscope("run", case, *inputs, "--record", tmp_path / "link", status=2)
    run_thunkscope("run", case, "--record", find_hlo_file(case), status=2)
    run_thunkscope("run", case, "--record", tmp_path / "x", "--outputs", tmp_path / "x", status=2)
    run_thunkscope("graph", case, "--save", find_hlo_file(case), status=2)
    assert {file: file.read_bytes() for file in case.iterdir()} == before


def test_a_run_that_cannot_start_preserves_existing_outputs(tmp_path):
    existing_files = [tmp_path / "run.tsr", tmp_path / "out.npz"]
    run_thunkscope("run", RNN, "--record", existing_files[0], "--outputs", existing_files[1])
    expected = [file.read_bytes() for file in existing_files]
    mismatched_inputs = TRAINING / "inputs.npz"
    run_thunkscope(
        "run",
        RNN,
        "--inputs",
        mismatched_inputs,
        "--record",
        existing_files[0],
        "--outputs",
        existing_files[1],
        status=1,
    )
    assert [file.read_bytes() for file in existing_files] == expected


def test_the_largest_module_is_selected_by_default(tmp_path):
    for case in (RNN, FIXTURES / "collatz-jax0.12"):
        for file in case.glob("module*"):
            shutil.copy(file, tmp_path)
    assert "took jit_collatz, the largest of 2" in run_thunkscope("graph", tmp_path).stderr
    assert "jit_gated_rnn" in run_thunkscope("graph", tmp_path, "--module", "gated_rnn").stdout
    unknown = run_thunkscope("graph", tmp_path, "--module", "other", status=1)
    assert "there are: jit_collatz, jit_gated_rnn" in unknown.stderr


def generate_negation_hlo(name, function, lines):
    body = "".join(
        f"x{n + 1} = f32[2] negate(x{n}), metadata={{stack_frame_id={line}}}\n"
        for n, line in enumerate(lines)
    )
    return f"""HloModule {name}
FileNames 1 "a.py"
FunctionNames 1 "{function}"
FileLocations 1 {{file_name_id=1 function_name_id=1 line=1}} 2 {{file_name_id=1 function_name_id=1 line=2}}
StackFrames 1 {{file_location_id=1 parent_frame_id=1}} 2 {{file_location_id=2 parent_frame_id=1}}
ENTRY main {{ x0 = f32[2] parameter(0) {body} }}"""


def test_module_selection_prefers_hung_then_user_functions(tmp_path):
    def add_module(name, function, lines):
        file = tmp_path / f"module_0001.{name}.cpu_after_optimizations.txt"
        file.write_text(generate_negation_hlo(name, function, lines))
        return run_thunkscope("graph", tmp_path).stderr

    add_module("jit__normal", "<module>", [1] * 9)
    assert "took jit__lambda, the largest of your own" in add_module(
        "jit__lambda", "f.<lambda>", [1]
    )
    assert "took jit_scan, the largest of your own" in add_module("jit_scan", "body", [1, 2])
    (tmp_path / "module_0001.jit__lambda.inputs.npz").touch()
    assert "jit__lambda, one of 3 modules, since" in run_thunkscope("graph", tmp_path).stderr


def test_diff_compares_modules_of_the_same_name(tmp_path):
    for version, sizes in [("old", {"jit_f": 3, "jit_g": 2}), ("new", {"jit_f": 3, "jit_g": 9})]:
        (tmp_path / version).mkdir()
        for name, size in sizes.items():
            file = tmp_path / version / f"module_000{size}.{name}.cpu_after_optimizations.txt"
            file.write_text(generate_negation_hlo(name, "f", [1, 2] * size))
    assert run_thunkscope("diff", "old", "new", cwd=tmp_path).stdout.startswith("jit_f to jit_f")


def test_a_line_dominated_by_a_copy_is_labelled(tmp_path):
    (tmp_path / "f.hlo").write_text("ENTRY e { x = f32[512] parameter(0)  y = f32[512] copy(x) }")
    assert "is y, which only copies 2.00 KiB." in run_thunkscope("run", tmp_path / "f.hlo").stdout


def test_a_source_file_that_changed_after_the_dump_is_named(tmp_path):
    (tmp_path / "a.py").write_text("y = -x")
    (tmp_path / "f.hlo").write_text(generate_negation_hlo("jit_f", "f", [1]))
    assert "Changed since" not in run_thunkscope("run", "f.hlo", cwd=tmp_path).stdout
    os.utime(tmp_path / "f.hlo", (0, 0))
    assert "those that ran: a.py." in run_thunkscope("run", "f.hlo", cwd=tmp_path).stdout


def test_a_report_fits_a_small_terminal_with_its_findings():
    case = FIXTURES / "collatz-h100-jax0.12"
    master, slave = open_terminal(columns=80, rows=20)
    subprocess.run(build_command("run", case), stdout=slave, check=True)
    os.close(slave)
    output = drain_terminal(master)
    assert len(output.splitlines()) < 20 and b"host-sync" in output and b"Shortened" in output
    assert "Shortened" not in run_thunkscope("run", case).stdout


def test_a_broken_pipe_is_not_an_error():
    for options in ([], ["--json"], ["--dot"]):
        reader, writer = os.pipe()
        os.close(reader)
        assert subprocess.call(build_command("graph", RNN, *options), stdout=writer) == 0
        os.close(writer)


def test_files_may_have_a_byte_order_mark_and_any_line_ends(tmp_path):
    expected = get_report("graph", RNN, "--save", tmp_path / "saved.json")
    for file in [tmp_path / "saved.json", *RNN.glob("*.txt")]:
        (tmp_path / file.name).write_bytes(
            codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r")
        )
    assert get_report("graph", tmp_path) == get_report("graph", tmp_path / "saved.json") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected HLO text"),
        (b"'HloModule f'", "f.hlo:1:1: expected HLO text"),
        ("HloModule f".encode("utf-16"), "f.hlo is not UTF-8 text"),
    ],
)
def test_non_hlo_content_is_rejected(content, message, tmp_path):
    (tmp_path / "f.hlo").write_bytes(content)
    assert message in run_thunkscope("graph", tmp_path / "f.hlo", status=1).stderr


@pytest.mark.parametrize(
    "body",
    [
        "x = f32[1024,1048576] parameter(0)",
        "t = token[] after-all()  x = (f32[1024,1048576], token[]) infeed(t)",
    ],
)
def test_inputs_over_the_memory_limit_are_rejected(body, tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    (tmp_path / "f.hlo").write_text(f"ENTRY e {{ {body} }}")
    process = run_thunkscope("run", tmp_path / "f.hlo", status=1, preexec_fn=limit_memory)
    assert "needs 8192 MiB of memory" in process.stderr


def test_a_timeout_reports_the_unfinished_thunk(tmp_path):
    (tmp_path / "spin.hlo").write_text(INFINITE_LOOP_HLO)
    assert (
        "spin (spin.py:9)"
        in run_thunkscope("run", tmp_path / "spin.hlo", "--timeout", "50ms", status=1).stderr
    )


def test_ctrl_c_still_reports_and_records(tmp_path):
    (tmp_path / "spin.hlo").write_text(INFINITE_LOOP_HLO)
    args = ["run", "spin.hlo", "--record", "run.tsr", "--timeout", "100"]
    with start_thunkscope(*args, cwd=tmp_path, **PIPED_OUTPUT) as process:
        assert process.stderr.readline().startswith("progress:")
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate()
    assert process.returncode == 1 and "stopped" in stderr
    assert "hang [structure]: The loop at spin.py:9 was still going" in stdout
    assert get_report("report", tmp_path / "run.tsr")["spans"]["emitted"] > 0


def test_a_program_too_large_for_memory_reports_its_size_and_has_a_graph(tmp_path):
    huge = tmp_path / "huge.hlo"
    huge.write_text("ENTRY e { z = f32[] constant(0)  b = f32[1048576,1048576] broadcast(z) }")
    assert "needs 4194305 MiB of memory" in run_thunkscope("run", huge, status=1).stderr
    assert [thunk["name"] for thunk in get_report("graph", huge)["thunks"]] == ["b"]


@pytest.mark.parametrize(
    "args",
    [
        "--repeat 0",
        "--threads 0",
        "--device tpu",
        "--timeout soon",
        "--infeed-rate -1",
        "--infeed api",
        "--all-spans",
    ],
)
def test_usage_errors_exit_with_2(args):
    assert run_thunkscope("run", RNN, *args.split(), status=2).stdout == ""


def test_every_command_has_an_example_in_its_help():
    commands = run_thunkscope("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = {line.split()[0] for line in commands.splitlines() if line[2] != " "} - {"help"}
    assert len(names) == 10
    for name in names:
        assert f"  thunkscope {name}" in run_thunkscope(name, "--help").stdout.split("Example")[1]
    assert "--open-loops" in run_thunkscope("completions", "bash").stdout


def test_a_python_script_gets_a_hint_about_capture(tmp_path):
    assert "capture -o dump -- python" in run_thunkscope("run", tmp_path / "a.py", status=2).stderr
