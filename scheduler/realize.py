"""Computes nodes on request, together with the optimizer updates that share their graph."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Sequence, Set
from contextvars import ContextVar
from typing import NamedTuple

from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.graph.node import Clock, Node
from lazy.graph.traversal import needed
from lazy.scheduler import backward, lifetime
from lazy.scheduler.cache import record_of
from lazy.scheduler.executor import IndexFault
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.program import Captured, capture
from lazy.scheduler.updates import Update, pending_updates

# One realization at a time: each can use every core. A fork waits, so its child inherits none.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

# Set while gradients or an update are built: one that realized itself would repeat what they share.
building_together = ContextVar("building_together", default=False)


class Batch(NamedTuple):
    """The outputs of one plan, and the updates that are among them."""

    outputs: list[Node]
    updates: Sequence[Update] = ()

    def capture(self, given: Set[Node] = frozenset()) -> Captured:
        return capture(self.outputs, ambient_device(), given)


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


def batches_for(targets: Sequence[Node]) -> list[Batch]:
    """The plans that a request takes, chosen so that every training step is the same plan."""
    graph = needed(targets)
    work = {node for node in graph if node.buffer is None}
    updates: list[Update] = []
    for update in reversed(pending_updates()):
        if not work.isdisjoint(update.graph):
            updates.insert(0, update)
            work |= update.graph
    if not updates:
        return _distinct([Batch([*targets, *lifetime.carried_over(graph)])])

    outputs = [node for update in updates for node in update.outputs]
    new_values = {node for update in updates for node in update.changes}
    starting_values = [node for update in updates for node in update.changes.values()]
    batches = [Batch([node for node in starting_values if node not in new_values])]
    if new_values.isdisjoint(set(graph).difference(targets)):
        return _distinct([*batches, Batch([*outputs, *targets], updates)])
    return _distinct([*batches, Batch(outputs, updates), Batch(list(targets))])


def _distinct(batches: Iterable[Batch]) -> list[Batch]:
    """Leaves out what is realized, or will be by an earlier batch."""
    seen: set[Node] = set()
    remaining = []
    for outputs, updates in batches:
        new = [node for node in dict.fromkeys(outputs) if node.buffer is None and node not in seen]
        seen.update(new)
        if new:
            remaining.append(Batch(new, updates))
    return remaining


def _run(targets: Sequence[Node]) -> None:
    with lock:
        for batch in batches_for(targets):
            captured = batch.capture()
            record = record_of(captured.program)
            executable = record.prepare(captured).executable
            record.count_run(captured)
            try:
                buffers = executable.run(captured)
            except IndexFault as fault:
                for update in batch.updates:
                    if fault.node in update.graph:
                        update.roll_back()
                raise IndexError(*fault.args) from None
            for node, buffer in zip(batch.outputs, buffers, strict=True):
                node.store(buffer)
                lifetime.count_stored(node)
            for update in batch.updates:
                update.finish()
