"""Times thunkscope, with every span on, beside XLA:CPU on the same dump.

    python tests/bench/beside_xla.py target/release/thunkscope [NAME[:open] ...]

Each value is XLA's time divided by thunkscope's, so higher is better. `:open` disables XLA's
small-loop kernels.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from support.arrays import run_case
from support.benchmarks import GROUPS, REPEATS, create_benchmark_case
from support.binary import set_binary
from support.fixtures import load_expected


def measure_speedups(label: str, output_directory: Path) -> dict[str, float]:
    case = create_benchmark_case(label, output_directory, "cpu")
    xla, report = (
        load_expected(case),
        run_case(case, case, "--repeat", REPEATS, tolerance_factor=10),
    )
    run_s = statistics.median(report["run_s"][1:])
    return {
        "profiled": xla["profiled_s"] / run_s,
        "unprofiled": xla["run_s"] / run_s,
        "load": xla["compile_s"] / report["load_s"],
    }


def print_row(label: str, speedups: dict[str, float]) -> None:
    print(f"{label:22}", *(f"{key} {value:6.2f} " for key, value in speedups.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("names", nargs="*", help="programs, or one group's name")
    parser.add_argument("--keep", type=Path, help="keep the dumps in this directory")
    options = parser.parse_args()
    set_binary(options.binary)
    selection = " ".join(options.names)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for group, labels in (
            {selection: GROUPS.get(selection, selection)} if selection else GROUPS
        ).items():
            rows = []
            for label in labels.split():
                rows.append(
                    measure_speedups(label, (options.keep or Path(temporary_directory)).resolve())
                )
                print_row(f"  {label}", rows[-1])
            means = {key: statistics.geometric_mean(row[key] for row in rows) for key in rows[0]}
            print_row(group if group in GROUPS else "geometric mean", means)


if __name__ == "__main__":
    main()
