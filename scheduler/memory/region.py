"""Finds the work around a large value that is independent along one of its axes.

Followed through views and matmuls, the batch axis gives micro-batches, and the query axis gives
attention in blocks. Work that needs a finished sum over the axis, like batch norm, stays outside.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lazy.graph.node import Node
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.primitives.calls import result_block_needs
from lazy.graph.primitives.record import Needs

# Values this much smaller than the seed are not worth following back to how they were made.
NEGLIGIBLE = 256
LARGE = 4  # Those within this factor of it are better computed twice than stored whole.

# For each node of a graph, in order: its readers, and which of their inputs it is.
Readers: TypeAlias = dict[Node, list[tuple[Node, int]]]


@dataclass(frozen=True)
class Region:
    needs: dict[Node, Needs]  # For every member, what it needs of its inputs.
    axes: dict[Node, int]  # The tiled axis of each member. One with none is accumulated.
    units: int  # The most blocks into which all those axes can be cut equally.
    # The members that earlier work also needs whole. Each block computes them again for itself.
    repeated: frozenset[Node] = frozenset()

    def without_repeats(self) -> Region:
        needs = {node: each for node, each in self.needs.items() if node not in self.repeated}
        axes = {node: each for node, each in self.axes.items() if node not in self.repeated}
        return Region(needs, axes, self.units)


def readers_in(nodes: Sequence[Node]) -> Readers:
    readers: Readers = {node: [] for node in nodes}
    for node in nodes:
        for which, source in enumerate(node.inputs):
            readers[source].append((node, which))
    return readers


def region_around(
    readers: Readers, seed: Node, axis: int, *, repeats: bool = False
) -> Region | None:
    """The region that can be tiled along the seed's axis, in the graph that has these readers."""
    needs, axes = _candidates(readers, seed, axis)
    if seed not in needs:
        return None
    nodes = list(readers)

    def flows(source: Node, reader: Node, which: int) -> bool:
        """Whether the reader can use each block of the source as it is made."""
        return reader in needs and source in axes and needs[reader][which] == axes[source]

    def loop_from(starts: set[Node]) -> set[Node]:
        """The starts and their descendants, except those that need the loop's finished result."""
        inside: set[Node] = set()
        after: set[Node] = set()
        for node in nodes:
            if not after.isdisjoint(node.inputs):
                after.add(node)
            elif not inside.isdisjoint(node.inputs):
                reads = (flows(x, node, n) for n, x in enumerate(node.inputs) if x in inside)
                (inside if all(reads) else after).add(node)
            elif node in starts:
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
    members = {seed}
    for _ in range(2):
        members = loop_from(with_sources(loop_from(members)))
    members -= _results_without_calls(members)
    if seed not in members:
        return None
    repeated = _repeated(readers, members, seed, flows) if repeats else set()
    repeated -= _results_without_calls(repeated)
    members |= repeated
    needs = {node: each for node, each in needs.items() if node in members}
    axes = {node: each for node, each in axes.items() if node in members}
    units = math.gcd(
        *(length for node in needs for length in _lengths(node, needs[node], axes.get(node)))
    )
    return Region(needs, axes, units, frozenset(repeated))


def _results_without_calls(nodes: set[Node]) -> set[Node]:
    """A call with several results is no array, so no block can be cut from one that ran whole."""
    return {node for node in nodes if node.op is Op.RESULT and node.inputs[0] not in nodes}


def _repeated(
    readers: Readers, members: set[Node], seed: Node, flows: Callable[[Node, Node, int], bool]
) -> set[Node]:
    """The large values that feed the members block by block, though they are not members."""
    found: set[Node] = set()
    for node in reversed(readers):
        if node not in members and node.nbytes * LARGE > seed.nbytes:
            inside = [(each, n) for each, n in readers[node] if each in members or each in found]
            if inside and all(flows(node, *each) for each in inside):
                found.add(node)
    return found


def _lengths(node: Node, needs: Needs, axis: int | None) -> list[int]:
    pairs = zip((node, *node.inputs), (axis, *needs), strict=True)
    return [each.shape[along] for each, along in pairs if along is not None]


def _candidates(
    readers: Readers, seed: Node, axis: int
) -> tuple[dict[Node, Needs], dict[Node, int]]:
    """Spreads the axis from the seed to inputs and readers. A node keeps the first to reach it."""
    needs: dict[Node, Needs] = {}
    axes: dict[Node, int] = {}
    units, least = 0, seed.nbytes / NEGLIGIBLE
    queue: list[tuple[Node, int | None, Needs | None]] = [(seed, axis, _block_needs(seed, axis))]
    for node, along, wanted in queue:
        if node in needs or wanted is None or node.device != seed.device:
            continue
        if (common := math.gcd(units, *_lengths(node, wanted, along))) == 1:
            continue
        needs[node], units = wanted, common
        for source, each in zip(node.inputs, wanted, strict=True):
            if each is not None and source not in needs and source.nbytes >= least:
                queue.append((source, each, _block_needs(source, each)))
        if along is not None:
            axes[node] = along
            queue += (_downstream(x, which, along) for x, which in readers[node] if x not in needs)
    return needs, axes


def _downstream(reader: Node, which: int, axis: int) -> tuple[Node, int | None, Needs | None]:
    for own in range(len(reader.shape)):
        if (needs := _block_needs(reader, own)) and needs[which] == axis:
            return reader, own, needs
    rules = STRUCTURAL.get(reader.op)
    return reader, None, rules.partial_needs(reader, which, axis) if rules else None


def _block_needs(node: Node, axis: int) -> Needs | None:
    """What a block of the node along the axis needs, or None if it cannot be tiled along it."""
    if node.shape[axis] < 2 or 0 in node.shape:
        return None
    if node.op in ELEMENTWISE:
        return (axis,) * len(node.inputs)
    if any(0 in each.shape for each in node.inputs):
        return None
    if node.op is Op.RESULT:
        return result_block_needs(node, axis)
    return STRUCTURAL[node.op].block_needs(node, axis) if node.op in STRUCTURAL else None
