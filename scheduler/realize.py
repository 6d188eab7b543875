"""Computes nodes on request, and undoes the steps that a bad index or a refused budget spoils."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Sequence
from contextvars import ContextVar

from lazy.devices.host import pool_within
from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.graph.node import Clock, Node
from lazy.scheduler import backward, lifetime
from lazy.scheduler.batches import Batch, batches_for
from lazy.scheduler.budget import BudgetError
from lazy.scheduler.cache import record_of
from lazy.scheduler.executor import IndexFault
from lazy.scheduler.schedule import Scheduled, schedule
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


def _run(targets: Sequence[Node]) -> None:
    with lock:
        # Extras must never be what makes a request fail.
        try:
            return _run_batches(batches_for(targets))
        except BudgetError:
            gc.collect()  # Tensors in dead cycles count until they are collected.
        except IndexFault:
            pass
        batches = batches_for(targets, extras=False)
        updates = [update for batch in batches for update in batch.updates]
        try:
            _run_batches(batches)
        except BudgetError:
            for update in updates:
                update.roll_back()
            raise
        except IndexFault as fault:
            for update in [update for update in updates if fault.node in update.graph]:
                update.roll_back()
            drop_gradients_of(fault.node)
            raise fault.node.params.error(*fault.args) from None


def _run_batches(batches: Sequence[Batch]) -> None:
    waiting, limit = schedule(batches)
    with pool_within(limit):
        for batch in batches:
            # Taken off the list, so that a finished batch does not keep its inputs alive.
            _run_batch(batch, waiting.pop(0))


def _run_batch(batch: Batch, scheduled: Scheduled) -> None:
    captured, executable, _ = scheduled
    record_of(captured.program).count_run(captured)
    buffers = executable.run(captured)
    for backward_pass in batch.passes:
        backward_pass.is_partly_realized = True
    for node, buffer in zip(batch.outputs, buffers, strict=True):
        node.store(buffer)
        lifetime.count_stored(node)
    for update in batch.updates:
        update.finish()
