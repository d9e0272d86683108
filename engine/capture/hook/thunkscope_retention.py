"""Keeps the arguments of selected calls, within a byte budget, for the engine to replay."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import queue
import shutil
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from time import monotonic_ns, thread_time_ns
from typing import Any

import numpy as np
from thunkscope_budget import TimeBudget
from thunkscope_callbacks import CallbackLog
from thunkscope_calls import Call, Function, Module, start_thread
from thunkscope_dumps import DumpStore
from thunkscope_files import Dump, write_npz
from thunkscope_patching import copy_on_device, import_jax_module
from thunkscope_shards import DeviceAssignment
from thunkscope_signatures import describe_static_values

BUDGET_VARIABLE = "THUNKSCOPE_WATCH_RETAINED_BYTES"
DEFAULT_BUDGET_BYTES = 1 << 30
# Samples and slowest calls leave the rest of the budget to stuck and requested calls.
OPTIONAL_SHARE = 0.5
# Bounds the number of files as well as their size.
MIN_CALL_BYTES = 64 << 10
MAX_FREE_MEMORY_SHARE = 0.05
TIME_SHARE = 0.004
TIME_CAPACITY_NS = 20_000_000
COPY_NS_PER_BYTE = 0.25
MAX_FIRST_SAMPLES_PER_FUNCTION = 4
# The device time of a function between two of its samples. It doubles with each sample.
MIN_SAMPLE_INTERVAL_NS = 100_000_000
# Flattening takes about 0.1 µs per array, so it is skipped for short calls with many arrays.
MIN_DURATION_NS_PER_HELD_ARRAY = 20_000
MAX_ALWAYS_HELD_ARRAYS = 8
MIN_SLOWEST_NS = 1_000_000
SLOWEST_FACTOR = 2
MIN_CALLS_BEFORE_SLOWEST = 3


class RetentionError(Exception):
    """The message says why a call's arguments cannot be kept."""


@dataclasses.dataclass
class Snapshot:
    """A call's flattened arguments. With no `reason` it is kept only if the call is slow."""

    values: Sequence[Any]
    size: int
    reason: str | None
    is_copy: bool
    directory: Path | None = None
    log: CallbackLog | None = None
    logged_module: Module | None = None


@dataclasses.dataclass
class Schedule:
    first_sample_count: int = 0
    sample_count: int = 0
    last_device_ns: int = 0


