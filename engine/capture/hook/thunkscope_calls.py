"""Times each call from its dispatch to its end on the device, with JAX's C++ fast path on."""

from __future__ import annotations

import operator
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from time import monotonic_ns
from types import CodeType
from typing import Any, Protocol

from thunkscope_callbacks import ModuleCallbacks
from thunkscope_events import EventStream
from thunkscope_files import Dump
from thunkscope_patching import (
    copy_on_device,
    import_jax_module,
    patch_attribute,
    remove_hook_frames,
)
from thunkscope_sources import USER, SourceTable, classify_file

MAX_WAITER_COUNT = 32
# If the script donates every result, the hook waits for a copy of the smallest one instead. That
# takes about 15 µs, so it is limited to small results of long calls.
MAX_PROBE_COPY_BYTES = 256 << 10
MIN_PROBE_COPY_CALL_NS = 2_000_000
DELETED_PROBE_POLL_S = 0.002


class Function:
    """One of the user's functions, however often it is wrapped in `jit`."""

    def __init__(self, function_id: int, source: int | None, requested_indices: set[int]) -> None:
        self.id = function_id
        self.source = source
        self.requested_indices = requested_indices
        self.call_count = 0
        self.device_ns = 0
        self.last_module: Module | None = None
        # The caller's code object, its bytecode offset and its source id.
        self.last_call_site: tuple[CodeType | None, int, int | None] = (None, 0, None)
        # Whether the next call goes to `CallObserver.prepare_call`.
        self.needs_preparation = bool(requested_indices)


class Module:
    """One executable of a function."""

    def __init__(self, module_id: int, function: Function, dump: Dump | None) -> None:
        self.id = module_id
        self.function = function
        self.dump = dump
        self.callbacks: ModuleCallbacks | None = None
        self.get_executor: Callable[[], Any] = lambda: None
        self.devices: tuple[Any, ...] = ()
        self.argument_count = self.argument_bytes = 0
        self.has_donation = False
        self.call_count = self.last_duration_ns = self.max_duration_ns = 0
        # A probe is the result whose readiness marks the end of a call.
        self.probe_index: int | None = None
        self.is_probe_small = self.is_probe_donated = False

    def select_probe(self, results: Sequence[Any], arguments: Sequence[Any]) -> None:
        """Prefers a small result, since the probe is referenced until the call has ended.

        With donation, a result that has the type of an argument is probably donated next.
        """
        donated_types = set(map(get_array_type, arguments)) if self.has_donation else set()

        def rank_result(index: int) -> tuple[bool, bool, int]:
            size = results[index].nbytes
            return (
                size > MAX_PROBE_COPY_BYTES,
                get_array_type(results[index]) in donated_types,
                size,
            )

        indices = [index for index, result in enumerate(results) if hasattr(result, "is_ready")]
        if indices:
            self.probe_index = min(indices, key=rank_result)
            is_large, self.is_probe_donated, _ = rank_result(self.probe_index)
            self.is_probe_small = not is_large


def get_array_type(value: Any) -> Any:
    return getattr(value, "shape", None), getattr(value, "dtype", None)


class Call:
    """`start_ns` is 0 while the call is being prepared or compiled."""

    __slots__ = (
        "dispatch_end_ns",
        "function",
        "index",
        "invocation",
        "is_probe_lost",
        "is_profiled",
        "module",
        "outer",
        "probe",
        "snapshot",
        "source",
        "start_ns",
    )

    def __init__(
        self, function: Function, invocation: Any, source: int | None, outer: Call | None
    ) -> None:
        self.function = function
        self.index = function.call_count
        function.call_count += 1
        # The jitted or compiled object, its args and its kwargs, until the dispatch ends.
        self.invocation: tuple[Any, Any, Any] | None = invocation
        self.source = source
        self.outer = outer
        self.module: Module | None = None
        self.probe: Any = None
        self.is_probe_lost = False
        self.start_ns = self.dispatch_end_ns = 0
        # Set by the observer.
        self.snapshot: Any = None
        self.is_profiled = False


