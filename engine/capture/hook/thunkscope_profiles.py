"""Opens short sessions of XLA's profiler, called windows, under a time budget."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from time import monotonic_ns, thread_time_ns
from typing import Any

from thunkscope_budget import TimeBudget
from thunkscope_calls import Call, Function, Module
from thunkscope_events import EventStream
from thunkscope_files import write_private_file
from thunkscope_patching import import_jax_module, patch_attribute

TIME_SHARE = 0.005
BUDGET_CAPACITY_NS = 10_000_000
# A function's first window may take the budget's balance this far below zero.
FIRST_WINDOW_CREDIT_NS = 100_000_000
# Recording a thunk takes about 1.5 µs, and adds about 114 bytes to the profile.
RECORDING_NS_PER_BYTE = 13
MIN_WINDOW_NS = 20_000_000
MAX_WINDOW_NS = 5_000_000_000
# A loop can run millions of thunks in one call. Its windows are scaled to about this size.
TARGET_PROFILE_BYTES = 2 << 20
# The device time of a function between two of its windows. It doubles up to the maximum.
MIN_INTERVAL_NS = 100_000_000
MAX_INTERVAL_NS = 5_000_000_000


@dataclasses.dataclass
class Window:
    session: Any
    function: Function
    start_ns: int
    max_duration_ns: int
    pending: dict[str, Any] | None
    # Whether the call that opened the window is still running.
    is_call_running: bool


@dataclasses.dataclass
class Schedule:
    window_count: int = 0
    last_device_ns: int = 0
    loop_window_ns: int = 2 * MIN_WINDOW_NS


class Profiler:
    def __init__(self, events: EventStream, get_dump_directory: Callable[[], Path]) -> None:
        self.events = events
        self.get_dump_directory = get_dump_directory
        self.budget = TimeBudget(TIME_SHARE, BUDGET_CAPACITY_NS)
        self.schedules: dict[Function, Schedule] = {}
        self.next_number = itertools.count()
        self.window: Window | None = None
        self.is_enabled = False
        self.script_sessions: weakref.WeakSet[Any] = weakref.WeakSet()
        self.lock = threading.RLock()

    def patch_jax(self) -> None:
        self.jax_profiler = import_jax_module("_src.profiler")
        native = self.jax_profiler._profiler
        self.session_class, self.options = native.ProfilerSession, native.ProfileOptions()
        self.options.python_tracer_level = 0
        self.options.enable_hlo_proto = False
        patch_attribute(native, "ProfilerSession", self.wrap_session_class)
        patch_attribute(native, "start_server", self.wrap_start_server)
        self.is_enabled = True

    def wrap_session_class(self, original: Any) -> type:
        """XLA allows one session at a time, so the script's session ends and excludes windows."""
        profiler = self

        class ProfilerSession(original):  # type: ignore[misc]
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                with profiler.lock:
                    profiler.close_window()
                    super().__init__(*args, **kwargs)
                    profiler.script_sessions.add(self)

        def wrap_stop(stop: Callable[..., Any]) -> Callable[..., Any]:
            def stop_session(session: Any, *args: Any, **kwargs: Any) -> Any:
                try:
                    return stop(session, *args, **kwargs)
                finally:
                    profiler.script_sessions.discard(session)

            return stop_session

        for name in dir(original):
            if name.startswith("stop"):
                patch_attribute(ProfilerSession, name, wrap_stop)
        return ProfilerSession

    def wrap_start_server(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """A server starts sessions outside Python, at any time."""

        @functools.wraps(original)
        def start_server(*args: Any, **kwargs: Any) -> Any:
            self.disable()
            self.events.warn_once("server", "no profiles: the script runs a profiler server")
            return original(*args, **kwargs)

        return start_server

    def reset_after_fork(self) -> None:
        """An inherited session is never stopped, since its threads do not exist in the child."""
        self.lock = threading.RLock()
        if self.window is not None:
            self.inherited_window, self.window, self.is_enabled = self.window, None, False

    def disable(self) -> None:
        with self.lock:
            self.is_enabled = False
            self.close_window()

    def get_schedule(self, function: Function) -> Schedule:
        return self.schedules.get(function) or self.schedules.setdefault(function, Schedule())

    def is_due(self, function: Function) -> bool:
        if self.window is not None or self.script_sessions or not self.is_enabled:
            return False
        schedule = self.get_schedule(function)
        if schedule.window_count == 0:
            return self.budget.get_balance_ns() > -FIRST_WINDOW_CREDIT_NS
        interval_ns = min(MIN_INTERVAL_NS << min(schedule.window_count - 1, 16), MAX_INTERVAL_NS)
        is_interval_over = function.device_ns - schedule.last_device_ns >= interval_ns
        return is_interval_over and self.budget.get_balance_ns() > 0

    def open_window(self, call: Call, module: Module, pending: dict[str, Any] | None) -> bool:
        """Never blocks the script's thread: it returns false if another window is being closed."""
        if not self.lock.acquire(blocking=False):
            return False
        try:
            if self.window is not None or self.script_sessions or not self.is_enabled:
                return False
            if pending is not None:
                max_duration_ns = MIN_WINDOW_NS
            elif module.dump is None or module.dump.has_loops:
                max_duration_ns = self.get_schedule(call.function).loop_window_ns
            else:
                max_duration_ns = MAX_WINDOW_NS
            start_ns = monotonic_ns()
            session = self.session_class(self.options)
            self.budget.spend(monotonic_ns() - start_ns)
            self.window = Window(session, call.function, start_ns, max_duration_ns, pending, True)
            call.is_profiled = True
            return True
        finally:
            self.lock.release()

    def finish_call(self, call: Call) -> None:
        if (window := self.window) is not None and window.function is call.function:
            window.is_call_running = False

    def close_expired_window(self) -> None:
        if (window := self.window) is not None:
            duration_ns = window.max_duration_ns if window.is_call_running else MIN_WINDOW_NS
            if monotonic_ns() - window.start_ns >= duration_ns:
                self.close_window()

    def close_window(self) -> None:
        with self.lock, self.events.report_errors("save XLA's profile"):
            window, self.window = self.window, None
            if window is None:
                return
            end_ns, start_cpu_ns = monotonic_ns(), thread_time_ns()
            profile = window.session.stop()
            schedule = self.get_schedule(window.function)
            if window.pending is None:
                schedule.window_count += 1
                schedule.last_device_ns = window.function.device_ns
                scale = min(TARGET_PROFILE_BYTES / max(len(profile), 1), 8)
                duration_ns = int(max(end_ns - window.start_ns, window.max_duration_ns) * scale)
                schedule.loop_window_ns = max(MIN_WINDOW_NS, min(duration_ns, MAX_WINDOW_NS))
            if self.events.is_open:
                directory = self.get_dump_directory()
                directory.mkdir(0o700, exist_ok=True)
                path = directory / f"window-{next(self.next_number)}.xplane.pb"
                write_private_file(path, profile)
                self.events.add_event(
                    "profile",
                    path=str(path),
                    start_ns=window.start_ns,
                    end_ns=end_ns,
                    pending=window.pending,
                )
            stop_ns = thread_time_ns() - start_cpu_ns
            self.budget.spend(stop_ns + len(profile) * RECORDING_NS_PER_BYTE)
