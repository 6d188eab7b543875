"""Releases the history of tensors that are held for their value, such as a running total."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from lazy.graph.node import Node, Tracking
from lazy.graph.ops import Op
from lazy.graph.traversal import topological
from lazy.scheduler.autodiff import custom
from lazy.scheduler.autodiff.backward import WATCHED, inherit_tracking


def _live_history(nodes: Sequence[Node]) -> list[Node]:
    def live(nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if node.tracking is Tracking.LIVE]

    return topological(live(nodes), lambda n: () if _is_start(n) else live(custom.sources(n)))


def _is_start(node: Node) -> bool:
    return node.op is Op.VARIABLE or node.params is WATCHED


def is_watched(node: Node) -> bool:
    """Whether `grad` or its like is taking a derivative through this node."""
    return any(each.params is WATCHED for each in _live_history([node]))


def shed_released_history(nodes: Sequence[Node]) -> None:
    """Releases the part of their history from which no gradient can reach a variable."""
    for node in _live_history(nodes):
        if not _is_start(node):
            inherit_tracking(node)


def release_stale_history(nodes: Sequence[Node], most_bytes: float) -> None:
    """Releases history that keeps old values of parameters, once those take so many bytes.

    An average of the weights that is built outside `no_grad` would otherwise keep every step's.
    One old value of each is spared unless the limit is zero: its backward pass may be coming.
    """
    history = _live_history(nodes)
    owners = {node: node.params() for node in history if node.op is Op.VARIABLE}
    old = [n for n, owner in owners.items() if owner is not None and owner._node.serial != n.serial]
    versions = Counter(id(owners[node]) for node in old)
    stale = {node for node in old if versions[id(owners[node])] > 1 or not most_bytes}
    if sum(node.nbytes for node in stale) <= most_bytes:
        return
    watched: set[Node] = set()  # A derivative that is being taken needs these.
    released = []
    for node in history:
        sources = () if _is_start(node) else custom.sources(node)
        if node.params is WATCHED or not watched.isdisjoint(sources):
            watched.add(node)
        elif not stale.isdisjoint(sources):
            stale.add(node)
            released.append(node)
    for node in released:
        custom.set_tracking(node, Tracking.RELEASED)
