"""Benchmark programs of one operation each, from every family."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from programs import RNG, Case, create_normal

CASES = {}


def register_operation(name, function, *argument_specs, tolerance=2e-4):
    """Each argument is given as a shape of normal values, or as a function that makes it."""

    def create_case(_):
        def program(*arguments):
            return function(*arguments)

        program.__name__ = name
        arguments = (
            factory() if callable(factory) else create_normal(*factory)
            for factory in argument_specs
        )
        return Case(program, tuple(arguments), tolerance=tolerance)

    CASES[name] = create_case


def make_integer_factory(high, *shape, dtype=np.int32):
    return lambda: RNG.integers(0, high, shape).astype(dtype)


def make_normal_factory(dtype, *shape):
    return lambda: create_normal(*shape).astype(dtype)


def make_positive_definite_factory(*shape):
    def factory():
        a = create_normal(*shape)
        return a @ a.mT / shape[-1] + np.eye(shape[-1], dtype=np.float32)

    return factory


def convolve(x, w, stride=1, **options):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", None, None, layout, **options)


def apply_max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def compose_reconstruction(factorise, reconstruct):
    """Factors are unique only up to signs, so their product is what is compared."""
    return lambda a: reconstruct(*factorise(a))


LONG, SQUARE, IMAGES = (1 << 21,), (1200, 1200), (16, 48, 48, 32)
KEY = make_integer_factory(9, 2, dtype=np.uint32)

register_operation("arithmetic", lambda a, b: a * b + jnp.abs(a) / (b * b + 1), LONG, LONG)
register_operation("exp_log", lambda a: jnp.log1p(jnp.exp(a)), LONG)
register_operation("sin_cos", lambda a: jnp.sin(a) * jnp.cos(a), LONG)
register_operation("tanh_erf", lambda a: jnp.tanh(a) + lax.erf(a), LONG)
register_operation("power", lambda a, b: jnp.abs(a) ** jnp.tanh(b) + jnp.arctan2(a, b), LONG, LONG)
register_operation(
    "f16_arithmetic", lambda a: a * a + a, make_normal_factory(np.float16, *LONG), tolerance=2e-3
)
register_operation(
    "complex_arithmetic", lambda a, b: jnp.abs((a + 1j * b) * (b - 2j * a)), LONG, LONG
)
register_operation(
    "integer_division", lambda a, b: a // (b + 1) % 7, *[make_integer_factory(9999, *LONG)] * 2
)
register_operation("row_sum", lambda a: a.sum(1), SQUARE)
register_operation("column_sum", lambda a: a.sum(0), SQUARE)
register_operation("softmax", jax.nn.softmax, SQUARE)
register_operation("argmax", lambda a: a.argmax(1), SQUARE)
register_operation("cumsum", lambda a: jnp.cumsum(a), LONG)
register_operation("max_pool", apply_max_pool, IMAGES)
register_operation("max_pool_grad", jax.grad(lambda x: (apply_max_pool(x) ** 2).sum()), IMAGES)
register_operation("transpose", lambda a: a.T, SQUARE)
register_operation("permute", lambda x: x.transpose(0, 3, 1, 2), IMAGES)
register_operation(
    "pad_join", lambda a: jnp.concatenate([jnp.pad(a, 3), jnp.pad(a[::-1], 3)], 1), SQUARE
)
register_operation(
    "gather_rows", lambda a, i: a[i], (20000, 64), make_integer_factory(20000, 30000)
)
register_operation("gather_elements", lambda a, i: a[i], LONG, make_integer_factory(*LONG, 1 << 19))
register_operation(
    "scatter_rows", lambda a, i: a[:999].at[i].add(a), (20000, 64), make_integer_factory(999, 20000)
)
register_operation(
    "histogram", lambda i: jnp.bincount(i, length=256), make_integer_factory(256, 1 << 19)
)
register_operation("sort", jnp.sort, (1 << 17,))
register_operation("argsort_rows", lambda a: jnp.argsort(a, 1), (500, 200))
register_operation("top_k", lambda a: lax.top_k(a, 20), (32, 30000))
register_operation("matmul", jnp.matmul, (700, 900), (900, 500))
register_operation("batched_matmul", jnp.matmul, (96, 40, 64), (96, 64, 40))
register_operation("matvec", jnp.matmul, SQUARE, SQUARE[:1])
register_operation(
    "bf16_matmul",
    lambda a: jnp.dot(*[a.astype(jnp.bfloat16)] * 2, preferred_element_type=jnp.float32),
    (600, 600),
)
register_operation(
    "int8_matmul",
    lambda a, b: jnp.dot(a, b, preferred_element_type=jnp.int32),
    *[make_integer_factory(100, 400, 400, dtype=np.int8)] * 2,
)
register_operation("convolution", convolve, IMAGES, (3, 3, 32, 32))
register_operation(
    "first_convolution", lambda x, w: convolve(x, w, 2), (8, 96, 96, 3), (7, 7, 3, 32)
)
register_operation(
    "depthwise", lambda x, w: convolve(x, w, feature_group_count=32), IMAGES, (3, 3, 1, 32)
)
register_operation("fft", lambda a: jnp.abs(jnp.fft.fft(a)), (200, 1000))
register_operation("real_fft_2d", lambda a: jnp.abs(jnp.fft.rfft2(a)), (512, 512))
register_operation("cholesky", jnp.linalg.cholesky, make_positive_definite_factory(500, 500))
register_operation("solve", jnp.linalg.solve, make_positive_definite_factory(400, 400), (400, 50))
register_operation("small_inverses", jnp.linalg.inv, make_positive_definite_factory(2000, 6, 6))
register_operation("qr", compose_reconstruction(jnp.linalg.qr, jnp.matmul), (400, 300))
register_operation(
    "eigh",
    compose_reconstruction(jnp.linalg.eigh, lambda w, v: v * w @ v.T),
    make_positive_definite_factory(300, 300),
)
register_operation(
    "svd", compose_reconstruction(jnp.linalg.svd, lambda u, s, v: u * s @ v), (250, 250)
)
register_operation("random_normal", lambda key: jax.random.normal(key, LONG), KEY)
register_operation("random_permutation", lambda key: jax.random.permutation(key, 50000), KEY)
