"""The demo: three small networks learn from one stream of batches.

Infeed and outfeed need JAX 0.5. To make the dump beside this file again:
    XLA_FLAGS="--xla_dump_to=dump --xla_dump_large_constants" python train.py
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

STEPS, BATCH, WIDTH, MEMBERS = 400, 96, 192, 3
Weights = tuple[Array, Array]
State = tuple[list[Weights], Array]


def loss(weights: Weights, x: Array, y: Array) -> Array:
    hidden = jnp.tanh(x @ weights[0])
    return jnp.mean((hidden @ weights[1] - y) ** 2)


def step(i: Array, state: State) -> State:
    members, token = state
    shapes = (jax.core.ShapedArray((BATCH, WIDTH), jnp.float32),) * 2
    with jax.named_scope("input"):
        (x, y), token = lax.infeed(token, shape=shapes)
        augmentation = (x[0, 0] > 0.3).astype(int) + (x[0, 1] > 1.0)
        x = lax.switch(augmentation, [lambda v: v * 0.9, jnp.flip, jnp.sin], x)

    updated, total = [], jnp.zeros(())
    for number, weights in enumerate(members):
        with jax.named_scope(f"member{number}"):
            value, grads = jax.value_and_grad(loss)(weights, x, y)
            updated.append(jax.tree.map(lambda w, g: w - 0.05 * g, weights, grads))
            total += value

    with jax.named_scope("report"):
        total = lax.cond(i % 10 == 0, lambda: jnp.sqrt(total), lambda: total / MEMBERS)
        return updated, lax.outfeed(token, (i, total))


def train(members: list[Weights]) -> list[Weights]:
    state: State = lax.fori_loop(0, STEPS, step, (members, lax.create_token()))
    return state[0]


if __name__ == "__main__":
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    matrix = jax.ShapeDtypeStruct((WIDTH, WIDTH), jnp.float32)
    jax.jit(train).lower([(matrix, matrix)] * MEMBERS).compile()

# Later versions of JAX lack the infeed, and leave some of these calls untyped.
# mypy: disable-error-code="attr-defined, no-untyped-call"
