"""Measures what watching costs a script, beside what `jax.profiler.trace` costs it.

    THUNKSCOPE=target/release/thunkscope python tests/bench/watch_overhead.py

The modes alternate, and each figure is the best of the rounds. A script's time is that of its
training loop after one step, so it excludes the imports and the compilation.
"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time

from support.binary import build_command

ARRAY_COUNTS = (1, 200)
MODES = ("alone", "watched", "profiled")
STEP_S = 0.005
STEP_COUNT = 400
CALLS_PER_BATCH = 200
BATCH_COUNT = 10
# No round starts that would end after this.
TIMEOUT_S = 75


def create_step(product_count):
    import jax
    import jax.numpy as jnp

    def step(parameters, batch):
        for _ in range(product_count):
            batch = jnp.tanh(batch @ batch)
        loss = batch.mean()
        return [parameter - 0.01 * loss for parameter in parameters], loss

    return jax.jit(step)


def time_steps(array_count, product_count, step_count, create_context):
    import jax
    import numpy as np

    step, batch = create_step(product_count), jax.device_put(np.eye(384, dtype=np.float32))
    parameters = jax.device_put([np.ones(64, np.float32)] * array_count)
    jax.block_until_ready(step(parameters, batch))
    start = time.perf_counter()
    with create_context():
        for index in range(step_count):
            parameters, loss = step(parameters, batch)
            if index % 10 == 0:
                float(loss)
        jax.block_until_ready(parameters)
    return time.perf_counter() - start


def time_call(array_count, create_context):
    """Returns the time of one call of a function that does almost nothing."""
    import jax
    import numpy as np

    @jax.jit
    def add_ends(parameters):
        return parameters[0] + parameters[-1]

    parameters = jax.device_put([np.ones(4, np.float32)] * array_count)
    add_ends(parameters).block_until_ready()
    # A function's first profile window opens at its second call, and has closed after the sleep.
    add_ends(parameters).block_until_ready()
    time.sleep(0.1)
    times = []
    with create_context():
        for _ in range(BATCH_COUNT):
            start = time.perf_counter()
            for _ in range(CALLS_PER_BATCH):
                result = add_ends(parameters)
            result.block_until_ready()
            times.append(time.perf_counter() - start)
    return sorted(times)[BATCH_COUNT // 2] / CALLS_PER_BATCH


def run_workload(mode, product_count):
    import jax

    if mode == "calibration":
        return time_steps(1, product_count, 40, contextlib.nullcontext) / 40
    with tempfile.TemporaryDirectory() as directory:

        def create_context():
            return jax.profiler.trace(directory) if mode == "profiled" else contextlib.nullcontext()

        return [
            {
                "script_s": time_steps(array_count, product_count, STEP_COUNT, create_context),
                "call_s": time_call(array_count, create_context),
            }
            for array_count in ARRAY_COUNTS
        ]


def measure_mode(mode, product_count):
    command = [sys.executable, __file__, "--mode", mode, "--product-count", str(product_count)]
    if mode == "watched":
        command = build_command("run", "--", *command)
    environment = {"JAX_PLATFORMS": "cpu"} | os.environ
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        sys.exit(process.stderr)
    return json.loads(process.stdout)


def print_table(rounds):
    print(f"Best of {len(rounds)} rounds of {STEP_COUNT} steps.")
    print("arrays   step  watched/alone  profiled/alone   call alone  watched  profiled")
    for index, array_count in enumerate(ARRAY_COUNTS):
        script_s, call_s = (
            {mode: min(results[mode][index][key] for results in rounds) for mode in MODES}
            for key in ("script_s", "call_s")
        )
        ratios = [script_s[mode] / script_s["alone"] for mode in MODES[1:]]
        added_us = [(call_s[mode] - call_s["alone"]) * 1e6 for mode in MODES[1:]]
        print(
            f"{array_count:6} {script_s['alone'] / STEP_COUNT * 1e3:4.1f} ms"
            f"{ratios[0]:14.3f}{ratios[1]:16.3f}{call_s['alone'] * 1e6:10.1f} µs"
            f"{added_us[0]:+6.1f} µs{added_us[1]:+7.1f} µs"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mode", help=argparse.SUPPRESS)
    parser.add_argument("--product-count", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.mode:
        print(json.dumps(run_workload(options.mode, options.product_count)))
        return
    deadline = time.monotonic() + TIMEOUT_S
    product_count = math.ceil(4 * STEP_S / measure_mode("calibration", 4))
    rounds, round_s = [], 0
    while not rounds or time.monotonic() + round_s < deadline:
        start = time.monotonic()
        rounds.append({mode: measure_mode(mode, product_count) for mode in MODES})
        round_s = time.monotonic() - start
    print_table(rounds)


if __name__ == "__main__":
    main()
