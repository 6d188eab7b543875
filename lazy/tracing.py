"""Tells `jit` which Python state a traced function depends on, and which it changes.

Outside a trace each of these just calls its argument.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Number = TypeVar("Number", int, float)


class Recorder(Protocol):
    assigned: set[int]

    def live(self, read: Callable[[], Any]) -> Any: ...

    def keyed(self, read: Callable[[], T]) -> T: ...

    def replayed(self, effect: Callable[[], object]) -> None: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def live(read: Callable[[], Number]) -> Number:
    """A number that every replay reads afresh, such as a learning rate.

    Arithmetic on it is replayed too. A comparison keys the trace by its outcome, and any other
    use, such as `math.sqrt`, keys it by the value.
    """
    active = recorder.get()
    return read() if active is None else active.live(read)


def keyed(read: Callable[[], T]) -> T:
    """A setting that shapes the graph. A trace is replayed only while it reads the same."""
    active = recorder.get()
    return read() if active is None else active.keyed(read)


def replayed(effect: Callable[[], object]) -> None:
    """Makes a change to Python state, now and in every replay.

    A replay checks every `keyed` before any effect, so effects must not change what those read.
    Its `live` reads and its effects keep their order.
    """
    active = recorder.get()
    if active is None:
        effect()
    else:
        active.replayed(effect)


def note_assignment(tensor: object) -> None:
    """To a tensor or its `.grad`. It tells a trace's own changes from those of other threads."""
    if (active := recorder.get()) is not None:
        active.assigned.add(id(tensor))
