"""Turns cases into one program, runs it in JAX and in thunkscope, and compares the results."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from support.binary import run_thunkscope


@dataclass
class Case:
    """Floats may differ by `ulps` of each element, plus `scale` ulps of the largest element.

    XLA's own functions sometimes have a larger error, so a result also passes if it is that
    close to `exact`, a NumPy function that is given the arguments in extended precision.
    """

    name: str
    function: Callable
    arguments: tuple
    ulps: float = 0
    scale: float = 0
    exact: Callable | None = None


def run_cases(device, cases, directory, rng):
    """Yields a line for each result that differs between JAX and thunkscope on `device`."""
    arguments = [case.arguments for case in cases]
    program = jax.jit(
        lambda arguments: [
            case.function(*case_values) for case, case_values in zip(cases, arguments)
        ],
        keep_unused=True,
    )
    lowered = program.lower(arguments)
    if not (directory / "expected.npz").exists():
        record_expected(lowered, arguments, directory, rng)
    expected = np.load(directory / "expected.npz")
    leaves = [
        (case, leaf)
        for case, case_values in zip(cases, lowered.out_info)
        for leaf in jax.tree.leaves(case_values)
    ]

    for form in sorted(directory.glob("form-*")):
        files = ["--inputs", directory / "inputs.npz", "--outputs", directory / "out.npz"]
        process = run_thunkscope("run", "--device", device, form, *files, status=None)
        if process.returncode:
            yield f"{form.name}: exit status {process.returncode}: {process.stderr[-1000:]}"
            continue
        actual = np.load(directory / "out.npz")
        for key in expected.files:
            case, leaf = leaves[int(re.match(r"out(\d+)", key)[1])]
            if problem := describe_difference(
                case, actual[key].view(leaf.dtype), expected[key].view(leaf.dtype)
            ):
                yield f"{form.name}: {case.name}, {key}: {problem}"


def name_arrays(prefix, arrays):
    """Keys `arrays` by thunkscope's names, with one entry for each shard of a sharded array."""
    named = {}
    for index, array in enumerate(jax.tree.leaves(arrays)):
        shards = getattr(array, "addressable_shards", [])
        if len(shards) > 1:
            named |= {
                f"{prefix}{index}@{shard.device.id}": np.asarray(shard.data) for shard in shards
            }
        else:
            named[f"{prefix}{index}"] = np.asarray(array)
    return {name: view_extension_dtype_as_bytes(array) for name, array in named.items()}


def view_extension_dtype_as_bytes(array):
    return array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}")


def record_expected(lowered, arguments, directory, rng):
    directory.mkdir(parents=True, exist_ok=True)
    options = {
        "xla_dump_to": str(directory / "form-dump"),
        "xla_dump_hlo_as_text": True,
        "xla_dump_large_constants": True,
        "xla_allow_excess_precision": False,
        "xla_backend_optimization_level": 0,
    }
    results = name_arrays("out", lowered.compile(options)(arguments))
    # Before XLA has partitioned it, a program for several devices is not yet what each one runs.
    if not any("@" in name for name in results):
        text = shuffle_layouts(
            lowered.compiler_ir("hlo").as_hlo_text(print_large_constants=True), rng
        )
        (directory / "form-bare.hlo").write_text(text)
        if " while(" not in text:
            (directory / "form-fused.hlo").write_text(wrap_in_fusion(text))
    np.savez(directory / "inputs.npz", **name_arrays("arg", arguments))
    np.savez(directory / "expected.npz", **results)


def shuffle_layouts(text, rng):
    def shuffle(match):
        order = ",".join(rng.permutation(match[2].split(",")))
        return f"{match[1]}{{{order}}}"

    own_buffer = r"(?= (?!parameter|get-tuple-element|call|while|conditional|custom-call|constant))"
    return re.sub(r"(= \w+\[[\d,]+\])\{([\d,]+)\}" + own_buffer, shuffle, text)


def wrap_in_fusion(text):
    callees, entry = text.split("\nENTRY ")
    name = entry.split()[0]
    parameters = sorted(
        re.findall(r"= (\S+) parameter\((\d+)\)", entry), key=lambda match: int(match[1])
    )
    result = re.search(r"ROOT \S+ = (.*?) [a-z-]+\(", entry)[1]
    lines = [f"  p{index} = {shape} parameter({index})" for shape, index in parameters]
    operand_names = ", ".join(f"p{index}" for _, index in parameters)
    lines.append(f"  ROOT all = {result} fusion({operand_names}), kind=kLoop, calls={name}")
    return f"{callees}\n{entry}\nENTRY outer {{\n" + "\n".join(lines) + "\n}\n"


def to_extended_precision(array):
    if np.iscomplexobj(array):
        return array.astype(np.clongdouble)
    return array.astype(np.float64).astype(np.longdouble)


def find_close_elements(case, actual, expected):
    """Returns a mask of the elements within tolerance. XLA flushes f32 and f64 subnormals."""
    info = jnp.finfo(actual.dtype)
    actual, expected = to_extended_precision(actual), to_extended_precision(expected)
    magnitude = np.where(np.isfinite(expected), np.abs(expected), 0)
    tolerance = float(info.eps) * (
        case.ulps * np.maximum(magnitude, float(info.tiny)) + case.scale * magnitude.max(initial=0)
    )
    flushed = np.maximum(np.abs(actual), np.abs(expected)) <= max(float(info.tiny), 0) * (
        float(info.tiny) < 1e-30
    )
    return (
        (actual == expected)
        | (np.isnan(actual) & np.isnan(expected))
        | (np.abs(actual - expected) <= tolerance)
        | flushed
    )


def describe_difference(case, actual, expected):
    if actual.shape != expected.shape:
        return f"shape {actual.shape}, expected {expected.shape}"
    with np.errstate(all="ignore"):
        if jnp.issubdtype(actual.dtype, jnp.inexact):
            is_close = find_close_elements(case, actual, expected)
            if case.exact:
                is_close |= find_close_elements(
                    case,
                    actual,
                    case.exact(*map(to_extended_precision, case.arguments)).astype(actual.dtype),
                )
        else:
            is_close = actual == expected
    if np.all(is_close):
        return None
    mismatch_indices = np.argwhere(~np.atleast_1d(is_close))
    first_mismatch = tuple(mismatch_indices[0]) if actual.ndim else ()
    inputs = [
        str(argument[first_mismatch])
        for argument in case.arguments
        if argument.shape == actual.shape
    ]
    return (
        f"{len(mismatch_indices)} of {actual.size} differ; at {list(map(int, first_mismatch))} "
        f"from {inputs}: {actual[first_mismatch]!s}, expected {expected[first_mismatch]!s}"
    )
