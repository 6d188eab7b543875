"""The live frontier: the tensors that the user holds, and that still have a graph behind them.

No Python code runs when a tensor dies, so no interruption can spoil this record.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from lazy.graph.node import Claim, Node, Tracking
from lazy.graph.ops import Op
from lazy.graph.row_sums import few_added_rows
from lazy.scheduler.atomic import Action

GRADIENT = "gradient"  # The `params` of a gradient's marker.

listed: dict[int, weakref.ref[Any]] = {}  # By id. Dead ones stay until the next listing.


class Holder:
    """The part of a tensor that the scheduler knows: which node it points at."""

    _node: Node = None  # type: ignore[assignment]  # Until it first points at one.
    _claim: Claim | None = None

    def _hold(self, node: Node) -> None:
        self._claim, self._node = Claim(node), node
        enlist(self, node)

    def _actions_to_hold(self, node: Node) -> list[Action]:
        """What `_hold` does, for a change of several tensors at once."""
        own: list[Action] = [(setattr, self, "_claim", Claim(node)), (setattr, self, "_node", node)]
        return own + actions_to_list(self, node)


def enlist(holder: Holder, node: Node) -> None:
    if node.inputs:
        listed[id(holder)] = weakref.ref(holder)


def actions_to_list(holder: Holder, node: Node) -> list[Action]:
    return [(listed.__setitem__, id(holder), weakref.ref(holder))] if node.inputs else []


def action_to_forget(holder: Holder) -> Action:
    return listed.pop, id(holder), None


def keeps_history(node: Node) -> bool:
    """Whether a node holds on to its inputs even once it is computed."""
    return node.tracking is Tracking.LIVE and node.op is not Op.VARIABLE


def size() -> int:
    """At least as many as `holders` would list."""
    return len(listed)


def holders(since: int = 0) -> list[Holder]:
    """Those whose node is pending or keeps a gradient's history, from a serial on, oldest first."""
    found = []
    for key, reference in listed.copy().items():
        if (holder := reference()) is not None and holder._node.inputs:
            if holder._node.serial >= since:
                found.append(holder)
        # Another thread may have registered a tensor under this key since the copy.
        elif (latest := listed.pop(key, reference)()) is not None and latest._node.inputs:
            listed[key] = weakref.ref(latest)
    return sorted(found, key=lambda holder: holder._node.serial)


def held_nodes(since: int = 0) -> list[Node]:
    return list(dict.fromkeys([holder._node for holder in holders(since)]))


def held_and_pending(since: int = 0) -> list[Node]:
    if not listed:
        return []
    parts = [part for node in held_nodes(since) for part in kept_as(node) if part.buffer is None]
    return list(dict.fromkeys(parts))


def kept_as(node: Node) -> list[Node]:
    """The gradient of a few rows of a table is computed as those, and as a table only if read."""
    parts = few_added_rows(node) if node.params is GRADIENT else None
    return [each for part in parts for each in part] if parts else [node]


def has_only(nodes: Iterable[Node]) -> bool:
    """Whether no other node is held and pending."""
    given = set(nodes)
    for reference in listed.copy().values():
        node = None if (holder := reference()) is None else holder._node
        is_pending = node and node.inputs and node.buffer is None and node not in given
        if node and is_pending and not all(x.buffer or x in given for x in kept_as(node)):
            return False
    holders()  # Forgets the dead ones.
    return True


def has_any() -> bool:
    """Whether `holders` would list any."""
    newest_first = (reference() for reference in reversed(listed.copy().values()))
    return any(holder is not None and holder._node.inputs for holder in newest_first)
