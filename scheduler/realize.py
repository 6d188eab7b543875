"""Computes nodes on request, and undoes the steps that a bad index spoils."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextvars import ContextVar

from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.graph.node import Clock, Node
from lazy.graph.traversal import needed
from lazy.scheduler import backward, lifetime
from lazy.scheduler.batches import Batch, batches_for
from lazy.scheduler.cache import record_of
from lazy.scheduler.executor import IndexFault
from lazy.scheduler.updates import Update, drop_gradients_of

# One realization at a time: each can use every core. A fork waits, so its child inherits none.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

# Set while gradients or an update are built: one that realized itself would repeat what they share.
building_together = ContextVar("building_together", default=False)


def realize(targets: Sequence[Node]) -> None:
    """Answers the user's request for data."""
    if any(node.buffer is None for node in targets):
        _run(targets)
        Clock.reads += 1


def wait_for(targets: Sequence[Node]) -> None:
    """A GPU's results exist as soon as they are queued; this returns when they are computed."""
    with lock:
        for location in {node.buffer.location for node in targets if node.buffer}.difference(
            HOST_DEVICES
        ):
            device_named(location).wait()


def finish(update: Update) -> None:
    _run(update.outputs)


def realize_if_overgrown(*nodes: Node) -> None:
    if not building_together.get() and any(map(lifetime.has_outgrown_limit, nodes)):
        for node in nodes:
            backward.shed_released_history(node)
        _run(nodes)


def _run(targets: Sequence[Node], *, extras: bool = True) -> None:
    with lock:
        try:
            for batch in batches_for(targets, extras=extras):
                _run_batch(batch)
        except IndexFault as fault:
            spoiled = [update for update in batch.updates if fault.node in update.graph]
            if extras and not spoiled and fault.node not in needed(targets):
                return _run(targets, extras=False)
            for update in spoiled:
                update.roll_back()
            drop_gradients_of(fault.node)
            raise IndexError(*fault.args) from None


def _run_batch(batch: Batch) -> None:
    captured = batch.capture()
    record = record_of(captured.program)
    executable = record.prepare(captured).executable
    record.count_run(captured)
    buffers = executable.run(captured)
    for backward_pass in batch.passes:
        backward_pass.is_partly_realized = True
    for node, buffer in zip(batch.outputs, buffers, strict=True):
        node.store(buffer)
        lifetime.count_stored(node)
    for update in batch.updates:
        update.finish()
