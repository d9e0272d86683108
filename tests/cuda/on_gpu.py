"""Checks thunkscope on a real GPU. Needs JAX for CUDA and a built binary, but no Rust.

    python tests/cuda/on_gpu.py PATH/TO/thunkscope [--steps STEP ...] [--programs NAME ...]

fixtures      every fixture gives XLA's results
differential  operations, types and edge values agree with JAX
libraries     programs on Flax, Optax, Diffrax and NumPyro, captured on the GPU, agree with it
sanitizer     compute-sanitizer finds nothing
speed         times the benchmark programs beside XLA:GPU

The exit status is 0 only if every step ran and agreed with XLA.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from support.arrays import run_case
from support.benchmarks import GROUPS, create_benchmark_case
from support.binary import build_command, get_binary, set_binary
from support.fixtures import ALL_CASES, FIXTURES, TESTS_DIRECTORY, load_expected

# These cover warp reductions, cuBLAS, scratch memory, several streams, sorts and scatters.
SANITIZED_CASES = ["transformer_grad-h100-jax0.12", "sort_gather_scatter-h100-jax0.12"]
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]


def run_checked(*command):
    process = subprocess.run(command, check=False, capture_output=True, text=True)
    assert process.returncode == 0, (process.stdout + process.stderr)[-4000:]
    return process.stdout.strip()


def generate_script_checks(script, options, *extra_args):
    """Yields a check for each name that `script --list` prints."""
    command = [sys.executable, "-B", TESTS_DIRECTORY / script, get_binary()]
    for name in run_checked(*command, "--list").split():
        yield name, partial(run_checked, *command, name, "--device", options.device, *extra_args)


def generate_fixture_checks(options, output_directory):
    def check_case(case):
        (output_directory / case.name).mkdir(exist_ok=True)
        run_case(case, output_directory / case.name, "--device", options.device)
        return ""

    for case in ALL_CASES:
        yield case.name, partial(check_case, case)


def generate_differential_checks(options, output_directory):
    return generate_script_checks("differential/main.py", options, "--keep", output_directory)


def generate_library_checks(options, output_directory):
    return generate_script_checks("capture/libraries.py", options, "--keep", output_directory)


def generate_sanitizer_checks(options, _):
    def sanitize_case(tool, case):
        directories = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
        program = shutil.which("compute-sanitizer", path=os.pathsep.join(directories))
        assert program, "compute-sanitizer was not found: it comes with the CUDA toolkit"
        run_args = ["run", case, "--inputs", case / "inputs.npz", "--device", options.device]
        run_checked(program, "--tool", tool, "--error-exitcode", "1", *build_command(*run_args))
        return ""

    for tool in SANITIZER_TOOLS:
        for name in SANITIZED_CASES:
            yield f"{tool} {name}", partial(sanitize_case, tool, FIXTURES / name)


def generate_speed_checks(options, output_directory):
    def measure_run_s(case, *extra_args):
        repeats = ["--repeat", load_expected(case)["repeats"]]
        result = run_case(
            case, case, "--device", options.device, *repeats, *extra_args, tolerance_factor=10
        )
        return statistics.median(result["run_s"][1:])

    def compare_timings(case_future):
        case = case_future.result()
        xla = load_expected(case)
        traced, untraced = measure_run_s(case), measure_run_s(case, "--no-trace")
        return (
            f"XLA {1e3 * xla['run_s']:.2f} ms, profiled {1e3 * xla['profiled_s']:.2f} ms; "
            f"ours {1e3 * untraced:.2f} ms, traced {1e3 * traced:.2f} ms; "
            f"XLA profiled over ours traced {xla['profiled_s'] / traced:.2f}"
        )

    labels = " ".join(GROUPS.get(name, name) for name in options.programs).split()
    names = [label.removesuffix(":open") for label in labels]
    with ThreadPoolExecutor(options.jobs) as pool:
        cases = [
            pool.submit(create_benchmark_case, name, output_directory, options.xla_platform)
            for name in names
        ]
    for name, case in zip(names, cases):
        yield name, partial(compare_timings, case)


STEPS = {
    "fixtures": generate_fixture_checks,
    "differential": generate_differential_checks,
    "libraries": generate_library_checks,
    "sanitizer": generate_sanitizer_checks,
    "speed": generate_speed_checks,
}


def run_check(name, check):
    try:
        print(f"  ok    {name:34} {check()}", flush=True)
    except (AssertionError, subprocess.SubprocessError) as error:
        print(f"  FAIL  {name:34} {error}", flush=True)
        return False
    return True


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("binary")
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument(
        "--programs",
        nargs="+",
        metavar="NAME",
        default=["loops", "dense"],
        help="benchmarks or their groups",
    )
    parser.add_argument("--xla-platform", default="cuda", help="where JAX runs the benchmarks")
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="number of concurrent checks"
    )
    parser.add_argument("--keep", type=Path, help="keep the dumps in this directory")
    options = parser.parse_args()
    set_binary(options.binary)
    # Makes the binary load the CUDA libraries that pip installed for this JAX.
    if sys.prefix != sys.base_prefix:
        os.environ.setdefault("VIRTUAL_ENV", sys.prefix)
    # XLA:GPU would otherwise round the operands of a product to TF32, which thunkscope does not.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    subprocess.run(build_command("devices"), check=True)

    failure_count = 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        for step in options.steps:
            print(f"\n{step}", flush=True)
            start_time = time.monotonic()
            output_directory = (options.keep or Path(temporary_directory)).resolve() / step
            output_directory.mkdir(parents=True, exist_ok=True)
            # Benchmarks need exclusive use of the GPU.
            with ThreadPoolExecutor(1 if step == "speed" else options.jobs) as pool:
                checks = STEPS[step](options, output_directory)
                results = list(pool.map(lambda check: run_check(*check), checks))
            failure_count += results.count(False)
            print(f"  {time.monotonic() - start_time:.0f} s")
    print(f"\n{failure_count} failed")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
