"""Finds the user's line in a Python stack, and assigns it an id."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable
from types import CodeType, FrameType

from thunkscope_events import EventStream
from thunkscope_patching import HOOK_DIRECTORY

PACKAGE_DIRECTORIES = {"site-packages", "dist-packages"}
STANDARD_LIBRARY_DIRECTORY = os.path.join(os.path.dirname(os.__file__), "")
# Kinds of file. The user's own code may be an INSTALLED package, but never a known LIBRARY.
USER, INSTALLED, LIBRARY, JAX = range(4)


@functools.lru_cache(maxsize=8192)
def classify_file(path: str) -> int:
    if path.startswith(("<frozen ", HOOK_DIRECTORY)):
        return LIBRARY
    components = path.split(os.sep)
    libraries = {"numpy", "jaxlib", *os.environ["THUNKSCOPE_CAPTURE_LIBRARIES"].split()}
    for outer, inner in itertools.pairwise(components):
        if outer in PACKAGE_DIRECTORIES and inner in libraries:
            return JAX if inner == "jax" else LIBRARY
    if not PACKAGE_DIRECTORIES.isdisjoint(components):
        return INSTALLED
    for outer, inner in itertools.pairwise(components):
        if outer in libraries and inner in (outer, "_src"):
            return JAX if outer == "jax" else LIBRARY
    return LIBRARY if path.startswith(STANDARD_LIBRARY_DIRECTORY) else USER


def is_user_code(code: CodeType) -> bool:
    return classify_file(code.co_filename) <= INSTALLED


class SourceTable:
    def __init__(self, events: EventStream) -> None:
        self.events = events
        self.ids: dict[tuple[str, int], int] = {}
        self.next_id = itertools.count()

    def get_id(self, path: str, line: int) -> int:
        source = self.ids.get((path, line))
        if source is None:
            source = next(self.next_id)
            absolute_path = path if path.startswith("<") else os.path.abspath(path)
            text = os.fsencode(f"{absolute_path}:{line}").decode(errors="replace")
            self.events.add_definition("source", id=source, source=text)
            self.ids[path, line] = source
        return source

    def find_in_stack(self, frame: FrameType | None) -> int | None:
        """Returns the innermost USER frame, or else the innermost INSTALLED one."""
        fallback = None
        while frame is not None:
            path = frame.f_code.co_filename
            kind = classify_file(path)
            if kind == USER and (fallback is None or not is_entry_point(path)):
                return self.get_id(path, frame.f_lineno or 0)
            if kind == INSTALLED and fallback is None:
                fallback = frame
            frame = frame.f_back
        if fallback is None:
            return None
        return self.get_id(fallback.f_code.co_filename, fallback.f_lineno or 0)

    def find_in_locations(self, locations: Iterable[tuple[str, int]]) -> int | None:
        """As `find_in_stack`, for (path, line) pairs in innermost-first order."""
        location = min(locations, key=lambda location: classify_file(location[0]), default=None)
        if location is None or classify_file(location[0]) > INSTALLED:
            return None
        return self.get_id(*location)


def is_entry_point(path: str) -> bool:
    """Whether `path` is the launcher that pip generates for an installed package."""
    return "/bin/" in path and not path.endswith(".py")
