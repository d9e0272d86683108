"""Trains with donated, unused, bfloat16 and key arguments, and saves the first step's results."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np


@functools.partial(jax.jit, donate_argnums=0)
def step(weights, unused, batch, key, rate):
    def compute_loss(weights):
        noise = jax.random.normal(key, (8, 4))
        return jnp.mean((jnp.tanh(batch.astype(jnp.float32) @ weights) - noise) ** 2)

    value, gradient = jax.value_and_grad(compute_loss)(weights)
    return weights - rate * gradient * np.linspace(1, 2, 24).reshape(6, 4), value


weights = jnp.linspace(-1, 1, 24).reshape(6, 4)
batch = jnp.arange(48, dtype=jnp.bfloat16).reshape(8, 6) / 48
for index in range(4):
    previous = weights
    weights, value = step(previous, jnp.ones(3), batch, jax.random.key(index), 0.1)
    assert previous.is_deleted(), "capture must not prevent donation"
    if index == 0:
        np.savez(sys.argv[1], out0=np.array(weights), out1=value)
print("trained")
