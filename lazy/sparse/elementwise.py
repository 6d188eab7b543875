"""Elementwise work and reductions on the entries of sparse matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.semantics import reductions
from lazy.semantics.arithmetic import elementwise
from lazy.sparse.entries import Entries, combined, in_order, picked
from lazy.sparse.patterns import of_keys, on_host
from lazy.sparse.selection import block, looked_up
from lazy.tensor import Tensor

Binary = Callable[[Any, Any], Tensor]


def stretched(matrix: Entries, shape: tuple[int, ...]) -> Entries:
    """Broadcast along axes of length one."""
    pairs = zip(matrix.shape, shape, strict=True)
    return block(matrix, [None if old == new else np.zeros(new, np.int64) for old, new in pairs])


def on_union(function: Binary, left: Entries, right: Entries) -> Entries:
    """A function that is zero at two zeros, wherever either matrix has an entry."""
    axis = left.pattern.major
    left, right = left.canonical(axis), right.canonical(axis)
    pattern, operands = left.pattern, [left.data, right.data]
    if pattern.sides != right.pattern.sides:
        own = [each.pattern.keys(axis) for each in (left, right)]
        keys = np.sort(np.concatenate(own), kind="stable")  # Which merges the two runs.
        keys = keys[np.diff(keys, prepend=-1) > 0]
        pattern = of_keys(left.shape, axis, keys)
        operands = [looked_up(x, its, keys) for x, its in zip((left, right), own, strict=True)]
    return Entries(pattern, function(*map(Tensor._of, operands))._node)


def with_dense(function: Binary, matrix: Entries, x: Node) -> Entries:
    """A function that is linear in the matrix, of its entries and the elements at their places."""
    others = picked(build.broadcast(x, matrix.shape), *(s.coords for s in matrix.pattern.sides))
    return Entries(matrix.pattern, function(Tensor._of(matrix.data), Tensor._of(others))._node)


def total(matrix: Entries, axis: int | None, dtype: Any) -> Node:
    whole = reductions.total(Op.ADD, matrix.data, None, dtype, False)
    if axis is None:
        return whole
    runs = matrix.pattern.sides[1 - axis].runs
    return combined(Op.ADD, in_order(build.cast(matrix.data, whole.dtype), runs), runs)


def extreme(combine: Op, matrix: Entries, axis: int | None, is_explicit: bool) -> Node:
    """The zeros that are not stored count too, unless it `is_explicit`."""
    matrix, (height, width) = matrix.canonical(), matrix.shape
    data = reductions.require_real(matrix.data, combine)
    if not (length := height * width if axis is None else matrix.shape[axis]):
        raise ValueError(f"shape {matrix.shape} has no {combine} along an axis that is empty")
    if axis is None:
        counts = np.array(data.size)
        best = reductions.reduce(combine, build.extend(data, 0, max(1, data.size), 0), None, False)
    else:
        runs = matrix.pattern.sides[1 - axis].runs
        counts, best = (
            np.diff(on_host(runs.pointers)),
            combined(combine, in_order(data, runs), runs),
        )
    has_zero = Tensor(counts == 0 if is_explicit else counts < length)._node
    return build.where(has_zero, elementwise(combine, best, build.zeros_like(best)), best)
