"""Optimizer steps and backward passes that have been taken but not yet computed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence

from lazy.graph.node import Clock, Node
from lazy.graph.traversal import needed
from lazy.scheduler.requests import lifetime

_pending: weakref.WeakKeyDictionary[Update, None] = weakref.WeakKeyDictionary()


class Update:
    """New values for some state, which all take effect or none does."""

    is_step = True  # Else it holds what a forward pass did to buffers, and no step has it yet.

    def __init__(
        self, changes: dict[Node, Node], losses: Sequence[Node], undo: Callable[[], None]
    ) -> None:
        """`changes` maps the marker of each new value to the value before it."""
        self.changes, self.outputs, self.undo = changes, [*changes, *losses], undo
        self._graph: dict[Node, None] | None = None
        self.taken_at = Clock.reads
        Clock.reads += 1
        _pending[self] = None

    @property
    def graph(self) -> dict[Node, None]:
        """The work behind the outputs, in order."""
        if self._graph is None:
            self._graph = {node: None for node in needed(self.outputs) if node.buffer is None}
        return self._graph

    def is_spoiled_by(self, failed: Node) -> bool:
        return failed in self.graph

    def containers(self) -> list[Iterable[Node]]:
        """Those in which it holds nodes until it is finished."""
        return [self.changes, self.changes.values(), self.outputs, self._graph or ()]

    def finish(self) -> None:
        _pending.pop(self, None)
        self.changes, self.outputs, self._graph = {}, [], None
        self.undo = lambda: None  # It refers to the parameters, which refer to this.

    def roll_back(self) -> None:
        """Gives the markers their old values, which also repairs any graph built on them since."""
        for marker, before in self.changes.items():
            marker.inputs, marker.budget = (before,), None
            if before.buffer is not None:
                marker.store(before.buffer)
        self.undo()
        self.finish()


def pending_updates() -> list[Update]:
    """Oldest first."""
    return list(_pending) if _pending else []


class BackwardPass:
    """The `params` of the markers of the gradients that one `backward()` made."""

    def __init__(self, drop: Callable[[], None]) -> None:
        self.drop = drop  # Clears those gradients.
        self.is_partly_realized = False

    def held(self) -> list[Node]:
        return [node for node in lifetime.held_and_pending() if node.params is self]


def drop_gradients_of(failed: Node) -> None:
    """Clears the gradients that can never be computed, or all later ones would be added to them."""
    gradients = [n for n in lifetime.held_and_pending() if isinstance(n.params, BackwardPass)]
    spoiled = {failed}
    for node in needed(gradients):
        if not spoiled.isdisjoint(node.inputs):
            spoiled.add(node)
    for backward_pass in {node.params for node in gradients if node in spoiled}:
        backward_pass.drop()
