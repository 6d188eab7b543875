"""Picks the values of a turn that are kept for its gradient, which computes the others again.

They are a minimum cut between the carries and what the gradient reads, by bytes (He and Yu,
"Transcending runtime-memory tradeoffs in checkpointing by being fusion aware", 2023).
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

from lazy.graph.calls import Signature
from lazy.graph.node import Node
from lazy.graph.ops import PRODUCTS, VIEWS, Op
from lazy.graph.traversal import needed, topological
from lazy.scheduler.autodiff import custom
from lazy.scheduler.capture.program import Checkpoint
from lazy.transforms.control.bodies import TracedBody

# Cheaper to store than to compute again. Elementwise work fuses into the gradient's kernels.
_COSTLY = PRODUCTS | {Op.CALL, Op.RESULT, Op.REDUCE, Op.CUMSUM, Op.SEGMENTS}
_SOURCE, _SINK = "source", "sink"

_Capacities: TypeAlias = defaultdict[Hashable, dict[Hashable, float]]


def residuals_for(
    body: TracedBody,
    carries: Sequence[Node],
    entries: Sequence[Node],
    copies: Mapping[Node, Node],
    gradients: Sequence[Node],
) -> list[Node]:
    """The nodes of a body to stack for some gradients, which were built on `copies` of them."""
    varying = dict.fromkeys([*carries, *entries])
    for node in body.graph:
        if not varying.keys().isdisjoint(custom.sources(node)):
            varying[node] = None
    originals = {copies[node]: node for node in reversed(varying)}
    shared = set(copies.values())
    read = topological(gradients, lambda node: () if node in shared else node.inputs)
    ends = [originals[node] for node in read if node in originals]

    computed = set(needed(body.outputs)).union(carries)
    recomputes_all = any(type(node.params) is Checkpoint for node in body.graph)
    capacities: _Capacities = defaultdict(dict)
    nodes = topological(ends, lambda node: [each for each in node.inputs if each in varying])
    for node in nodes:
        can_be_kept = node in computed and type(node.params) is not Signature
        # Of equal bytes, an array is better than a view of it, which would be copied.
        cost = node.nbytes + 1 + (node.op in VIEWS) if can_be_kept else math.inf
        capacities["in", node][node] = cost
        for source in node.inputs:
            capacities[source]["in", node] = math.inf
        is_costly = node.op in _COSTLY and can_be_kept and not recomputes_all
        if node in carries or (is_costly and node not in entries):
            capacities[_SOURCE]["in", node] = math.inf
    for node in ends:
        capacities[node][_SINK] = math.inf
    late = _beyond_minimum_cut(capacities)
    saved = [node for node in nodes if node in late and ("in", node) not in late]

    # A custom rule reads more than its value does, which a second derivative would need.
    given = {copies[node] for node in (*saved, *body.arguments)}
    reached = set(topological(gradients, lambda n: () if n in given else custom.sources(n)))
    return saved + [node for node in carries if node not in saved and copies[node] in reached]


def _beyond_minimum_cut(capacities: _Capacities) -> set[Hashable]:
    """The sink's side of the minimum cut that is nearest to it, by Edmonds and Karp's method."""
    towards: _Capacities = defaultdict(dict)  # What is left of each edge, by its head.
    for tail, heads in capacities.items():
        for head, capacity in heads.items():
            towards[head][tail] = capacity
    while True:
        onward: dict[Hashable, Hashable] = {_SINK: None}
        for head in (queue := list(onward)):
            for tail, left in towards[head].items():
                if left and tail not in onward:
                    onward[tail] = head
                    queue.append(tail)
            if _SOURCE in onward:
                break
        else:
            return set(onward)
        path: list[Hashable] = [_SOURCE]
        while path[-1] != _SINK:
            path.append(onward[path[-1]])
        flow = min(towards[head][tail] for tail, head in itertools.pairwise(path))
        for tail, head in itertools.pairwise(path):
            towards[head][tail] -= flow
            towards[tail][head] = towards[tail].get(head, 0) + flow
