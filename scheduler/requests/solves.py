"""Keeps what later work will need of a solve that a plan runs, so that it does not run again.

Reading a solver's `info` and then its `x` is one solve, and so is reading a loss and its gradient.
"""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph.calls import Signature, routine_of
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.traversal import topological
from lazy.scheduler.autodiff import custom
from lazy.scheduler.requests import frontier, limits

_CALL = Op.CALL  # Looking a member up is slow.


def results_worth_keeping(graph: Sequence[Node], stored: Sequence[Node]) -> list[Node]:
    """The results of a graph's long calls that held tensors, or gradients to come, will read."""
    calls = {n for n in graph if n.op is _CALL and not n.buffer and routine_of(n.params).is_long}
    if not calls:
        return []
    given = set(stored)

    def sources(node: Node) -> Sequence[Node]:
        return () if node.buffer or node in given or node in calls else node.inputs

    roots = [node for node in frontier.held_and_pending() if node not in given]
    for node in topological(filter(frontier.keeps_history, stored), custom.live_sources):
        if type(node.params) is custom.Joint and callable(node.params.rule):
            roots += node.inputs[: node.params.saved_count]
    kept = [
        node
        for node in topological(roots, sources)
        if (node.inputs[0] if node.op is Op.RESULT and node.inputs else node) in calls
        and not (node.buffer or node in given or type(node.params) is Signature)
    ]
    return kept if sum(node.nbytes for node in kept) <= limits.room_for_extras() else []
