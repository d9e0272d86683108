"""Every elementwise operation, over types and edge values."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from harness import Case
from jax import lax
from values import (
    BOOL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    STORAGE,
    create_edge_values,
    create_moderate_values,
    create_operands,
)

COMPARISONS = (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)
FUNCTIONS = {
    lax.exp: np.exp, jnp.log2: np.log2, lax.expm1: np.expm1, lax.log: np.log, lax.log1p: np.log1p, lax.sqrt: np.sqrt,
    lax.rsqrt: lambda x: 1 / np.sqrt(x), lax.sin: np.sin, lax.cos: np.cos, lax.tan: np.tan, lax.tanh: np.tanh,
    lax.logistic: lambda x: 1 / (1 + np.exp(-x)), lax.asin: np.arcsin, lax.acos: np.arccos, lax.atan: np.arctan,
    lax.sinh: np.sinh, lax.cosh: np.cosh, lax.asinh: np.arcsinh, lax.acosh: np.arccosh, lax.atanh: np.arctanh,
}  # fmt: skip


def create_stacked_case(name, functions, arguments, **tolerance):
    def stack_results(*arguments):
        return jnp.stack([function(*arguments) for function in functions], axis=-1)

    return Case(f"{name} of {arguments[0].dtype}", stack_results, arguments, **tolerance)


def generate_cases(functions, arguments, **tolerance):
    for function in functions:
        name = getattr(function, "__name__", None) or function.func.__name__
        yield Case(f"{name} of {arguments[0].dtype}", function, arguments, **tolerance)


def bind_constant(operation, constant):
    return lambda x: operation(x, np.array(constant).astype(x.dtype))


def generate_integers(rng):
    shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    logic = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor)
    for dtype in INTEGERS:
        unary_args, binary_args = create_operands(rng, dtype, 1), create_operands(rng, dtype, 2)
        signed = (lax.abs,) * (dtype.kind == "i")
        yield create_stacked_case(
            "unary",
            (lax.neg, lax.bitwise_not, lax.sign, lax.clz, lax.population_count, *signed),
            unary_args,
        )
        yield create_stacked_case(
            "binary",
            (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, *logic, *shifts),
            binary_args,
        )
        yield create_stacked_case("compare", COMPARISONS, binary_args)
        divisors = (1, 2, 3, 7, 64, 100, -1, -6, 0, np.iinfo(dtype).max)
        yield create_stacked_case(
            "by constants",
            [bind_constant(op, d) for op in (lax.div, lax.rem) for d in divisors],
            unary_args,
        )
        floored = [bind_constant(op, d) for op in (jnp.mod, jnp.floor_divide) for d in (2, 16, 6)]
        yield Case(f"floored of {dtype}", lambda x, fs=floored: [f(x) for f in fs], unary_args)
        yield from generate_cases([lax.clamp], create_operands(rng, dtype, 3, 20))
    binary_args = create_operands(rng, BOOL, 2)
    yield create_stacked_case(
        "logic",
        (*logic, *COMPARISONS, lax.max, lax.min, lambda a, b: lax.select(a, ~b, b)),
        binary_args,
    )


def generate_floats(rng):
    rounding = [partial(lax.round, rounding_method=method) for method in lax.RoundingMethod]
    for dtype in FLOATS:
        unary_args, binary_args = create_operands(rng, dtype, 1), create_operands(rng, dtype, 2)
        yield create_stacked_case(
            "unary", (lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, *rounding), unary_args
        )
        yield create_stacked_case(
            "compare", (*COMPARISONS, lambda a, _: lax.is_finite(a)), binary_args
        )
        yield from generate_cases(
            (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min), binary_args
        )
        yield Case(f"pow of {dtype}", lax.pow, binary_args, ulps=2, exact=np.power)
        yield Case(f"atan2 of {dtype}", lax.atan2, binary_args, ulps=3, exact=np.arctan2)
        yield Case(f"cbrt of {dtype}", lax.cbrt, unary_args, ulps=2, exact=np.cbrt)
        yield Case(f"erf of {dtype}", lax.erf, unary_args, ulps=5)
        for function, exact in FUNCTIONS.items():
            yield Case(f"{function.__name__} of {dtype}", function, unary_args, ulps=4, exact=exact)
        formats = ((5, 10), (8, 7), (4, 3), (2, 1), (8, 23))
        narrowed = [
            partial(lax.reduce_precision, exponent_bits=e, mantissa_bits=m) for e, m in formats
        ]
        yield create_stacked_case("reduce_precision", narrowed, unary_args)


def generate_complex_numbers(rng):
    for dtype in COMPLEX:
        a, b = create_moderate_values(rng, dtype, 200), create_moderate_values(rng, dtype, 200)
        yield from generate_cases((lax.add, lax.sub, lax.eq, lax.ne), (a, b))
        yield from generate_cases((lax.mul, lax.div), (a, b), ulps=3)
        yield Case(f"pow of {dtype}", lax.pow, (a, b), ulps=12, exact=np.power)
        yield from generate_cases(
            (lax.neg, lax.real, lax.imag, lax.conj, lax.abs, lax.sign), (a,), ulps=2
        )
        yield from generate_cases([lax.complex], (a.real.copy(), b.real.copy()))
        for function, exact in FUNCTIONS.items():
            yield Case(f"{function.__name__} of {dtype}", function, (a,), ulps=8, exact=exact)
        special = np.array([0, 1, -1, 1j, -4, 1e30 + 1e30j, 1e-30j, np.inf], dtype)
        yield from generate_cases((lax.sqrt, lax.abs, lax.log, lax.sign), (special,), ulps=3)
        yield from generate_cases(
            [lax.div], tuple(grid.ravel() for grid in np.meshgrid(special, special)), ulps=3
        )


def generate_conversions(rng):
    standard_dtypes = [BOOL, *INTEGERS, *FLOATS]
    for source in standard_dtypes:
        (x,) = create_operands(rng, source, 1, 100)
        yield Case(
            f"convert {source}",
            lambda x: [x.astype(to) for to in standard_dtypes + COMPLEX[:1]],
            (x,),
        )
    for dtype in STORAGE:
        codes = np.arange(16 if "4" in dtype.name[:6] else 256, dtype=np.uint8).view(dtype)
        # XLA takes the largest f4e2m1fn for an infinity when it makes an integer of it.
        targets = ("f4",) if dtype == jnp.float4_e2m1fn else ("f4", "i4")
        yield Case(
            f"from {dtype}", lambda x, targets=targets: [x.astype(to) for to in targets], (codes,)
        )
        yield Case(f"move {dtype}", lambda x: jnp.flip(x.reshape(4, -1).T)[1:, 1:], (codes,))
        in_range = (
            create_moderate_values(rng, np.float32, 500) * 4.0 ** rng.integers(-5, 6, 500)
        ).astype(np.float32)
        for x in (
            np.concatenate([create_operands(rng, np.dtype("float32"), 1)[0], in_range]),
            in_range.astype(np.float64),
        ):
            yield Case(
                f"{x.dtype} to {dtype}", partial(lax.convert_element_type, new_dtype=dtype), (x,)
            )
    for source, target in [
        ("f4", "u1"),
        ("f4", "i4"),
        ("i2", "f2"),
        ("f8", "u2"),
        ("i8", "f8"),
        ("u8", "i4"),
    ]:
        reinterpret = partial(lax.bitcast_convert_type, new_dtype=target)
        x = create_moderate_values(rng, source, 5, 9)
        yield Case(f"bitcast {source} to {target}", reinterpret, (x,))
        parts = np.asarray(x[..., None].view(target)).squeeze()
        yield Case(
            f"bitcast back to {source}",
            partial(lax.bitcast_convert_type, new_dtype=source),
            (parts,),
        )


def generate_special_functions(rng):
    """JAX expands these into long formulas, some of which depend on every rounding step."""
    unary_names = (
        "erf_inv erfc lgamma digamma bessel_i0e bessel_i1e exp2 exp2m1 log2p1 sinpi cospi tanpi"
    )
    binary_names = "igamma igammac zeta nextafter"
    for dtype in FLOATS[2:]:
        x, y = (rng.uniform(0.01, 0.99, 200).astype(dtype) for _ in range(2))
        for names, arguments in (
            (unary_names, (x,)),
            (unary_names, (x * 9,)),
            (binary_names, (x * 5 + 1, y * 4)),
        ):
            functions = [getattr(lax, name) for name in names.split() if hasattr(lax, name)]
            yield from generate_cases(functions, arguments, ulps=32, scale=16)
        # Near their roots, older versions of JAX have only a small absolute error.
        magnitudes = abs(create_operands(rng, dtype, 1)[0])
        far_from_roots = magnitudes[~((magnitudes > 0.2) & (magnitudes < 20))]
        yield from generate_cases((lax.lgamma, lax.digamma), (far_from_roots,), ulps=8)
        yield from generate_cases(
            (lax.lgamma, lax.digamma),
            (np.append(x * -9, create_edge_values(dtype)[10:17]),),
            ulps=64,
            scale=16,
        )
        yield from generate_cases(
            (jnp.logaddexp, jnp.hypot, jnp.heaviside, jnp.divmod), (x * 9, y), ulps=4
        )
        yield from generate_cases(
            (jnp.frexp, jnp.sinc, jnp.signbit, lax.cumlogsumexp), (x * 9,), scale=16
        )


SUITES = {
    "special": generate_special_functions,
    "integers": generate_integers,
    "floats": generate_floats,
    "complex": generate_complex_numbers,
    "conversions": generate_conversions,
}
