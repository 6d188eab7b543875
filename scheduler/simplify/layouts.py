"""Does work on a transposed array in the order in which the array is stored.

The transposition moves to the result, where it often meets its inverse. That is how a network in
PyTorch's layout runs with channels last from its first convolution to its last.
"""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, Op


def in_stored_order(node: Node) -> Node | None:
    if node.op not in ELEMENTWISE and node.op not in (Op.REDUCE, Op.CONCAT, Op.SLICE):
        return None
    laid_out = [x for x in node.inputs if x.op is not Op.BROADCAST and x.op not in CONSTANTS]
    if not laid_out or not all(
        _is_transposed(x) and x.params == laid_out[0].params for x in laid_out
    ):
        return None
    order, stored = laid_out[0].params, laid_out[0].inputs[0]
    if node.op is Op.REDUCE:
        combine, axes = node.params
        return build.permute(build.reduce(combine, stored, [order[axis] for axis in axes]), order)
    inverse = sorted(range(len(order)), key=order.__getitem__)
    shape = tuple(node.shape[axis] for axis in inverse)
    if node.op is Op.SLICE:
        moved = ((order[axis], step) for axis, step in node.params)
        pairs = sorted(zip(moved, node.inputs[1:], strict=True), key=lambda pair: pair[0])
        sliced, starts = zip(*pairs, strict=True)
        return build.permute(Node(Op.SLICE, (stored, *starts), shape, node.dtype, sliced), order)
    inputs = tuple(_permuted(x, inverse) for x in node.inputs)
    params = order[node.params] if node.op is Op.CONCAT else node.params
    return build.permute(Node(node.op, inputs, shape, node.dtype, params), order)


def _is_transposed(x: Node) -> bool:
    """Whether a node is a permutation that moves the last axis.

    Others are cheap to read through.
    """
    return x.op is Op.PERMUTE and x.params[-1] != len(x.shape) - 1


def _permuted(x: Node, order: Sequence[int]) -> Node:
    if x.op is not Op.BROADCAST:
        return build.permute(x, order)
    return build.broadcast(build.permute(x.inputs[0], order), tuple(x.shape[n] for n in order))
