"""REDUCE and CUMSUM, which combine elements along axes, and BROADCAST, the adjoint of a sum."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lazy.graph import dtypes
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import cast, remembered, view, where
from lazy.graph.primitives.record import (
    Access,
    Arrays,
    Inputs,
    Needs,
    Rules,
    rows_before,
    with_batch_axis,
)
from lazy.graph.primitives.reshaping import reshape
from lazy.graph.primitives.slicing import concat, extend, flip, piece

UFUNCS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.MULTIPLY: np.multiply,
    Op.MAXIMUM: np.maximum,
    Op.MINIMUM: np.minimum,
}


class BroadcastRules(Rules):
    @staticmethod
    def build(x: Node, shape: Shape) -> Node:
        """Repeats x along new leading axes and along axes of length one."""
        if shape == x.shape:
            return x
        x = reshape(x, _padded(x.shape, shape))
        return x if x.shape == shape else view(Op.BROADCAST, x, shape)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        return np.broadcast_to(arrays[0], shape)

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        return reduce(Op.ADD, g, broadcast_axes(inputs[0].shape, y.shape))

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        return with_batch_axis(y, stacks, None)

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        return (axis if y.inputs[0].shape[axis] > 1 else None,)

    def access(self, y: Node, which: int) -> Access:
        return rows_before(y, broadcast_axes(y.inputs[0].shape, y.shape)[0], once=False)


class ReduceRules(Rules):
    @staticmethod
    def build(combine: Op, x: Node, axes: Iterable[int]) -> Node:
        """Combines along axes, which stay with length one."""
        axes, shape = _reduced(combine, x.shape, tuple(axes))
        if not axes:
            return x
        wide = cast(x, dtypes.accumulator(x.dtype))
        return cast(Node(Op.REDUCE, (wide,), shape, wide.dtype, (combine, axes)), x.dtype)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        (x,), (combine, axes) = arrays, params
        # NumPy sums pairwise only along the last axis; along others, float32 would drift.
        dtype = dtypes.float64 if combine is Op.ADD and x.dtype == dtypes.float32 else x.dtype
        return UFUNCS[combine].reduce(x, axis=axes, dtype=dtype, keepdims=True)

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        (x,), (combine, axes) = inputs, y.params
        if combine is Op.ADD or x.size == 0:
            return broadcast(g, x.shape)
        if combine is Op.MULTIPLY:
            for count, axis in reversed(list(enumerate(axes))):
                g = _product_gradient(g, reduce(combine, x, axes[:count]), axis)
            return g
        # The extreme is computed again: `y` may come from a plan that rounded x differently.
        best = broadcast(reduce(combine, x, axes), x.shape)
        wins = x.equals(best) | ~x.equals(x)
        winners = reduce(Op.ADD, cast(wins, x.dtype), axes)
        return where(wins, broadcast(g / winners, x.shape), 0)

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        combine, axes = y.params
        return with_batch_axis(y, stacks, (combine, tuple(axis + 1 for axis in axes)))

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        return (axis,)

    def partial_needs(self, y: Node, which: int, axis: int) -> Needs | None:
        return (axis,) if axis in y.params[1] else None

    def access(self, y: Node, which: int) -> Access:
        return rows_before(y, y.params[1][0])


class CumsumRules(Rules):
    @staticmethod
    def build(x: Node, axis: int) -> Node:
        wide = cast(x, dtypes.accumulator(x.dtype))
        return cast(Node(Op.CUMSUM, (wide,), x.shape, wide.dtype, axis), x.dtype)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        return np.cumsum(arrays[0], params, dtype=arrays[0].dtype)

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        return flip(cumsum(flip(g, y.params), y.params), y.params)

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        return with_batch_axis(y, stacks, y.params + 1)

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        return None if axis == y.params else (axis,)

    def access(self, y: Node, which: int) -> Access:
        return rows_before(y, y.params)


broadcast, reduce, cumsum = BroadcastRules.build, ReduceRules.build, CumsumRules.build


@remembered
def broadcast_axes(small: Shape, large: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(large) if small[axis] != length)


@remembered
def _padded(small: Shape, large: Shape) -> Shape:
    padded = (1,) * (len(large) - len(small)) + small
    if len(padded) > len(large) or any(
        old not in (1, new) for old, new in zip(padded, large, strict=True)
    ):
        raise ValueError(f"cannot broadcast shape {small} to {large}")
    return padded


@remembered
def _reduced(combine: Op, shape: Shape, axes: tuple[int, ...]) -> tuple[tuple[int, ...], Shape]:
    axes = tuple(sorted(axis for axis in axes if shape[axis] != 1))
    if combine in (Op.MAXIMUM, Op.MINIMUM) and any(shape[axis] == 0 for axis in axes):
        raise ValueError(f"shape {shape} has no {combine} along axes {axes}: they are empty")
    return axes, tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def _product_gradient(g: Node, x: Node, axis: int) -> Node:
    """Differentiates a product as a tree of pairs, which needs no division and so allows zeros."""
    length = x.shape[axis]
    level = extend(x, axis, 1 << (length - 1).bit_length(), 1)
    siblings = []
    while (half := level.shape[axis] // 2) > 0:
        low, high = (piece(level, axis, range(start, start + half)) for start in (0, half))
        siblings.append((high, low))
        level = low * high
    for pair in reversed(siblings):
        g = concat([g * sibling for sibling in pair], axis)
    return piece(g, axis, range(length))
