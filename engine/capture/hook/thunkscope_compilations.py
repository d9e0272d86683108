"""Reports each trace, lowering and compilation, and links each executable to its function.

The link follows JAX's objects: jitted object, jaxpr, computation, executable. So it also holds for
ahead-of-time compilation, where the steps are separate calls.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
import itertools
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from time import monotonic_ns
from typing import Any

from thunkscope_callbacks import ModuleCallbacks
from thunkscope_calls import Function, Module
from thunkscope_dumps import DumpStore
from thunkscope_functions import FunctionRegistry
from thunkscope_patching import import_jax_module, patch_attribute, remove_hook_frames
from thunkscope_signatures import Signature, SignatureHistory, create_signature

Wrapper = Callable[..., Any]


@dataclasses.dataclass
class Origin:
    """The function and arguments that a jaxpr or computation was created for."""

    function: Function
    signature: Signature
    has_donation: bool
    reason: str | None = None


@dataclasses.dataclass
class Compilation:
    """The state of one `MeshComputation.compile`."""

    origin: Origin | None
    is_requested: bool = False
    is_cache_hit: bool = True
    dump_directory: Path | None = None
    callbacks: ModuleCallbacks | None = None


class ThreadState(threading.local):
    is_in_phase = False
    compilation: Compilation | None = None


class Phase:
    """A context manager that times a phase, and excludes it from the enclosing call's dispatch."""

    def __init__(self, recorder: CompilationRecorder, name: str) -> None:
        self.recorder = recorder
        self.name = name

    def __enter__(self) -> Phase:  # noqa: PYI034 - never subclassed
        recorder = self.recorder
        self.is_nested = recorder.state.is_in_phase
        self.call = recorder.tracker.state.call
        recorder.state.is_in_phase = True
        recorder.active_phases.add(self)
        self.call_start_ns = 0
        if self.call is not None:
            self.call_start_ns, self.call.start_ns = self.call.start_ns, 0
        self.start_ns = monotonic_ns()
        return self

    def __exit__(self, *exception: object) -> None:
        self.recorder.state.is_in_phase = self.is_nested
        self.recorder.active_phases.discard(self)
        if self.call is not None:
            self.call.start_ns = self.call_start_ns

    def report(self, origin: Origin | None, reason: str | None, is_cache_hit: bool = False) -> None:
        """A phase inside another one is part of it, and is not reported."""
        if self.is_nested:
            return
        tracker = self.recorder.tracker
        end_ns = self.recorder.last_end_ns = monotonic_ns()
        self.call_start_ns = self.call_start_ns and end_ns
        tracker.events.add_event(
            "compilation",
            function=origin.function.id if origin else None,
            phase=self.name,
            start_ns=self.start_ns,
            end_ns=end_ns,
            source=tracker.sources.find_in_stack(sys._getframe()),
            reason=reason,
            cache_hit=is_cache_hit,
        )