class CallObserver(Protocol):
    def start_monitor(self) -> None:
        """Connects a forked child. It does nothing the second time."""

    def prepare_call(self, call: Call) -> None:
        """Runs before the dispatch, if the function `needs_preparation`."""

    def prepare_first_call(self, call: Call, module: Module, values: Sequence[Any]) -> None:
        """Runs before a module's first execution, with the flattened arguments."""

    def hold_arguments(self, call: Call, module: Module) -> None:
        """Runs after the dispatch of a call that is unfinished or its module's slowest."""

    def finish_call(self, call: Call, duration_ns: int) -> None:
        """Runs for a call that has a snapshot or is profiled, also if it never executed."""


class ThreadState(threading.local):
    call: Call | None = None


class TagNode:
    """A pytree node with one child. Unflattening it returns `tag((child,))`."""

    def __init__(self, tag: Callable[[Any], Any]) -> None:
        self.tag = tag


def insert_tag(tree: Any, leaf_index: int | None, tag: Callable[[Any], Any], registry: Any) -> Any:
    """Returns the PyTreeDef `tree` with a `TagNode` above a leaf, or for None above the root."""
    node_data, children = tree.node_data(), tree.children()
    if leaf_index is None or node_data is None:
        return tree.from_node_data_and_children(registry, (TagNode, tag), [tree])
    for position, child in enumerate(children):
        if leaf_index < child.num_leaves:
            children[position] = insert_tag(child, leaf_index, tag, registry)
            return tree.from_node_data_and_children(registry, node_data, children)
        leaf_index -= child.num_leaves
    raise IndexError("leaf_index is out of range")


