"""Patches JAX's private API, without letting an incompatibility fail the script."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

HOOK_DIRECTORY = os.path.dirname(os.path.abspath(__file__))

reported_steps: set[str] = set()


def import_jax_module(name: str) -> Any:
    return importlib.import_module(f"jax.{name}")


def patch_attribute(owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    """Replaces `owner.name` with `wrap(owner.name)`. Raises AttributeError if it is missing."""
    setattr(owner, name, wrap(getattr(owner, name)))


@contextlib.contextmanager
def warn_on_error(step: str) -> Iterator[None]:
    """Suppresses any exception, and prints one warning for each distinct `step`."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 - an error in the hook must not fail the script
        if step not in reported_steps:
            reported_steps.add(step)
            print(
                f"thunkscope: could not {step} ({error!r}). "
                "The script continues and the dump is saved.",
                file=sys.stderr,
            )


def remove_hook_frames(error: BaseException) -> None:
    """Removes the hook's outermost frames from the traceback. A bare `raise` does not add any."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_filename.startswith(HOOK_DIRECTORY):
        traceback = traceback.tb_next
    error.__traceback__ = traceback


def copy_on_device(arrays: list[Any]) -> Any:
    """Starts asynchronous copies of JAX `arrays`, which stay valid if the originals are donated."""
    client = sys.modules["jax._src.lib"].xla_client
    shardings = [array.sharding for array in arrays]
    return client.batched_copy_array_to_devices_with_sharding(
        arrays,
        [sharding._internal_device_list for sharding in shardings],
        shardings,
        [client.ArrayCopySemantics.ALWAYS_COPY] * len(arrays),
    )
