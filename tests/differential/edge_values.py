"""Subnormal keys in sorts, and complex functions of zeros, infinities and NaNs."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from elementwise import FUNCTIONS
from harness import Case
from jax import lax
from values import COMPLEX, FLOATS


def generate_subnormal_sorts(rng):
    """Compares indices, since the harness takes a subnormal value for zero."""
    for dtype in (*FLOATS, np.dtype(jnp.float8_e5m2), np.dtype(jnp.float8_e4m3fn)):
        multiples = np.array([0, 0.5, 0, 4, 0.25, -0.0, -0.5, -0.25, 1, -1])
        keys = (multiples * float(jnp.finfo(dtype).tiny)).astype(dtype)
        # The lengths select the comparison sort and both radix sorts.
        for x in (keys, keys[rng.integers(10, size=300)], keys[rng.integers(10, size=5000)]):
            functions = {
                "argsort": jnp.argsort,
                "descending argsort": partial(jnp.argsort, descending=True),
                "sort": lambda x: lax.bitcast_convert_type(jnp.sort(x), f"u{x.dtype.itemsize}"),
                "top k": lambda x: lax.top_k(x, 7)[1],
            }
            for name, function in functions.items():
                yield Case(f"{name} of {x.size} subnormal {dtype}", function, (x,))


def create_complex_grid(dtype, components):
    grid = np.empty((len(components), len(components)), dtype)
    grid.real, grid.imag = np.meshgrid(components, components, indexing="ij")
    return grid.ravel()


def generate_complex_edges(_rng):
    for dtype in COMPLEX:
        z = create_complex_grid(dtype, [0, 1, -1, 2.5, -2.5, np.inf, -np.inf, np.nan])
        for function, exact in FUNCTIONS.items():
            yield Case(f"{function.__name__} of {dtype}", function, (z,), ulps=8, exact=exact)
        # JAX 0.10 gives NaN for `abs(inf + nan * j)`, and JAX 0.12 gives inf.
        yield Case(f"abs of {dtype}", lax.abs, (z,), ulps=3, exact=np.abs)
        yield Case(f"sign of {dtype}", lax.sign, (z,), ulps=3)
        large = create_complex_grid(dtype, [0, 100, -100, np.inf, np.nan])
        for function in (lax.tan, lax.tanh):
            yield Case(f"{function.__name__} of large {dtype}", function, (large,), ulps=8)
        pairs = tuple(grid.ravel() for grid in np.meshgrid(z, z))
        for function in (lax.mul, lax.div, lax.pow):
            yield Case(f"{function.__name__} of {dtype}", function, pairs, ulps=32)


SUITES = {"subnormal-sorts": generate_subnormal_sorts, "complex-edges": generate_complex_edges}
