"""Intercepts the first call of each JAX executable. Later calls take JAX's C++ fast path.

This depends on JAX's private API, so an incompatible step is skipped with a warning.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from thunkscope_callbacks import CallbackRecorder
from thunkscope_files import (
    Dump,
    DumpFinder,
    copy_sources,
    list_programs,
    write_npz,
    write_private_file,
)
from thunkscope_patching import import_jax_module, patch_attribute, warn_on_error
from thunkscope_result_paths import ResultPathRecorder
from thunkscope_shards import CallIdGenerator, DeviceAssignment

# Before this version a dump may name one frame for each instruction, not the whole stack.
MIN_VERSION_WITH_STACKS = (0, 10)


def install_hook(staging_directory: str, get_dump_directory: Callable[[], str]) -> None:
    with warn_on_error("disable JAX's compilation cache"):
        cache = import_jax_module("_src.compilation_cache")
        patch_attribute(cache, "_is_cache_enabled", lambda _: lambda: False)
    with warn_on_error("exclude libraries from source locations"):
        if import_jax_module("version").__version_info__ < MIN_VERSION_WITH_STACKS:
            exclude_libraries()
    interceptor = CallInterceptor(
        Path(staging_directory, "sources"), lambda: Path(get_dump_directory())
    )
    atexit.register(interceptor.copy_remaining_sources)
    executor_class = import_jax_module("_src.interpreters.pxla").ExecuteReplicated
    patch_attribute(executor_class, "__call__", interceptor.wrap_call)
    with warn_on_error("record callback results"):
        interceptor.callbacks.patch_jax()
    with warn_on_error("read the result paths"):
        interceptor.result_paths.patch_jax()
    if os.environ.get("THUNKSCOPE_CAPTURE_PROFILE"):
        with warn_on_error("enable profiling"):
            pjit = import_jax_module("_src.pjit")
            patch_attribute(pjit, "_need_to_rebuild_with_fdo", interceptor.delay_fast_path)
            interceptor.is_profiling_enabled = True


def exclude_libraries() -> None:
    for entry in sys.path:
        if os.path.basename(entry) in ("site-packages", "dist-packages"):
            for library in os.environ["THUNKSCOPE_CAPTURE_LIBRARIES"].split():
                path = os.path.join(entry, library, "")
                import_jax_module("_src.source_info_util").register_exclusion(path)


class CallInterceptor:
    def __init__(self, sources_directory: Path, get_dump_directory: Callable[[], Path]) -> None:
        self.sources_directory = sources_directory
        self.get_dump_directory = get_dump_directory
        self.is_profiling_enabled = False
        self.dump_finder = DumpFinder()
        self.dumps: weakref.WeakKeyDictionary[Any, Dump | None] = weakref.WeakKeyDictionary()
        # By program, since JAX may create several executors for one executable.
        self.call_counts: collections.Counter[Path] = collections.Counter()
        self.callbacks = CallbackRecorder()
        self.result_paths = ResultPathRecorder()
        self.call_ids = CallIdGenerator()
        self.lock = threading.Lock()
        self.profiler_lock = threading.Lock()
        self.thread_state = threading.local()

    def wrap_call(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call_executor(executor: Any, *args: Any) -> Any:
            dump, call_count = None, 0
            with warn_on_error("find a module's dump"):
                dump, call_count = self.count_call(executor)
                if dump is not None and call_count > 1:
                    self.callbacks.stop_on_overlap(dump)
            self.thread_state.is_first_call = call_count == 1
            if dump is not None and call_count == 1:
                return self.capture_call(dump, executor, lambda: original(executor, *args))
            if dump and call_count == 2 and self.is_profiling_enabled and not dump.uses_queues:
                return self.profile_call(dump, args, lambda: original(executor, *args))
            return original(executor, *args)

        return call_executor

    def delay_fast_path(self, original: Callable[[Any], bool]) -> Callable[[Any], bool]:
        """Disables JAX's fast path for one more call, so that the second is intercepted too."""
        return lambda profiler: (
            original(profiler) or getattr(self.thread_state, "is_first_call", False)
        )

    def count_call(self, executor: Any) -> tuple[Dump | None, int]:
        with self.lock:
            if executor not in self.dumps:
                # A lookup that raises is not retried on every call.
                self.dumps[executor] = None
                self.dumps[executor] = self.dump_finder.find_dump(
                    self.get_dump_directory(), executor.xla_executable
                )
            dump = self.dumps[executor]
            if dump is None:
                return None, 0
            self.call_counts[dump.program] += 1
            return dump, self.call_counts[dump.program]

    def capture_call(self, dump: Dump, executor: Any, call: Callable[[], Any]) -> Any:
        """Saves the call's arguments, callback results and results, and waits for it to end."""
        with warn_on_error("copy the source files"):
            copy_sources(dump.program, self.sources_directory)
        assignment = None
        with warn_on_error("read the device assignment"):
            assignment = DeviceAssignment(executor)
        if assignment is None:
            return call()
        if assignment.is_multiprocess:
            with warn_on_error("identify a multi-process call"):
                call_id = self.call_ids.generate_id(executor.name, assignment)
                write_private_file(dump.get_path("call-id.txt"), call_id.encode())
        references: list[Any] = []
        with contextlib.ExitStack() as cleanup:
            with warn_on_error("save the arguments"):
                in_handler = executor.in_handler

                # JAX has already dropped unused arguments from `values`.
                def shard_and_save(values: Any) -> Any:
                    if executor.mut is not None:
                        references.extend(values)
                    executor.in_handler = in_handler
                    arrays = in_handler(values)
                    with warn_on_error("save the arguments"):
                        path = dump.get_path("inputs.npz")
                        write_npz(path, assignment.list_arguments(values, arrays))
                    return arrays

                executor.in_handler = shard_and_save
                cleanup.callback(setattr, executor, "in_handler", in_handler)
            with warn_on_error("record callback results"):
                executable, device_count = executor.xla_executable, len(assignment.devices)
                cleanup.enter_context(self.callbacks.record_call(dump, executable, device_count))
            results = call()
            # Waiting for a program that the script has yet to feed would deadlock.
            if not dump.uses_queues:
                with warn_on_error("save the results"):
                    wait_for_effects(executor)
                    values = merge_results(executor, references, results)
                    shardings = executor.out_handler.out_shardings
                    path = dump.get_path("results.npz")
                    write_npz(path, assignment.list_results(values, shardings))
                    paths = self.result_paths.format_paths(executor, values)
                    write_private_file(dump.get_path("results.paths"), paths.encode())
        return results

    def profile_call(self, dump: Dump, args: Any, call: Callable[[], Any]) -> Any:
        with contextlib.ExitStack() as cleanup:
            session = None
            with warn_on_error("start XLA's profiler"):
                profiler = import_jax_module("_src.profiler")
                # XLA allows one session at a time, and the script's own has priority.
                state = vars(profiler._profile_state)
                is_idle = (state.get("session") or state.get("profile_session")) is None
                if is_idle and self.profiler_lock.acquire(blocking=False):
                    cleanup.callback(self.profiler_lock.release)
                    import_jax_module("_src.api").block_until_ready(args)
                    native = getattr(profiler, "_profiler", None) or profiler.xla_client.profiler
                    options = native.ProfileOptions()
                    options.python_tracer_level = 0
                    session = native.ProfilerSession(options)
            results = call()
            if session is not None:
                with warn_on_error("save XLA's profile"):
                    import_jax_module("_src.api").block_until_ready(results)
                    write_private_file(dump.get_path("xplane.pb"), session.stop())
            return results

    def copy_remaining_sources(self) -> None:
        """Copies the sources of the modules that were compiled but never called."""
        with warn_on_error("copy the source files"):
            for program in set(list_programs(self.get_dump_directory())) - self.call_counts.keys():
                copy_sources(program, self.sources_directory)


def wait_for_effects(executor: Any) -> None:
    """Waits for the callbacks of a call that may have no results to wait for.

    Unlike `jax.effects_barrier`, this leaves the tokens, and so any error, for the script.
    """
    if executor.has_host_callbacks:
        tokens = import_jax_module("_src.dispatch").runtime_tokens.output_runtime_tokens
        for device in executor.xla_executable.local_devices():
            tokens[device].block_until_ready()


def merge_results(executor: Any, args: list[Any], results: list[Any]) -> list[Any]:
    """Returns the results in XLA's order, including those that JAX stored in mutable `args`."""
    if executor.mut is None:
        return results
    returned = iter(results)
    return [
        next(returned) if index is None else getattr(args[index], "_refs", args[index])._buf
        for index in executor.mut.out_mut
    ]
