"""Captures scripts and replays their dumps."""

import json
import sys
from pathlib import Path

from support.arrays import assert_elementwise_close
from support.binary import run_thunkscope

TEST_DIRECTORY = Path(__file__).parent
# A shell script that mocks XLA's dump of a module named `jit_$0`, for tests that need no JAX.
MOCK_DUMP = r"""
directory=$(echo "$XLA_FLAGS" | sed 's/.*--xla_dump_to="\(.*\)"/\1/')
mkdir -p "$directory"
printf 'HloModule jit_%s\nENTRY main { ROOT x = f32[] constant(1) }\n' "$0" > "$directory/partial"
mv "$directory/partial" "$directory/module_0000.jit_$0.cpu_after_optimizations.txt"
"""


def get_mock_hlo(name):
    return f"HloModule jit_{name}\nENTRY main {{ ROOT x = f32[] constant(1) }}\n"


def capture_python(output_directory, *python_args, **options):
    command = ["--", sys.executable, *python_args]
    return run_thunkscope("capture", "-o", output_directory, *command, **options)


def run_and_compare(run_args, expected_path):
    """Checks the results of `thunkscope run` against `expected_path`, and returns the report."""
    actual_path = expected_path.with_suffix(".actual.npz")
    process = run_thunkscope("run", *run_args, "--outputs", actual_path)
    assert_elementwise_close(actual_path, expected_path)
    return process.stdout


def run_to_failure(*run_args):
    """Returns the error output and the JSON report of a run that is expected to fail."""
    process = run_thunkscope("run", *run_args, "--json", status=1)
    return process.stderr, json.loads(process.stdout)
