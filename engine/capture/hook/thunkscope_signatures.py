"""Explains a recompilation as the difference between two signatures of a function."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

MAX_HISTORY_LENGTH = 8
MAX_LISTED_CHANGES = 3
MAX_VALUE_LENGTH = 80
DTYPE_ABBREVIATIONS = {"bfloat": "bf", "float": "f", "uint": "u", "int": "s", "complex": "c"}


@dataclasses.dataclass(frozen=True)
class Signature:
    """Describes the arguments as text, so that it keeps none of the script's objects alive."""

    get_callable: Callable[[], Any]
    # Each is by pytree path or parameter name.
    types: dict[str, str]
    static_values: dict[str, str]
    structure_hash: int
    jit_options: str
    shardings: dict[str, str] = dataclasses.field(default_factory=dict)

    def add_shardings(self, argument_types: Sequence[Any]) -> Signature:
        shardings = map(describe_sharding, argument_types)
        return dataclasses.replace(self, shardings=dict(zip(self.types, shardings, strict=False)))


def create_signature(fun: Any, jit_info: Any, traced: Any, args: Any, kwargs: Any) -> Signature:
    """`traced` is JAX's PjitParams."""
    types = {
        name or f"#{index}": describe_type(aval)
        for index, (name, aval) in enumerate(zip(traced.arg_names, traced.in_avals, strict=False))
    }
    try:
        get_callable: Callable[[], Any] = weakref.ref(fun)
    except TypeError:
        get_callable = type(None)
    options = (jit_info.donate_argnums, jit_info.in_shardings_leaves, jit_info.out_shardings_leaves)
    static_values = describe_static_values(jit_info, args, kwargs)
    return Signature(get_callable, types, static_values, hash(str(traced.in_tree)), str(options))


def describe_static_values(jit_info: Any, args: Any, kwargs: Any) -> dict[str, str]:
    parameters = jit_info.fun_signature.parameters.values() if jit_info.fun_signature else ()
    names = [p.name for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    values = {name: kwargs[name] for name in jit_info.static_argnames if name in kwargs}
    for index in jit_info.static_argnums:
        if -len(args) <= index < len(args):
            index %= len(args)
            values[names[index] if index < len(names) else f"#{index}"] = args[index]
    return {name: repr(value) for name, value in values.items()}


def describe_type(aval: Any) -> str:
    if not hasattr(aval, "dtype"):
        return str(aval)
    dtype = str(aval.dtype)
    for prefix, abbreviation in DTYPE_ABBREVIATIONS.items():
        if dtype.startswith(prefix):
            dtype = abbreviation + dtype.removeprefix(prefix)
            break
    weak_suffix = " (weakly typed)" if getattr(aval, "weak_type", False) else ""
    return f"{dtype}[{','.join(map(str, aval.shape))}]{weak_suffix}"


def describe_sharding(argument_type: Any) -> str:
    sharding = argument_type.sharding
    if sharding is None or not argument_type.committed:
        return "uncommitted"
    if hasattr(sharding, "spec"):
        return f"{sharding.spec} on mesh {dict(sharding.mesh.shape)}"
    return ", ".join(sorted(map(str, sharding.device_set)))


def list_changes(old: Signature, new: Signature) -> list[str]:
    changes = []
    for label, old_values, new_values in (
        ("argument", old.types, new.types),
        ("static argument", old.static_values, new.static_values),
        ("the sharding of argument", old.shardings, new.shardings),
    ):
        for name, value in new_values.items():
            if old_values.get(name, value) != value:
                before, after = shorten_difference(old_values[name], value)
                changes.append(f"{label} {name} changed from {before} to {after}")
    old_names, new_names = old.types | old.static_values, new.types | new.static_values
    changes += [f"argument {name} was added" for name in new_names if name not in old_names]
    changes += [f"argument {name} was removed" for name in old_names if name not in new_names]
    if not changes and old.structure_hash != new.structure_hash:
        changes.append("the pytree structure or a static field of the arguments changed")
    if old.jit_options != new.jit_options:
        changes.append("the options of jit changed")
    if old.get_callable() is not new.get_callable():
        changes.insert(0, "the function was created anew")
    return changes


def shorten_difference(old: str, new: str) -> tuple[str, str]:
    """Truncates two long descriptions around their first difference."""
    if max(len(old), len(new)) <= MAX_VALUE_LENGTH:
        return old, new
    offset = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
    start = max(offset - MAX_VALUE_LENGTH // 2, 0)
    end = start + MAX_VALUE_LENGTH
    old, new = (
        f"{'...' * (start > 0)}{text[start:end]}{'...' * (len(text) > end)}" for text in (old, new)
    )
    return old, new


class SignatureHistory:
    """The latest signatures of one function in one phase."""

    def __init__(self) -> None:
        self.signatures: collections.deque[Signature] = collections.deque(maxlen=MAX_HISTORY_LENGTH)

    def explain(self, signature: Signature) -> str | None:
        """Compares with the most similar signature. Returns None if there is no earlier one."""
        candidates = [list_changes(old, signature) for old in list(self.signatures)]
        changes = min(candidates, key=len, default=None)
        if changes is None:
            return None
        if not changes:
            return "no argument changed: JAX's configuration changed or its cache was cleared"
        omitted_count = len(changes) - MAX_LISTED_CHANGES
        suffix = f"; and {omitted_count} more" if omitted_count > 0 else ""
        return "; ".join(changes[:MAX_LISTED_CHANGES]) + suffix

    def add(self, signature: Signature) -> None:
        self.signatures.appendleft(signature)
