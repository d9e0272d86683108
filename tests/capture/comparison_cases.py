"""Functions whose results can differ from XLA's, each for a different reason."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

rng = np.random.default_rng(0)


def create_normal(*shape):
    return rng.standard_normal(shape, np.float32)


@jax.jit
def masked_logits(q, k):
    return {"logits": jnp.where(jnp.tri(50, dtype=bool), q @ k.T, -1e9)}


@jax.jit
def decompositions(a):
    values, vectors = jnp.linalg.eigh(a + a.T)
    u, _, vh = jnp.linalg.svd(a)
    return {"values": values, "vectors": vectors, "u": u, "vh": vh}


@jax.jit
def unstable_sort(x):
    return {"order": jnp.argsort(jnp.round(x), stable=False)}


@jax.jit
def stateful_random(x):
    return {"doubled": 2 * x, "noisy": x + lax.rng_uniform(0.0, 1.0, x.shape)}


@jax.jit
def cancelled_gradient(parameters, x, y):
    def compute_loss(parameters):
        hidden = x @ parameters["weights"] + parameters["bias"]
        return jnp.sum(((hidden - hidden.mean(0)) / hidden.std(0) - y) ** 2)

    return jax.grad(compute_loss)(parameters)


@jax.jit
def orthogonality(a):
    q, _ = jnp.linalg.qr(a)
    return q.T @ q


@jax.jit
def chaotic_map(w, x):
    return lax.fori_loop(0, 200, lambda _, x: jnp.sin(w @ x), x)


@jax.jit
def empty_result(x):
    return x[:0]


masked_logits(create_normal(50, 64), create_normal(50, 64))
decompositions(create_normal(40, 40))
unstable_sort(create_normal(500))
stateful_random(create_normal(100))
parameters = {"weights": create_normal(32, 16), "bias": create_normal(16)}
cancelled_gradient(parameters, create_normal(512, 32), create_normal(512, 16))
orthogonality(create_normal(60, 60))
chaotic_map(create_normal(64, 64), create_normal(64))
empty_result(create_normal(3))
