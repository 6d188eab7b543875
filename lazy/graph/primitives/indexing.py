"""GATHER and SCATTER, which read and write at computed indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape, literal
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import cast, index_dtype, iota, is_small_part, where, zeros_like
from lazy.graph.primitives.record import (
    Access,
    Arrays,
    Inputs,
    Needs,
    Rules,
    WriteRules,
    rows_before,
    with_batch_axis,
)
from lazy.graph.primitives.reductions import broadcast
from lazy.graph.primitives.reshaping import reshape

# Added one after another, this many float32 values lose at most 1 part in 16,000.
LONGEST_SERIAL_SUM = 1024
# How far each float counts without rounding.
_EXACT_COUNTS = {
    dtypes.bfloat16: 2**8,
    dtypes.float16: 2**11,
    dtypes.float32: 2**24,
    dtypes.float64: 2**53,
}


def total_dtype(dtype: DType, terms: int) -> DType:
    """The dtype in which to add so many values to one place, one after another."""
    most = LONGEST_SERIAL_SUM if dtype == dtypes.float32 else 1 if dtype in dtypes.HALVES else terms
    return dtypes.float64 if terms > most else dtype


class GatherRules(Rules):
    @staticmethod
    def build(x: Node, indices: Sequence[Node]) -> Node:
        """`x[*indices]`. An index outside its axis is clamped; CHECKED is what reports it."""
        return Node(Op.GATHER, (x, *indices), indices[0].shape + x.shape[len(indices) :], x.dtype)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        x, *indices = arrays
        return x[_clamped(indices, x.shape)]

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        return scatter(zeros_like(inputs[0]), g, inputs[1:], Op.ADD)

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        x, *indices = stacks
        return gather(y.inputs[0], indices) if shared[0] else gather(x, _by_example(indices))

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        count, rank = len(y.inputs) - 1, len(y.inputs[1].shape)
        if axis >= rank:
            return (axis - rank + count, *(None,) * count)
        x, *indices = y.inputs
        own = (n for n, index in enumerate(indices) if _counted_axis(index, x.shape[n]) == axis)
        return (next(own, None), *(axis,) * count)

    def access(self, y: Node, which: int) -> Access:
        if which == 0:
            return Access(1, False)
        return rows_before(y, len(y.inputs[1].shape), once=y.size == y.inputs[1].size)


class ScatterRules(WriteRules):
    @staticmethod
    def build(base: Node, updates: Node, indices: Sequence[Node], combine: Op | None) -> Node:
        """Writes updates at `base[*indices]`, in order, or adds them there."""
        # A budget may add many updates a block at a time, and halves would round after each.
        widens = combine and not is_small_part(updates.size, base.size)
        dtype = dtypes.accumulator(base.dtype) if widens else base.dtype
        inputs = (cast(base, dtype), cast(updates, dtype), *indices)
        return cast(Node(Op.SCATTER, inputs, base.shape, dtype, combine), base.dtype)

    def assignment(self, params: Any, arrays: Arrays) -> tuple[Any, Any]:
        base, updates, *indices = arrays
        places = _clamped(indices, base.shape)
        if params is None:
            return places, updates
        key: Any = ...
        if is_small_part(updates.size, base.size):  # Then only the targets get totals.
            lengths = base.shape[: len(places)]
            targets, turns = np.unique(np.ravel_multi_index(places, lengths), return_inverse=True)
            key, places = np.unravel_index(targets, lengths), (turns.reshape(places[0].shape),)
        totals = base[key].astype(total_dtype(base.dtype, places[0].size))
        np.add.at(totals, places, updates.astype(totals.dtype, copy=False))
        return key, totals.astype(base.dtype, copy=False)

    def gradients(self, g: Node, y: Node, inputs: Inputs) -> tuple[Node, Node]:
        _, updates, *indices = inputs
        part = gather(g, indices)
        if y.params is Op.ADD:
            return g, part

        def spread(x: Node) -> Node:
            return broadcast(
                reshape(x, x.shape + (1,) * (len(y.shape) - len(indices))), updates.shape
            )

        if indices[0].size == 1:  # No other write can overwrite it.
            return scatter(g, zeros_like(updates), indices, None), part

        # Of several writes to one place, only the last one counts. Scattering their turns finds it.
        turns, cleared = _turns(indices), g
        if _can_hold_turns(g, updates, turns.size):
            # The places that are about to be cleared serve, so no table of all places is filled.
            turns = spread(cast(turns, g.dtype))
            cleared = scatter(g, turns, indices, None)
            counts = gather(cleared, indices).equals(turns)
        else:
            last = scatter(literal(0, y.shape[: len(indices)], turns.dtype), turns, indices, None)
            counts = spread(gather(last, indices).equals(turns))
        return scatter(cleared, zeros_like(updates), indices, None), where(counts, part, 0)

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        base, updates, *indices = stacks
        return with_batch_axis(y, [base, updates, *_by_example(indices)], y.params)

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        count, rank = len(y.inputs) - 2, len(y.inputs[2].shape)
        if axis >= count:
            return (axis, axis - count + rank, *(None,) * count)
        along = _counted_axis(y.inputs[2 + axis], y.shape[axis])
        return None if along is None else (axis, *(along,) * (1 + count))

    def partial_needs(self, y: Node, which: int, axis: int) -> Needs | None:
        is_sum = y.params is Op.ADD and y.dtype not in dtypes.HALVES
        if is_sum and which > 0 and axis < len(y.inputs[2].shape):
            return (None, *(axis,) * (len(y.inputs) - 1))
        return None


gather, scatter = GatherRules.build, ScatterRules.build


def positions(shape: Shape, axis: int, dtype: DType = dtypes.int64) -> Node:
    """Each element's index along one axis."""
    along = tuple(length if each == axis else 1 for each, length in enumerate(shape))
    return broadcast(reshape(iota(shape[axis], dtype), along), shape)


