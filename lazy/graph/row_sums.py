"""Recognises an array that is zero but for some added rows, as an embedding's gradient is.

While it is pending, work on it can take those rows and never make the array.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lazy.graph import build
from lazy.graph.calls import ArrayType, call_with_results
from lazy.graph.grouping import stable_order
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, Op
from lazy.graph.primitives.basics import is_small_part
from lazy.graph.primitives.segments import segments

# The `params` of a marker on the indices of a look-up with `sparse=True`.
SPARSE = "sparse"
_MOST_PARTS = 1024  # Each backward pass that adds to a gradient walks them all again.
_PASSING = (Op.DETACH, Op.IDENTITY, Op.CAST)


class AddedRows(NamedTuple):
    indices: Node
    values: Node  # Its leading axes are those of the indices.


def added_rows(node: Node) -> list[AddedRows] | None:
    """What has been added to zeros to give a pending node, in order, if that is all it is."""
    parts: list[AddedRows] = []
    while node.buffer is None and len(parts) <= _MOST_PARTS:
        if node.op is Op.SCATTER and node.params is Op.ADD and len(node.inputs) == 3:
            parts.append(AddedRows(node.inputs[2], node.inputs[1]))
        elif node.op not in _PASSING:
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


def joined(parts: Sequence[AddedRows]) -> AddedRows:
    """One vector of indices, and a row of values for each."""
    dtype = parts[-1].values.dtype
    indices = [build.reshape(x.indices, (x.indices.size,)) for x in parts]
    indices = [build.cast(each, max((x.dtype for x in indices), key=_width)) for each in indices]
    values = [
        build.reshape(build.cast(rows, dtype), (where.size, *rows.shape[len(where.shape) :]))
        for where, rows in parts
    ]
    return AddedRows(build.concat(indices, 0), build.concat(values, 0))


def _width(dtype: np.dtype[Any]) -> tuple[int, bool]:
    return dtype.itemsize, dtype.kind == "i"


def coalesced(rows: AddedRows) -> AddedRows:
    """As many rows, with the total for each index last. Any others of that index are zero."""
    indices, values = rows
    places = ArrayType(indices.shape, build.index_dtype(indices.size + 1))
    types = [ArrayType(indices.shape, indices.dtype), places, places, places]
    distinct, order, starts, stops = call_with_results(DistinctKeys(), [indices], types)
    return AddedRows(distinct, segments(Op.ADD, build.gather(values, [order]), starts, stops))


@dataclass(frozen=True)
class DistinctKeys(ArrayRoutine):
    """The sorted keys, their order, and a segment of that for each. Only a key's last has any."""

    def run(self, xp: Any, *arrays: Any) -> Any:
        (keys,) = arrays
        if keys.ndim > 1:
            return [xp.stack(each) for each in zip(*(self.run(xp, x) for x in keys), strict=True)]
        ordered = keys[order := stable_order(xp, keys)]
        pointers = xp.zeros(len(keys) + 1, order.dtype)
        ends = xp.append(xp.flatnonzero(ordered[1:] != ordered[:-1]) + 1, len(keys))
        pointers[ends] = 1
        pointers = xp.concatenate([pointers[:1], ends])[xp.cumsum(pointers)]
        return ordered, order, pointers[:-1], pointers[1:]
