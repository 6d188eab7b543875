"""Shows each plan, just before it runs, to the log and to whoever is watching."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from lazy.graph.threads import ContextVar
from lazy.scheduler.atomic import setting
from lazy.scheduler.diagnostics import log
from lazy.scheduler.observers import is_logged, is_observed
from lazy.scheduler.schedule import Scheduled

Watcher: TypeAlias = Callable[[Scheduled], None]

_active: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())


def is_watched() -> bool:
    """Whether `announce` would do anything."""
    return bool(_active.get()) or is_logged()


def announce(scheduled: Scheduled) -> None:
    """Shows the watchers a plan that is about to run. One can stop the run by raising."""
    if is_logged():
        log.planned(scheduled)
    for watcher in _active.get():
        watcher(scheduled)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _active.set((*_active.get(), watcher))
    try:
        with setting(is_observed, True):
            yield
    finally:
        _active.reset(token)
