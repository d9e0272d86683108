"""Compares .npz files of results."""

import numpy as np

from support.binary import get_report
from support.fixtures import load_expected


def load_array_pairs(actual_path, expected_path):
    """Returns (key, actual, expected) for each array. Both files must have the same keys."""
    actual, expected = np.load(actual_path), np.load(expected_path)
    assert sorted(actual.files) == sorted(expected.files)
    return [(key, actual[key], expected[key]) for key in expected.files]


def assert_same_arrays(actual_path, expected_path, tolerance):
    """Floats may differ by `tolerance` times the largest finite magnitude in their array."""
    for key, actual, expected in load_array_pairs(actual_path, expected_path):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), key
        if expected.dtype.kind in "fc":
            max_magnitude = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            min_atol = 1e-7 if expected.dtype.itemsize < 8 else 0
            atol = tolerance * max_magnitude + min_atol
            np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, err_msg=key)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=key)


def assert_elementwise_close(actual_path, expected_path):
    """The tolerance is relative to each element, and the types may differ."""
    for key, actual, expected in load_array_pairs(actual_path, expected_path):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, err_msg=key)


def run_case(case, output_directory, *options, program=None, tolerance_factor=1):
    """Runs `case` on its inputs, compares the results with XLA's, and returns the report."""
    outputs, outfeed = output_directory / "out.npz", output_directory / "fed.npz"
    file_options = ["--inputs", case / "inputs.npz", "--outputs", outputs]
    has_infeed = (case / "infeed.npz").exists()
    if has_infeed:
        file_options += ["--infeed", case / "infeed.npz", "--outfeed", outfeed]
    report = get_report("run", program or case, *file_options, *options)
    tolerance = tolerance_factor * load_expected(case)["tolerance"]
    assert_same_arrays(outputs, case / "expected.npz", tolerance)
    if has_infeed:
        assert_same_arrays(outfeed, case / "outfeed.npz", tolerance)
    assert report["spans"]["lost"] == 0
    return report
