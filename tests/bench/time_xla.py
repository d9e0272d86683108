"""Times one benchmark program in XLA: time_xla.py NAME CASE_DIRECTORY.

It needs a process of its own, because XLA reads its flags once. Several such processes may compile
concurrently; a lock on the parent of CASE_DIRECTORY makes each measurement exclusive.
"""

import fcntl
import json
import os
import statistics
import sys
import time
from pathlib import Path

from support.benchmarks import REPEATS

# Repetition stops after this time, once the program has run at least twice.
TIME_BUDGET_S = 2


def time_xla(name: str, case: Path) -> None:
    lock_descriptor = os.open(case.parent, os.O_RDONLY)
    fcntl.flock(lock_descriptor, fcntl.LOCK_SH)
    # Imported under the lock, so that no import disturbs a measurement.
    import jax
    import numpy as np
    import operations
    import others
    import programs

    program = (programs.CASES | others.CASES | operations.CASES)[name](True)
    arguments = jax.tree.leaves(program.args)
    jitted = jax.jit(program.fn, donate_argnums=program.donate, keep_unused=True)
    lowered = jitted.lower(*program.args)
    start_time = time.perf_counter()
    compiled = lowered.compile()
    metadata = {"tolerance": program.tolerance, "compile_s": time.perf_counter() - start_time}
    results = []

    def time_call() -> float:
        argument_copies = jax.block_until_ready(jax.tree.map(jax.numpy.array, program.args))
        start_time = time.perf_counter()
        returned = jax.block_until_ready(compiled(*argument_copies))
        elapsed = time.perf_counter() - start_time
        results[:] = jax.tree.leaves(returned)
        return elapsed

    fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
    times = [time_call(), time_call()]
    while len(times) < REPEATS and sum(times[1:]) < TIME_BUDGET_S:
        times.append(time_call())
    metadata |= {"run_s": statistics.median(times[1:]), "repeats": len(times)}
    np.savez(case / "inputs.npz", **{f"arg{n}": array for n, array in enumerate(arguments)})
    np.savez(case / "expected.npz", **{f"out{n}": array for n, array in enumerate(results)})
    jax.profiler.start_trace(case / "profile")
    metadata["profiled_s"] = statistics.median(time_call() for _ in times[1:4])
    (case / "xla.json").write_text(json.dumps(metadata))
    os._exit(0)  # Stopping the profiler would take far longer than all the runs.


if __name__ == "__main__":
    time_xla(sys.argv[1], Path(sys.argv[2]))
