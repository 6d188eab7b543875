"""Chooses the writes that change their base where it lies, and the reads that must precede them.

Any other write is a formula for the whole array. That fuses, so it is better for a pad, for a
near-whole slice, and for a few edges of an array that is being computed anyway.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lazy.fusion.limits import DeviceLimits
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import is_small_part
from lazy.graph.primitives.writes import is_low_rank_update, is_small_write, is_strided_write
from lazy.graph.sizes import typical
from lazy.graph.traversal import topological

# A formula tests every element against each of its writes. A box has six faces.
_MOST_FUSED_WRITES = 8
_ALWAYS_STORED = {Op.DATA, Op.COPY, Op.CALL, Op.RESULT, Op.MATMUL, Op.SCATTER}
_READ_FROM_MEMORY = _ALWAYS_STORED | {Op.REDUCE, Op.CUMSUM, Op.SEGMENTS}


class Writes(NamedTuple):
    in_place: dict[Node, Node]  # The array that each of these writes changes.
    # Small parts of those arrays. Each is stored by a launch of its own, which can run before
    # the write. Inlined in later work, it would keep the old array alive.
    reads: set[Node]


def behind_reshapes(node: Node) -> Node:
    while node.op is Op.RESHAPE:
        node = node.inputs[0]
    return node


def find_writes(results: Sequence[Node], limits: DeviceLimits) -> Writes:
    nodes = topological(results, lambda node: node.inputs)
    bases = {node: behind_reshapes(node.inputs[0]) for node in nodes if _may_be_in_place(node)}
    # How many writes lead up to each in its chain and how many follow it, counting itself.
    before, after = Counter[Node](), Counter[Node]()
    from_stored, to_stored = set[Node](), set(results)
    to_stored.update(source for node in nodes if node.op is Op.CALL for source in node.inputs)
    for write, base in bases.items():
        before[write] = before[base] + 1
        if base.op in _ALWAYS_STORED or base in from_stored:
            from_stored.add(write)
    for write, base in reversed(bases.items()):
        after[write] = max(after[write], 1)
        after[base] = max(after[base], after[write] + 1)
        if write.op is Op.SCATTER or write in to_stored:
            to_stored.add(base)

    chosen = {
        write
        for write in bases
        if write.op is Op.SCATTER
        or (write in from_stored and write in to_stored)
        or before[write] + after[write] - 1 > _MOST_FUSED_WRITES
    }
    # A chain's first write fuses with the formula for its base, and is stored for the second.
    in_place = {
        write: base
        for write, base in bases.items()
        if limits[write.device] is None
        or (write in chosen and (base.op in _ALWAYS_STORED or base in chosen))
    }
    return Writes(in_place, _small_reads(nodes, in_place) if in_place else set())


def _may_be_in_place(node: Node) -> bool:
    # A scatter cannot fuse, so it gains however much it writes.
    is_large_scatter = node.op is Op.SCATTER and is_small_part(1, node.size)
    # A strided write's formula divides, and gathers its part, for every element of the array.
    is_slice = is_small_write(node) or is_strided_write(node) or is_low_rank_update(node)
    return is_large_scatter or is_slice


def _small_reads(nodes: Sequence[Node], in_place: dict[Node, Node]) -> set[Node]:
    overwritten, reads = set(in_place.values()), set()
    largest: dict[Node, int] = {}  # The size of the largest such array in each node's formula.
    for node in nodes:
        size = max((largest[source] for source in node.inputs), default=0)
        if node.op in (Op.SLICE, Op.GATHER) and is_small_part(node.size, size):
            reads.add(node)
        if node in in_place and is_strided_write(node) and largest[node.inputs[1]]:
            reads.add(node.inputs[1])  # Its reads are too large to store one by one.
        if node.op in _READ_FROM_MEMORY or node in reads or node in in_place:
            size = 0
        largest[node] = typical(node.size) if node in overwritten else size
    return reads
