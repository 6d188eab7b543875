"""Elementwise work and reductions on the entries of sparse matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazy.functions.elementwise import isnan, minimum, where
from lazy.graph import build
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.semantics import reductions
from lazy.semantics.arithmetic import elementwise
from lazy.sparse.entries import Entries, combined, in_order, picked
from lazy.sparse.patterns import EntryRuns, Integers, Sparsity, as_positions, on_host
from lazy.sparse.selection import block
from lazy.tensor import Tensor

Binary = Callable[[Any, Any], Tensor]


def stretched(matrix: Entries, shape: tuple[int, ...]) -> Entries:
    """Broadcast along axes of length one."""
    pairs = zip(matrix.shape, shape, strict=True)
    return block(matrix, [None if old == new else np.zeros(new, np.int64) for old, new in pairs])


def on_union(function: Binary, left: Entries, right: Entries) -> Entries:
    """A function that is zero at two zeros, wherever either matrix has an entry."""
    if left.pattern.major:
        return on_union(function, left.T, right.T).T
    left, right = left.canonical(0), right.canonical(0)
    pattern, operands = left.pattern, [left.data, right.data]
    if pattern.sides != right.pattern.sides:
        # Entries are numbered from one in the two halves of a word, and SciPy adds the words.
        first, second = (np.arange(1, x.size + 1, dtype=np.uint64) for x in operands)
        union = pattern.in_scipy(first) + right.pattern.in_scipy(second << 32)
        pattern = Sparsity.canonical(0, left.shape[1], union.indices, union.indptr)
        operands = [
            _numbered(left, union.data.astype(np.uint32)),
            _numbered(right, union.data >> 32),
        ]
    return Entries(pattern, function(*map(Tensor._of, operands))._node)


def _numbered(matrix: Entries, numbers: Integers) -> Node:
    """The data of entries that are numbered from one. Number 0 gives zero."""
    data = build.concat([literal(0, (1,), matrix.data.dtype), matrix.data], 0)
    return picked(data, as_positions(numbers, data.size))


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


def place_of_extreme(combine: Op, matrix: Entries, axis: int | None, is_explicit: bool) -> Tensor:
    """The first place that has `extreme`. A line with no entries gives zero."""
    matrix = Entries(matrix.pattern, build.detach(matrix.data))
    matrix = (matrix.T if axis == 0 else matrix).canonical(0)
    if axis is None:  # All of it is one row.
        places, length = matrix.pattern.keys(0), matrix.shape[0] * matrix.shape[1]
        runs, lines = EntryRuns.of(None, np.array([0, len(places)])), np.zeros_like(places)
    else:
        (lines, places), length = matrix.pattern.coordinates(), matrix.shape[1]
        runs = matrix.pattern.sides[0].runs
    starts = on_host(runs.starts)
    best = extreme(combine, matrix, None if axis is None else 1, is_explicit)
    data, bests = Tensor._of(matrix.data), Tensor._of(best).reshape(-1)
    candidates = where((data == bests[lines]) | isnan(data), places, length)
    first = Tensor._of(combined(Op.MINIMUM, candidates._node, runs))
    if not is_explicit:
        # The first zero that is not stored follows the entries that leave no gap.
        is_packed = places == np.arange(len(places)) - starts[lines]
        gaps = np.bincount(lines[is_packed], minlength=len(starts))
        first = where(bests == 0, minimum(first, gaps), first)
    return where(first < length, first, 0).reshape(best.shape)
