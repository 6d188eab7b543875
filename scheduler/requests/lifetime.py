"""Keeps pending graphs from growing without bound, and loops from recomputing their whole past."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lazy.graph.node import Clock, Node
from lazy.graph.ops import VIEWS
from lazy.graph.traversal import needed

MOST_PENDING_NODES = 20_000
# Arrays that nothing but a pending graph keeps alive. A few are just a formula's operands.
MOST_STRANDED_BYTES = 512 << 20
LEAST_STRANDED_ARRAYS = 8
# Larger than this and than all it reads, a value is probably a broadcast on its way to a reduction.
_SURELY_STORABLE_BYTES = 128 << 20

_BYTES_PER_TICK = MOST_STRANDED_BYTES // MOST_PENDING_NODES
TICKS_BETWEEN_LOOKS = 2 * MOST_PENDING_NODES


_held: dict[Node, None] = {}  # Nodes that were pending when a tensor first pointed at them.


def count_stored(node: Node) -> None:
    Clock.ticks += node.nbytes // _BYTES_PER_TICK
    _held.pop(node, None)


def hold(node: Node) -> None:
    """Notes that a tensor points at the node."""
    if not node.handles:
        node.held_from = Clock.reads
        if node.buffer is None:
            _held[node] = None
    node.handles += 1


def release(node: Node, clock: Any = Clock, held: dict[Node, None] = _held) -> None:
    """The defaults keep this working while the interpreter shuts down."""
    node.handles -= 1
    if not node.handles:
        node.held_until = clock.reads
        held.pop(node, None)


def held_and_pending() -> list[Node]:
    for node in [node for node in list(_held) if node.buffer is not None]:
        _held.pop(node, None)
    return list(_held)


def has_outgrown_limit(node: Node) -> bool:
    """Whether a pending node should be realized now."""
    # No graph is larger than what was built and stored since its oldest pending node.
    if Clock.ticks - node.pending_since < TICKS_BETWEEN_LOOKS or node.buffer is not None:
        return False
    graph = needed([node])
    pending = [each for each in graph if each.buffer is None]
    stranded = [each.nbytes for each in graph if each.buffer is not None and not each.handles]
    stranded_bytes = sum(stranded) if len(stranded) >= LEAST_STRANDED_ARRAYS else 0
    weight = max(len(pending), stranded_bytes // _BYTES_PER_TICK)
    if weight > MOST_PENDING_NODES and node.nbytes <= _storable_bytes(graph):
        return True
    since = Clock.ticks - min(weight, TICKS_BETWEEN_LOOKS - 256)
    for each in pending:
        each.pending_since = since
    return False


def carried_over(graph: Iterable[Node], now: int) -> list[Node]:
    """Pending values that the user kept across a request or step before `now`: loops' state."""
    graph, carried = list(graph), []
    for node in graph:
        if (
            node.buffer is None
            and node.held_from < now
            and (node.handles or node.held_from < node.held_until)
        ):
            while node.buffer is None and node.op in VIEWS:
                node = node.inputs[0]
            if node.buffer is None and node.inputs:
                carried.append(node)
    most = _storable_bytes(graph) if carried else 0
    return [node for node in carried if node.nbytes <= most]


def _storable_bytes(graph: Sequence[Node]) -> int:
    return max(
        [_SURELY_STORABLE_BYTES, *(node.nbytes for node in graph if node.buffer is not None)]
    )
