"""Identifies the user's functions, and wraps their jitted objects to intercept each call."""

from __future__ import annotations

import copy
import functools
import itertools
import operator
import os
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from thunkscope_calls import CallTracker, Function
from thunkscope_patching import import_jax_module, patch_attribute, remove_hook_frames
from thunkscope_sources import INSTALLED, JAX, classify_file, is_user_code

MAX_WRAPPER_DEPTH = 32
# JAX's functions between the caller of `jax.jit` and `make_jit`.
JIT_FRAME_NAMES = {"jit", "pjit", "<lambda>", "reraise_with_filtered_traceback"}
# The local variable in which pmap, Flax and Equinox hold the function that they wrap in `jit`.
WRAPPED_FUNCTION_VARIABLE = "fun"


def list_layers(function: Any) -> Iterator[Any]:
    """Yields `function` and everything that it wraps, outermost first."""
    for _ in range(MAX_WRAPPER_DEPTH):
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif "__wrapped__" in getattr(function, "__dict__", ()):
            function = function.__dict__["__wrapped__"]
        elif type(function).__name__ == "WrappedFun":
            function = function.f
        elif callable(function) and isinstance(type(function).__call__, types.FunctionType):
            function = type(function).__call__
        else:
            return


def list_code_objects(function: Any) -> list[CodeType]:
    return [layer.__code__ for layer in list_layers(function) if type(layer) is types.FunctionType]


def parse_requested_calls(text: str) -> dict[str, set[int]]:
    """Parses a comma-separated list of FUNCTION:N."""
    indices: dict[str, set[int]] = {}
    for item in filter(None, text.split(",")):
        name, _, index = item.rpartition(":")
        indices.setdefault(name, set()).add(int(index))
    return indices


class FunctionRegistry:
    def __init__(self, tracker: CallTracker) -> None:
        self.tracker = tracker
        self.functions: dict[Any, Function] = {}
        self.next_id = itertools.count()
        self.requested_calls = parse_requested_calls(os.environ.get("THUNKSCOPE_WATCH_CALLS", ""))
        # By the id of the PjitInfo that JAX creates for each jitted object.
        self.functions_by_jit_info: dict[int, Function] = {}

    def patch_jax(self) -> None:
        self.wrapper_class = create_wrapper_class(self.tracker)
        patch_attribute(import_jax_module("_src.pjit"), "make_jit", self.wrap_make_jit)

    def wrap_make_jit(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def make_jit(fun: Any, **options: Any) -> Any:
            jitted = original(fun, **options)
            with self.tracker.events.report_errors("wrap a jitted function"):
                if function := self.identify_function(fun, sys._getframe(1)):
                    key = id(jitted._jit_info)
                    self.functions_by_jit_info[key] = function
                    finalizer = weakref.finalize(jitted, self.functions_by_jit_info.pop, key)
                    finalizer.atexit = False
                    return self.wrapper_class(jitted, function)
            return jitted

        return make_jit

    def identify_function(self, fun: Any, frame: FrameType | None) -> Function | None:
        """Returns None for a library's own function. `frame` is the caller of `make_jit`."""
        while frame and frame.f_code.co_name in JIT_FRAME_NAMES and is_jax(frame):
            frame = frame.f_back
        if frame is None:
            return None
        codes = list_code_objects(fun)
        if not any(map(is_user_code, codes)) and not is_user_code(frame.f_code):
            codes = find_wrapped_code_objects(frame)
            if not codes:
                return None
        user_codes = list(filter(is_user_code, codes))
        source: int | None
        if user_codes:
            code = user_codes[-1]
            name, source = code.co_name, self.tracker.sources.get_id(*get_location(code))
        else:
            # The user jits a library's function, such as `model.apply`.
            name = codes[-1].co_name if codes else str(getattr(fun, "__name__", type(fun).__name__))
            source = self.tracker.sources.find_in_stack(frame)
        # With the wrappers in the key, `jit(f)` and `jit(grad(f))` are different functions.
        key = (name, source, *map(get_location, codes))
        if key not in self.functions:
            function = Function(next(self.next_id), source, self.requested_calls.get(name, set()))
            self.tracker.events.add_definition("function", id=function.id, name=name, source=source)
            self.functions.setdefault(key, function)
        return self.functions[key]


def get_location(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno


def is_jax(frame: FrameType) -> bool:
    return classify_file(frame.f_code.co_filename) == JAX


def find_wrapped_code_objects(frame: FrameType | None) -> list[CodeType]:
    """Searches the library frames from `frame` outwards for the user's function that they jit."""
    while frame is not None and classify_file(frame.f_code.co_filename) > INSTALLED:
        is_other_jax_frame = is_jax(frame) and not frame.f_code.co_filename.endswith("pmap.py")
        if is_other_jax_frame or frame.f_code.co_name == "<module>":
            break
        codes = list_code_objects(frame.f_locals.get(WRAPPED_FUNCTION_VARIABLE))
        if any(map(is_user_code, codes)):
            return codes
        frame = frame.f_back
    return []


def create_wrapper_class(tracker: CallTracker) -> type:
    begin_call, end_dispatch = tracker.begin_call, tracker.end_dispatch

    class WatchedFunction:
        # It has no docstring, and shares the jitted object's `__dict__`, so that its attributes
        # are the same.
        __slots__ = ("__dict__", "__weakref__", "_thunkscope_function", "_thunkscope_jitted")

        def __init__(self, jitted: Any, function: Function) -> None:
            self._thunkscope_jitted = jitted
            self._thunkscope_function = function
            self.__dict__ = jitted.__dict__

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            jitted = self._thunkscope_jitted
            call = begin_call(self._thunkscope_function, (jitted, args, kwargs))
            try:
                return jitted(*args, **kwargs)
            except BaseException as error:
                remove_hook_frames(error)
                raise
            finally:
                if call is not None:
                    end_dispatch(call)

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else types.MethodType(self, instance)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._thunkscope_jitted, name)

        @property  # type: ignore[misc]
        def __class__(self) -> type:
            return type(self._thunkscope_jitted)

        def __repr__(self) -> str:
            return repr(self._thunkscope_jitted)

        def __reduce_ex__(self, protocol: Any) -> Any:
            """Pickles the jitted object alone, so that loading it does not need the hook."""
            return operator.getitem, ((self._thunkscope_jitted,), 0)

        def __copy__(self) -> Any:
            return WatchedFunction(copy.copy(self._thunkscope_jitted), self._thunkscope_function)

        def __deepcopy__(self, memo: Any) -> Any:
            jitted = copy.deepcopy(self._thunkscope_jitted, memo)
            return WatchedFunction(jitted, self._thunkscope_function)

    return WatchedFunction
