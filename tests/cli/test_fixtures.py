"""Every real dump gives XLA's results, order and counts, in every execution mode."""

import collections
import shutil

import pytest

from support.arrays import run_case
from support.binary import get_report, run_thunkscope
from support.fixtures import (
    ALL_CASES,
    FIXTURES,
    assert_execution_counts,
    find_hlo_file,
    load_expected,
)

parametrize_cases = pytest.mark.parametrize("case", ALL_CASES, ids=lambda case: case.name)


def compute_transitive_closure(predecessors):
    """Maps each name to its direct and indirect predecessors, excluding itself."""
    ancestors = {name: set(names) for name, names in predecessors.items()}
    while True:
        expanded = {n: r.union(*(ancestors.get(e, ()) for e in r)) for n, r in ancestors.items()}
        if expanded == ancestors:
            return {name: names - {name} for name, names in ancestors.items()}
        ancestors = expanded


@parametrize_cases
def test_results_order_and_counts_match_xla(case, tmp_path):
    xla_thunks = load_expected(case)["thunks"]
    predecessors = collections.defaultdict(set)
    for thunk in get_report("graph", case)["thunks"]:
        predecessors[thunk["name"]] |= {edge["name"] for edge in thunk["after"]}
    expected = compute_transitive_closure(
        {name: thunk["after"] for name, thunk in xla_thunks.items() if "after" in thunk}
    )
    actual = compute_transitive_closure(predecessors)
    assert {name: actual.get(name) for name in expected} == expected

    assert_execution_counts(case, run_case(case, tmp_path))


@parametrize_cases
@pytest.mark.parametrize(
    "options",
    ["--no-reuse --threads 4 --repeat 2", "--no-trace --threads 1", "--open-loops --max-streams 2"],
)
def test_no_option_changes_the_results(case, options, tmp_path):
    run_case(case, tmp_path, *options.split())


@parametrize_cases
def test_the_portable_code_generator_matches_xla(case, tmp_path, monkeypatch):
    monkeypatch.setenv("THUNKSCOPE_CPU", "portable")
    run_case(case, tmp_path)


@parametrize_cases
def test_hlo_without_a_buffer_assignment_matches_xla(case, tmp_path):
    run_case(case, tmp_path, program=shutil.copy(find_hlo_file(case), tmp_path / "bare.hlo"))


@parametrize_cases
def test_a_saved_program_round_trips(case, tmp_path):
    saved = tmp_path / "saved.json"
    assert (
        get_report("graph", case, "--save", saved)["thunks"] == get_report("graph", saved)["thunks"]
    )
    run_case(case, tmp_path, program=saved)


@parametrize_cases
def test_every_dump_loads_and_runs_or_times_out_on_seeded_values(case):
    process = run_thunkscope("run", case, "--timeout", "1", status=None)
    assert process.returncode == 0 or "time limit" in process.stderr
    assert ("XLA's snapshot" if list(case.glob("*snapshot*")) else "MADE-UP") in process.stdout


@pytest.mark.parametrize("name", ["collatz", "switch_machine", "metropolis", "adaptive_ode"])
def test_a_compiled_loop_takes_the_same_branches_as_an_open_loop(name, tmp_path):
    def get_branch_counts(variant, *options):
        branches = run_case(FIXTURES / f"{name}{variant}-jax0.12", tmp_path, *options)["branches"]
        return sorted(branch["counts"] for branch in branches)

    assert (
        get_branch_counts("")
        == get_branch_counts("", "--open-loops")
        == get_branch_counts("-open")
        != []
    )


def test_a_program_saved_in_format_1_still_runs(tmp_path):
    for saved in sorted((FIXTURES / "saved-format-1").iterdir()):
        run_case(FIXTURES / saved.name.removesuffix(".json"), tmp_path, program=saved)


def test_results_are_compared_with_a_snapshot():
    assert (
        "results agree with XLA's" in run_thunkscope("run", FIXTURES / "gated_rnn-jax0.12").stdout
    )


def test_devices_that_have_not_started_yet_are_not_a_deadlock(tmp_path):
    run_case(FIXTURES / "collectives-jax0.12", tmp_path, "--repeat", 2000)