class CompilationRecorder:
    def __init__(
        self,
        registry: FunctionRegistry,
        dumps: DumpStore,
        wrap_callback: Callable[[Any], Any],
        start_monitor: Callable[[], None],
    ) -> None:
        self.registry = registry
        self.tracker = registry.tracker
        self.events = registry.tracker.events
        self.dumps = dumps
        self.wrap_callback = wrap_callback
        self.start_monitor = start_monitor
        self.state = ThreadState()
        self.active_phases: set[Phase] = set()
        self.last_end_ns = 0
        self.next_module_id = itertools.count()
        # By jaxpr and by computation.
        self.origins: weakref.WeakKeyDictionary[Any, Origin] = weakref.WeakKeyDictionary()
        self.reported_computations: weakref.WeakSet[Any] = weakref.WeakSet()
        # By MeshExecutable. These entries keep those of `tracker.modules` alive.
        self.modules: weakref.WeakKeyDictionary[Any, Module] = weakref.WeakKeyDictionary()
        self.histories: dict[tuple[int, str], SignatureHistory]
        self.histories = collections.defaultdict(SignatureHistory)

    def patch_jax(self) -> None:
        pjit, compiler = import_jax_module("_src.pjit"), import_jax_module("_src.compiler")
        pxla = import_jax_module("_src.interpreters.pxla")
        patch_attribute(pjit, "_trace_for_jit", self.wrap_trace)
        patch_attribute(pjit, "_resolve_and_lower", self.wrap_lower)
        patch_attribute(pxla.MeshComputation, "compile", self.wrap_compile)
        patch_attribute(compiler, "compile_or_get_cached", self.wrap_cache_lookup)
        patch_attribute(compiler, "backend_compile_and_load", self.wrap_backend_compile)
        stages = import_jax_module("_src.stages")
        patch_attribute(stages.Traced, "lower", self.wrap_aot_lower)
        patch_attribute(stages.Compiled, "__call__", self.wrap_aot_call)

    def wrap_trace(self, original: Wrapper) -> Wrapper:
        parameter_names = list(inspect.signature(original).parameters)
        indices = [parameter_names.index(name) for name in ("fun", "ji", "args", "kwargs")]

        def trace(*values: Any) -> Any:
            self.start_monitor()
            with Phase(self, "trace") as phase:
                traced = original(*values)
                with self.events.report_errors("record a trace"):
                    fun, jit_info, args, kwargs = (values[index] for index in indices)
                    function = self.registry.functions_by_jit_info.get(id(jit_info))
                    if function is None:
                        phase.report(None, None)
                        return traced
                    # A jaxpr from a nested trace is reused by a later top-level call.
                    jaxpr = traced.params["jaxpr"]
                    is_new = jaxpr not in self.origins
                    signature = create_signature(fun, jit_info, traced, args, kwargs)
                    has_donation = any(traced.params["donated_invars"])
                    origin = self.origins[jaxpr] = Origin(function, signature, has_donation)
                    if is_new and not phase.is_nested:
                        history = self.histories[function.id, "trace"]
                        phase.report(origin, history.explain(signature))
                        history.add(signature)
                return traced

        return trace

    def wrap_lower(self, original: Wrapper) -> Wrapper:
        def lower(argument_types: Any, *args: Any, **kwargs: Any) -> Any:
            with Phase(self, "lower") as phase:
                computation = original(argument_types, *args, **kwargs)
                with self.events.report_errors("record a lowering"):
                    self.add_lowering(phase, kwargs["jaxpr"], argument_types, computation)
                return computation

        return lower

    def wrap_aot_lower(self, original: Wrapper) -> Wrapper:
        @functools.wraps(original)
        def lower(traced: Any, /, *args: Any, **kwargs: Any) -> Any:
            with Phase(self, "lower") as phase:
                lowered = original(traced, *args, **kwargs)
                with self.events.report_errors("record a lowering"):
                    jaxpr, argument_types = traced._params["jaxpr"], traced._meta_tys_flat
                    self.add_lowering(phase, jaxpr, argument_types, lowered._lowering)
                return lowered

        return lower

    def add_lowering(self, phase: Phase, jaxpr: Any, argument_types: Any, computation: Any) -> None:
        # JAX caches the computation, and asks for it on every call of the Python path.
        if computation in self.reported_computations or computation._executable is not None:
            return
        if origin := self.origins.get(jaxpr):
            signature = origin.signature.add_shardings(argument_types)
            reason = self.histories[origin.function.id, "lower"].explain(signature)
            origin = dataclasses.replace(origin, signature=signature, reason=reason)
            self.origins[computation] = origin
        if not phase.is_nested:
            self.reported_computations.add(computation)
            phase.report(origin, origin.reason if origin else None)

    def wrap_compile(self, original: Wrapper) -> Wrapper:
        @functools.wraps(original)
        def compile_computation(computation: Any, *args: Any, **kwargs: Any) -> Any:
            origin = self.origins.get(computation) if self.events.is_open else None
            outer, compilation = self.state.compilation, Compilation(origin)
            with Phase(self, "compile") as phase:
                self.state.compilation = compilation
                try:
                    executable = original(computation, *args, **kwargs)
                finally:
                    self.state.compilation = outer
                if origin is not None and executable not in self.modules:
                    with self.events.report_errors("record a module"):
                        self.add_module(origin, compilation, executable)
                if compilation.is_requested:
                    phase.report(
                        origin, origin.reason if origin else None, compilation.is_cache_hit
                    )
                    if origin is not None:
                        self.histories[origin.function.id, "lower"].add(origin.signature)
                return executable

        return compile_computation

    def add_module(self, origin: Origin, compilation: Compilation, executable: Any) -> None:
        key = id(executable.xla_executable)
        module = None if compilation.is_requested else self.tracker.modules.get(key)
        if module is None:
            dump = None
            with self.events.report_errors("dump a module"):
                dump = self.dumps.collect_dump(
                    compilation.dump_directory, executable.xla_executable
                )
            module = Module(next(self.next_module_id), origin.function, dump)
            module.callbacks, module.has_donation = compilation.callbacks, origin.has_donation
            program = str(dump.program) if dump else None
            self.events.add_event(
                "module", id=module.id, function=module.function.id, program=program
            )
        self.modules[executable] = self.tracker.modules[key] = module

    def wrap_cache_lookup(self, original: Wrapper) -> Wrapper:
        signature = inspect.signature(original)

        def compile_or_get_cached(*args: Any, **kwargs: Any) -> Any:
            if (compilation := self.state.compilation) is not None:
                compilation.is_requested = True
                with self.events.report_errors("wrap the host callbacks"):
                    bound = signature.bind(*args, **kwargs)
                    if any(map(callable, callbacks := bound.arguments["host_callbacks"])):
                        compilation.callbacks = ModuleCallbacks()
                        wrapped = compilation.callbacks.wrap_callbacks(
                            [self.wrap_callback(callback) for callback in callbacks]
                        )
                        bound.arguments["host_callbacks"] = wrapped
                        args, kwargs = bound.args, bound.kwargs
            executable = original(*args, **kwargs)
            # A new executable may have the address of a deleted one.
            self.tracker.modules.pop(id(executable), None)
            return executable

        return compile_or_get_cached

    def wrap_backend_compile(self, original: Wrapper) -> Wrapper:
        signature = inspect.signature(original)

        def compile_and_load(*args: Any, **kwargs: Any) -> Any:
            if (compilation := self.state.compilation) is not None:
                compilation.is_cache_hit = False
                if compilation.origin is not None:
                    with self.events.report_errors("enable XLA's dump"):
                        options = signature.bind(*args, **kwargs).arguments["options"]
                        compilation.dump_directory = self.dumps.enable_dump(options)
            return original(*args, **kwargs)

        return compile_and_load

    def wrap_aot_call(self, original: Wrapper) -> Wrapper:
        @functools.wraps(original)
        def call_compiled(compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
            module = self.modules.get(compiled._executable)
            call = None
            if module is not None:
                call = self.tracker.begin_call(module.function, (compiled, args, kwargs))
            try:
                return original(compiled, *args, **kwargs)
            except BaseException as error:
                remove_hook_frames(error)
                raise
            finally:
                if call is not None:
                    self.tracker.end_dispatch(call)

        return call_compiled
