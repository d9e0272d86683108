"""Runs seeded cases in JAX and in thunkscope, and compares the results.

    main.py PATH/TO/thunkscope [SUITE ...] [--seed N] [--keep DIR] [--device cuda]

A suite's cases make one program, which thunkscope runs in three forms: XLA's optimized dump, the
unoptimized text with shuffled layouts, and that text as a single fusion.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1", JAX_NUM_CPU_DEVICES="4")

import collectives
import compositions
import edge_values
import elementwise
import harness
import numpy as np
import structured

from support.binary import set_binary

SUITES = {
    **elementwise.SUITES,
    **edge_values.SUITES,
    **structured.SUITES,
    **compositions.SUITES,
    **collectives.SUITES,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("thunkscope")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--keep", type=Path, help="keep the programs and JAX's results here, and reuse them"
    )
    parser.add_argument("--device", default="cpu", help="where thunkscope runs them")
    parser.add_argument("--list", action="store_true", help="list the suites and exit")
    options = parser.parse_args()
    if options.list:
        return print(*SUITES)

    set_binary(options.thunkscope)
    failed = False
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in options.suites or SUITES:
            rng = np.random.default_rng(options.seed)
            cases = list(SUITES[name](rng))
            directory = (options.keep or Path(temporary_directory)) / f"{name}-{options.seed}"
            failures = list(harness.run_cases(options.device, cases, directory, rng))
            print(
                f"{name}: {len(cases)} cases, {len(failures)} failures",
                *failures,
                sep="\n  ",
                flush=True,
            )
            failed |= bool(failures)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
