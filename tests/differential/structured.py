"""The operations that have loops of their own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from harness import Case
from jax import lax
from values import BOOL, create_edge_values, create_moderate_values


def generate_reductions(rng):
    layouts = [
        ((7,), (0,)), ((5, 33), (1,)), ((300, 17), (0,)), ((4, 6, 9), (0, 2)), ((3, 0, 4), (1,)), ((2, 3), ()),
        ((70001,), (0,)), ((3, 20011), (1,)), ((3001, 40), (0,)), ((50, 7, 401), (0, 2)), ((6, 5, 200, 37), (0, 2)),
    ]  # fmt: skip
    for shape, axes in layouts:
        yield Case(
            f"sum of {shape} over {axes}",
            partial(jnp.sum, axis=axes),
            (abs(create_moderate_values(rng, "f4", *shape)),),
            ulps=8,
        )
        x = create_moderate_values(rng, "i4", *shape)
        yield Case(f"integer sum of {shape} over {axes}", partial(lax.reduce_sum, axes=axes), (x,))
    for dtype in ("i1", "u2", "u4", "i8", "u8", "f2", jnp.bfloat16, "f4", "f8"):
        x = create_moderate_values(rng, dtype, 12, 45)
        x[3, 7:9], x[5, 20:22] = create_edge_values(x.dtype)[-2:], create_edge_values(x.dtype)[8:10]
        for axis in (0, 1):
            reducers = (jnp.max, jnp.min, jnp.argmax, jnp.argmin)
            yield Case(
                f"extremes of {x.dtype}",
                lambda x, axis=axis, reducers=reducers: [f(x, axis) for f in reducers],
                (x,),
            )
    for shape, axis in (((40, 51), None), ((3, 1000), 1), ((777, 2), 0)):
        x = create_moderate_values(rng, "i1", *shape).astype("f4")
        with_nans = np.where(rng.random(shape) < 0.01, np.nan, x)
        reducers = [partial(reducer, axis=axis) for reducer in (jnp.argmax, jnp.argmin)]
        yield Case(
            "long argmax", lambda *xs, fs=reducers: [f(x) for f in fs for x in xs], (x, with_nans)
        )
    bitwise = (lax.reduce_and, lax.reduce_or, lax.reduce_xor)
    for dtype in (BOOL, "i1", "u8"):
        yield Case(
            f"logic of {dtype}",
            lambda x: [f(x, (1,)) for f in bitwise],
            (create_moderate_values(rng, dtype, 30, 3),),
        )
    yield Case(
        "any and all",
        lambda x: (x.any(1), x.all(1)),
        (rng.random((9, 70)) < rng.random((9, 1)) ** 8,),
    )
    for dtype in ("i2", "f4", "f8", "c8"):
        x = create_moderate_values(rng, dtype, 9, 11)
        yield Case(
            f"product of {dtype}",
            lambda x: (lax.reduce_prod(x, (1,)), lax.reduce_sum(x, (0,))),
            (x,),
            scale=8,
        )
    yield Case(
        "sum of bf16",
        lambda x: x.sum(1),
        (create_moderate_values(rng, jnp.bfloat16, 4, 500),),
        scale=1,
    )
    yield Case("softmax", jax.nn.softmax, (create_moderate_values(rng, "f4", 10, 300),), ulps=16)
    yield Case(
        "variance", lambda x: x.var(0), (create_moderate_values(rng, "f8", 100, 30),), ulps=16
    )

    def reduce_pair(x, y):
        return lax.reduce(
            (x, y),
            (np.int32(0), np.float32(-np.inf)),
            lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])),
            (1,),
        )

    yield Case(
        "two at once",
        reduce_pair,
        (create_moderate_values(rng, "i4", 6, 50), create_moderate_values(rng, "f4", 6, 50)),
    )


def generate_windows(rng):
    shapes = [
        ((1, 2, 2, 1), (1, 2, 2, 1), "VALID", None, None),
        ((1, 3, 3, 1), (1, 2, 1, 1), "SAME", None, None),
        ((2, 2, 3, 2), (1, 3, 2, 1), [(1, 0), (2, 1), (0, 3), (0, 0)], (1, 2, 1, 1), (1, 1, 2, 3)),
    ]
    for number, (size, stride, padding, *dilations) in enumerate(shapes):
        for initial, op, dtype in (
            (-np.inf, lax.max, "f4"),
            (0, lax.add, "i4"),
            (np.inf, lax.min, "f8"),
        ):
            window_args = (np.array(initial, dtype), op, size, stride, padding, *dilations)
            x = create_moderate_values(rng, dtype, 2, 9, 8, 11)
            yield Case(
                f"window {number} of {op.__name__}",
                lambda x, window_args=window_args: lax.reduce_window(x, *window_args),
                (x,),
            )
    for number, (size, stride, padding, *_) in enumerate(shapes[:2]):

        def apply_max_pool(x, size=size, stride=stride, padding=padding):
            return lax.reduce_window(x, -np.inf, lax.max, size, stride, padding)

        x = create_moderate_values(rng, "i1", 2, 9, 8, 11).astype("f4")
        yield Case(
            f"select and scatter {number}",
            jax.grad(lambda x, apply_max_pool=apply_max_pool: (apply_max_pool(x) ** 2).sum()),
            (x,),
        )
        yield Case(
            f"select and gather {number}",
            lambda x, apply_max_pool=apply_max_pool: jax.jvp(apply_max_pool, (x,), (x + 1,)),
            (x,),
        )
    for axis, reverse in ((0, False), (1, True)):
        scans = [partial(f, axis=axis, reverse=reverse) for f in (lax.cumsum, lax.cummax)]
        yield Case(
            "running totals",
            lambda x, scans=scans: [f(x) for f in scans],
            (create_moderate_values(rng, "i4", 70, 39),),
        )
    yield Case(
        "long running sum", jnp.cumsum, (abs(create_moderate_values(rng, "f4", 100_000)),), ulps=8
    )


def generate_indexing(rng):
    table = create_moderate_values(rng, "f4", 13, 6, 20)
    for dtype in ("i1", "u1", "i4", "u4", "i8", "u8"):
        starts = create_edge_values(np.dtype(dtype))

        def slice_and_update(x, start):
            start_indices = (start, start, start)
            raw = {"allow_negative_indices": False}
            return lax.dynamic_slice(x, start_indices, (2, 6, 9), **raw), lax.dynamic_update_slice(
                x, -x[:3, :2, :11], start_indices, **raw
            )

        for start in starts[[3, -3, -1]]:
            yield Case(
                f"dynamic slices at {start} of {dtype}",
                slice_and_update,
                (table, np.asarray(start)),
            )
        numbers = lax.GatherDimensionNumbers((1, 2), (0,), (0,))
        gather = partial(
            lax.gather, dimension_numbers=numbers, slice_sizes=(1, 6, 20), mode="promise_in_bounds"
        )
        yield Case(f"gather by {dtype}", gather, (table, starts[:, None]))

    def create_indices(size, *shape):
        return rng.integers(-3, size + 3, shape).astype("i4")

    numbers = lax.GatherDimensionNumbers((0, 3), (1,), (2, 1))
    gather = partial(lax.gather, dimension_numbers=numbers, slice_sizes=(5, 1, 7), mode="clip")
    yield Case("gather of windows", gather, (table, create_indices(20, 4, 3, 2)))
    yield Case(
        "batched gather", jax.vmap(lambda x, i: x[i], (1, 1)), (table, create_indices(13, 9, 6))
    )
    yield Case(
        "take along axis",
        partial(jnp.take_along_axis, axis=2),
        (table, create_indices(20, 13, 6, 3)),
    )
    for dtype in ("i4", "f4", "u1", "c8"):
        operand = create_moderate_values(rng, dtype, 13, 20)
        for method in ("add", "max", "multiply")[: 1 if dtype == "c8" else 3]:
            updates = create_moderate_values(rng, dtype, 30, 20)
            yield Case(
                f"scatter {method} of {dtype}",
                lambda x, i, u, m=method: getattr(x.at[i], m)(u),
                (operand, create_indices(13, 30), updates),
                scale=4,
            )
    operand = create_moderate_values(rng, "i4", 13, 20)
    yield Case(
        "scatter of points",
        lambda x, i, j: x.at[i, j].add(i),
        (operand, create_indices(13, 99), create_indices(20, 99)),
    )
    yield Case(
        "scatter of columns",
        lambda x, i: x.at[:, i].set(x[:, :7] + 1),
        (operand, rng.permutation(25)[:7]),
    )
    yield Case(
        "batched scatter",
        jax.vmap(lambda x, i: x.at[i].add(i)),
        (operand, create_indices(20, 13, 8)),
    )
    scatter = partial(
        lax.scatter_add,
        dimension_numbers=lax.ScatterDimensionNumbers((1, 2), (), (1, 0)),
        mode="drop",
    )
    for count in (1, 17):
        arguments = (
            operand,
            create_indices(10, count, 2),
            create_moderate_values(rng, "i4", count, 4, 9),
        )
        yield Case(f"scatter of {count} windows", scatter, arguments)


def generate_products(rng):
    formulas = [
        ("ij,jk", 4, 32, 33), ("ij,kj", 5, 19, 7), ("ji,jk", 3, 6, 6), ("ij,j", 70, 300, 1), ("j,jk", 1, 300, 70),
        ("j,j", 1, 20001, 1), ("i,k", 30, 1, 400), ("bij,bjk->bik", 3, 4, 5), ("jbi,kjb->kbi", 30, 40, 50),
        ("ijb,bjk->ik", 30, 40, 50), ("ij,jk", 3, 0, 4), ("ij,kj", 8, 70, 100),
    ]  # fmt: skip
    for formula, i, j, k in formulas:
        sizes = {"i": i, "j": j, "k": k, "b": 3}
        for dtype in ("f4", "i4", rng.choice(["f8", "c8", "f2", "i1", "bfloat16"])):
            arguments = tuple(
                create_moderate_values(rng, dtype, *map(sizes.get, side))
                for side in formula.split("->")[0].split(",")
            )
            yield Case(
                f"{formula} of {dtype}",
                partial(jnp.einsum, formula),
                arguments,
                scale=16 if j < 1000 else 200,
            )
    wide = partial(jnp.dot, preferred_element_type=np.int32)
    yield Case(
        "int8 to int32",
        wide,
        (create_moderate_values(rng, "i1", 9, 300), create_moderate_values(rng, "i1", 300, 20)),
    )
    yield Case(
        "ragged",
        lax.ragged_dot,
        (
            create_moderate_values(rng, "i4", 11, 5),
            create_moderate_values(rng, "i4", 3, 5, 9),
            np.array([4, 0, 5], "i4"),
        ),
    )

    convolutions = [
        ((2, 9, 8, 3), (3, 3, 3, 5), {}),
        ((2, 9, 8, 12), (3, 2, 1, 12), {"feature_group_count": 12, "window_strides": (2, 1)}),
        (
            (2, 9, 8, 6),
            (2, 3, 2, 6),
            {"feature_group_count": 3, "lhs_dilation": (2, 1), "rhs_dilation": (1, 2)},
        ),
        ((6, 9, 8, 2), (3, 3, 2, 6), {"batch_group_count": 3, "padding": ((-1, 2), (0, 0))}),
    ]
    for number, (lhs, rhs, options) in enumerate(convolutions):
        defaults = {
            "window_strides": (1, 1),
            "padding": ((1, 1), (2, 0)),
            "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
        }
        convolve = partial(lax.conv_general_dilated, **defaults | options)
        yield Case(
            f"integer convolution {number}",
            convolve,
            (create_moderate_values(rng, "i4", *lhs), create_moderate_values(rng, "i4", *rhs)),
        )
        value_and_gradient = jax.value_and_grad(
            lambda x, w, convolve=convolve: (convolve(x, w) ** 2).sum(), (0, 1)
        )
        yield Case(
            f"convolution {number}",
            value_and_gradient,
            (create_moderate_values(rng, "f4", *lhs), create_moderate_values(rng, "f4", *rhs)),
            scale=32,
        )
    yield Case(
        "convolve",
        jnp.convolve,
        (create_moderate_values(rng, "f8", 200), create_moderate_values(rng, "f8", 31)),
        scale=8,
    )


def generate_libraries(rng):
    for dtype in ("i1", "u4", "f2", "f4", "f8", "c8", BOOL):
        x = create_moderate_values(rng, dtype, 5, 37)
        x[2, :2] = create_edge_values(x.dtype)[-2:]
        yield Case(
            f"sort of {dtype}", lambda x: (jnp.sort(x, 0), jnp.argsort(x, descending=True)), (x,)
        )
    keys = tuple(create_moderate_values(rng, "i1", 3, 100) // 20 for _ in range(3))
    yield Case("sort by two keys", lambda *keys: lax.sort(keys, num_keys=2), keys)
    for dtype in ("f4", "i4", jnp.bfloat16):
        yield Case(
            f"top k of {dtype}",
            partial(lax.top_k, k=5),
            (create_moderate_values(rng, dtype, 3, 90),),
        )
    transforms = (jnp.fft.fft, jnp.fft.ifft2, jnp.fft.rfft2, jnp.fft.irfft)
    for dtype in ("f4", "f8"):
        yield Case(
            f"fft of {dtype}",
            lambda x: [f(x) for f in transforms],
            (create_moderate_values(rng, dtype, 2, 6, 15),),
            scale=16,
        )
    for dtype in ("f4", "f8", "c8"):

        def factorize(a, b):
            positive = a @ a.conj().swapaxes(1, 2) + 9 * np.eye(6, dtype=a.dtype)
            solved = jax.scipy.linalg.solve_triangular(positive, b), jnp.linalg.solve(positive, b)
            spectra = (
                jnp.linalg.eigvalsh(positive),
                jnp.linalg.svdvals(a),
                abs(jnp.linalg.qr(a, "r")),
            )
            return jnp.linalg.cholesky(positive), solved, spectra

        yield Case(
            f"factors of {dtype}",
            factorize,
            (
                create_moderate_values(rng, dtype, 2, 6, 6),
                create_moderate_values(rng, dtype, 2, 6, 3),
            ),
            scale=64,
        )


def generate_random_bits(rng):
    for algorithm in lax.RandomAlgorithm:
        for dtype, shape in (
            ("u4", (3, 4, 5)),
            ("u4", (3, 7)),
            ("u1", (9,)),
            ("u8", (5, 3)),
            ("u2", ()),
        ):
            generate = partial(
                lax.rng_bit_generator, shape=shape, dtype=np.dtype(dtype), algorithm=algorithm
            )
            state = np.array([rng.integers(2**63), 2**64 - 3], np.uint64)
            yield Case(f"{algorithm.name} to {dtype}{shape}", generate, (state,))

    def sample_values(key):
        return (
            jax.random.bits(key, (5, 7)),
            jax.random.normal(key, (40,), "f4"),
            jax.random.randint(key, (9,), 0, 1000),
        )

    yield Case("jax.random", sample_values, (np.array([7, 11], np.uint32),), scale=32)


SUITES = {
    "reductions": generate_reductions,
    "windows": generate_windows,
    "indexing": generate_indexing,
    "products": generate_products,
    "libraries": generate_libraries,
    "random_bits": generate_random_bits,
}
