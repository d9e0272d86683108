"""Dumps the modules of the user's functions, within a disk budget.

The dump options are set for each compilation, after JAX has computed its cache key. So the user's
persistent cache stays valid, and operations outside `jit` are not dumped.
"""

from __future__ import annotations

import importlib
import itertools
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from thunkscope_events import EventStream
from thunkscope_files import (
    Dump,
    get_available_bytes,
    get_module_id,
    list_programs,
    write_private_file,
)

BUDGET_BYTES = 1 << 30
KEPT_SUFFIXES = ("after_optimizations.txt", "-buffer-assignment.txt", "thunk_passes.txt")


class DumpStore:
    def __init__(self, events: EventStream, get_dump_directory: Callable[[], Path]) -> None:
        self.events = events
        self.get_dump_directory = get_dump_directory
        self.next_number = itertools.count()
        self.used_bytes = 0

    def create_directory(self, prefix: str) -> Path:
        parent = self.get_dump_directory()
        parent.mkdir(0o700, exist_ok=True)
        directory = parent / f"{prefix}-{next(self.next_number)}"
        directory.mkdir(0o700)
        return directory

    def enable_dump(self, options: Any) -> Path | None:
        """Returns the directory that XLA will dump to, unless the script has set its own."""
        overrides = list(options.env_option_overrides)
        debug_options = options.executable_build_options.debug_options
        has_own_dump = debug_options.xla_dump_to or "xla_dump_to" in dict(overrides)
        if has_own_dump or self.used_bytes >= BUDGET_BYTES:
            return None
        directory = self.create_directory("module")
        options.env_option_overrides = [
            *overrides,
            ("xla_dump_to", str(directory)),
            ("xla_dump_hlo_as_text", True),
            ("xla_dump_large_constants", True),
        ]
        return directory

    def collect_dump(self, directory: Path | None, executable: Any) -> Dump | None:
        """Prunes XLA's dump in `directory`. Without one, prints the module of `executable`."""
        if self.used_bytes < BUDGET_BYTES:
            directory = directory or self.create_directory("module")
            for path in directory.iterdir():
                if path.is_file() and not path.name.endswith(KEPT_SUFFIXES):
                    path.unlink()
            # XLA:GPU's autotuner also dumps the modules that it compiles.
            programs = list_programs(directory, f"module_{get_module_id(executable):04d}.")
            program = next(programs, None) or write_program(directory, executable)
            size = 0
            for path in directory.glob("*.txt"):
                path.chmod(0o600)
                size += path.stat().st_size
            if size <= get_available_bytes(directory):
                self.used_bytes += size
                return Dump(program)
        if directory is not None:
            shutil.rmtree(directory)
        message = f"later modules have no dump: the disk is full or dumps use {BUDGET_BYTES} bytes"
        self.events.warn_once("dump budget", message)
        return None


def write_program(directory: Path, executable: Any) -> Path:
    """Writes the optimized HLO of an executable that XLA did not dump, such as a cached one."""
    module = executable.hlo_modules()[0]
    options = importlib.import_module(type(module).__module__).HloPrintOptions()
    options.print_large_constants = True
    name = re.sub(r"[^\w.-]", "_", module.name, flags=re.ASCII)[:180]
    platform = executable.local_devices()[0].platform
    prefix = f"module_{get_module_id(executable):04d}.{name}"
    path = directory / f"{prefix}.{platform}_after_optimizations.txt"
    write_private_file(path, module.to_string(options).encode())
    return path
