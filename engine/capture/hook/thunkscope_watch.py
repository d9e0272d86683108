"""Watch mode: assembles the recorders, and runs the thread that schedules their work.

docs/hook.md describes the behavior. This depends on JAX's private API, so an incompatible step is
skipped with a warning.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic_ns
from typing import Any

from thunkscope_callbacks import wrap_emit_callback
from thunkscope_calls import Call, CallTracker, Module, hook_thread_ids, start_thread
from thunkscope_compilations import CompilationRecorder
from thunkscope_dumps import DumpStore
from thunkscope_events import EventStream
from thunkscope_functions import FunctionRegistry
from thunkscope_host import HostRecorder
from thunkscope_patching import HOOK_DIRECTORY, import_jax_module, patch_attribute
from thunkscope_profiles import Profiler
from thunkscope_retention import CallRetainer, RetentionError
from thunkscope_sources import SourceTable

TICK_S = 0.01
# After this many ticks in a row with a busy device, there are no stacks to sample, so ticks slow.
MAX_BUSY_TICK_COUNT = 8
BUSY_TICK_S = 0.04
FLUSH_INTERVAL_NS = 35_000_000
PENDING_THRESHOLD_NS = 1_000_000_000
PENDING_INTERVAL_NS = 500_000_000
# A pending call is stuck once it has run this many times as long as its module's longest.
STUCK_FACTOR = 4
# A first call that runs this long is profiled, since the function may have no second call.
LONG_CALL_NS = 50_000_000
EXIT_POLL_S = 0.002


def install_watch(socket_path: str, get_dump_directory: Callable[[], str]) -> None:
    session = WatchSession(EventStream(socket_path), lambda: Path(get_dump_directory()))
    session.connect()
    if session.events.is_open:
        session.patch_jax()


class WatchSession:
    def __init__(self, events: EventStream, get_dump_directory: Callable[[], Path]) -> None:
        self.events = events
        self.get_dump_directory = get_dump_directory
        self.tracker = CallTracker(events, SourceTable(events))
        self.tracker.observer = self
        self.registry = FunctionRegistry(self.tracker)
        self.host = HostRecorder(self.tracker)
        self.profiler = Profiler(events, get_dump_directory)
        dumps = DumpStore(events, get_dump_directory)
        self.retainer = CallRetainer(dumps)
        self.hold_arguments = self.retainer.hold_arguments
        self.compilations = CompilationRecorder(
            self.registry, dumps, self.host.wrap_callback, self.start_monitor
        )
        self.is_forked = self.is_exiting = False
        self.monitor_started = threading.Lock()
        self.tick_lock = threading.RLock()
        self.last_flush_ns = self.last_pending_ns = 0
        self.stuck_call: Call | None = None
        self.next_stuck_profile_ns = 0

    def connect(self) -> None:
        self.events.connect(
            pid=os.getpid(),
            start_ns=monotonic_ns(),
            jax_version=import_jax_module("version").__version__,
            dump_directory=str(self.get_dump_directory()),
        )

    def patch_jax(self) -> None:
        atexit.register(self.finish)
        os.register_at_fork(after_in_child=self.reset_after_fork)
        patch_attribute(os, "_exit", self.wrap_immediate_exit)
        with self.events.report_errors("hide its frames"):
            for name in "source_info_util", "traceback_util":
                import_jax_module(f"_src.{name}").register_exclusion(HOOK_DIRECTORY)
        with self.events.report_errors("intercept calls in this JAX version"):
            # Functions are wrapped last, and only if everything that they need is in place.
            self.tracker.patch_jax()
            self.compilations.patch_jax()
            self.registry.patch_jax()
        for step, patch in (
            ("enable profiling", self.profiler.patch_jax),
            ("record blocking reads", self.host.patch_reads),
            ("record transfers", self.host.patch_transfers),
            ("record callbacks", self.patch_callbacks),
        ):
            with self.events.report_errors(step):
                patch()
        self.events.flush()

    def patch_callbacks(self) -> None:
        callback = import_jax_module("_src.callback")
        patch_attribute(callback, "emit_python_callback", wrap_emit_callback)
        self.host.patch_callbacks()

    def prepare_call(self, call: Call) -> None:
        function = call.function
        function.needs_preparation = self.retainer.prepare_call(call)
        if function.last_module is not None and self.profiler.is_due(function):
            self.profiler.open_window(call, function.last_module, None)

    def prepare_first_call(self, call: Call, module: Module, values: Sequence[Any]) -> None:
        call.function.needs_preparation = True
        self.retainer.prepare_first_call(call, module, values)

    def finish_call(self, call: Call, duration_ns: int) -> None:
        if call.is_profiled:
            self.profiler.finish_call(call)
        self.retainer.finish_call(call, duration_ns)

    def start_monitor(self) -> None:
        """Runs at each trace. A process that only imports JAX gets no thread, and can fork."""
        # The lock is never released: it marks the monitor as started.
        if self.monitor_started.acquire(blocking=False):
            with self.events.report_errors("start its thread"):
                if self.is_forked:
                    self.connect()
                start_thread("monitor", self.run_monitor)

    def run_monitor(self) -> None:
        busy_tick_count = 0
        while self.events.is_open and not self.is_exiting:
            with self.tick_lock:
                if not self.is_exiting:
                    self.run_tick()
            busy_tick_count = busy_tick_count + 1 if self.tracker.unfinished_calls else 0
            is_slow = busy_tick_count > MAX_BUSY_TICK_COUNT and self.profiler.window is None
            time.sleep(BUSY_TICK_S if is_slow else TICK_S)
        if not self.events.is_open:
            self.profiler.disable()

    def run_tick(self) -> None:
        now_ns, compilations = monotonic_ns(), self.compilations
        with self.events.report_errors("monitor the script"):
            self.profiler.close_expired_window()
            self.host.sample_stack(bool(compilations.active_phases), compilations.last_end_ns)
        if now_ns - self.last_flush_ns >= FLUSH_INTERVAL_NS:
            self.last_flush_ns = now_ns
            with self.events.report_errors("schedule profiles and samples"):
                self.schedule_preparations()
            with self.events.report_errors("inspect a running call"):
                self.inspect_oldest_call(now_ns)
            with self.events.report_errors("measure device memory"):
                self.host.sample_memory()
            self.events.flush()

    def schedule_preparations(self) -> None:
        for function in self.tracker.take_active_functions():
            module = function.last_module
            if (
                self.profiler.is_due(function)
                or self.retainer.is_sample_due(function)
                or (module is not None and self.retainer.is_copy_affordable(module))
            ):
                function.needs_preparation = True

    def inspect_oldest_call(self, now_ns: int) -> None:
        call = next((call for call in list(self.tracker.unfinished_calls) if call.start_ns), None)
        if call is None:
            return
        duration_ns = now_ns - self.tracker.get_device_start_ns(call)
        module = call.module
        is_first_long_call = module and module.call_count == 0 and duration_ns >= LONG_CALL_NS
        if module and is_first_long_call and self.profiler.is_due(call.function):
            self.profiler.open_window(call, module, None)
        is_report_due = now_ns - self.last_pending_ns >= PENDING_INTERVAL_NS
        if duration_ns >= PENDING_THRESHOLD_NS and is_report_due:
            self.last_pending_ns = now_ns
            self.tracker.finish_overtaking_calls(call)
            module = self.report_pending_call(call)
            if module is not None and duration_ns >= module.max_duration_ns * STUCK_FACTOR:
                self.inspect_stuck_call(call, module, duration_ns)

    def report_pending_call(self, call: Call) -> Module | None:
        module = self.retainer.find_module(call)
        # A call that has just ended must not be reported after its row.
        if call in self.tracker.unfinished_calls:
            self.events.add_event(
                "pending",
                function=call.function.id,
                module=module.id if module else None,
                index=call.index,
                source=call.source,
                start_ns=self.tracker.get_device_start_ns(call),
                now_ns=monotonic_ns(),
            )
        return module

    def inspect_stuck_call(self, call: Call, module: Module, duration_ns: int) -> None:
        if call is not self.stuck_call:
            self.stuck_call, self.next_stuck_profile_ns = call, 0
            if not call.is_probe_lost:
                self.retainer.retain_stuck_call(call, module)
            else:
                message = "its results were donated, so the stuck call may be a later one"
                self.retainer.report_failure(call, "stuck", RetentionError(message))
        if duration_ns >= self.next_stuck_profile_ns:
            self.profiler.close_window()
            pending = {"function": call.function.id, "module": module.id, "index": call.index}
            if self.profiler.open_window(call, module, pending):
                self.next_stuck_profile_ns = duration_ns * 4

    def finish(self) -> None:
        """Waits for the unfinished calls, as JAX's client does when it is destroyed.

        A thread that returns from XLA while the interpreter is finalizing aborts the process.
        """
        unfinished_calls = self.tracker.unfinished_calls
        dispatched_calls = {call for call in list(unfinished_calls) if call.dispatch_end_ns}
        with contextlib.suppress(KeyboardInterrupt):
            while not dispatched_calls.isdisjoint(list(unfinished_calls)):
                time.sleep(EXIT_POLL_S)
            # A waiter queues a call's row and snapshot just after it removes the call.
            while self.tracker.finishing_batches or self.retainer.writes.unfinished_tasks:
                time.sleep(EXIT_POLL_S)
        with self.tick_lock:
            self.is_exiting = True
            self.profiler.disable()
            self.send_last_events()
            self.events.close()

    def send_last_events(self) -> None:
        with self.events.report_errors("report the unfinished calls"):
            for call in list(self.tracker.unfinished_calls):
                if call.start_ns:
                    self.report_pending_call(call)
        self.events.flush()

    def wrap_immediate_exit(self, original: Callable[[int], None]) -> Callable[[int], None]:
        """`multiprocessing` ends a forked child with `os._exit`, which skips `atexit`."""

        def exit_immediately(status: int) -> None:
            try:
                if self.events.is_open:
                    self.tracker.finish_overtaking_calls(None)
                    self.send_last_events()
            finally:
                original(status)

        return exit_immediately

    def reset_after_fork(self) -> None:
        """The child has none of the threads. It connects if it traces or calls a function."""
        self.events.close()
        self.is_forked = True
        self.monitor_started, self.tick_lock = threading.Lock(), threading.RLock()
        hook_thread_ids.clear()
        self.tracker.reset_after_fork()
        self.retainer.reset_writer()
        self.profiler.reset_after_fork()
