"""The limits that a running plan puts on live buffers and free blocks together."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager

_scopes: list[tuple[weakref.ref[threading.Lock], Mapping[str, int]]] = []


def in_force(ceilings: Mapping[str, int]) -> AbstractContextManager[object]:
    """A context inside which the ceilings apply, each to the memory of its name.

    It is a lock, and they apply while it is held: an interrupt can skip an `__exit__` that is
    written in Python, but not a lock's.
    """
    lock = threading.Lock()
    if ceilings:
        _scopes[:] = [*(each for each in _scopes if each[0]()), (weakref.ref(lock), ceilings)]
    return lock


def ceiling_of(memory: str) -> int | None:
    """The ceiling of the innermost context that has one for this memory."""
    for reference, ceilings in _scopes[::-1]:
        if memory in ceilings and (lock := reference()) and lock.locked():
            return ceilings[memory]
    return None
