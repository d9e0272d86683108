"""Runs on a mesh whose devices are out of order, and sets XLA_FLAGS itself as such scripts do."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
devices = [jax.devices()[index] for index in (2, 0, 3, 1)]
mesh = Mesh(np.array(devices).reshape(2, 2), ("x", "y"))


def make_sharding(*axes):
    return NamedSharding(mesh, P(*axes))


def step(rows, weights):
    product = jnp.tanh(rows @ weights)
    return jnp.cumsum(product, axis=0) / jnp.sum(product**2)


random = np.random.default_rng(0)
rows = jax.device_put(random.normal(size=(8, 6)).astype(np.float32), make_sharding("x", "y"))
weights = jax.device_put(random.normal(size=(6, 4)).astype(np.float32), make_sharding())
result = jax.jit(step, out_shardings=make_sharding("y", "x"))(rows, weights)
shards = {f"out0@{devices.index(shard.device)}": shard.data for shard in result.addressable_shards}
np.savez(sys.argv[1], **shards)
