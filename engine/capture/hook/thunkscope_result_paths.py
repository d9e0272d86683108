"""Finds the pytree paths of an executable's results, which XLA's dump does not contain."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from thunkscope_patching import import_jax_module, patch_attribute, warn_on_error
from thunkscope_shards import is_token


class ResultPathRecorder:
    def __init__(self) -> None:
        self.paths: weakref.WeakKeyDictionary[Any, Sequence[str]] = weakref.WeakKeyDictionary()

    def patch_jax(self) -> None:
        executable_class = import_jax_module("_src.interpreters.pxla").UnloadedMeshExecutable
        patch_attribute(executable_class, "build_unsafe_call", self.wrap_build)

    def wrap_build(self, original: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def build_executor(executable: Any) -> Any:
            executor = original(executable)
            with warn_on_error("read the result paths"):
                # A deserialized executable has no debug information.
                debug_info = getattr(executable.all_args_info, "debug_info", None)
                self.paths[executor] = tuple(getattr(debug_info, "result_paths", None) or ())
            return executor

        return build_executor

    def format_paths(self, executor: Any, values: Sequence[Any]) -> str:
        """Returns one line for each array in `values`. It is empty where the path is unknown.

        JAX has no path for the updated values of mutable arguments, which follow the results.
        """
        paths = iter(self.paths.get(executor, ()))
        named_values = [(next(paths, None) or "", value) for value in values]
        lines = (" ".join(path.splitlines()) for path, value in named_values if not is_token(value))
        return "".join(f"{line}\n" for line in lines)