class CallTracker:
    observer: CallObserver

    def __init__(self, events: EventStream, sources: SourceTable) -> None:
        self.events = events
        self.sources = sources
        core = import_jax_module("_src.core")
        self.trace_context, self.eval_trace = core.trace_ctx, core.eval_trace
        self.is_top_level = core.trace_state_clean
        self.state = ThreadState()
        # By the id of XLA's executable, which does not support weak references.
        self.modules: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        # In dispatch order. The thread that removes a call reports it.
        self.unfinished_calls: dict[Call, bool] = {}
        self.waiter_queues: dict[Any, queue.SimpleQueue[Call]] = {}
        self.finishing_batches: set[int] = set()
        self.device_end_ns: dict[Any, int] = {}
        self.last_end_ns = 0
        self.active_functions: set[Function] = set()

    def patch_jax(self) -> None:
        tree_util = import_jax_module("_src.tree_util")
        tree_util.register_pytree_node(TagNode, lambda node: ((0,), node.tag), operator.call)
        self.registry = tree_util.dispatch_registry
        pxla = import_jax_module("_src.interpreters.pxla")
        patch_attribute(pxla, "MeshExecutableFastpathData", self.wrap_fast_path_data)
        patch_attribute(pxla.ExecuteReplicated, "__call__", self.wrap_executor)

    def wrap_fast_path_data(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """The fast path unflattens the results, so a tag in their tree reports each execution."""

        def create_fast_path_data(executable: Any, result_tree: Any, *fields: Any) -> Any:
            module = self.modules.get(id(executable))
            probe_index = module.probe_index if module else None
            function, state = module and module.function, self.state

            def tag(children: Any) -> Any:
                call = state.call
                if call is not None and call.function is function:
                    call.module = module
                    call.probe = None if probe_index is None else children[0]
                else:
                    self.count_eager_operation()
                return children[0]

            with self.events.report_errors("intercept the fast path"):
                result_tree = insert_tag(result_tree, probe_index, tag, self.registry)
            return original(executable, result_tree, *fields)

        return create_fast_path_data

    def wrap_executor(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call_executor(executor: Any, *values: Any) -> Any:
            module = self.modules.get(id(executor.xla_executable))
            call = self.state.call
            if module is not None and call is not None and call.function is module.function:
                if module.get_executor() is None:
                    call.start_ns = 0
                    with self.events.report_errors("inspect a module's first call"):
                        module.get_executor = weakref.ref(executor)
                        module.devices = tuple(executor.xla_executable.local_devices())
                        self.observer.prepare_first_call(call, module, values)
                    call.start_ns = monotonic_ns()
                call.module = module
            else:
                call = None
            try:
                results = original(executor, *values)
            except BaseException as error:
                remove_hook_frames(error)
                raise
            with self.events.report_errors("find the end of a call"):
                leaves = self.registry.flatten(results)[0] if module else ()
                if module is not None and module.probe_index is None:
                    module.select_probe(leaves, self.registry.flatten(values)[0])
                if call is None or module is None:
                    self.count_eager_operation()
                elif module.probe_index is not None:
                    call.probe = leaves[module.probe_index]
                elif executor.has_host_callbacks:
                    tokens = import_jax_module("_src.dispatch").runtime_tokens
                    call.probe = TokenProbe(tokens.output_runtime_tokens[module.devices[0]])
            return results

        return call_executor

    def count_eager_operation(self) -> None:
        """An operation that runs while a call is traced is part of that trace."""
        call = self.state.call
        if self.events.is_open and (call is None or call.start_ns):
            self.events.eager_sources.append(self.sources.find_in_stack(sys._getframe(1)))

    def begin_call(self, function: Function, invocation: Any) -> Call | None:
        """Returns None under a transformation such as `jit`, `grad` or `vmap`."""
        if not self.events.is_open:
            self.observer.start_monitor()
            if not self.events.is_open:
                return None
        if self.trace_context.trace is not self.eval_trace and not self.is_top_level():
            return None
        state = self.state
        try:
            frame = sys._getframe(2)
            code, offset, source = function.last_call_site
            if frame.f_code is not code or frame.f_lasti != offset:
                source = self.sources.find_in_stack(frame)
                if classify_file(frame.f_code.co_filename) == USER:
                    function.last_call_site = frame.f_code, frame.f_lasti, source
        except ValueError:
            # Native code calls the function, with no Python frame.
            source = None
        call = Call(function, invocation, source, state.call)
        if function.needs_preparation:
            with self.events.report_errors("prepare a call"):
                self.observer.prepare_call(call)
        state.call = call
        self.unfinished_calls[call] = True
        call.start_ns = monotonic_ns()
        return call

    def end_dispatch(self, call: Call) -> None:
        now_ns = monotonic_ns()
        self.state.call = call.outer
        module, probe = call.module, call.probe
        try:
            if module is None:
                self.cancel_call(call)
                return
            call.function.last_module = module
            if probe is None or probe.is_ready():
                if now_ns - call.start_ns > module.max_duration_ns:
                    self.observer.hold_arguments(call, module)
                call.dispatch_end_ns = now_ns
                self.finish_call(call, call.start_ns, now_ns)
                return
            is_long = module.call_count == 0 or module.last_duration_ns >= MIN_PROBE_COPY_CALL_NS
            if module.is_probe_donated and module.is_probe_small and is_long:
                [call.probe] = copy_on_device([probe])
            self.observer.hold_arguments(call, module)
            call.dispatch_end_ns = now_ns
            (self.waiter_queues.get(module.devices) or self.start_waiter(module.devices)).put(call)
        except Exception as error:  # noqa: BLE001 - an error in the hook must not fail the script
            self.events.warn_once("end", f"the hook could not find the end of a call ({error!r})")
            call.dispatch_end_ns = now_ns
            self.finish_call(call, call.start_ns, now_ns)
        finally:
            call.invocation = call.outer = None

    def cancel_call(self, call: Call) -> None:
        """Discards a call that executed no module, because it raised or `jit` is disabled."""
        self.unfinished_calls.pop(call, None)
        if call.function.call_count == call.index + 1:
            call.function.call_count = call.index
        self.observer.finish_call(call, 0)

    def finish_call(self, call: Call, start_ns: int, end_ns: int) -> None:
        module, function = call.module, call.function
        if module is None or not self.unfinished_calls.pop(call, False):
            return
        call.probe = None
        duration_ns = end_ns - start_ns
        self.last_end_ns = end_ns
        function.device_ns += duration_ns
        self.active_functions.add(function)
        row = (
            function.id,
            module.id,
            call.index,
            call.source,
            call.start_ns,
            call.dispatch_end_ns,
            start_ns,
            end_ns,
        )
        self.events.call_rows.append(row)
        if call.snapshot is not None or call.is_profiled:
            with self.events.report_errors("retain a call"):
                self.observer.finish_call(call, duration_ns)
        module.call_count += 1
        module.last_duration_ns = duration_ns
        if duration_ns > module.max_duration_ns:  # noqa: PLR1730 - faster than `max`
            module.max_duration_ns = duration_ns

    def get_device_start_ns(self, call: Call) -> int:
        """An asynchronous call starts when its dispatch and its devices' previous call end."""
        if not call.dispatch_end_ns or call.module is None:
            return max(call.start_ns, self.last_end_ns)
        return max(call.dispatch_end_ns, self.device_end_ns.get(call.module.devices, 0))

    def start_waiter(self, devices: Any) -> queue.SimpleQueue[Call]:
        if len(self.waiter_queues) >= MAX_WAITER_COUNT:
            return next(iter(self.waiter_queues.values()))
        calls = self.waiter_queues[devices] = queue.SimpleQueue()
        start_thread("waiter", lambda: self.wait_for_calls(calls))
        return calls

    def wait_for_calls(self, calls: queue.SimpleQueue[Call]) -> None:
        # The calls whose probes were deleted, followed by the first one whose probe was not.
        batch: list[Call] = []
        while True:
            try:
                batch.append(calls.get(timeout=DELETED_PROBE_POLL_S if batch else None))
            except queue.Empty:
                # The call that received the donated probe may still be in its dispatch.
                if any(not call.dispatch_end_ns for call in list(self.unfinished_calls)):
                    continue
            else:
                if not wait_for_probe(batch[-1]):
                    continue
            self.finishing_batches.add(id(batch))
            self.finish_batch(batch, monotonic_ns())
            self.finishing_batches.discard(id(batch))
            batch.clear()

    def finish_batch(self, batch: list[Call], batch_end_ns: int) -> None:
        """Divides the time until `batch_end_ns` evenly among the calls of `batch`."""
        for position, call in enumerate(batch):
            start_ns = min(self.get_device_start_ns(call), batch_end_ns)
            end_ns = start_ns + (batch_end_ns - start_ns) // (len(batch) - position)
            if call.module is not None and call in self.unfinished_calls:
                self.device_end_ns[call.module.devices] = end_ns
                self.finish_call(call, start_ns, end_ns)

    def finish_overtaking_calls(self, stuck_call: Call | None) -> None:
        """Reports the calls that have ended while their waiter is blocked on `stuck_call`."""
        for call in list(self.unfinished_calls):
            probe = call.probe
            is_queued = call is not stuck_call and call.dispatch_end_ns and probe is not None
            if is_queued and not probe.is_deleted() and probe.is_ready():
                # Its end was not observed, so its duration is that of its module's last call.
                duration_ns = call.module.last_duration_ns if call.module else 0
                end_ns = min(call.dispatch_end_ns + duration_ns, monotonic_ns())
                self.finish_call(call, call.dispatch_end_ns, end_ns)

    def take_active_functions(self) -> list[Function]:
        """Returns the functions that have finished a call since the last time."""
        functions, self.active_functions = self.active_functions, set()
        return list(functions)

    def reset_after_fork(self) -> None:
        self.unfinished_calls.clear()
        self.waiter_queues.clear()
        self.finishing_batches.clear()


class TokenProbe:
    """The probe of a call that has host callbacks and no results."""

    def __init__(self, token: Any) -> None:
        self.block_until_ready = token.block_until_ready

    def is_ready(self) -> bool:
        return False

    def is_deleted(self) -> bool:
        return False


def wait_for_probe(call: Call) -> bool:
    """Returns false if the probe was deleted, which leaves the end of `call` unknown."""
    probe = call.probe
    try:
        if probe is not None:
            probe.block_until_ready()
    except Exception:  # noqa: BLE001 - the script receives a failed call's error from its results
        if probe.is_deleted() and call.module is not None:
            call.is_probe_lost = call.module.is_probe_donated = True
            return False
    return True


def start_thread(name: str, run: Callable[[], None]) -> None:
    def run_marked() -> None:
        hook_thread_ids.add(threading.get_ident())
        run()

    threading.Thread(target=run_marked, name=f"thunkscope-{name}", daemon=True).start()


# Reads and transfers on these threads are not the script's.
hook_thread_ids: set[int] = set()
