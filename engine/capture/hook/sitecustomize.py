"""Imported at interpreter startup, because thunkscope puts its directory on PYTHONPATH.

It assigns the process its own dump directory and installs the hook once JAX is imported. The
command may start any Python 3, with or without JAX, so this file uses only the standard library.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

HOOK_DIRECTORY = os.path.dirname(os.path.abspath(__file__))


class DumpDirectory:
    """Each process numbers its modules from 0, so two cannot share a directory."""

    def __init__(self, staging_directory: str) -> None:
        self.staging_directory = staging_directory
        self.assign_path()
        os.register_at_fork(after_in_child=self.assign_path)

    def assign_path(self) -> None:
        name = f"process-{time.time_ns()}-{os.getpid()}"
        self.path = os.path.join(self.staging_directory, name)


class DumpFlags:
    """Preserves the dump flags in XLA_FLAGS, even when the script sets that variable itself."""

    def __init__(self, dump_directory: DumpDirectory, flags: str) -> None:
        self.dump_directory = dump_directory
        self.flags = flags
        self.original_putenv = os.putenv
        self.original_unsetenv = os.unsetenv
        self.refresh_variable()
        # Every change to os.environ calls one of these two, and XLA reads what they set.
        vars(os).update(putenv=self.set_variable, unsetenv=self.unset_variable)
        os.register_at_fork(after_in_child=self.refresh_variable)

    def refresh_variable(self) -> None:
        self.set_variable("XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))

    def set_variable(self, key: Any, value: Any) -> None:
        if os.fsdecode(key) == "XLA_FLAGS":
            escaped = self.dump_directory.path.replace("\\", "\\\\").replace('"', '\\"')
            value = f'{os.fsdecode(value)} {self.flags} --xla_dump_to="{escaped}"'
        self.original_putenv(key, value)

    def unset_variable(self, key: Any) -> None:
        if os.fsdecode(key) == "XLA_FLAGS":
            self.set_variable(key, "")
        else:
            self.original_unsetenv(key)


def remove_dump_flags(flags: str) -> None:
    """Restores the user's XLA_FLAGS, which is part of the key of JAX's persistent cache."""
    pattern = rf' ?{re.escape(flags)} --xla_dump_to="(?:[^"\\]|\\.)*"'
    if user_flags := re.sub(pattern, "", os.environ.pop("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = user_flags


class JaxImportFinder:
    """A meta path finder that installs the hook as soon as JAX has been imported."""

    def __init__(self, install: Callable[[], None], consequence: str) -> None:
        self.install = install
        self.consequence = consequence
        self.is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "jax" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is not None and spec.loader is not None:
            original_exec_module = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                original_exec_module(module)
                if module.__name__ == "jax":
                    self.install_hook()

            vars(spec.loader)["exec_module"] = exec_module
        return spec

    def install_hook(self) -> None:
        sys.path.insert(0, HOOK_DIRECTORY)
        try:
            self.install()
        except Exception as error:  # noqa: BLE001 - an error in the hook must not fail the script
            print(
                f"thunkscope: the hook is incompatible with this JAX version ({error!r}). "
                f"{self.consequence}",
                file=sys.stderr,
            )
        finally:
            sys.path.remove(HOOK_DIRECTORY)


def import_shadowed_sitecustomize() -> None:
    """Imports the `sitecustomize` module that this one shadows on `sys.path`, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HOOK_DIRECTORY]
    this_module = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this_module)


def create_finder(staging_directory: str, flags: str, socket_path: str | None) -> JaxImportFinder:
    """`socket_path` selects watch mode, which sets the dump options for each compilation."""
    directory = DumpDirectory(staging_directory)

    def install_watch() -> None:
        hook = importlib.import_module("thunkscope_watch")
        hook.install_watch(socket_path, lambda: directory.path)

    def install_capture() -> None:
        hook = importlib.import_module("thunkscope_hook")
        hook.install_hook(staging_directory, lambda: directory.path)

    if socket_path:
        remove_dump_flags(flags)
        return JaxImportFinder(install_watch, "The script is not watched.")
    DumpFlags(directory, flags)
    return JaxImportFinder(install_capture, "The dump is saved without arguments or results.")


if "THUNKSCOPE_CAPTURE" in os.environ:
    _finder = create_finder(
        os.environ["THUNKSCOPE_CAPTURE"],
        os.environ["THUNKSCOPE_CAPTURE_FLAGS"],
        os.environ.get("THUNKSCOPE_WATCH_SOCKET"),
    )
    sys.meta_path.insert(0, _finder)
import_shadowed_sitecustomize()
