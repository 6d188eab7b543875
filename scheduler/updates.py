"""Optimizer steps that have been taken but not yet computed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

from lazy.graph.node import Node
from lazy.graph.traversal import needed

_pending: weakref.WeakKeyDictionary[Update, None] = weakref.WeakKeyDictionary()


class Update:
    """New values for some state, which all take effect or none does."""

    def __init__(
        self, changes: dict[Node, Node], losses: Sequence[Node], undo: Callable[[], None]
    ) -> None:
        """`changes` maps the marker of each new value to the value before it."""
        self.changes, self.outputs, self._undo = changes, [*changes, *losses], undo
        self._graph: frozenset[Node] | None = None
        _pending[self] = None

    @property
    def graph(self) -> frozenset[Node]:
        """The work behind the outputs."""
        if self._graph is None:
            self._graph = frozenset(node for node in needed(self.outputs) if node.buffer is None)
        return self._graph

    def finish(self) -> None:
        del _pending[self]
        self.changes, self.outputs, self._graph = {}, [], None

    def roll_back(self) -> None:
        """Gives the markers their old values, which also repairs any graph built on them since."""
        for marker, before in self.changes.items():
            marker.inputs = (before,)
        self._undo()
        self.finish()


def pending_updates() -> list[Update]:
    """Oldest first."""
    return list(_pending)
