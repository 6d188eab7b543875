"""GATHER and SCATTER, which read and write at computed indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape, literal
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import cast, index_dtype, iota, where, zeros_like
from lazy.graph.primitives.record import (
    Access,
    Arrays,
    Inputs,
    Needs,
    Rules,
    rows_before,
    with_batch_axis,
)
from lazy.graph.primitives.reductions import broadcast
from lazy.graph.primitives.reshaping import reshape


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
        return (None, *(axis,) * (len(y.inputs) - 1)) if axis < len(y.inputs[1].shape) else None

    def access(self, y: Node, which: int) -> Access:
        if which == 0:
            return Access(1, False)
        return rows_before(y, len(y.inputs[1].shape), once=y.size == y.inputs[1].size)


class ScatterRules(Rules):
    @staticmethod
    def build(base: Node, updates: Node, indices: Sequence[Node], combine: Op | None) -> Node:
        """Writes or adds updates at `base[*indices]`, in order."""
        dtype = dtypes.accumulator(base.dtype) if combine else base.dtype
        inputs = (cast(base, dtype), cast(updates, dtype), *indices)
        return cast(Node(Op.SCATTER, inputs, base.shape, dtype, combine), base.dtype)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        base, updates, *indices = arrays
        result = base.copy()
        if params is Op.ADD:
            np.add.at(result, _clamped(indices, shape), updates)
        else:
            result[_clamped(indices, shape)] = updates
        return result

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        _, updates, *indices = inputs
        if y.params is Op.ADD:
            return g if which == 0 else gather(g, indices)
        if which == 0:
            return scatter(g, zeros_like(updates), indices, None)
        # Of several writes to one place, only the last one counts.
        count = indices[0].size
        turn = reshape(iota(count, index_dtype(count)), indices[0].shape)
        last = scatter(literal(0, y.shape[: len(indices)], turn.dtype), turn, indices, None)
        counts = gather(last, indices).equals(turn)
        counts = reshape(counts, counts.shape + (1,) * (len(y.shape) - len(indices)))
        return where(broadcast(counts, updates.shape), gather(g, indices), 0)

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        base, updates, *indices = stacks
        return with_batch_axis(y, [base, updates, *_by_example(indices)], y.params)

    def partial_needs(self, y: Node, which: int, axis: int) -> Needs | None:
        if y.params is Op.ADD and which > 0 and axis < len(y.inputs[2].shape):
            return (None, *(axis,) * (len(y.inputs) - 1))
        return None


gather, scatter = GatherRules.build, ScatterRules.build


def positions(shape: Shape, axis: int, dtype: DType = dtypes.int64) -> Node:
    """Each element's index along one axis."""
    along = tuple(length if each == axis else 1 for each, length in enumerate(shape))
    return broadcast(reshape(iota(shape[axis], dtype), along), shape)


def _by_example(indices: Inputs) -> list[Node]:
    """Batched indices, after one more that picks each example's own array from a stack."""
    shape = indices[0].shape
    return [positions(shape, 0, index_dtype(shape[0])), *indices]


def _clamped(indices: Arrays, shape: Shape) -> tuple[Any, ...]:
    return tuple(np.clip(index, 0, size - 1) for index, size in zip(indices, shape, strict=False))
