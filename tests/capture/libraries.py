"""Programs on Flax, Optax, Diffrax and NumPyro, as their users write them.

    libraries.py THUNKSCOPE [NAME ...] [--device cuda] [--keep DIR]

captures each, runs every module that it compiled, and fails unless all results agree with XLA's.
It needs those four libraries and several minutes, so tests/run skips it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import diffrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from flax import nnx
from numpyro import infer

from support.binary import run_thunkscope, set_binary

RANDOM = np.random.default_rng(0)
PROGRAMS = {}


def register_program(function):
    PROGRAMS[function.__name__] = function
    return function


def make_normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def run_training_step(model, optimizer, inputs, labels):
    """One step of a Flax classifier, with dropout and batch statistics if it has them."""

    @jax.jit
    def step(variables, state, key):
        def compute_loss(params):
            logits, changed = model.apply(
                variables | {"params": params}, inputs, rngs={"dropout": key}, mutable="batch_stats"
            )
            losses = optax.softmax_cross_entropy_with_integer_labels(logits.astype("f"), labels)
            return losses.mean(), changed

        (value, changed), grads = jax.value_and_grad(compute_loss, has_aux=True)(
            variables["params"]
        )
        updates, state = optimizer.update(grads, state, variables["params"])
        return optax.apply_updates(variables["params"], updates), changed, state, value

    variables = jax.jit(model.init)(jax.random.key(0), inputs)
    step(variables, jax.jit(optimizer.init)(variables["params"]), jax.random.key(1))


@register_program
def residual_network():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.max_pool(nn.relu(nn.Conv(8, (3, 3), strides=2)(x)), (3, 3), (2, 2), "SAME")
            y = nn.Conv(8, (3, 3), feature_group_count=4, kernel_dilation=2)(x)
            x = nn.silu(x + nn.BatchNorm(use_running_average=False)(y))
            x = nn.GroupNorm(2)(nn.ConvTranspose(4, (3, 3), strides=(2, 2))(x))
            return nn.Dense(5)(nn.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1))

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, 0.9, nesterov=True))
    run_training_step(Network(), optimizer, make_normal(4, 16, 16, 3), np.arange(4))


@register_program
def language_model():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            embed = nn.Embed(50, 32)
            x, mask = embed(tokens), nn.make_causal_mask(tokens)
            # A key's bias has no true gradient, and the optimizer would amplify its rounding error.
            x += nn.MultiHeadDotProductAttention(4, use_bias=False)(nn.RMSNorm()(x), mask=mask)
            hidden = nn.gelu(nn.Dense(64)(nn.LayerNorm()(x)))
            x += nn.Dropout(0.1, deterministic=False)(nn.Dense(32)(hidden))
            return embed.attend(x)

    tokens = RANDOM.integers(50, size=(2, 13), dtype=np.int32)
    schedule = optax.warmup_cosine_decay_schedule(1e-3, 1e-2, 5, 50)
    run_training_step(Model(), optax.adafactor(schedule), tokens[:, :-1], tokens[:, 1:])


@register_program
def recurrent_tagger():
    class Tagger(nn.Module):
        @nn.compact
        def __call__(self, x):
            both = nn.Bidirectional(nn.RNN(nn.OptimizedLSTMCell(8)), nn.RNN(nn.GRUCell(8)))
            return nn.Dense(3)(both(x, seq_lengths=jnp.array([9, 4, 7])))

    optimizer = optax.MultiSteps(optax.apply_if_finite(optax.rmsprop(1e-2, eps=1e-4), 3), 2)
    run_training_step(
        Tagger(), optimizer, make_normal(3, 9, 5), RANDOM.integers(3, size=(3, 9), dtype=np.int32)
    )


@register_program
def sampling_decoder():
    class Experts(nnx.Module):
        def __init__(self, rngs):
            self.embed = nnx.Embed(40, 16, rngs=rngs)
            self.gate = nnx.Linear(16, 4, rngs=rngs)
            self.experts = nnx.Param(jnp.asarray(make_normal(4, 16, 40), jnp.bfloat16))

    @nnx.jit
    def decode(model, key):
        def step(carry, key):
            token, position, cache = carry
            cache = cache.at[position].set(model.embed(token))
            state = cache.sum(0) / (position + 1)
            weights, expert_indices = jax.lax.top_k(model.gate(state), 2)
            experts = model.experts[...][expert_indices].astype(jnp.float32)
            logits = jnp.einsum("e,d,edv->v", jax.nn.softmax(weights), state, experts)
            order = jnp.argsort(-logits)
            in_nucleus = jnp.cumsum(jax.nn.softmax(logits[order])) < 0.9
            token = order[jax.random.categorical(key, jnp.where(in_nucleus, logits[order], -1e9))]
            return (token, position + 1, cache), token

        return jax.lax.scan(step, (1, 0, jnp.zeros((12, 16))), jax.random.split(key, 12))

    decode(nnx.jit(lambda: Experts(nnx.Rngs(0)))(), jax.random.key(2))


@register_program
def line_search():
    def compute_loss(x):
        return jnp.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    def step(carry, _):
        x, state = carry
        value, grad = optax.value_and_grad_from_state(compute_loss)(x, state=state)
        updates, state = optax.lbfgs().update(
            grad, state, x, value=value, grad=grad, value_fn=compute_loss
        )
        return (x + updates, state), value

    jax.jit(lambda x: jax.lax.scan(step, (x, optax.lbfgs().init(x)), length=4))(make_normal(6))


@register_program
def speech_loss():
    @jax.jit
    def gradient(wave, weights, labels):
        def compute_loss(weights):
            spectrum = jax.scipy.signal.stft(wave, nperseg=32)[2]
            logits = jnp.log1p(jnp.abs(spectrum)).swapaxes(1, 2) @ weights
            return optax.ctc_loss(logits, jnp.zeros(logits.shape[:2]), labels, 0.0 * labels).sum()

        optimizer, grads = optax.contrib.muon(0.1), jax.grad(compute_loss)(weights)
        return optimizer.update(grads, optimizer.init(weights), weights)

    gradient(
        make_normal(2, 256), make_normal(17, 6), RANDOM.integers(1, 6, size=(2, 4), dtype=np.int32)
    )


@register_program
def neural_ode():
    def compute_loss(weights, start):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, w: jnp.tanh(w @ y) - 0.5 * y),
            diffrax.Tsit5(),
            *(0.0, 2.0, 0.1, start, weights),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 2, 5)),
            stepsize_controller=diffrax.PIDController(rtol=1e-4, atol=1e-6),
            max_steps=64,
        )
        return jnp.sum(solution.ys**2)

    jax.jit(jax.value_and_grad(compute_loss))(make_normal(4, 4), make_normal(4))


@register_program
def stiff_chemistry():
    jax.config.update("jax_enable_x64", True)

    def compute_rates(t, y, k):
        slow, fast, both = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([both - slow, slow - fast - both, fast])

    @jax.jit
    def solve(k):
        controller = diffrax.PIDController(rtol=1e-7, atol=1e-9)
        problem = (
            diffrax.ODETerm(compute_rates),
            diffrax.Kvaerno5(),
            0.0,
            10.0,
            1e-4,
            jnp.eye(3)[0],
            k,
        )
        return diffrax.diffeqsolve(*problem, stepsize_controller=controller).ys

    solve(np.array([0.04, 3e7, 1e4]))


@register_program
def noisy_paths():
    def sample_path(key):
        noise = diffrax.VirtualBrownianTree(0, 1, tol=1e-2, shape=(), key=key)
        drift = diffrax.ODETerm(lambda t, y, _: -y)
        terms = diffrax.MultiTerm(drift, diffrax.ControlTerm(lambda t, y, _: jnp.cos(y), noise))
        return diffrax.diffeqsolve(terms, diffrax.Heun(), 0, 1, 0.05, 1.0).ys

    jax.jit(jax.vmap(sample_path))(jax.random.split(jax.random.key(3), 8))


@register_program
def hierarchical_nuts():
    jax.config.update("jax_enable_x64", True)

    def model(groups, counts):
        scale = numpyro.sample("scale", dist.HalfCauchy(1.0))
        concentration = numpyro.sample("concentration", dist.Gamma(2.0, 1.0))
        with numpyro.plate("group", 4):
            effect = numpyro.sample("effect", dist.StudentT(4.0, 0.0, scale))
        numpyro.sample(
            "y", dist.NegativeBinomial2(jnp.exp(effect[groups]), concentration), obs=counts
        )

    kernel = infer.NUTS(model, dense_mass=True, max_tree_depth=5)
    chain = infer.MCMC(kernel, num_warmup=10, num_samples=5, progress_bar=False)
    chain.run(jax.random.PRNGKey(4), np.arange(20) % 4, RANDOM.poisson(3, 20))


@register_program
def gaussian_process():
    x, y = np.linspace(0, 3, 12, dtype=np.float32), make_normal(12)

    def model():
        length = numpyro.sample("length", dist.LogNormal(0.0, 0.3))
        weights = numpyro.sample("weights", dist.Dirichlet(np.full(3, 2, np.float32)))
        smooth = jnp.exp(-(((x[:, None] - x) / length) ** 2))
        covariance = weights[0] * smooth + (weights[1] + 0.3) * jnp.eye(12)
        numpyro.sample("y", dist.MultivariateNormal(0.0, covariance), obs=y)

    guide = infer.autoguide.AutoLowRankMultivariateNormal(model, rank=2)
    fit = infer.SVI(model, guide, optax.adam(0.02), infer.Trace_ELBO(4))
    jax.jit(lambda key: fit.run(key, 10, progress_bar=False).losses)(jax.random.PRNGKey(5))


@register_program
def prior_draws():
    def model():
        rate = numpyro.sample("rate", dist.Gamma(3.0, 0.2))
        probability = numpyro.sample("probability", dist.Beta(2.0, 5.0))
        numpyro.sample(
            "successes", dist.Binomial(numpyro.sample("count", dist.Poisson(rate)), probability)
        )
        numpyro.sample("angle", dist.VonMises(0.0, 2.0))
        numpyro.sample("truncated", dist.TruncatedNormal(0.0, 1.0, low=0.5))
        correlation = numpyro.sample("correlation", dist.LKJ(3, 2.0))
        numpyro.deterministic("spectrum", jnp.linalg.eigvalsh(correlation))
        numpyro.deterministic("inverse", jnp.linalg.pinv(correlation))

    jax.jit(infer.Predictive(model, num_samples=16, parallel=True))(jax.random.PRNGKey(6))


def check_program(device, name, dump):
    """Returns the number of modules that failed."""
    run_thunkscope("capture", "-o", dump, "--", sys.executable, __file__, "--only", name)
    modules = sorted(path.name.split(".")[0] for path in Path(dump).glob("*.results.npz"))
    failure_count = 0 if modules else 1
    for module in modules:
        result = run_thunkscope("run", dump, "--module", module, "--device", device, status=None)
        if result.returncode or "agree with XLA's" not in result.stdout + result.stderr:
            failure_count += 1
            print(f"FAIL {name} {module}: {result.stderr[-500:]}")
    print(f"{name}: {len(modules) - failure_count} of {len(modules)} modules agree with XLA")
    return failure_count


def main():
    if sys.argv[1] == "--only":
        return PROGRAMS[sys.argv[2]]()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    parser.add_argument("--device", default="cpu", help="the device to replay them on")
    parser.add_argument("--keep", type=Path, help="keep the dumps in this directory")
    parser.add_argument("--list", action="store_true", help="list the programs and exit")
    options = parser.parse_args()
    if options.list:
        return print(*PROGRAMS)
    set_binary(options.binary)
    with tempfile.TemporaryDirectory() as dumps:
        failure_counts = [
            check_program(options.device, name, Path(options.keep or dumps, name))
            for name in options.names or PROGRAMS
        ]
    sys.exit(any(failure_counts))


if __name__ == "__main__":
    main()
