"""Records the host's activity between calls: reads, transfers, callbacks and Python stacks."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from time import monotonic_ns, thread_time_ns
from typing import Any

from thunkscope_budget import TimeBudget
from thunkscope_calls import CallTracker, hook_thread_ids
from thunkscope_patching import import_jax_module, patch_attribute, remove_hook_frames

Wrapper = Callable[..., Any]
SOURCE_ATTRIBUTE = "thunkscope_source"
MEMORY_INTERVAL_NS = 200_000_000
MEMORY_TIME_SHARE = 0.001


class HostRecorder:
    def __init__(self, tracker: CallTracker) -> None:
        self.tracker = tracker
        self.events = tracker.events
        self.sources = tracker.sources
        # The threads that are in a read or a transfer. Nested ones are part of the outermost.
        self.busy_thread_ids: set[int] = set()
        self.last_end_ns = self.last_sample_ns = self.last_memory_ns = 0
        self.memory_budget = TimeBudget(MEMORY_TIME_SHARE, 0)

    def patch_reads(self) -> None:
        array_class = import_jax_module("_src.array").ArrayImpl
        client = import_jax_module("_src.lib").xla_client
        patch_attribute(array_class, "block_until_ready", self.wrap_operation(classify_wait))
        patch_attribute(client, "batched_block_until_ready", self.wrap_operation(classify_waits))
        wrap_read = self.wrap_operation(classify_read)
        patch_attribute(array_class, "_value", lambda value: property(wrap_read(value.fget)))
        # NumPy reads a CPU array through the buffer protocol, which Python 3.12 lets us wrap.
        if hasattr(array_class, "__buffer__"):
            patch_attribute(array_class, "__buffer__", self.wrap_operation(classify_wait))

    def patch_transfers(self) -> None:
        wrap_transfer = self.wrap_operation(lambda _: "transfer")
        patch_attribute(
            import_jax_module("_src.dispatch"), "_batched_device_put_impl", wrap_transfer
        )

    def patch_callbacks(self) -> None:
        callback = import_jax_module("_src.callback")
        patch_attribute(callback, "emit_python_callback", self.wrap_emit_callback)

    def wrap_operation(self, classify: Callable[[Any], str | None]) -> Callable[[Wrapper], Wrapper]:
        """`classify` maps the first argument to a kind of interval, or to None to record none."""

        def wrap(original: Wrapper) -> Wrapper:
            @functools.wraps(original, assigned=("__name__", "__doc__"), updated=())
            def run_operation(*args: Any, **kwargs: Any) -> Any:
                thread_id = threading.get_ident()
                is_ignored = thread_id in hook_thread_ids or thread_id in self.busy_thread_ids
                kind = None
                if args and not is_ignored and self.tracker.state.call is None:
                    kind = classify(args[0])
                if kind is not None:
                    self.busy_thread_ids.add(thread_id)
                    start_ns = monotonic_ns()
                try:
                    return original(*args, **kwargs)
                except BaseException as error:
                    remove_hook_frames(error)
                    raise
                finally:
                    if kind is not None:
                        end_ns = self.last_end_ns = monotonic_ns()
                        self.busy_thread_ids.discard(thread_id)
                        source = self.sources.find_in_stack(sys._getframe().f_back)
                        self.events.add_interval(kind, source, start_ns, end_ns)

            return run_operation

        return wrap

    def wrap_emit_callback(self, original: Wrapper) -> Wrapper:
        """Stores the line that creates a host callback in an attribute of the callback."""

        def emit_callback(context: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(context, *args, **kwargs)
            with self.events.report_errors("find the line of a callback"):
                traceback = import_jax_module("_src.source_info_util").current().traceback
                frames = traceback.frames if traceback else ()
                source = self.sources.find_in_locations((f.file_name, f.line_num) for f in frames)
                setattr(context.module_context.host_callbacks[-1], SOURCE_ATTRIBUTE, source)
            return result

        return emit_callback

    def wrap_callback(self, callback: Any) -> Any:
        if not callable(callback):
            return callback
        source = getattr(callback, SOURCE_ATTRIBUTE, None)

        def run_callback(*operands: Any) -> Any:
            # The transfers of the operands and results are part of the callback.
            thread_id = threading.get_ident()
            self.busy_thread_ids.add(thread_id)
            start_ns = monotonic_ns()
            try:
                return callback(*operands)
            except BaseException as error:
                remove_hook_frames(error)
                raise
            finally:
                self.events.add_interval("callback", source, start_ns, monotonic_ns())
                self.busy_thread_ids.discard(thread_id)

        return run_callback

    def sample_stack(self, is_compiling: bool, compilation_end_ns: int) -> None:
        """Attributes the idle time since the last sample to the main thread's current line."""
        now_ns, previous_ns = monotonic_ns(), self.last_sample_ns
        self.last_sample_ns = now_ns
        main_thread_id = threading.main_thread().ident or 0
        is_busy = is_compiling or main_thread_id in self.busy_thread_ids
        if is_busy or self.tracker.unfinished_calls or not previous_ns:
            return
        start_ns = max(previous_ns, self.tracker.last_end_ns, self.last_end_ns, compilation_end_ns)
        source = self.sources.find_in_stack(sys._current_frames().get(main_thread_id))
        if source is not None and start_ns < now_ns:
            self.events.add_interval("python", source, start_ns, now_ns)

    def sample_memory(self) -> None:
        """A CPU device has no allocator statistics, so its live arrays are counted."""
        now_ns, start_cpu_ns = monotonic_ns(), thread_time_ns()
        is_due = now_ns - self.last_memory_ns >= MEMORY_INTERVAL_NS
        bridge = import_jax_module("_src.xla_bridge") if is_due else None
        # Only the script may initialize the backend.
        backend = bridge._default_backend if bridge else None
        if backend is None or self.memory_budget.get_balance_ns() < 0:
            return
        self.last_memory_ns = now_ns
        statistics = [device.memory_stats() for device in backend.local_devices()]
        if all(statistics):
            size = sum(entry["bytes_in_use"] for entry in statistics)
        else:
            size = sum(array.nbytes for array in backend.live_arrays())
        self.events.add_event("memory", time_ns=now_ns, bytes=size)
        self.memory_budget.spend(thread_time_ns() - start_cpu_ns)


def is_running(array: Any) -> bool:
    """JAX reports a deleted or invalid array to the script, in the wrapped operation."""
    try:
        return not array.is_ready()
    except Exception:  # noqa: BLE001
        return False


def classify_wait(array: Any) -> str | None:
    return "blocking-read" if is_running(array) else None


def classify_waits(arrays: Any) -> str | None:
    return "blocking-read" if any(map(is_running, arrays)) else None


def classify_read(array: Any) -> str | None:
    return classify_wait(array) or ("transfer" if array._npy_value is None else None)
