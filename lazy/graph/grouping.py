"""Groups the positions of equal keys, which turns a scatter into a segment reduction."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType, call_with_results
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.primitives.segments import segments
from lazy.graph.row_sums import AddedRows

_KEY_ARRAYS = 4  # The arrays of 64-bit numbers that sorting and counting keys takes.


def stable_order(xp: Any, keys: Any) -> Any:
    """Along the last axis, of integers."""
    if keys.dtype != dtypes.int32 or keys.shape[-1] >= 1 << 31:
        return xp.argsort(keys, axis=-1, kind="stable")
    # With its position below it each key is distinct, so the vectorised, unstable sort will do.
    packed = keys.astype(dtypes.int64)
    packed <<= 32
    packed |= xp.arange(keys.shape[-1], dtype=dtypes.uint32)
    packed.sort(axis=-1)
    return packed.astype(dtypes.int32)


def grouped(xp: Any, keys: Any, count: int) -> tuple[Any | None, Any]:
    """The order of keys in `range(count)`, or None if they are sorted, and where each begins."""
    pointers = xp.zeros(count + 1, dtypes.int64)
    if keys.size:
        xp.cumsum(xp.bincount(keys, minlength=count), out=pointers[1:])
    return None if (keys[1:] >= keys[:-1]).all() else stable_order(xp, keys), pointers


@dataclass(frozen=True)
class GroupKeys(ArrayRoutine):
    """The order of some keys, and the start and stop of each group in it.

    Only the length of its second input matters: that is the number of groups.
    """

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        return _KEY_ARRAYS * sum(each.wide_bytes for each in inputs)

    def run(self, xp: Any, *arrays: Any) -> Any:
        keys, groups = arrays
        if keys.ndim > 1:
            rows = (self.run(xp, *pair) for pair in zip(keys, groups, strict=True))
            return [xp.stack(each) for each in zip(*rows, strict=True)]
        order, pointers = grouped(xp, xp.clip(keys, 0, len(groups) - 1), len(groups))
        return xp.arange(len(keys)) if order is None else order, pointers[:-1], pointers[1:]


def by_keys(combine: Op, x: Node, keys: Node, count: int) -> Node:
    """Combines the rows of x that have each key in `range(count)`, in their order."""
    groups, dtype = build.iota(count, dtypes.int32), build.index_dtype(keys.size + 1)
    types = [ArrayType(each.shape, dtype) for each in (keys, groups, groups)]
    keys = build.cast(keys, build.index_dtype(count))
    order, starts, stops = call_with_results(GroupKeys(), [keys, groups], types)
    return segments(combine, build.gather(x, [order]), starts, stops)


def joined(parts: Sequence[AddedRows]) -> AddedRows:
    """One vector of indices, and a row of values for each."""
    dtype = parts[-1].values.dtype
    kind = functools.reduce(dtypes.promote, (x.indices.dtype for x in parts))
    indices = [build.reshape(build.cast(x.indices, kind), (x.indices.size,)) for x in parts]
    values = [
        build.reshape(build.cast(rows, dtype), (where.size, *rows.shape[len(where.shape) :]))
        for where, rows in parts
    ]
    return AddedRows(build.concat(indices, 0), build.concat(values, 0))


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

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        return 2 * _KEY_ARRAYS * inputs[0].wide_bytes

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
