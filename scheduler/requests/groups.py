"""Sorts held tensors into groups by the work that they share and the arrays that they keep alive.

An array is *stranded* when no tensor points at it, so that only pending work keeps it alive.
"""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field

from lazy.graph.calls import routine_of
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, VIEWS, Op
from lazy.graph.primitives.writes import views_written
from lazy.graph.traversal import downstream, needed
from lazy.scheduler.requests.donation import Donated
from lazy.scheduler.requests.frontier import keeps_history
from lazy.scheduler.requests.references import other_references

_REARRANGING = VIEWS - {Op.SLICE}

failed_checks: weakref.WeakSet[Node] = weakref.WeakSet()  # They raise whenever they are computed.


@dataclass
class HeldGroup:
    members: list[Node] = field(default_factory=list)  # Held and pending.
    work: list[Node] = field(default_factory=list)  # The pending nodes behind them.
    stranded: dict[Node, int] = field(default_factory=dict)  # The arrays that they read, in bytes.

    @property
    def freed_bytes(self) -> int:
        return sum(self.stranded.values())

    @property
    def stored_bytes(self) -> float:
        """Infinite if a member keeps its history once it is computed, and so frees nothing."""
        if any(map(keeps_history, self.members)):
            return math.inf
        return sum(node.nbytes for node in set(map(stored_for, self.members)))


def stored_for(node: Node) -> Node:
    """The node to compute for a held one. A view costs nothing once its base is stored."""
    base = node
    while node.size > 1 and base.buffer is None and (base.op in _REARRANGING or base.op in MARKERS):
        if views_written(base):  # What lies behind it is the view, in another order.
            break
        node = base.inputs[0] if base.op in _REARRANGING and node.op is not Op.VARIABLE else node
        base = base.inputs[0]
    return node


def computable(
    held: Sequence[Node], given: Set[Node], busy: Set[Node], wanted: Set[Node] = frozenset()
) -> tuple[list[Node], list[Node]]:
    """The held nodes that can be computed unasked, and the graph behind them up to those `given`.

    That leaves out whatever is known to fail or waits for an unfinished run, and calls that have
    effects, unless they are `wanted` anyway. For a node that needs `busy` work, it gives the parts
    that do not: a running total may always be waiting for its newest term.
    """
    graph = needed(held := [node for node in held if node not in busy], given | busy)
    work = [node for node in graph if node not in given]
    barred = [
        node
        for node in work
        if type(node.buffer) is Donated
        or (node.op in (Op.CHECKED, Op.CALL) and node in failed_checks)
        or (node.op is Op.CALL and _has_effects(node) and node not in wanted)
    ]
    impossible, waiting = (
        downstream(work, barred),
        downstream(work, filter(busy.__contains__, work)),
    )
    if not (blocked := impossible | waiting):
        return held, graph
    later = [node for node in work if node in waiting and not (node in impossible or node in busy)]
    parts = [source for node in later for source in node.inputs if source not in given]
    parts = [node for node in parts if node.buffer is None and node.inputs]
    held = [node for node in dict.fromkeys([*held, *parts]) if node not in blocked]
    return held, needed(held, given)


def _has_effects(call: Node) -> bool:
    return call.buffer is None and routine_of(call.params).has_effects


def stranded_among(nodes: Iterable[Node], given: Set[Node] = frozenset()) -> dict[Node, object]:
    """The stranded arrays among distinct nodes, each with its buffer, or itself if `given`."""
    unheld = [node for node in nodes if not node.handles and (node.buffer or node in given)]
    aliases = Counter([node.buffer for node in unheld if node.buffer])
    # Any other reference to a buffer is an alias that a tensor holds, or a view from outside.
    counts = zip(aliases.items(), other_references(aliases), strict=True)
    shared = {buffer for (buffer, known), count in counts if count > known}
    return {node: node.buffer or node for node in unheld if node.buffer not in shared}


def grouped(
    held: Iterable[Node], given: Collection[Node], stranded: dict[Node, object]
) -> list[HeldGroup]:
    """Tensors are in one group if they share pending work, or one of the stranded arrays."""
    groups: list[HeldGroup] = []
    leaders: list[int] = []
    owners: dict[object, int] = {}

    def leader(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    for number, root in enumerate(held):
        groups.append(group := HeldGroup([root]))
        leaders.append(number)
        waiting = [root]
        for node in waiting:
            is_work = node.buffer is None and node not in given and bool(node.inputs)
            if (key := node if is_work else stranded.get(node)) is None:
                continue
            if key in owners:
                first, second = sorted((leader(owners[key]), leader(number)))
                leaders[second] = first
            elif is_work:
                owners[key] = number
                group.work.append(node)
                waiting += node.inputs
            else:
                owners[key], group.stranded[node] = number, (node.buffer or node).nbytes
    for number, group in enumerate(groups):
        if (whole := groups[leader(number)]) is not group:
            whole.members += group.members
            whole.work += group.work
            whole.stranded |= group.stranded
    return [group for number, group in enumerate(groups) if leaders[number] == number]
