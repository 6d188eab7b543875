"""Decides what is computed together with a request, so that no loop repeats its past work."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from lazy.graph.node import Clock, Node
from lazy.graph.traversal import needed, topological
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests import lifetime
from lazy.scheduler.requests.effects import with_effects
from lazy.scheduler.requests.updates import BackwardPass, Update, pending_updates


class Batch(NamedTuple):
    """The outputs of one plan, and the updates that are among them."""

    outputs: list[Node]
    updates: Sequence[Update] = ()
    passes: Sequence[BackwardPass] = ()  # Those of which it computes a gradient.
    graph: Sequence[Node] | None = None  # What `needed` lists for the outputs, if that is known.

    def capture(self, given: Set[Node] = frozenset()) -> Captured:
        return capture(self.outputs, ambient_device(), given, self.graph)


def batches_for(targets: Sequence[Node], *, extras: bool = True) -> list[Batch]:
    """The plans that a request takes, chosen so that every training step is the same plan.

    `extras` are values that nobody has asked for yet, but that would be costly to compute later.
    """
    graph = needed(targets)
    candidates = pending_updates()
    work = {node for node in graph if node.buffer is None} if candidates else set()
    updates: list[Update] = []
    for update in reversed(candidates):
        if not work.isdisjoint(update.graph):
            updates.insert(0, update)
            work.update(update.graph)
    if not updates:
        passes = [*{n.params: None for n in graph if type(n.params) is BackwardPass}]
        # From the second request for gradients of one backward pass, all of them are computed.
        more = [node for each in passes if each.is_partly_realized for node in each.held()]
        more += lifetime.carried_over(graph, Clock.reads)
        if not (
            batches := _distinct([Batch([*targets, *more] if extras else [*targets], (), passes)])
        ):
            return []
        is_whole = batches[0].outputs == list(targets)
        return [Batch(batches[0].outputs, (), passes, graph)] if is_whole else batches

    # A forward pass on the weights of a pending step belongs with the request, not with that step.
    steps = [update for update in updates if update.is_step] or updates
    updates, forward = steps, [update for update in updates if update not in steps]
    last = Batch([*(node for update in forward for node in update.outputs), *targets], forward)

    outputs = [node for update in updates for node in update.outputs]
    new_values = {node for update in updates for node in update.changes}
    starting_values = [node for update in updates for node in update.changes.values()]
    for update in updates if extras else ():
        outputs += [*lifetime.carried_over(update.graph, update.taken_at), *_metrics(update)]
    batches = [Batch([node for node in starting_values if node not in new_values])]
    if not forward and new_values.isdisjoint(set(graph).difference(targets)):
        return _distinct([*batches, Batch([*outputs, *targets], updates)])
    return _distinct([*batches, Batch(outputs, updates), last])


def _metrics(update: Update) -> list[Node]:
    """Single values that the user keeps of a step, such as its accuracy: each pins its weights."""
    oldest = min(node.pending_since for node in update.outputs)
    kept = [n for n in lifetime.held_and_pending() if n.serial >= oldest and n.size == 1]

    def inputs(node: Node) -> tuple[Node, ...]:
        return () if node.buffer is not None or node in update.graph else node.inputs

    of_step: set[Node] = set()
    of_later = set(update.changes)
    for node in topological(kept, inputs):
        if not of_later.isdisjoint(inputs(node)):
            of_later.add(node)
        elif (node.tracking and node in update.graph) or not of_step.isdisjoint(inputs(node)):
            of_step.add(node)
    return [node for node in kept if node in of_step and node not in of_later]


def _distinct(batches: Sequence[Batch]) -> list[Batch]:
    """Leaves out what is realized, or will be by an earlier batch. Adds what effects need."""
    seen: set[Node] = set()
    remaining = []
    for batch, outputs in zip(batches, with_effects([b.outputs for b in batches]), strict=True):
        new = [node for node in dict.fromkeys(outputs) if node.buffer is None and node not in seen]
        seen.update(new)
        if new:
            remaining.append(Batch(new, batch.updates, batch.passes))
    return remaining
