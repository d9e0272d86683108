"""Records the results of host callbacks, so that a replay does not need the Python functions.

engine/arrays/src/callback_log.rs reads the log and describes its format.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import re
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from thunkscope_files import Dump, create_private_file, get_available_bytes, get_module_id
from thunkscope_patching import import_jax_module, patch_attribute, warn_on_error

MAGIC = b"thunkscope callbacks 1\n"
RECORD_HEADER = struct.Struct("<BIQQ")
RESULTS, EXCEPTION, TRUNCATION = range(3)
BUDGET_VARIABLE = "THUNKSCOPE_CALLBACK_BYTES"
DEFAULT_BUDGET_BYTES = 256 << 20
CALL_SITE = re.compile(rb'_callback", .*?backend_config=\{index = (\d+)')


class CallbackLog:
    """An append-only file, flushed after each record so that it survives a killed process."""

    def __init__(self, dump: Dump, device_count: int) -> None:
        self.path = dump.get_path("callbacks.bin")
        self.device_count = device_count
        self.call_site_counts = collections.Counter(
            map(int, CALL_SITE.findall(dump.program.read_bytes()))
        )
        self.budget_bytes = min(
            int(os.environ.get(BUDGET_VARIABLE) or DEFAULT_BUDGET_BYTES),
            get_available_bytes(self.path.parent),
        )
        self.used_bytes = 0
        self.file: BinaryIO | None = None
        self.is_closed = self.is_truncated = False
        self.lock = threading.RLock()

    def append_call(
        self, kind: int, index: int, operands: Sequence[Any], payload: Sequence[Any]
    ) -> None:
        """Includes `operands` only where the order of calls does not identify the caller."""
        arrays = select_arrays(operands)
        is_ordered = len(arrays) < len(operands)
        if self.device_count == 1 and (is_ordered or self.call_site_counts[index] == 1):
            arrays = []
        with self.lock:
            self.used_bytes += RECORD_HEADER.size + count_bytes(arrays) + count_bytes(payload)
            if self.used_bytes > self.budget_bytes:
                self.truncate(
                    f"the limit of {self.budget_bytes} bytes was reached ({BUDGET_VARIABLE} sets it)"
                )
            else:
                self.write_record(kind, index, arrays, payload)

    def truncate(self, reason: str) -> None:
        """Closes the log before the end of the call, with `reason` as its last record."""
        with self.lock:
            self.is_truncated = not self.is_closed or self.is_truncated
            self.write_record(TRUNCATION, 0, [], [encode_text(reason)])
            self.close()

    def write_record(
        self, kind: int, index: int, operands: Sequence[Any], payload: Sequence[Any]
    ) -> None:
        if self.is_closed:
            return
        header = RECORD_HEADER.pack(kind, index, count_bytes(operands), count_bytes(payload))
        try:
            if self.file is None:
                self.file = create_private_file(self.path)
                self.file.write(MAGIC)
            self.file.write(header)
            self.file.writelines(array.tobytes() for array in (*operands, *payload))
            self.file.flush()
        except BaseException:
            # The record may be partial, so no other may follow it.
            self.is_closed = True
            raise

    def close(self) -> None:
        with self.lock:
            self.is_closed = True
            if self.file is not None:
                self.file.close()


def select_arrays(values: Sequence[Any]) -> list[Any]:
    """Drops the token, which JAX passes to and from an ordered callback as None."""
    return [np.asarray(value) for value in values if value is not None]


def count_bytes(arrays: Sequence[Any]) -> int:
    return sum(array.nbytes for array in arrays)


def encode_text(text: str) -> Any:
    return np.frombuffer(text.encode(errors="replace"), np.uint8)


class ModuleCallbacks:
    """Wraps the host callbacks of one executable. They are recorded while `log` is set."""

    def __init__(self) -> None:
        self.log: CallbackLog | None = None

    def wrap_callbacks(self, callbacks: Sequence[Any]) -> list[Any]:
        return [
            self.wrap_callback(index, callback) if callable(callback) else callback
            for index, callback in enumerate(callbacks)
        ]

    def wrap_callback(self, index: int, callback: Callable[..., Any]) -> Callable[..., Any]:
        def call_and_record(*operands: Any) -> Any:
            log = self.log
            if log is None or log.is_closed:
                return callback(*operands)
            try:
                results = callback(*operands)
            except BaseException as error:
                with warn_on_error("record a callback's exception"):
                    message = encode_text(f"{type(error).__name__}: {error}")
                    log.append_call(EXCEPTION, index, operands, [message])
                raise
            with warn_on_error("record a callback's results"):
                if arrays := select_arrays(results):
                    log.append_call(RESULTS, index, operands, arrays)
            return results

        return call_and_record


class CallbackRecorder:
    def __init__(self) -> None:
        # By module id. Each executable owns its entry, through the wrapped callbacks.
        self.modules: weakref.WeakValueDictionary[int, ModuleCallbacks]
        self.modules = weakref.WeakValueDictionary()
        self.active_logs: dict[Any, CallbackLog] = {}

    def patch_jax(self) -> None:
        compiler = import_jax_module("_src.compiler")
        name = "backend_compile_and_load"
        patch_attribute(
            compiler, name if hasattr(compiler, name) else "backend_compile", self.wrap_compile
        )
        if hasattr(callback := import_jax_module("_src.callback"), "emit_python_callback"):
            patch_attribute(callback, "emit_python_callback", wrap_emit_callback)

    def wrap_compile(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def compile_module(*args: Any, **kwargs: Any) -> Any:
            callbacks = args[-1] if args and not kwargs else None
            if not (isinstance(callbacks, (list, tuple)) and any(map(callable, callbacks))):
                return original(*args, **kwargs)
            module = ModuleCallbacks()
            executable = original(*args[:-1], module.wrap_callbacks(callbacks))
            with warn_on_error("record callback results"):
                self.modules[get_module_id(executable)] = module
            return executable

        return compile_module

    @contextlib.contextmanager
    def record_call(self, dump: Dump, executable: Any, device_count: int) -> Iterator[None]:
        module = self.modules.get(get_module_id(executable)) if self.modules else None
        if module is None:
            yield
            return
        log = module.log = self.active_logs[dump.program] = CallbackLog(dump, device_count)
        try:
            yield
        finally:
            module.log = None
            del self.active_logs[dump.program]
            with warn_on_error("record callback results"):
                log.close()

    def stop_on_overlap(self, dump: Dump) -> None:
        """Called before each later call: its callbacks are indistinguishable from the first's."""
        if log := self.active_logs.get(dump.program):
            log.truncate("a second call of the function started before the first had returned")


def wrap_emit_callback(original: Callable[..., Any]) -> Callable[..., Any]:
    """Appends the device index to the operands of an `io_callback` that runs on every device.

    JAX does not tell a callback which device calls it, and an impure one may return different
    results for equal operands. The user's function does not receive the extra operand.
    """

    def emit_callback(
        context: Any, callback: Any, token: Any, operands: Any, *args: Any, **kwargs: Any
    ) -> Any:
        unchanged = (context, callback, token, operands, *args)
        patched = None
        with warn_on_error("identify the device of a callback"):
            axis_context = context.module_context.axis_context
            is_per_device = getattr(axis_context, "manual_axes", ()) and axis_context.mesh.size > 1
            if is_per_device and kwargs["has_side_effect"] and context.avals_out:
                operand_avals, *other_args = args
                aval = import_jax_module("_src.core").ShapedArray((), np.uint32)
                patched = (
                    dataclasses.replace(context, avals_in=[*context.avals_in, aval]),
                    lambda *values: callback(*values[:-1]),
                    token,
                    [*operands, import_jax_module("_src.lib.mlir.dialects").hlo.partition_id()],
                    [*operand_avals, aval],
                    *other_args,
                )
        return original(*(patched or unchanged), **kwargs)

    return emit_callback
