"""Locates cases and their expected values. A case is a directory with a dump and XLA's results."""

import json
from collections import Counter
from pathlib import Path

# The depth of this file varies, because `scp -r` replaces the links to this package with copies.
TESTS_DIRECTORY = next(
    directory for directory in Path(__file__).resolve().parents if (directory / "fixtures").is_dir()
)
REPOSITORY_ROOT = TESTS_DIRECTORY.parent
FIXTURES = TESTS_DIRECTORY / "fixtures"
ALL_CASES = sorted(path.parent for path in FIXTURES.glob("*/xla.json"))

INFINITE_LOOP_HLO = """
always { s = s32[] parameter(0)  ROOT yes = pred[] constant(true) }
body { t = s32[] parameter(0)  ROOT next = s32[] negate(t) }
ENTRY main {
  n = s32[] parameter(0)
  ROOT spin = s32[] while(n), condition=always, body=body,
    metadata={source_file="spin.py" source_line=9}
}"""


def load_expected(case):
    """Returns the tolerance of `case`, and XLA's thunk order, execution counts and timings."""
    return json.loads((case / "xla.json").read_text())


def find_hlo_file(case):
    return next(case.glob("*after_optimizations.txt"))


def count_executions(report):
    """Returns the execution count of each thunk name in `report`, omitting zeros."""
    counts = Counter()
    for thunk in report["thunks"]:
        counts[thunk["name"]] += thunk["count"]
    return +counts


def assert_execution_counts(case, report):
    thunks, actual = load_expected(case)["thunks"], count_executions(report)
    expected = {name: thunk["count"] for name, thunk in thunks.items() if "count" in thunk}
    assert {name: actual[name] for name in expected} == expected
