"""Seeded arrays of every type."""

import jax.numpy as jnp
import numpy as np

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype(name) for name in (jnp.bfloat16, np.float16, np.float32, np.float64)]
COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]
BOOL = np.dtype(bool)
STORAGE = [
    np.dtype(getattr(jnp, name))
    for name in (
        "int4", "uint4", "float8_e5m2", "float8_e4m3", "float8_e4m3fn", "float8_e3m4", "float8_e4m3b11fnuz",
        "float8_e5m2fnuz", "float8_e4m3fnuz", "float4_e2m1fn",
    )
]  # fmt: skip


def create_moderate_values(rng, dtype, *shape):
    """Values of moderate magnitude."""
    dtype = np.dtype(dtype)
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    if jnp.issubdtype(dtype, jnp.integer):
        info = jnp.iinfo(dtype)
        return np.asarray(
            rng.integers(max(info.min, -50), min(info.max, 50), shape, endpoint=True)
        ).astype(dtype)
    values = np.asarray(rng.standard_normal(shape))
    return np.asarray(
        values + 1j * rng.standard_normal(shape) if dtype in COMPLEX else values
    ).astype(dtype)


def create_edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if jnp.issubdtype(dtype, jnp.integer):
        info = jnp.iinfo(dtype)
        numbers = [
            0,
            1,
            2,
            3,
            7,
            -1,
            -2,
            -3,
            info.bits - 1,
            info.bits,
            64,
            info.min,
            info.min + 1,
            info.max,
        ]
        return np.array(
            [n for n in [*numbers, info.max // 2 + 1] if info.min <= n <= info.max], dtype
        )
    info = jnp.finfo(dtype)
    magnitudes = [0, 0.5, 1, 1.5, 2, 2.5, 3, float(info.tiny), float(info.max), np.inf]
    with np.errstate(all="ignore"):
        return np.array(
            [*magnitudes, *(-magnitude for magnitude in magnitudes), -0.0, np.nan]
        ).astype(dtype)


def create_wide_range_values(rng, dtype, count):
    """Values of every magnitude, half of them moderate."""
    if dtype == BOOL or dtype in COMPLEX:
        return create_moderate_values(rng, dtype, count)
    if jnp.issubdtype(dtype, jnp.integer):
        bits = rng.integers(0, 2**64, count, np.uint64) >> rng.integers(0, 64, count, np.uint64)
        return np.where(rng.random(count) < 0.5, bits, ~bits).astype(dtype)
    info = jnp.finfo(dtype)
    exponents = np.where(
        rng.random(count) < 0.5,
        rng.uniform(-4, 7, count),
        rng.uniform(info.minexp, info.maxexp - 1, count),
    )
    with np.errstate(all="ignore"):
        return (rng.choice([-1, 1], count) * 2**exponents).astype(dtype)


def create_operands(rng, dtype, arity, count=301):
    """Every combination of edge values, then values of every magnitude."""
    grids = np.meshgrid(*[create_edge_values(dtype)] * arity)
    return tuple(
        np.concatenate([grid.ravel(), create_wide_range_values(rng, dtype, count)])
        for grid in grids
    )
