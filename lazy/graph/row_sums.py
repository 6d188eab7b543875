"""Recognises an array that is zero but for some added rows, as an embedding's gradient is.

While it is pending, work on it can take those rows and never make the array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lazy.graph import build
from lazy.graph.dtypes import FLOATS
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, Op
from lazy.graph.primitives.basics import is_small_part

# The `params` of a marker on the indices of a look-up with `sparse=True`.
SPARSE = "sparse"
_MOST_PARTS = 1024  # Each backward pass that adds to a gradient walks them all again.
_MARKERS = (Op.DETACH, Op.IDENTITY)


class AddedRows(NamedTuple):
    indices: Node
    values: Node  # Its leading axes are those of the indices.


def added_rows(node: Node) -> list[AddedRows] | None:
    """What has been added to zeros to give a pending node, in order, if that is all it is."""
    parts: list[AddedRows] = []
    while node.buffer is None and len(parts) <= _MOST_PARTS:
        if node.op is Op.SCATTER and node.params is Op.ADD and len(node.inputs) == 3:
            parts.append(AddedRows(node.inputs[2], node.inputs[1]))
        elif not (node.op in _MARKERS or (node.op is Op.CAST and node.inputs[0].dtype in FLOATS)):
            is_zero = node.op in CONSTANTS and type(node.params) is bytes and not any(node.params)
            return parts[::-1] if is_zero else None
        node = node.inputs[0]
    return None


def few_added_rows(node: Node) -> list[AddedRows] | None:
    """The same, if there are some, and they are a small part of the array."""
    parts = added_rows(node)
    return parts if parts and is_small_part(sum(x.values.size for x in parts), node.size) else None


def with_rows_added(total: Node, parts: Sequence[AddedRows]) -> Node:
    for indices, values in parts:
        total = build.scatter(total, build.cast(values, total.dtype), [indices], Op.ADD)
    return total
