"""RESHAPE and PERMUTE, which rearrange all of an array's elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import remembered, view
from lazy.graph.primitives.record import (
    ALIGNED,
    Access,
    Arrays,
    Inputs,
    Needs,
    Rules,
    with_batch_axis,
)
from lazy.graph.sizes import varies

_RESHAPE, _PERMUTE = Op.RESHAPE, Op.PERMUTE  # Looking a member up is slow.


class ReshapeRules(Rules):
    @staticmethod
    def build(x: Node, shape: Shape) -> Node:
        if shape == x.shape:
            return x
        _require_same_size(x.shape, shape)
        return view(_RESHAPE, x, shape)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        return arrays[0].reshape(shape)

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        return reshape(g, inputs[0].shape)

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        return reshape(stacks[0], (stacks[0].shape[0], *y.shape))

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        # Two axes are cut at the same places if the same elements lie outside both.
        before, shape = math.prod(y.shape[:axis]), y.inputs[0].shape
        same = (n for n, size in enumerate(shape) if size > 1 and math.prod(shape[:n]) == before)
        return next(((each,) for each in same), None)

    def access(self, y: Node, which: int) -> Access:
        return ALIGNED


class PermuteRules(Rules):
    @staticmethod
    def build(x: Node, axes: Sequence[int]) -> Node:
        shape = _permuted(x.shape, axes := tuple(axes))
        return x if shape is None else view(_PERMUTE, x, shape, axes)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        return arrays[0].transpose(params)

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        return permute(g, sorted(range(len(y.params)), key=y.params.__getitem__))

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        return with_batch_axis(y, stacks, (0, *(axis + 1 for axis in y.params)))

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        return (y.params[axis],)

    def access(self, y: Node, which: int) -> Access:
        order = [axis for axis, length in zip(y.params, y.shape, strict=True) if length != 1]
        kept = [axis == wanted for axis, wanted in zip(order, sorted(order), strict=True)]
        lengths = [length for length in y.shape if length != 1]
        return Access(math.prod(lengths[: [*kept, False].index(False)]), True)


reshape, permute = ReshapeRules.build, PermuteRules.build


@remembered
def _require_same_size(old: Shape, new: Shape) -> None:
    if math.prod(new) != math.prod(old) or (new and not varies(*new) and min(new) < 0):
        raise ValueError(f"cannot reshape {old} into {new}")


@remembered
def _permuted(shape: Shape, axes: tuple[int, ...]) -> Shape | None:
    return None if axes == tuple(range(len(shape))) else tuple(shape[axis] for axis in axes)


def swap_last_axes(x: Node) -> Node:
    rank = len(x.shape)
    return permute(x, (*range(rank - 2), rank - 1, rank - 2))
