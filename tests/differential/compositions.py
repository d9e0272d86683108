"""Random chains of shape operations, whose index arithmetic has to be simplified correctly."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from harness import Case
from jax import lax
from values import create_moderate_values

# Each factory takes a shape and returns a function of (array, a scalar known only at run time).


def make_reshape(rng, shape):
    remaining, sizes = math.prod(shape), []
    for _ in range(rng.integers(0, 4)):
        sizes.append(
            int(
                rng.choice(
                    [d for d in range(1, min(remaining, 200) + 1) if remaining % d == 0] or [1]
                )
            )
        )
        remaining //= sizes[-1]
    sizes = tuple(rng.permutation([*sizes, remaining]))
    return lambda x, _: x.reshape(sizes)


def make_transpose(rng, shape):
    order = tuple(rng.permutation(len(shape)))
    return lambda x, _: x.transpose(order)


def make_reverse(rng, shape):
    axes = [axis for axis in range(len(shape)) if rng.random() < 0.5]
    return lambda x, _: lax.rev(x, axes)


def make_slice(rng, shape):
    starts = [int(rng.integers(0, size // 3 + 1)) for size in shape]
    ends = [int(rng.integers(size - size // 3, size + 1)) for size in shape]
    strides = [int(rng.choice([1, 1, 1, 2, 3])) for _ in shape]
    return lambda x, _: lax.slice(x, starts, ends, strides)


def make_pad(rng, shape):
    def choose_padding(size):
        low, high = rng.integers(-(size > 2), 4, 2)
        return (
            (int(low), int(high), int(rng.choice([0, 0, 1, 2])))
            if rng.random() < 0.6
            else (0, 0, 0)
        )

    padding = [choose_padding(size) for size in shape]
    return lambda x, n: lax.pad(x, n.astype(x.dtype), padding)


def make_concatenate(rng, shape):
    axis = int(rng.integers(len(shape)))
    split_index = int(rng.integers(shape[axis] + 1))
    return lambda x, _: jnp.concatenate(
        [
            lax.slice_in_dim(x, split_index, None, axis=axis),
            x * 3,
            lax.slice_in_dim(x, 0, split_index, axis=axis),
        ],
        axis,
    )


def make_broadcast(rng, shape):
    axis, size = int(rng.integers(len(shape) + 1)), int(rng.integers(1, 10))
    sizes = (*shape[:axis], size, *shape[axis:])
    return lambda x, _: jnp.expand_dims(x, axis) + lax.broadcasted_iota(x.dtype, sizes, axis)


def make_roll(rng, shape):
    axis = int(rng.integers(len(shape)))
    return lambda x, _: x - 2 * jnp.roll(x, 1, axis) + lax.broadcasted_iota(x.dtype, shape, axis)


def make_dynamic_slice(rng, shape):
    sizes = [int(rng.integers((size + 1) // 2, size + 1)) for size in shape]
    return lambda x, n: lax.dynamic_slice(x, [n] * len(sizes), sizes)


def make_dynamic_update(rng, shape):
    take_slice = make_dynamic_slice(rng, shape)
    return lambda x, n: lax.dynamic_update_slice(x, take_slice(x, n - 1) + 1, [n] * len(shape))


def make_take(rng, shape):
    axis = int(rng.integers(len(shape)))
    return lambda x, n: jnp.take(
        x, (jnp.arange(shape[axis], dtype="i4") * n) % 7, axis, mode="clip"
    )


def make_mask(rng, shape):
    axis = int(rng.integers(len(shape)))
    limit = shape[axis] - int(rng.choice([0, 0, 1]))
    predicate = rng.choice(
        [lambda i: i < limit, lambda i: i >= 0, lambda i: i // max(limit, 1) == 0]
    )
    return lambda x, _: jnp.where(predicate(lax.broadcasted_iota("i4", shape, axis)), x, -x)


def make_static_take(rng, shape):
    """The indices are in range, so that their clamps can fold away."""
    axis, divisor = int(rng.integers(len(shape))), int(rng.choice([1, 1, 2]))
    dtype = rng.choice(["i4", "i8"])
    return lambda x, _: jnp.take(x, lax.iota(dtype, shape[axis]) // divisor, axis, mode="clip")


def make_pool(rng, shape):
    sizes, strides = ([int(rng.choice([1, 1, 2, 3])) for _ in shape] for _ in range(2))
    return lambda x, _: lax.reduce_window(x, np.array(0, x.dtype), lax.add, sizes, strides, "SAME")


def make_dot(rng, shape):
    axis, columns = int(rng.integers(len(shape))), int(rng.choice([1, 3, 9]))

    def step(x, n):
        weights = lax.iota(x.dtype, shape[axis] * columns).reshape(columns, -1) + n.astype(x.dtype)
        return jnp.tensordot(x, weights, (axis, 1))

    return step


def make_argmax(rng, shape):
    axis = rng.choice([None, *range(len(shape))])
    return lambda x, _: jnp.argmax(x, axis, keepdims=True).astype(x.dtype) + x


def make_reduce(rng, shape):
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.4)
    reducer = rng.choice([lax.reduce_sum, lax.reduce_max])
    return lambda x, _: (
        x + jnp.expand_dims(reducer(x, axes), axes) if len(axes) == len(shape) else reducer(x, axes)
    )


STEPS = (
    make_reshape, make_reshape, make_reshape, make_transpose, make_transpose, make_reverse,
    make_slice, make_pad, make_concatenate, make_broadcast, make_roll, make_dynamic_slice,
    make_dynamic_update, make_take, make_static_take, make_mask, make_mask, make_pool,
    make_dot, make_argmax, make_reduce,
)  # fmt: skip


def create_chain(rng, max_size):
    shape = tuple(
        int(size) for size in rng.choice([1, 2, 3, 4, 6, 8, 15, 16, 70, 128], rng.integers(1, 4))
    )
    if math.prod(shape) > max_size:
        return create_chain(rng, max_size)
    arguments = (
        create_moderate_values(rng, rng.choice(["i4", "i4", "i8", "i1"]), *shape),
        np.asarray(rng.integers(0, 5), "i4"),
    )
    names, steps = [str(shape)], []
    for make_step in rng.choice(STEPS, rng.integers(2, 7)):
        step = make_step(rng, shape)
        result_shape = infer_shape(step, shape)
        if math.prod(result_shape) <= max_size:
            names.append(f"{make_step.__name__.removeprefix('make_')} {result_shape}")
            steps.append(step)
            shape = result_shape

    def function(x, n):
        for step in steps:
            x = step(x, n)
        return x

    return Case(", ".join(names), function, arguments)


def infer_shape(step, shape):
    return jax.eval_shape(step, jax.ShapeDtypeStruct(shape, "i4"), np.int32(0)).shape


def generate_compositions(rng):
    return [create_chain(rng, max_size) for max_size in [2000] * 80 + [100_000] * 40]


SUITES = {"compositions": generate_compositions}
