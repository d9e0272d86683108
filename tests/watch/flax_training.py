"""Trains a Flax model with Optax, with a loader, evaluation and logging."""

import hashlib

import jax
import numpy as np
import optax
from flax import linen

EPOCH_COUNT, BATCH_SIZE, EXAMPLE_COUNT = 3, 32, 200


class Classifier(linen.Module):
    @linen.compact
    def __call__(self, features, is_training):
        hidden = linen.relu(linen.Dense(64)(features))
        return linen.Dense(4)(linen.Dropout(0.1, deterministic=not is_training)(hidden))


def load_batches(features, labels):
    """The last batch of an epoch is shorter."""
    for start in range(0, EXAMPLE_COUNT, BATCH_SIZE):
        end = start + BATCH_SIZE
        yield {"features": features[start:end], "labels": labels[start:end]}


model, optimizer = Classifier(), optax.adam(1e-2)


@jax.jit(donate_argnums=(0, 1))
def train_step(parameters, optimizer_state, batch, key):
    def compute_loss(parameters):
        logits = model.apply(parameters, batch["features"], True, rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["labels"]).mean()

    loss, gradients = jax.value_and_grad(compute_loss)(parameters)
    updates, optimizer_state = optimizer.update(gradients, optimizer_state)
    return optax.apply_updates(parameters, updates), optimizer_state, loss


@jax.jit
def evaluate(parameters, features, labels):
    return (model.apply(parameters, features, False).argmax(-1) == labels).mean()


def main():
    features = np.random.default_rng(0).standard_normal((EXAMPLE_COUNT, 16), np.float32)
    labels = features[:, :4].argmax(-1).astype(np.int32)
    key = jax.random.key(0)
    parameters = model.init(key, features[:1], False)
    optimizer_state = optimizer.init(parameters)
    for epoch in range(EPOCH_COUNT):
        for batch in load_batches(features, labels):
            key, step_key = jax.random.split(key)
            parameters, optimizer_state, loss = train_step(
                parameters, optimizer_state, batch, step_key
            )
        print(epoch, float(loss).hex(), float(evaluate(parameters, features, labels)).hex())
    leaves = jax.tree.leaves((parameters, optimizer_state))
    print(hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in leaves)).hexdigest())


main()
