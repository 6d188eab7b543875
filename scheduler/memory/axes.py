"""For each primitive, which axes of its inputs a block of one axis of its result depends on."""

from __future__ import annotations

import math
from typing import TypeAlias

from lazy.graph.node import Node
from lazy.graph.ops import ELEMENTWISE, Op

# For each input, the axis along which only the same share of it is needed, or None for all of it.
Needs: TypeAlias = tuple[int | None, ...]


def needs_for_block(node: Node, axis: int) -> Needs | None:
    """None if the node cannot be computed in blocks along the axis."""
    op, count, rank = node.op, len(node.inputs), len(node.shape)
    if node.shape[axis] < 2 or not all(each.size for each in (node, *node.inputs)):
        return None
    if op in ELEMENTWISE or op is Op.REDUCE:
        return (axis,) * count
    match op:
        case Op.RESHAPE:
            # Two axes are cut at the same places if the same elements lie outside both.
            before, shape = math.prod(node.shape[:axis]), node.inputs[0].shape
            same = (
                n for n, size in enumerate(shape) if size > 1 and math.prod(shape[:n]) == before
            )
            return next(((each,) for each in same), None)
        case Op.PERMUTE:
            return (node.params[axis],)
        case Op.BROADCAST:
            return (axis if node.inputs[0].shape[axis] > 1 else None,)
        case Op.WINDOW if axis - node.params[0] not in (0, 1):
            return (axis - (axis > node.params[0]),)
        case Op.SLICE | Op.UPDATE_SLICE if axis not in dict(node.params):
            return (axis,) * (count - len(node.params)) + (None,) * len(node.params)
        case Op.CONCAT | Op.CUMSUM if axis != node.params:
            return (axis,) * count
        case Op.MATMUL:
            return (None if axis == rank - 1 else axis, None if axis == rank - 2 else axis)
        case Op.GATHER if axis < len(node.inputs[1].shape):
            return (None, *(axis,) * (count - 1))
    return None


def needs_for_partial(node: Node, which: int, axis: int) -> Needs | None:
    """If the node combines one input along the axis, what a partial result needs."""
    rank = len(node.shape)
    if node.op is Op.REDUCE and axis in node.params[1]:
        return (axis,)
    if node.op is Op.MATMUL and axis == rank - 1 - which:
        return (rank - 1, rank - 2)
    adds_rows = node.op is Op.SCATTER and node.params is Op.ADD and which > 0
    if adds_rows and axis < len(node.inputs[2].shape):
        return (None, *(axis,) * (len(node.inputs) - 1))
    return None