def is_by_rows(write: Node) -> bool:
    """Whether a scatter adds each row of its updates to that row of its base, as under vmap.

    The rows can then run side by side, if their totals need no wider scratch.
    """
    first = write.inputs[2]
    if write.params is not Op.ADD or write.dtype in (dtypes.float32, *dtypes.HALVES):
        return False
    if first.op is not Op.BROADCAST or (column := first.inputs[0]).op is not Op.RESHAPE:
        return False
    return column.inputs[0].op is Op.IOTA and column.size == column.shape[0] == write.shape[0]


def _counted_axis(index: Node, length: int) -> int | None:
    """The axis along which an index is its own `positions`, if it has this length.

    A block of that axis then touches only the same block of the array that is indexed.
    """
    node = compact = index.inputs[0] if index.op is Op.BROADCAST else index
    while node.op in (Op.RESHAPE, Op.CAST) and node.dtype in (dtypes.int32, dtypes.int64):
        node = node.inputs[0]
    is_count = node.op is Op.IOTA and node.size == length and length in compact.shape
    return compact.shape.index(length) if is_count and length > 1 else None


def _turns(indices: Inputs) -> Node:
    count = indices[0].size
    return reshape(iota(count, index_dtype(count)), indices[0].shape)


def _can_hold_turns(g: Node, updates: Node, count: int) -> bool:
    return count <= _EXACT_COUNTS.get(g.dtype, 0) and is_small_part(updates.size, g.size)


def _by_example(indices: Inputs) -> list[Node]:
    """Batched indices, after one more that picks each example's own array from a stack."""
    shape = indices[0].shape
    return [positions(shape, 0, index_dtype(shape[0])), *indices]


def _clamped(indices: Arrays, shape: Shape) -> tuple[Any, ...]:
    """Arrays even if they have no axes, since indexing by integers would give a view."""
    pairs = zip(indices, shape, strict=False)
    # `np.clip` takes five times as long on a few indices.
    highs = [np.minimum(index.astype(np.intp, copy=False), size - 1) for index, size in pairs]
    return tuple([np.asarray(np.maximum(index, 0)) for index in highs])
