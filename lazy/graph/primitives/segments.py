"""SEGMENTS, which combines runs of rows whose ends are data, as a sparse product does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.graph import dtypes
from lazy.graph.node import Node, Shape, literal
from lazy.graph.ops import Op, identity_of
from lazy.graph.primitives.basics import cast, index_dtype, iota, where
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM, gather, positions, scatter
from lazy.graph.primitives.record import Access, Arrays, Inputs, Needs, Rules, rows_before
from lazy.graph.primitives.reductions import UFUNCS, broadcast, cumsum
from lazy.graph.primitives.reshaping import permute, reshape
from lazy.graph.primitives.slicing import piece


class SegmentRules(Rules):
    @staticmethod
    def build(combine: Op, x: Node, starts: Node, stops: Node, *, is_short: bool = False) -> Node:
        """Combines `x[start:stop]` along the first axis, for each start and its stop.

        The segments lie inside x, in order, and do not overlap. An empty one gives the identity.
        `is_short` promises that none has over `LONGEST_SERIAL_SUM` rows.
        """
        shape = starts.shape + x.shape[1:]
        if not (x.size and starts.size):
            return literal(identity_of(combine, x.dtype), shape, x.dtype)
        if x.dtype == dtypes.bool_ and combine is Op.ADD:
            combine = Op.MAXIMUM
        wide = cast(x, dtypes.accumulator(x.dtype))
        params = combine, is_short or x.shape[0] <= LONGEST_SERIAL_SUM
        return cast(Node(Op.SEGMENTS, (wide, starts, stops), shape, wide.dtype, params), x.dtype)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        (x, starts, stops), (combine, _) = arrays, params
        result = np.full(shape, identity_of(combine, x.dtype), x.dtype)
        if (filled := starts < stops).any():
            starts, stops = starts[filled], stops[filled]
            # NumPy combines from each cut to the next, so a gap is a segment that is dropped.
            step = 1 if np.array_equal(starts[1:], stops[:-1]) else 2
            cuts = starts if step == 1 else np.stack([starts, stops], 1).reshape(-1)[:-1]
            dtype = dtypes.float64 if combine is Op.ADD and x.dtype == dtypes.float32 else x.dtype
            result[filled] = UFUNCS[combine].reduceat(x[: stops[-1]], cuts, 0, dtype)[::step]
        return result

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        (x, starts, stops), (combine, is_short) = inputs, y.params
        owners, is_inside = _owners(starts, stops, x.shape[0])
        counts = _as_rows_of(is_inside, x)

        def for_each_row(values: Node) -> Node:
            return gather(reshape(values, (starts.size, *x.shape[1:])), [owners])

        if combine is not Op.ADD:
            # As for REDUCE, ties share the gradient, and the extreme is computed again.
            best = segments(combine, x, starts, stops, is_short=is_short)
            wins = x.equals(for_each_row(best)) | ~x.equals(x)
            winners = segments(Op.ADD, cast(wins, x.dtype), starts, stops, is_short=is_short)
            g, counts = g / where(winners > 0, winners, 1), counts & wins
        return where(counts, for_each_row(g), 0)

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        (x, *ends), (combine, is_short) = stacks, y.params
        size, length, *rest = x.shape
        if shared[1] and shared[2]:  # The batch becomes a last axis, which vectors run along.
            last = permute(x, [*range(1, len(x.shape)), 0])
            found = segments(combine, last, *y.inputs[1:], is_short=is_short)
            return permute(found, [len(y.shape), *range(len(y.shape))])
        dtype = index_dtype(size * length + 1)
        ends = [cast(each, dtype) + positions(each.shape, 0, dtype) * length for each in ends]
        return segments(combine, reshape(x, (size * length, *rest)), *ends, is_short=is_short)

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        rank = len(y.inputs[1].shape)
        return (None, axis, axis) if axis < rank else (axis - rank + 1, None, None)

    def access(self, y: Node, which: int) -> Access:
        if which == 0:
            return Access(1, True)
        return rows_before(y, len(y.inputs[1].shape), once=y.size == y.inputs[1].size)


segments = SegmentRules.build


def between_pointers(combine: Op, x: Node, pointers: Node) -> Node:
    """Combines the rows of x from each pointer to the next."""
    count = pointers.size - 1
    starts, stops = (piece(pointers, 0, range(first, first + count)) for first in (0, 1))
    return segments(combine, x, starts, stops)


def _owners(starts: Node, stops: Node, length: int) -> tuple[Node, Node]:
    """For each of so many rows, the last segment to start by it, and whether that includes it."""
    dtype = index_dtype(max(length, starts.size) + 1)
    starts, stops = (cast(reshape(each, (each.size,)), dtype) for each in (starts, stops))
    ones = literal(1, starts.shape, dtype)
    begun = scatter(literal(0, (length + 1,), dtype), ones, [starts], Op.ADD)
    owners = cumsum(piece(begun, 0, range(length)), 0) - 1
    return owners, (owners > -1) & (iota(length, dtype) < gather(stops, [owners]))


def _as_rows_of(flags: Node, x: Node) -> Node:
    return broadcast(reshape(flags, flags.shape + (1,) * (len(x.shape) - 1)), x.shape)
