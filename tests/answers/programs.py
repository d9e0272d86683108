"""Programs with one known fault each, and their fault-free counterparts.

`python programs.py` compiles them with JAX 0.12 and rewrites dumps/. Nothing is run.
"""

import os
import shutil
import tempfile
from pathlib import Path

DUMP_DIR = Path(tempfile.mkdtemp())
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = (
    f"--xla_dump_to={DUMP_DIR} --xla_dump_hlo_as_text --xla_dump_large_constants"
    " --xla_force_host_platform_device_count=4"
    " --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=0"
)

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P


def stacked_leaves(p, xs):
    def step(c, x):
        return 0.9 * c + p * jnp.sin(c + x), None

    return lax.scan(step, p, xs)[0]


def row_update(table, xs):
    def step(table, x):
        row = lax.cond(x > 0, lambda: table[0] + x, lambda: table[1])
        return table.at[2].set(row), None

    return lax.scan(step, table, xs)[0]


def chatty(x):
    def step(_, x):
        jax.debug.callback(print, x.sum())
        return jnp.cos(x)

    return lax.fori_loop(0, 30, step, x)


def stacked_ensemble(x, ws):
    def tower(w):
        with jax.named_scope("tower"):
            for _ in range(3):
                with jax.named_scope("layer"):
                    w = jax.nn.gelu(x @ w)
            return w.sum(0)

    return jax.vmap(tower)(ws)


def two_products(a, b):
    return a @ a, b @ b


def chained_products(a, b):
    return a @ a @ b


def sharded(shard, *args):
    mesh = Mesh(np.array(jax.devices()), ("d",))
    return jax.shard_map(shard, mesh=mesh, in_specs=P("d"), out_specs=P("d"), check_vma=False)(
        *args
    )


def ordered_by_flag(flags, x):
    """Ranks whose flags differ reach the two collectives in different orders."""

    def total(x):
        return lax.psum(x, "d")

    def peak(x):
        return lax.pmax(x, "d")

    return sharded(
        lambda f, x: lax.cond(f[0] > 0, lambda: peak(total(x)), lambda: total(peak(x))), flags, x
    )


def trips_by_rank(trips, x):
    def shard(trips, x):
        def meet(_, x):
            x = lax.fori_loop(0, trips[0], lambda _, x: jnp.sin(x), x)
            return lax.psum(x, "d")

        return lax.fori_loop(0, 10, meet, x)

    return sharded(shard, trips, x)


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


BY_RANK = jax.ShapeDtypeStruct((4,), np.int32)
PROGRAMS = {
    stacked_leaves: (f32(60, 256), f32(200)),
    row_update: (f32(16, 2048), f32(50)),
    chatty: (f32(500),),
    stacked_ensemble: (f32(48, 48), f32(6, 48, 48)),
    two_products: (f32(128, 128), f32(128, 128)),
    chained_products: (f32(128, 128), f32(128, 128)),
    ordered_by_flag: (BY_RANK, f32(4, 8)),
    trips_by_rank: (BY_RANK, f32(4, 4096)),
}

if __name__ == "__main__":
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    for program, args in PROGRAMS.items():
        jax.jit(program).lower(*args).compile()
        directory = Path(__file__).parent / "dumps" / program.__name__
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        for suffix in (".txt", "-buffer-assignment.txt"):
            shutil.copy(
                next(DUMP_DIR.glob(f"*.jit_{program.__name__}.cpu_after_optimizations{suffix}")),
                directory,
            )
    shutil.rmtree(DUMP_DIR)
