"""Maps a call's arguments and results to `.npz` keys, by device index in the program."""

from __future__ import annotations

import collections
import contextlib
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from thunkscope_patching import import_jax_module

# In a file of one process among several: the indices of the devices that the file covers.
DEVICES_KEY = "thunkscope/devices"
JOB_ID_KEY = "thunkscope/job_id"
JOB_ID_TIMEOUT_MS = 5000


class DeviceAssignment:
    """An executable's devices in program order, including those of other processes."""

    def __init__(self, executor: Any) -> None:
        local_devices = executor.xla_executable.local_devices()
        shardings = [*executor.in_handler.in_shardings, *executor.out_handler.out_shardings]
        assignments = (getattr(sharding, "_device_assignment", ()) for sharding in shardings)
        self.devices = next(
            (devices for devices in assignments if len(devices) > len(local_devices)), local_devices
        )
        self.index_by_device = {device: index for index, device in enumerate(self.devices)}
        self.local_indices = [self.index_by_device[device] for device in local_devices]
        self.is_multiprocess = len(self.devices) > len(local_devices)

    def list_arguments(
        self, values: Sequence[Any], arrays: Sequence[Any]
    ) -> Iterator[tuple[str, Any]]:
        """`arrays` are `values` after sharding, which turns a token into an empty array."""
        yield from self.list_local_devices()
        arrays = [array for index, array in enumerate(arrays) if not is_token(values[index])]
        for number, array in enumerate(map(unwrap_prng_key, arrays)):
            if array.is_fully_replicated:
                yield f"arg{number}", array.addressable_shards[0].data
            else:
                yield from self.list_shards(f"arg{number}", array)

    def list_results(
        self, values: Sequence[Any], shardings: Sequence[Any]
    ) -> Iterator[tuple[str, Any]]:
        yield from self.list_local_devices()
        indices = [index for index, value in enumerate(values) if not is_token(value)]
        for number, index in enumerate(indices):
            array = unwrap_prng_key(values[index])
            if isinstance(array, np.ndarray) and array.itemsize == 0:
                # JAX's float0, the gradient of an integer, has no data. XLA computes it as false.
                yield f"out{number}", np.zeros(shardings[index].shard_shape(array.shape), bool)
            elif len(self.devices) == 1:
                yield f"out{number}", array.addressable_shards[0].data
            else:
                yield from self.list_shards(f"out{number}", array)

    def list_shards(self, key: str, array: Any) -> Iterator[tuple[str, Any]]:
        for shard in array.addressable_shards:
            yield f"{key}@{self.index_by_device[shard.device]}", shard.data

    def list_local_devices(self) -> Iterator[tuple[str, Any]]:
        if self.is_multiprocess:
            yield DEVICES_KEY, np.array(self.local_indices, np.int32)


def is_token(value: Any) -> bool:
    return isinstance(value, import_jax_module("_src.core").Token)


def unwrap_prng_key(value: Any) -> Any:
    return getattr(value, "_base_array", value)


class CallIdGenerator:
    """Gives a multi-process call the same id in every process of a `jax.distributed` job.

    Module numbers differ between processes, but all launch their common programs in one order.
    """

    def __init__(self) -> None:
        self.call_counts: collections.Counter[str] = collections.Counter()
        self.job_id: str | None = None

    def generate_id(self, name: str, assignment: DeviceAssignment) -> str:
        if self.job_id is None:
            self.job_id = get_job_id()
        program = f"{name} {','.join(str(device.id) for device in assignment.devices)}"
        self.call_counts[program] += 1
        return f"{self.job_id} {program} {self.call_counts[program]}"


def get_job_id() -> str:
    """The first process to get here stores a random id in the coordinator's key-value store."""
    client = import_jax_module("_src.distributed").global_state.client
    # Setting an existing key is an error, which leaves the first value in place.
    with contextlib.suppress(RuntimeError):
        client.key_value_set(JOB_ID_KEY, uuid.uuid4().hex)
    return str(client.blocking_key_value_get(JOB_ID_KEY, JOB_ID_TIMEOUT_MS))
