"""Calls programs with host callbacks, and saves each first call's results as DIRECTORY/NAME.npz."""

import itertools
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
DEVICES = [jax.devices()[index] for index in (2, 0, 3, 1)]
MESH = Mesh(np.array(DEVICES), "x")
SHARDED = NamedSharding(MESH, P("x"))
SCALAR = jax.ShapeDtypeStruct((), np.float32)
VECTOR = np.linspace(1, 9, 8, dtype=np.float32)
COUNTER = itertools.count(1)


def get_next_count(*_):
    return np.float32(next(COUNTER))


def call_pure(function, x):
    return jax.pure_callback(function, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def in_loop(x):
    return jax.lax.fori_loop(0, 500, lambda _, x: call_pure(np.cbrt, x) + 0.1, x)


def in_branches(x):
    def step(x, index):
        branches = [lambda x: call_pure(np.sin, x), lambda x: call_pure(np.cos, x), jnp.negative]
        x = jax.lax.switch(index % 3, branches, x)
        return x, x

    return jax.lax.scan(step, x, jnp.arange(7))[1]


def impure(x):
    def step(x, _):
        ordered = io_callback(get_next_count, SCALAR, ordered=True)
        jax.debug.callback(lambda _: None, x)
        return x * 0.5 + ordered, (ordered, io_callback(get_next_count, SCALAR, x))

    return jax.lax.scan(step, x, length=5)


def mixed_types(x):
    def convert(matrix):
        matrix = np.asarray(matrix)
        return matrix.T, matrix.sum(0).astype(jnp.bfloat16), matrix[0] > 2, np.zeros(0, np.int8)

    matrix = x.reshape(2, 4)
    results = jax.pure_callback(convert, convert(np.zeros((2, 4), np.float32)), matrix)
    return [result.astype(np.float32) for result in results], call_pure(np.sqrt, matrix.T)


def shared_function(x):
    """Three call sites share a callback index. The first is delayed by a matrix product."""
    apply_root = jax.jit(lambda x: call_pure(np.cbrt, x))
    matrix = jnp.sin(jnp.outer(jnp.resize(x, 300), jnp.resize(x, 300)))
    return apply_root(jnp.abs(matrix @ matrix)[0, :8]), apply_root(jnp.exp(x)), apply_root(-x)


def without_results(x):
    jax.debug.callback(lambda _: None, io_callback(get_next_count, SCALAR, x))


def per_device(x):
    def compute_shard(x):
        def step(_, x):
            return call_pure(np.cbrt, jnp.exp(x / 9)) + x / 2 + io_callback(get_next_count, SCALAR)

        return jax.lax.fori_loop(0, 20, step, x)

    return jax.shard_map(compute_shard, mesh=MESH, in_specs=P("x"), out_specs=P("x"))(x)


def on_first_device(x):
    return jax.lax.with_sharding_constraint(call_pure(np.cumsum, x) * x, SHARDED)


def save_first_call(function, argument):
    jitted = jax.jit(function)
    arrays = {}
    for number, result in enumerate(jax.tree.leaves(jitted(argument))):
        for shard in result.addressable_shards:
            suffix = f"@{DEVICES.index(shard.device)}" if len(result.devices()) > 1 else ""
            arrays[f"out{number}{suffix}"] = shard.data
    np.savez(os.path.join(sys.argv[1], function.__name__), **arrays)
    jax.block_until_ready(jitted(argument + 1))


for function in (in_loop, in_branches, impure, mixed_types, shared_function, without_results):
    save_first_call(function, VECTOR)
for function in (per_device, on_first_device):
    save_first_call(function, jax.device_put(VECTOR, SHARDED))
