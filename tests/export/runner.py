"""Runs fixtures, and parses the summary line of an export."""

import json
import re
from dataclasses import dataclass

from support.binary import run_thunkscope
from support.fixtures import FIXTURES

INFEED = "infeed_training-jax0.5"
SWITCH = "switch_machine-open-jax0.12"
# With `long_inputs`, which take hundreds of steps each, it emits tens of thousands of spans.
LONG = "collatz-open-jax0.12"
STATS_PATTERN = re.compile(
    r"export: (?P<recorded>\d+) spans recorded and (?P<added>\d+) added: (?P<sent>\d+) sent "
    r"(?P<folded>\d+) folded (?P<rejected>\d+) rejected( (?P<undelivered>\d+) not delivered)?"
)


@dataclass
class Result:
    stdout: str
    stderr: str

    @property
    def report(self):
        return json.loads(self.stdout)

    @property
    def stats(self):
        """The span counts in the last line of stderr, which must add up."""
        match = STATS_PATTERN.match(self.stderr.splitlines()[-1].replace(",", ""))
        assert match, self.stderr
        counts = {name: int(number) for name, number in match.groupdict("0").items()}
        total = counts["recorded"] + counts["added"]
        assert total == sum(counts[name] for name in ["sent", "folded", "rejected", "undelivered"])
        return counts

    @property
    def trace_id(self):
        return re.search(r"; trace (\w{32})", self.stderr)[1]


class Runner:
    """Runs the binary. `long_inputs` replaces the inputs of the LONG fixture."""

    def __init__(self, long_inputs):
        self.long_inputs = long_inputs

    def run_command(self, *args, **options):
        process = run_thunkscope(*args, **options)
        return Result(process.stdout, process.stderr)

    def get_run_args(self, fixture):
        dump = FIXTURES / fixture
        infeed = ["--infeed", dump / "infeed.npz"] if (dump / "infeed.npz").exists() else []
        inputs = self.long_inputs if fixture == LONG else dump / "inputs.npz"
        return ["run", dump, "--inputs", inputs, *infeed, "--json"]

    def run_fixture(self, fixture, *args, **options):
        return self.run_command(*self.get_run_args(fixture), *args, **options)
