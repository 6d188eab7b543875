"""MATMUL, the product of two stacks of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.graph import dtypes
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import cast
from lazy.graph.primitives.record import Arrays, Inputs, Needs, Rules
from lazy.graph.primitives.reshaping import reshape, swap_last_axes

_BLOCK = 4096  # Terms. BLAS blocks a product of matrices itself, but not one with a vector.


def _in_blocks(left: Any, right: Any) -> Any:
    """A product in single precision, whose long sums do not drift."""
    blocks = left.shape[-1] // _BLOCK
    end = blocks * _BLOCK
    lefts = left[..., :end].reshape(*left.shape[:-1], blocks, _BLOCK).swapaxes(-2, -3)
    rights = right[..., :end, :].reshape(*right.shape[:-2], blocks, _BLOCK, right.shape[-1])
    wide = np.promote_types(left.dtype, np.float64)
    total = (lefts @ rights).sum(-3, wide) + left[..., end:] @ right[..., end:, :]
    return total.astype(left.dtype)


class MatmulRules(Rules):
    @staticmethod
    def build(left: Node, right: Node) -> Node:
        dtype = dtypes.accumulator(left.dtype)
        shape = (*left.shape[:-1], right.shape[-1])
        product = Node(Op.MATMUL, (cast(left, dtype), cast(right, dtype)), shape, dtype)
        return cast(product, left.dtype)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        left, right = arrays
        if left.shape[-1] > 2 * _BLOCK and 1 in shape[-2:] and left.dtype.char in "fF":
            return _in_blocks(left, right)
        return left @ right

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        left, right = inputs
        first, second = (g, swap_last_axes(right)) if which == 0 else (swap_last_axes(left), g)
        operand = inputs[which]
        if operand.op is Op.PERMUTE and operand.params[-1] == len(y.shape) - 2:
            # Computed transposed, the gradient has the layout of the array under the view.
            return swap_last_axes(matmul(swap_last_axes(second), swap_last_axes(first)))
        return matmul(first, second)

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        """With a shared matrix, one large product is faster than a stack of thin ones."""
        (left, right), size = y.inputs, stacks[0].shape[0]
        if len(y.shape) == 2 and shared[1]:
            rows = reshape(stacks[0], (size * y.shape[0], right.shape[0]))
        elif len(y.shape) == 2 and shared[0] and y.shape[1] == 1:
            rows, right = reshape(stacks[1], (size, left.shape[1])), swap_last_axes(left)
        else:
            return matmul(*stacks)
        return reshape(matmul(rows, right), (size, *y.shape))

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        rank = len(y.shape)
        return (None if axis == rank - 1 else axis, None if axis == rank - 2 else axis)

    def partial_needs(self, y: Node, which: int, axis: int) -> Needs | None:
        rank = len(y.shape)
        return (rank - 1, rank - 2) if axis == rank - 1 - which else None


matmul = MatmulRules.build
