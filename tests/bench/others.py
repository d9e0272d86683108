"""Benchmark programs of other kinds than the fixtures."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from programs import RNG, Case, create_normal


def lstm_grad(_):
    steps, batch, width = 64, 16, 96

    def loss(w, b, xs):
        def cell(state, x):
            h, c = state
            i, f, g, o = jnp.split(jnp.concatenate([h, x], 1) @ w + b, 4, 1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return jnp.mean(lax.scan(cell, (jnp.zeros((batch, width)),) * 2, xs)[1] ** 2)

    def lstm_grad(w, b, xs):
        return jax.grad(loss, (0, 1))(w, b, xs)

    weights = create_normal(2 * width, 4 * width, scale=0.1)
    return Case(lstm_grad, (weights, create_normal(4 * width), create_normal(steps, batch, width)))


def runge_kutta(_):
    def slope(y):
        return jnp.stack([y[1], -jnp.sin(y[0]) - 0.1 * y[1]])

    def runge_kutta(y):
        def step(y, _, h=0.005):
            a = slope(y)
            b = slope(y + h / 2 * a)
            c = slope(y + h / 2 * b)
            return y + h / 6 * (a + 2 * b + 2 * c + slope(y + h * c)), y[0, 0]

        return lax.scan(step, y, length=2000)

    return Case(runge_kutta, (create_normal(2, 200, scale=0.5),))


def hamiltonian_mc(_):
    def hamiltonian_mc(key, x, y):
        def energy(w):
            return jnp.sum(jax.nn.softplus(-y * (x @ w))) + w @ w / 2

        def leapfrog_step(_, state, h=0.01):
            w, p = state
            p = p - h / 2 * jax.grad(energy)(w)
            w = w + h * p
            return w, p - h / 2 * jax.grad(energy)(w)

        def draw(w, key):
            a, b = jax.random.split(key)
            p = jax.random.normal(a, w.shape)
            v, q = lax.fori_loop(0, 8, leapfrog_step, (w, p))
            gain = energy(w) - energy(v) + (p @ p - q @ q) / 2
            w = jnp.where(jnp.log(jax.random.uniform(b)) < gain, v, w)
            return w, w

        return lax.scan(draw, jnp.zeros(x.shape[1]), jax.random.split(key, 100))[1]

    key = np.array([0, 3], np.uint32)
    return Case(
        hamiltonian_mc, (key, create_normal(500, 12), np.sign(create_normal(500))), tolerance=1e-3
    )


def k_means(_):
    def k_means(points):
        def step(_, centres):
            nearest = jnp.argmin(jnp.sum((points[:, None] - centres) ** 2, -1), 1)
            sizes = jnp.bincount(nearest, length=len(centres))
            return jax.ops.segment_sum(points, nearest, len(centres)) / sizes[:, None]

        return lax.fori_loop(0, 10, step, points[:16])

    return Case(
        k_means, (np.tile(create_normal(16, 24, scale=5), (500, 1)) + create_normal(8000, 24),)
    )


def n_body(_):
    def n_body(x, v):
        def step(_, state):
            x, v = state
            displacement = x[None] - x[:, None]
            force = displacement * (jnp.sum(displacement**2, -1, keepdims=True) + 0.5) ** -1.5
            v = v + 1e-3 * force.sum(1)
            return x + 1e-3 * v, v

        return lax.fori_loop(0, 10, step, (x, v))

    return Case(n_body, (create_normal(500, 3), create_normal(500, 3)))


def conjugate_gradient(_):
    def laplace(u):
        return 4.5 * u - sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))

    def conjugate_gradient(b):
        return jax.scipy.sparse.linalg.cg(laplace, b, tol=0, maxiter=30)[0]

    return Case(conjugate_gradient, (create_normal(200, 200),))


def viterbi(_):
    def viterbi(transitions, emissions):
        def forward(best, emission):
            scores = best[:, None] + transitions
            return scores.max(0) + emission, scores.argmax(0)

        best, pointers = lax.scan(forward, emissions[0], emissions[1:])
        return lax.scan(lambda s, p: (p[s], s), best.argmax(), pointers, reverse=True)[1]

    return Case(viterbi, (create_normal(48, 48), create_normal(2000, 48)))


def gaussian_process(_):
    def evidence(scale, x, y):
        kernel = jnp.exp(-jnp.sum((x[:, None] - x) ** 2, -1) / scale) + jnp.eye(len(x))
        lower = jnp.linalg.cholesky(kernel)
        return y @ jax.scipy.linalg.cho_solve((lower, True), y) + jnp.log(jnp.diag(lower)).sum()

    def gaussian_process(scale, x, y):
        return jax.value_and_grad(evidence)(scale, x, y)

    return Case(
        gaussian_process, (np.float32(2), create_normal(400, 4), create_normal(400)), tolerance=1e-3
    )


def decode_step(_):
    length, heads, size = 96, 8, 32
    width = heads * size

    def decode_step(qkv, up, down, x):
        def token(state, at):
            x, keys, values = state
            q, k, v = (x * lax.rsqrt(jnp.mean(x**2)) @ qkv).reshape(3, heads, size)
            keys, values = keys.at[at].set(k), values.at[at].set(v)
            scores = jnp.einsum("hd,thd->ht", q, keys) / size**0.5
            weights = jax.nn.softmax(jnp.where(jnp.arange(length) <= at, scores, -1e9))
            x = 0.5 * x + jnp.einsum("ht,thd->hd", weights, values).ravel()
            return (0.5 * x + 0.1 * jax.nn.silu(x @ up) @ down, keys, values), x[0]

        cache = jnp.zeros((length, heads, size))
        return lax.scan(token, (x, cache, cache), jnp.arange(length))[1]

    shapes = [(width, 3 * width), (width, 4 * width), (4 * width, width), (width,)]
    return Case(
        decode_step, tuple(create_normal(*shape, scale=shape[0] ** -0.5) for shape in shapes)
    )


def graph_network(_):
    nodes, edges, width = 3000, 20000, 48

    def loss(w, h, senders, receivers):
        for layer in w:
            messages = jax.nn.relu(jnp.concatenate([h[senders], h[receivers]], 1) @ layer)
            h = jax.nn.standardize(h + jax.ops.segment_sum(messages, receivers, nodes))
        return jnp.mean(h[:, 0] ** 2)

    def graph_network(*arguments):
        return jax.value_and_grad(loss)(*arguments)

    endpoints = RNG.integers(0, nodes, (2, edges)).astype(np.int32)
    weights = create_normal(2, 2 * width, width, scale=0.1)
    return Case(graph_network, (weights, create_normal(nodes, width), *endpoints), tolerance=1e-3)


CASES = {
    program.__name__: program
    for program in (
        lstm_grad,
        runge_kutta,
        hamiltonian_mc,
        k_means,
        n_body,
        conjugate_gradient,
        viterbi,
        gaussian_process,
        decode_step,
        graph_network,
    )
}
