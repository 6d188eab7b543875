"""Finds the work around a large value that is independent along one of its axes.

Followed through views and matmuls, the batch axis gives micro-batches, and the query axis gives
attention in blocks. Work that needs a finished sum over the axis, like batch norm, stays outside.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lazy.graph.node import Node
from lazy.graph.ops import ELEMENTWISE
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.primitives.record import Needs

# Values this much smaller than the seed are not worth following back to how they were made.
NEGLIGIBLE = 256


@dataclass(frozen=True)
class Region:
    needs: dict[Node, Needs]  # For every member, what it needs of its inputs.
    axes: dict[Node, int]  # The tiled axis of each member. One with none is accumulated.
    units: int  # The most blocks into which all those axes can be cut equally.


def region_around(nodes: Sequence[Node], seed: Node, axis: int) -> Region | None:
    """The region that can be tiled along the seed's axis. `nodes` are the whole graph, in order."""
    needs, axes = _candidates(nodes, seed, axis)

    def flows(source: Node, reader: Node, which: int) -> bool:
        """Whether the reader can use each block of the source as it is made."""
        return reader in needs and source in axes and needs[reader][which] == axes[source]

    def loop_from(starts: set[Node]) -> set[Node]:
        """The starts and their descendants, except those that need the loop's finished result."""
        inside: set[Node] = set()
        after: set[Node] = set()
        for node in nodes:
            reads = [flows(each, node, n) for n, each in enumerate(node.inputs) if each in inside]
            if not all(reads) or not after.isdisjoint(node.inputs):
                after.add(node)
            elif reads or node in starts:
                inside.add(node)
        return inside

    def with_sources(inside: set[Node]) -> set[Node]:
        """The nodes and the ancestors that feed them block by block, unless also needed whole."""
        feeding, before = set(inside), set[Node]()
        for node in reversed(nodes):
            for which, source in enumerate(
                node.inputs if node in feeding or node in before else ()
            ):
                (before if node in before or not flows(source, node, which) else feeding).add(
                    source
                )
        return feeding - before

    # The second round takes in work that only joins the seed's, as another micro-batch's does.
    members = {seed} & set(needs)
    for _ in range(2):
        members = loop_from(with_sources(loop_from(members)))
    if seed not in members:
        return None
    needs = {node: each for node, each in needs.items() if node in members}
    axes = {node: each for node, each in axes.items() if node in members}
    units = math.gcd(
        *(length for node in needs for length in _lengths(node, needs[node], axes.get(node)))
    )
    return Region(needs, axes, units)


def _lengths(node: Node, needs: Needs, axis: int | None) -> list[int]:
    pairs = zip((node, *node.inputs), (axis, *needs), strict=True)
    return [each.shape[along] for each, along in pairs if along is not None]


def _candidates(
    nodes: Sequence[Node], seed: Node, axis: int
) -> tuple[dict[Node, Needs], dict[Node, int]]:
    """Spreads the axis from the seed to inputs and readers. A node keeps the first to reach it."""
    readers: defaultdict[Node, list[tuple[Node, int]]] = defaultdict(list)
    for node in nodes:
        for which, source in enumerate(node.inputs):
            readers[source].append((node, which))
    needs: dict[Node, Needs] = {}
    axes: dict[Node, int] = {}
    units = 0
    queue: list[tuple[Node, int | None, Needs | None]] = [(seed, axis, _block_needs(seed, axis))]
    for node, along, wanted in queue:
        if node in needs or wanted is None or node.device != seed.device:
            continue
        if (common := math.gcd(units, *_lengths(node, wanted, along))) == 1:
            continue
        needs[node], units = wanted, common
        for source, each in zip(node.inputs, wanted, strict=True):
            if each is not None and source.nbytes * NEGLIGIBLE >= seed.nbytes:
                queue.append((source, each, _block_needs(source, each)))
        if along is not None:
            axes[node] = along
            queue += (_downstream(reader, which, along) for reader, which in readers[node])
    return needs, axes


def _downstream(reader: Node, which: int, axis: int) -> tuple[Node, int | None, Needs | None]:
    for own in range(len(reader.shape)):
        if (needs := _block_needs(reader, own)) and needs[which] == axis:
            return reader, own, needs
    rules = STRUCTURAL.get(reader.op)
    return reader, None, rules.partial_needs(reader, which, axis) if rules else None


def _block_needs(node: Node, axis: int) -> Needs | None:
    """What a block of the node along the axis needs, or None if it cannot be tiled along it."""
    if node.shape[axis] < 2 or not all(each.size for each in (node, *node.inputs)):
        return None
    if node.op in ELEMENTWISE:
        return (axis,) * len(node.inputs)
    return STRUCTURAL[node.op].block_needs(node, axis) if node.op in STRUCTURAL else None
