"""Context variables and locks that keep their promises on Python 3.14, and without the GIL."""

from __future__ import annotations

import _thread
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable
from itertools import repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class UninheritedVar(threading.local):
    """A context variable that a new thread does not inherit, since each thread has its own."""

    def __init__(self, name: str, *, default: object) -> None:
        self._own = own = contextvars.ContextVar(name, default=default)
        self.set, self.reset = own.set, own.reset
        # It reads the calling thread's variable, whichever thread has looked it up, and all in C.
        variables = map(attrgetter("_own"), repeat(self))
        self.get = functools.partial(next, map(contextvars.ContextVar.get, variables))


# Free-threaded Python starts a thread in a copy of its parent's context. A loader that was started
# inside `no_grad()` would stay in it for good.
if TYPE_CHECKING or not getattr(sys.flags, "thread_inherit_context", False):
    from contextvars import ContextVar as ContextVar
else:
    ContextVar = UninheritedVar


class _InterruptSafeLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 handles signals after an `__enter__` in C, and before the block is protected."""

    def __enter__(self) -> Any:  # type: ignore[override]
        for has_acquired in iter(self.acquire, None):  # Unlike a call, this handles none after it.
            return has_acquired


def reentrant_lock() -> threading.RLock:
    """A lock that no interrupt of a `with` leaves held. A fork waits, so no child inherits it."""
    lock = _InterruptSafeLock() if sys.version_info >= (3, 14) else threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


_HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()
_counting = reentrant_lock()


def exclusive(function: Callable[P, T]) -> Callable[P, T]:
    """For a function whose shared counts rely on the GIL. Where there is none, it takes a lock."""
    if _HAS_GIL:
        return function

    @functools.wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with _counting:
            return function(*args, **kwargs)

    return locked
