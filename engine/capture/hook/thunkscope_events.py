"""The connection to the watcher: one JSON object per line, on a Unix stream socket."""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import socket
import threading
from collections.abc import Iterator
from typing import Any

# A watcher that does not read for this long is treated as dead, which bounds the buffers.
SEND_TIMEOUT_S = 20
MAX_ROWS_PER_EVENT = 2000

Event = dict[str, Any]


class EventStream:
    """Any thread appends to the buffers, without a lock. Only `flush` writes to the socket."""

    def __init__(self, socket_path: str) -> None:
        self.socket_path = socket_path
        self.is_open = False
        self.connection: socket.socket | None = None
        # A forked child sends these again, since it inherits their ids.
        self.definitions: list[Event] = []
        self.events: collections.deque[Event] = collections.deque()
        self.call_rows: collections.deque[Any] = collections.deque()
        self.interval_rows: dict[str, collections.deque[Any]] = {
            kind: collections.deque()
            for kind in ("blocking-read", "transfer", "callback", "python")
        }
        self.eager_sources: collections.deque[int | None] = collections.deque()
        self.send_lock = threading.Lock()

    def connect(self, **process_fields: Any) -> None:
        """Starts a new stream. If the watcher is not listening, `is_open` stays false."""
        self.close()
        self.send_lock = threading.Lock()
        for buffer in self.events, self.call_rows, self.eager_sources, *self.interval_rows.values():
            buffer.clear()
        self.connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self.connection.settimeout(SEND_TIMEOUT_S)
        try:
            self.connection.connect(self.socket_path)
        except OSError:
            self.close()
            return
        self.is_open = True
        self.add_event("process", **process_fields)
        self.events.extend(self.definitions)
        self.flush()

    def close(self) -> None:
        self.is_open = False
        if self.connection is not None:
            self.connection.close()

    def add_event(self, name: str, /, **fields: Any) -> None:
        if self.is_open:
            self.events.append({"event": name, **fields})

    def add_definition(self, name: str, /, **fields: Any) -> None:
        self.definitions.append({"event": name, **fields})
        self.add_event(name, **fields)

    def add_interval(self, kind: str, source: int | None, start_ns: int, end_ns: int) -> None:
        if self.is_open:
            self.interval_rows[kind].append((source, start_ns, end_ns))

    def flush(self) -> None:
        with self.send_lock:
            # Rows are taken first, so that every id in them has its definition in `events`.
            row_events = list(self.take_row_events())
            events = [*drain(self.events), *row_events]
            if not (events and self.is_open and self.connection):
                return
            text = "".join(f"{json.dumps(event, separators=(',', ':'))}\n" for event in events)
            try:
                # The script may have restored the default action of SIGPIPE.
                self.connection.sendall(text.encode(), getattr(socket, "MSG_NOSIGNAL", 0))
            except OSError:
                self.close()

    def take_row_events(self) -> Iterator[Event]:
        for rows in split_rows(drain(self.call_rows)):
            yield {"event": "calls", "rows": rows}
        for kind, buffer in self.interval_rows.items():
            for rows in split_rows(drain(buffer)):
                yield {"event": "intervals", "kind": kind, "rows": rows}
        if counts := collections.Counter(drain(self.eager_sources)):
            yield {"event": "eager", "rows": list(counts.items())}

    @contextlib.contextmanager
    def report_errors(self, step: str) -> Iterator[None]:
        """Suppresses any exception, and sends it as a warning."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 - an error in the hook must not fail the script
            self.warn_once(step, f"the hook could not {step} ({error!r})")

    def warn_once(self, key: str, message: str) -> None:
        if key not in warning_keys:
            warning_keys.add(key)
            self.add_event("warning", message=message)


warning_keys: set[str] = set()


def drain(buffer: collections.deque[Any]) -> list[Any]:
    """Removes and returns the current items, while other threads may append."""
    return list(itertools.starmap(buffer.popleft, itertools.repeat((), len(buffer))))


def split_rows(rows: list[Any]) -> Iterator[list[Any]]:
    for start in range(0, len(rows), MAX_ROWS_PER_EVENT):
        yield rows[start : start + MAX_ROWS_PER_EVENT]
