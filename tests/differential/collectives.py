"""Collectives on a mesh of two by two devices."""

import jax
import numpy as np
from harness import Case
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from values import create_moderate_values


def generate_collectives(rng):
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
    rows = PartitionSpec(("a", "b"))
    for axes, dtype in (("a", "i4"), ("b", "f8"), (("a", "b"), "i2"), ("b", "f4")):

        def compute_shard(x, y, axes=axes):
            return (
                lax.psum((x, y), axes),
                lax.pmax(x, axes),
                lax.all_gather(x, axes, axis=1, tiled=True),
                lax.all_gather(y, axes),
                lax.psum_scatter(x, axes, scatter_dimension=1, tiled=True),
                lax.all_to_all(x, axes, 1, 0, tiled=True),
                lax.ppermute(y, axes, [(0, 1)]) + lax.axis_index(axes),
            )

        arrays = create_moderate_values(rng, dtype, 12, 8), create_moderate_values(rng, "i4", 20)
        arguments = tuple(jax.device_put(array, NamedSharding(mesh, rows)) for array in arrays)
        function = jax.shard_map(
            compute_shard, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False
        )
        yield Case(f"collectives of {dtype} over {axes}", function, arguments, scale=2)


SUITES = {"collectives": generate_collectives}
