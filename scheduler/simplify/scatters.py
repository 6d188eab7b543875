"""Shares a large sum by index among a CPU's threads. A plain scatter takes its updates in turn.

Neither way depends on the number of threads, so every run gives the same bits.
"""

from __future__ import annotations

import math

from lazy.fusion.limits import Limits
from lazy.graph import build, dtypes
from lazy.graph.grouping import by_keys
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.graph.primitives.indexing import is_by_rows, total_dtype
from lazy.graph.sizes import varies

# Measured on two cores of Zen 5.
_LEAST_UPDATES, _LEAST_ELEMENTS = 4096, 1 << 20
_LEAST_SORTED_WIDTH = 16  # Narrower rows are added in less time than their indices are sorted.
_LEAST_REUSE = 8  # The updates for each element of all the private tables.
_GAP = 16  # Elements between two private tables, so that they share no cache line.


def shared_scatter(node: Node, limits: Limits) -> Node | None:
    _, updates, *indices = node.inputs
    if node.params is not Op.ADD or limits.splits_segments or varies(node.size, updates.size):
        return None  # A GPU sorts every scatter itself.
    count = indices[0].size
    is_large = count >= _LEAST_UPDATES and updates.size >= max(_LEAST_ELEMENTS, node.size // 2)
    if not is_large or is_by_rows(node) or node.dtype == dtypes.bool_:
        return None
    if _LEAST_REUSE * limits.parallel_rows * node.size <= updates.size:
        return _in_private_tables(node, limits.parallel_rows)
    return _as_segments(node) if updates.size >= _LEAST_SORTED_WIDTH * count else None


def _flattened(node: Node) -> list[Node]:
    """The updates and the indices, each with one axis for the turns."""
    _, updates, *indices = node.inputs
    count, row = indices[0].size, node.shape[len(indices) :]
    return [build.reshape(updates, (count, *row)), *(build.reshape(x, (count,)) for x in indices)]


def _as_segments(node: Node) -> Node:
    """The indices are sorted, and each row then sums its own updates."""
    updates, *indices = _flattened(node)
    targets = math.prod(node.shape[: len(indices)])
    keys = build.cast(indices[0], dtype := build.index_dtype(targets))
    for index, length in zip(indices[1:], node.shape[1:], strict=False):
        keys = keys * length + build.cast(index, dtype)
    return node.inputs[0] + build.reshape(by_keys(Op.ADD, updates, keys, targets), node.shape)


def _in_private_tables(node: Node, tables: int) -> Node:
    """Each share of the updates goes into a table of its own, and the tables are then summed."""
    updates, *indices = _flattened(node)
    share, left = divmod(updates.shape[0], tables)
    wide = total_dtype(node.dtype, updates.shape[0])
    parts = [build.cast(updates, wide), *indices]
    shares = [
        build.reshape(build.part(x, 0, 0, tables * share), (tables, share, *x.shape[1:]))
        for x in parts
    ]
    gap = -(-_GAP * node.shape[0] // node.size)
    zeros = literal(0, (tables, node.shape[0] + gap, *node.shape[1:]), wide)
    own = build.positions((tables, share), 0, dtypes.int32)
    filled = build.scatter(zeros, shares[0], [own, *shares[1:]], Op.ADD)
    total = build.reduce(Op.ADD, build.part(filled, 1, 0, node.shape[0]), [0])
    total = build.cast(node.inputs[0], wide) + build.reshape(total, node.shape)
    if left:
        rest = [build.part(x, 0, tables * share, left) for x in parts]
        total = build.scatter(total, rest[0], rest[1:], Op.ADD)
    return build.cast(total, node.dtype)
