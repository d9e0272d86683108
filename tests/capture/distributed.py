"""One of two processes with two devices each: distributed.py PORT PROCESS_ID OUTPUT_DIRECTORY."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

address, process_id = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
jax.distributed.initialize(
    address, 2, process_id, cluster_detection_method="deactivate", coordinator_bind_address=address
)
if process_id == 1:
    # Offsets this process's module numbers.
    jax.jit(jnp.cos)(1.0)

# Process 0 owns the devices at indices 1 and 3 of the program.
devices = [jax.devices()[index] for index in (3, 0, 2, 1)]
mesh = Mesh(np.array(devices), "x")


def make_array(values, spec):
    return jax.make_array_from_callback(values.shape, NamedSharding(mesh, spec), values.__getitem__)


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"))
def step(rows, scale):
    roots = jax.pure_callback(np.cbrt, jax.ShapeDtypeStruct(rows.shape, rows.dtype), rows)
    return (rows + roots) * scale * (1 + jax.lax.axis_index("x"))


rows = make_array(np.arange(8, dtype=np.float32), P("x"))
result = step(rows, make_array(np.array([2, 3], np.float32), P()))
shards = {f"out0@{devices.index(shard.device)}": shard.data for shard in result.addressable_shards}
np.savez(os.path.join(sys.argv[3], f"expected{process_id}"), **shards)
