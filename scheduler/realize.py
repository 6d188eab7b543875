"""The ways in which a node comes to be computed: on request, with a step, or when overgrown."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.graph.node import Clock, Node
from lazy.scheduler.autodiff import backward
from lazy.scheduler.requests import lifetime
from lazy.scheduler.requests.updates import Update

# One realization at a time: each can use every core. A fork waits, so its child inherits none.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

# Set while gradients or an update are built: one that realized itself would repeat what they share.
building_together = ContextVar("building_together", default=False)
# Set while `jit` traces. It collects the updates that would otherwise have been computed.
traced_updates: ContextVar[list[Update] | None] = ContextVar("traced_updates", default=None)
# Also set while `jit` traces, since a call that asks for data cannot be replayed.
before_read: ContextVar[Callable[[], None] | None] = ContextVar("before_read", default=None)


def realize(targets: Sequence[Node]) -> None:
    """Answers the user's request for data."""
    if (notify := before_read.get()) is not None:
        notify()
    for node in targets:
        if node.buffer is None:
            _run(targets)
            Clock.reads += 1
            return


def wait_for(targets: Sequence[Node]) -> None:
    """A GPU's results exist as soon as they are queued; this returns when they are computed."""
    for node in targets:
        if node.buffer and node.buffer.location not in HOST_DEVICES:
            with lock:
                device_named(node.buffer.location).wait()


def finish(update: Update) -> None:
    if (deferred := traced_updates.get()) is None:
        _run(update.outputs)
    else:
        deferred.append(update)


def realize_if_overgrown(*nodes: Node) -> None:
    if not building_together.get() and any(map(lifetime.has_outgrown_limit, nodes)):
        for node in nodes:
            backward.shed_released_history(node)
        _run(nodes)


def _run(targets: Sequence[Node]) -> None:
    with lock:
        _running().run(targets)


@functools.cache
def _running() -> Any:
    """The planner and all behind it take as long to import as NumPy, so they wait until used."""
    return importlib.import_module("lazy.scheduler.pipeline")
