"""Calls programs with token and float0 values, which have no data."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
mesh = Mesh(np.array(jax.devices()[::-1]), "x")
sharded = NamedSharding(mesh, P("x"))


def token_result(x):
    return jax.lax.create_token(), x * 2


def token_argument(x, token, y):
    return x + y, jax.lax.after_all(token), x - y


def sharded_tokens(token, x):
    return jax.lax.after_all(token), x * 2


def float0_result(indices, x):
    return jax.grad(lambda indices, x: jnp.sum(indices * x * x), (0, 1), allow_int=True)(indices, x)


def float0_argument(tangent, x):
    return tangent, x * 2


x = np.arange(4, dtype=np.float32)
token, _ = jax.jit(token_result)(x)
jax.jit(token_argument)(x, token, x * 3)
jax.jit(sharded_tokens)(token, jax.device_put(x, sharded))
arguments = jax.device_put((np.arange(4), x), sharded)
tangent, _ = jax.jit(float0_result, out_shardings=sharded)(*arguments)
jax.jit(float0_argument)(tangent, arguments[1])