class CallRetainer:
    def __init__(self, dumps: DumpStore) -> None:
        self.dumps = dumps
        self.events = dumps.events
        self.budget_bytes = int(os.environ.get(BUDGET_VARIABLE) or DEFAULT_BUDGET_BYTES)
        self.time_budget = TimeBudget(TIME_SHARE, TIME_CAPACITY_NS)
        self.copy_budget = TimeBudget(TIME_SHARE, TIME_CAPACITY_NS // 10)
        self.schedules: dict[Function, Schedule] = {}
        # The sizes of the snapshots in memory, by id, and of the directories on disk.
        self.held_sizes: dict[int, int] = {}
        self.written_sizes: dict[Path, int] = {}
        self.written_bytes = 0
        self.has_seen_donation = False
        self.modules_by_key: weakref.WeakValueDictionary[Any, Module]
        self.modules_by_key = weakref.WeakValueDictionary()
        self.registry = import_jax_module("_src.tree_util").tracing_registry
        self.dispatch_registry = import_jax_module("_src.tree_util").dispatch_registry
        self.parse_arguments = import_jax_module("_src.lib").jax_jit.parse_arguments
        self.array_class = import_jax_module("_src.array").ArrayImpl
        self.reset_writer()

    def reset_writer(self) -> None:
        self.writes: queue.Queue[tuple[Call, Module, Any, Snapshot]] = queue.Queue()
        self.writer_lock = threading.Lock()

    def flatten_arguments(self, call: Call) -> list[Any]:
        """Returns the dynamic arguments in the order of the module's parameters."""
        if (invocation := call.invocation) is None:
            raise RetentionError("holding the arguments of every call would exceed the budget")
        target, args, kwargs = invocation
        info = getattr(target, "_jit_info", None)
        static = (info.static_argnums, info.static_argnames) if info else ((), ())
        values: list[Any] = self.parse_arguments(
            args, tuple(kwargs.values()), tuple(kwargs), *static, self.registry
        )[1]
        return values

    def get_module_key(self, call: Call) -> Any:
        target, args, kwargs = call.invocation or (None, (), {})
        if target is None or not hasattr(target, "_jit_info"):
            return id(target)
        types = [
            (np.shape(value), getattr(value, "dtype", type(value)), getattr(value, "sharding", 0))
            for value in self.flatten_arguments(call)
        ]
        return id(target._fun), str(describe_static_values(target._jit_info, args, kwargs)), *types

    def find_module(self, call: Call) -> Module | None:
        """The fast path names a module only on return, so a running call is matched by its types."""
        with contextlib.suppress(RetentionError):
            return call.module or self.modules_by_key.get(self.get_module_key(call))
        return call.module

    def get_schedule(self, function: Function) -> Schedule:
        return self.schedules.get(function) or self.schedules.setdefault(function, Schedule())

    def has_capacity(self, size: int, reason: str | None) -> bool:
        share = 1 if reason in ("stuck", "requested") else OPTIONAL_SHARE
        used_bytes = self.written_bytes + sum(self.held_sizes.values())
        return used_bytes + size <= self.budget_bytes * share

    def is_sample_due(self, function: Function) -> bool:
        schedule, module = self.get_schedule(function), function.last_module
        interval_ns = MIN_SAMPLE_INTERVAL_NS << schedule.sample_count
        return (
            module is not None
            and function.device_ns - schedule.last_device_ns >= interval_ns
            and self.time_budget.get_balance_ns() > 0
            and self.has_capacity(module.argument_bytes, "sample")
        )

    def prepare_call(self, call: Call) -> bool:
        """Takes a snapshot if one is due. Returns whether the next call needs this too."""
        function, module = call.function, call.function.last_module
        if module is not None and module.callbacks is not None and module.callbacks.log:
            module.callbacks.log.truncate("a later call of the function overlapped this one")
        if call.index in function.requested_indices:
            self.take_snapshot(call, module, "requested")
        elif self.is_sample_due(function):
            schedule = self.get_schedule(function)
            schedule.sample_count += 1
            schedule.last_device_ns = function.device_ns
            self.take_snapshot(call, module, "sample")
        elif module is not None and self.is_copy_affordable(module):
            start_ns = monotonic_ns()
            self.take_snapshot(call, None, None)
            copy_ns = module.argument_bytes * COPY_NS_PER_BYTE
            self.copy_budget.spend(monotonic_ns() - start_ns + copy_ns)
        return (
            call.index < max(function.requested_indices, default=-1)
            or (call.snapshot is not None and call.snapshot.log is not None)
            or (module is not None and self.is_copy_affordable(module))
        )

    def is_copy_affordable(self, module: Module) -> bool:
        """Whether to copy donated arguments in case the call gets stuck."""
        return (
            module.has_donation
            and module.last_duration_ns >= MIN_SLOWEST_NS
            and self.copy_budget.get_balance_ns() > module.argument_bytes * COPY_NS_PER_BYTE
        )

    def prepare_first_call(self, call: Call, module: Module, values: Sequence[Any]) -> None:
        module.argument_count, module.argument_bytes = len(values), count_bytes(values)
        self.has_seen_donation |= module.has_donation
        self.modules_by_key[self.get_module_key(call)] = module
        schedule = self.get_schedule(call.function)
        if call.index in call.function.requested_indices:
            if call.snapshot is not None:
                self.start_callback_log(call.snapshot, module)
        elif schedule.first_sample_count < MAX_FIRST_SAMPLES_PER_FUNCTION:
            schedule.first_sample_count += 1
            self.discard_snapshot(call)
            self.take_snapshot(call, module, "sample")

    def take_snapshot(self, call: Call, module: Module | None, reason: str | None) -> None:
        """Copies the arguments before the dispatch, since the script may donate or modify them."""
        try:
            values = self.flatten_arguments(call)
            size = count_bytes(values)
            self.check_capacity(size, reason)
            call.snapshot = self.create_snapshot(self.copy_values(values), size, reason, True)
            if module is not None:
                self.start_callback_log(call.snapshot, module)
        except Exception as error:  # noqa: BLE001 - JAX reports invalid arguments to the script
            self.report_failure(call, reason, error)

    def check_capacity(self, size: int, reason: str | None) -> None:
        if not self.has_capacity(size, reason):
            raise RetentionError(
                f"its arguments ({size} bytes) do not fit in the rest of the budget "
                f"of {self.budget_bytes} bytes"
            )

    def create_snapshot(
        self, values: Sequence[Any], size: int, reason: str | None, is_copy: bool
    ) -> Snapshot:
        snapshot = Snapshot(values, size, reason, is_copy)
        self.held_sizes[id(snapshot)] = size
        return snapshot

    def copy_values(self, values: Sequence[Any]) -> Any:
        # This registry also flattens a PRNG key array, to its data.
        leaves, tree = self.dispatch_registry.flatten(list(values))
        arrays = [leaf for leaf in leaves if isinstance(leaf, self.array_class)]
        if any(array.is_deleted() for array in arrays):
            raise RetentionError("its arguments were donated, and copies would exceed the budget")
        check_device_memory(arrays)
        copies = iter(copy_on_device(arrays) if arrays else ())
        return tree.unflatten(
            next(copies) if isinstance(leaf, self.array_class) else copy_host_value(leaf)
            for leaf in leaves
        )

    def start_callback_log(self, snapshot: Snapshot, module: Module) -> None:
        stop_callback_log(snapshot)
        if module.callbacks is not None and module.dump is not None and not module.callbacks.log:
            self.remove_directory(snapshot)
            dump = self.link_dump(snapshot, module.dump)
            log = snapshot.log = module.callbacks.log = CallbackLog(dump, len(module.devices))
            log.budget_bytes = min(log.budget_bytes, max(self.budget_bytes - self.written_bytes, 0))
            snapshot.logged_module = module
            module.function.needs_preparation = True

    def link_dump(self, snapshot: Snapshot, dump: Dump) -> Dump:
        if snapshot.directory is None:
            snapshot.directory = self.dumps.create_directory("call")
            for path in dump.program.parent.glob(dump.get_path("*").name):
                os.link(path, snapshot.directory / path.name)
        return Dump(snapshot.directory / dump.program.name)

    def hold_arguments(self, call: Call, module: Module) -> None:
        """References the arguments until the call ends, in case it is slow or gets stuck."""
        if call.snapshot is not None or module.has_donation:
            return
        duration_ns = max(module.last_duration_ns, monotonic_ns() - call.start_ns)
        max_count = MAX_ALWAYS_HELD_ARRAYS + duration_ns // MIN_DURATION_NS_PER_HELD_ARRAY
        if module.argument_count <= max_count and self.has_capacity(module.argument_bytes, None):
            values = self.flatten_arguments(call)
            call.snapshot = self.create_snapshot(values, module.argument_bytes, None, False)

    def finish_call(self, call: Call, duration_ns: int) -> None:
        snapshot, module = call.snapshot, call.module
        if snapshot is None:
            return
        if snapshot.log is not None:
            stop_callback_log(snapshot)
        if module is not None and snapshot.reason is None and self.is_slowest(module, duration_ns):
            snapshot.reason = "slowest"
            snapshot.values = [copy_host_value(value) for value in snapshot.values]
        if module is None or snapshot.reason is None:
            self.discard_snapshot(call)
        else:
            call.snapshot = None
            self.start_write(call, module, snapshot)

    def is_slowest(self, module: Module, duration_ns: int) -> bool:
        """A module with callbacks is excluded, since their results were not recorded."""
        return (
            duration_ns >= MIN_SLOWEST_NS
            and duration_ns >= module.max_duration_ns * SLOWEST_FACTOR
            and module.call_count >= MIN_CALLS_BEFORE_SLOWEST
            and module.callbacks is None
        )

    def retain_stuck_call(self, call: Call, module: Module) -> None:
        """`call` keeps its own snapshot, in case it ends after all."""
        try:
            held = call.snapshot
            if module.has_donation and not (held and held.is_copy):
                raise RetentionError(
                    "its arguments were donated, and copies would exceed the budget"
                )
            values = held.values if held else self.flatten_arguments(call)
            self.check_capacity(0 if held else module.argument_bytes, "stuck")
            is_copy = bool(held and held.is_copy)
            snapshot = self.create_snapshot(values, module.argument_bytes, "stuck", is_copy)
            if held and held.log and held.logged_module is module and module.dump:
                with held.log.lock, contextlib.suppress(FileNotFoundError):
                    directory = self.link_dump(snapshot, module.dump).program.parent
                    shutil.copy(held.log.path, directory)
            self.start_write(call, module, snapshot)
        except RetentionError as error:
            self.report_failure(call, "stuck", error)

    def discard_snapshot(self, call: Call) -> None:
        snapshot, call.snapshot = call.snapshot, None
        if snapshot is not None:
            self.held_sizes.pop(id(snapshot), None)
            if snapshot.directory is not None:
                stop_callback_log(snapshot)
                self.remove_directory(snapshot)

    def remove_directory(self, snapshot: Snapshot) -> None:
        if snapshot.directory is not None:
            shutil.rmtree(snapshot.directory, ignore_errors=True)
            snapshot.directory = None

    def report_failure(self, call: Call, reason: str | None, error: Exception) -> None:
        if reason in ("stuck", "requested"):
            message = str(error) if isinstance(error, RetentionError) else repr(error)
            self.events.add_event(
                "not-retained", function=call.function.id, index=call.index, reason=message
            )

    def start_write(self, call: Call, module: Module, snapshot: Snapshot) -> None:
        # The lock is never released: it marks the writer as started.
        if self.writer_lock.acquire(blocking=False):
            start_thread("writer", self.run_writer)
        self.writes.put((call, module, module.get_executor(), snapshot))

    def run_writer(self) -> None:
        while True:
            self.write_or_report(*self.writes.get())
            self.writes.task_done()

    def write_or_report(
        self, call: Call, module: Module, executor: Any, snapshot: Snapshot
    ) -> None:
        start_ns = thread_time_ns()
        try:
            if self.events.is_open:
                self.write_snapshot(call, module, executor, snapshot)
        except Exception as error:  # noqa: BLE001 - an error in the hook must not fail the script
            self.remove_directory(snapshot)
            self.report_failure(call, snapshot.reason, error)
        self.held_sizes.pop(id(snapshot), None)
        self.time_budget.spend(thread_time_ns() - start_ns + snapshot.size * COPY_NS_PER_BYTE)

    def write_snapshot(self, call: Call, module: Module, executor: Any, snapshot: Snapshot) -> None:
        if module.dump is None:
            raise RetentionError("its module has no dump")
        if executor is None:
            raise RetentionError("its executable was deleted")
        if executor.mut is not None or len(snapshot.values) != module.argument_count:
            raise RetentionError("its module has mutable or implicit arguments")
        if module.callbacks is not None and snapshot.reason != "stuck":
            is_complete = snapshot.log is not None and not snapshot.log.is_truncated
            if snapshot.logged_module is not module or not is_complete:
                raise RetentionError("the results of its callbacks could not be recorded")
        elif snapshot.logged_module not in (None, module):
            self.remove_directory(snapshot)
        assignment = DeviceAssignment(executor)
        if assignment.is_multiprocess:
            raise RetentionError("it runs on the devices of several processes")
        values = [value for i, value in enumerate(snapshot.values) if i in executor.kept_var_idx]
        if self.has_seen_donation and not snapshot.is_copy:
            # Reading one of the script's arrays would prevent its concurrent donation.
            values = self.copy_values(values)
        dump = self.link_dump(snapshot, module.dump)
        with import_jax_module("_src.config").transfer_guard("allow"):
            arrays = executor.in_handler(values)
            write_npz(dump.get_path("inputs.npz"), assignment.list_arguments(values, arrays))
        size = snapshot.size + (snapshot.log.used_bytes if snapshot.log else 0)
        self.written_sizes[dump.program.parent] = max(size, MIN_CALL_BYTES)
        self.update_written_bytes()
        self.events.add_event(
            "retained",
            module=module.id,
            function=call.function.id,
            index=call.index,
            reason=snapshot.reason,
            directory=str(snapshot.directory),
        )

    def update_written_bytes(self) -> None:
        """A directory that the watcher has deleted returns its bytes to the budget."""
        for directory in list(self.written_sizes):
            if not directory.exists():
                self.written_sizes.pop(directory, None)
        self.written_bytes = sum(self.written_sizes.values())


def stop_callback_log(snapshot: Snapshot) -> None:
    module = snapshot.logged_module
    if snapshot.log is not None and module is not None and module.callbacks is not None:
        if module.callbacks.log is snapshot.log:
            module.callbacks.log = None
        snapshot.log.close()


def check_device_memory(arrays: Sequence[Any]) -> None:
    """Raises RetentionError unless each device that reports a limit has ample room for copies."""
    size = count_bytes(arrays)
    for device in {device for array in arrays for device in array.sharding.addressable_devices}:
        statistics = device.memory_stats() or {}
        if limit := statistics.get("bytes_limit"):
            free_bytes = limit - statistics.get("peak_bytes_in_use", 0)
            if size > free_bytes * MAX_FREE_MEMORY_SHARE:
                raise RetentionError(f"{device} has too little free memory to copy {size} bytes")


def count_bytes(values: Sequence[Any]) -> int:
    return sum(getattr(value, "nbytes", 8) for value in values)


def copy_host_value(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
