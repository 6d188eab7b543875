"""Groups the positions of equal keys, which turns a scatter into a segment reduction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType, call_with_results
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.primitives.segments import segments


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
