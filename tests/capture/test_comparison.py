"""The comparison of a replay's results with those that `capture` recorded."""

import shutil

import numpy as np
import pytest
from capture_support import TEST_DIRECTORY, capture_python

from support.binary import get_report


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison") / "dump"
    capture_python(directory, TEST_DIRECTORY / "comparison_cases.py")
    return directory


def run_module(dump, name, *options):
    """Returns the comparison, its mismatches as (path, status, reason), and the report's notes."""
    report = get_report("run", dump, "--module", name, *options)
    comparison = report["comparison"]
    mismatches = [
        (entry["path"], entry["status"], entry["reason"]) for entry in comparison["mismatches"]
    ]
    return comparison, mismatches, " ".join(report["notes"])


def run_with_edited_result(dump, name, key, edit, tmp_path):
    copy = shutil.copytree(dump, tmp_path / "edited")
    (path,) = copy.glob(f"*jit_{name}.results.npz")
    arrays = dict(np.load(path))
    edit(arrays[key])
    np.savez(path, **arrays)
    return run_module(copy, name)


@pytest.mark.parametrize("name", ["masked_logits", "orthogonality"])
def test_rounding_in_sums_with_cancellation_agrees(dump, name):
    comparison, mismatches, _ = run_module(dump, name)
    assert (comparison["outcome"], comparison["agreeing_count"], mismatches) == ("agree", 1, [])


def test_wrong_signs_beside_mask_values_differ(dump, tmp_path):
    def negate_logits(logits):
        logits[tuple(indices[:741] for indices in np.tril_indices(50))] *= -1

    comparison, mismatches, notes = run_with_edited_result(
        dump, "masked_logits", "out0", negate_logits, tmp_path
    )
    assert (comparison["outcome"], mismatches) == (
        "differ",
        [("result['logits']", "differs", None)],
    )
    assert "result['logits'] (out0) in 741 of 2500 values" in notes and "rounding" not in notes


def test_signs_of_vectors_are_equivalent(dump, tmp_path):
    def negate_column(vectors):
        vectors[:, 3] *= -1

    comparison, mismatches, _ = run_with_edited_result(
        dump, "decompositions", "out2", negate_column, tmp_path
    )
    assert comparison["outcome"] == "agree"
    assert ("result['vectors']", "equivalent", "vector-signs") in mismatches
    assert {reason for _, _, reason in mismatches} == {"vector-signs"}


@pytest.mark.parametrize(
    "key, index, path",
    [("out2", (slice(20), 3), "result['vectors']"), ("out1", slice(None), "result['values']")],
)
def test_other_signs_of_a_decomposition_differ(dump, tmp_path, key, index, path):
    def negate(array):
        array[index] *= -1

    comparison, mismatches, _ = run_with_edited_result(
        dump, "decompositions", key, negate, tmp_path
    )
    assert comparison["outcome"] == "differ" and (path, "differs", None) in mismatches


def test_order_of_ties_is_equivalent(dump):
    comparison, mismatches, _ = run_module(dump, "unstable_sort")
    assert comparison["outcome"] == "agree"
    assert mismatches == [("result['order']", "equivalent", "sort-ties")]


def test_order_of_unequal_keys_differs(dump, tmp_path):
    def swap_ends(order):
        order[[0, -1]] = order[[-1, 0]]

    _, mismatches, _ = run_with_edited_result(dump, "unstable_sort", "out0", swap_ends, tmp_path)
    assert mismatches == [("result['order']", "differs", None)]


@pytest.mark.parametrize(
    "name, outcome, path, reason",
    [
        ("cancelled_gradient", "partial", "result['bias']", "rounding-noise"),
        ("chaotic_map", "not-compared", "result", "amplified-rounding"),
    ],
)
def test_undetermined_results_are_named(dump, name, outcome, path, reason):
    comparison, mismatches, notes = run_module(dump, name)
    assert (comparison["outcome"], mismatches) == (outcome, [(path, "not-comparable", reason)])
    assert path in notes and "The results agree" not in notes


def test_stateful_random_numbers_are_not_comparable(dump, tmp_path):
    """The first call in JAX 0.10 has the replay's generator state, so this mocks a later draw."""

    def redraw(noisy):
        noisy += np.random.default_rng(0).uniform(-0.5, 0.5, noisy.shape)

    comparison, mismatches, _ = run_with_edited_result(
        dump, "stateful_random", "out1", redraw, tmp_path
    )
    assert comparison["outcome"] == "partial"
    assert mismatches == [("result['noisy']", "not-comparable", "stateful-random")]


@pytest.mark.parametrize("name, key", [("stateful_random", "out0"), ("cancelled_gradient", "out0")])
def test_a_reason_does_not_hide_a_real_difference(dump, tmp_path, name, key):
    def add_offset(array):
        array[0] += 0.5

    comparison, _, _ = run_with_edited_result(dump, name, key, add_offset, tmp_path)
    assert comparison["outcome"] == "differ"


def test_empty_or_missing_results_are_not_compared(dump, tmp_path):
    copy = shutil.copytree(dump, tmp_path / "copy")
    next(copy.glob("*jit_masked_logits.results.npz")).unlink()
    for name in ("empty_result", "masked_logits"):
        comparison, _, notes = run_module(copy, name)
        assert comparison["outcome"] == "not-compared" and "agree" not in notes


def test_a_recording_has_the_comparison(dump, tmp_path):
    comparison, _, _ = run_module(dump, "cancelled_gradient", "--record", tmp_path / "run.tsr")
    report = get_report("report", tmp_path / "run.tsr")
    assert report["comparison"] == comparison and len(report["run_s"]) == 1
