"""Times each command as a user runs it, from its start to its exit.

    python tests/bench/commands.py target/release/thunkscope [INPUT ...]

An INPUT is the path of a dump or an HLO file, or one of `small`, `long`, `wide` and `capture`, which
are also the default. Each time is the minimum of three attempts, with its peak resident memory.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.fixtures import FIXTURES

ATTEMPT_COUNT = 3
WIDE_THUNK_COUNT = 100_000

SCRIPT = """
import sys, jax, jax.numpy as jnp

layers, width = map(int, sys.argv[1:])

def loss(weights, x):
    for w in weights:
        x = x + jnp.tanh(x @ w)
    return jnp.mean(x ** 2)

@jax.jit
def step(weights, x):
    return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, x))

weights = [jnp.eye(width) / (n + 1) for n in range(layers)]
for _ in range(5):
    weights = step(weights, jnp.ones((8, width)))
jax.block_until_ready(weights)
"""


def generate_wide_program() -> str:
    """Residual layers with random skips, each read again in reverse order, as in a gradient."""
    rng = random.Random(0)
    half = WIDE_THUNK_COUNT // 2
    lines = ["HloModule wide, is_scheduled=true", "ENTRY main {", "v0 = f32[16,16] parameter(0)"]
    for n in range(1, WIDE_THUNK_COUNT + 1):
        other = max(0, n - rng.randint(1, 20)) if n <= half else WIDE_THUNK_COUNT - n
        operation = rng.choice(["add", "subtract", "minimum", "maximum"])
        metadata = f'op_name="jit(wide)/layer{n % half // 100}/{operation}"'
        metadata += f' source_file="wide.py" source_line={rng.randint(1, 300)}'
        lines.append(f"v{n} = f32[16,16] {operation}(v{n - 1}, v{other}), metadata={{{metadata}}}")
    return "\n".join([*lines, "}"])


def time_command(command: list) -> tuple[float, float]:
    """Returns the elapsed seconds and the peak resident megabytes. Output is read from a pipe."""
    with tempfile.TemporaryFile() as errors:
        start_time = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors)
        while os.read(child.stdout.fileno(), 1 << 20):
            pass
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()}")
    return seconds, usage.ru_maxrss / 1000


def print_best_time(label: str, *command) -> None:
    seconds, megabytes = min(time_command(command) for _ in range(ATTEMPT_COUNT))
    print(f"  {label:34} {seconds:8.3f} s {megabytes:6.0f} MB", flush=True)


def time_program(binary: str, program: Path) -> None:
    for options in ([], ["--json"], ["--dot"]):
        print_best_time(" ".join(["graph", *options]), binary, "graph", program, *options)
    print_best_time("diff of programs", binary, "diff", program, program)


def time_recording(binary: str, output_directory: Path, *run_args) -> None:
    recording = output_directory / "run.tsr"
    seconds, _ = time_command([binary, "run", *run_args, "--record", recording])
    print(f"  recorded {recording.stat().st_size:,} bytes in {seconds:.3f} s")
    print_best_time("report", binary, "report", recording)
    print_best_time("report --json", binary, "report", recording, "--json")
    print_best_time("diff of recordings", binary, "diff", recording, recording)
    for file_format in ("otlp-json", "jaeger-json", "perfetto"):
        options = ["--format", file_format, "-o", "-"]
        print_best_time(f"export --format {file_format}", binary, "export", recording, *options)


def time_capture(binary: str, output_directory: Path) -> None:
    (output_directory / "train.py").write_text(SCRIPT)
    for layers, width in [(2, 32), (24, 1024)]:
        script = [sys.executable, output_directory / "train.py", layers, width]
        print_best_time(f"{layers} layers of {width}, alone", *script)
        print_best_time(
            "under capture", binary, "capture", "-o", output_directory / "dump", "--", *script
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("inputs", nargs="*", default=["small", "long", "wide", "capture"])
    parser.add_argument(
        "--no-run", action="store_true", help="skip the commands that need a recording"
    )
    options = parser.parse_intermixed_args()
    sampler = FIXTURES / "metropolis-open-jax0.12"
    for name in options.inputs:
        print(name)
        with tempfile.TemporaryDirectory() as temporary_directory:
            output_directory = Path(temporary_directory)
            if name == "capture":
                time_capture(options.binary, output_directory)
                continue
            program = {
                "small": sampler,
                "long": sampler,
                "wide": output_directory / "wide.hlo",
            }.get(name)
            if name == "wide":
                program.write_text(generate_wide_program())
            if name != "long":
                time_program(options.binary, program or name)
            if not options.no_run:
                repeats = 300 if name == "long" else 1
                time_recording(
                    options.binary, output_directory, program or name, "--repeat", repeats
                )


if __name__ == "__main__":
    main()
