"""Rewrites for devices that fuse: nodes that would make poor kernels become ones that do not."""

from __future__ import annotations

import math

from lazy.fusion.groups import Limits
from lazy.graph import build, dtypes
from lazy.graph.build import swap_last_axes, with_length
from lazy.graph.node import Node
from lazy.graph.ops import Op, identity_of

# A reduction is split into blocks of about this many elements, which makes each worth a task.
_BLOCK_ELEMENTS = 8192
# Down columns, blocks of this many rows keep the partial results small and the prefetchers fed.
_BLOCK_ROWS = 32
# Every piece of a concat is visited for every element, so longer ones become trees.
_MOST_PIECES = 8
# Multiplications in one matrix product, below which packing its operands costs more than it saves.
_LEAST_MATMUL = 512


def decomposed(node: Node, limits: Limits) -> Node | None:
    if node.op is Op.REDUCE:
        return _split_reduction(node, limits)
    if node.op is Op.MATMUL:
        return _matmul_as_sum(node)
    if node.op is Op.CONCAT and len(node.inputs) > _MOST_PIECES:
        starts = range(0, len(node.inputs), _MOST_PIECES)
        runs = [node.inputs[start : start + _MOST_PIECES] for start in starts]
        return build.concat([build.concat(run, node.params) for run in runs], node.params)
    return None


def _split_reduction(node: Node, limits: Limits) -> Node | None:
    """Reduces blocks of a leading axis first, which gives a kernel rows to share among threads."""
    (x,), (combine, (axis, *later)) = node.inputs, node.params
    if math.prod(x.shape[:axis]) >= limits.parallel_rows or x.size < 8 * _BLOCK_ELEMENTS:
        return None
    length, slab = x.shape[axis], math.prod(x.shape[axis + 1 :])
    reduced_per_slab = math.prod(x.shape[each] for each in later)
    wanted = max(1, _BLOCK_ELEMENTS // slab, _BLOCK_ROWS // reduced_per_slab)
    if length < 2 * wanted:
        return None
    nearby = sorted(range(wanted // 2 + 1, 2 * wanted), key=lambda size: abs(size - wanted))
    block = next((size for size in nearby if length % size == 0), wanted)
    blocks = -(-length // block)
    padded = build.extend(x, axis, blocks * block, identity_of(combine, x.dtype))
    in_blocks = build.reshape(padded, with_length(x.shape, axis, blocks, block))
    partial = build.reduce(combine, in_blocks, [each + 1 for each in (axis, *later)])
    return build.reshape(build.reduce(combine, partial, [axis]), node.shape)


def _matmul_as_sum(node: Node) -> Node | None:
    """Vectors, tiny matrices and integers gain nothing from register tiles, and can fuse."""
    left, right = node.inputs
    *batch, rows, columns = node.shape
    depth = left.shape[-1]
    sizes = (rows, depth, columns)
    if node.dtype in dtypes.FLOATS and min(sizes) > 1 and math.prod(sizes) >= _LEAST_MATMUL:
        return None
    matrix = right if rows == 1 else left
    flipped = matrix.op is Op.PERMUTE and matrix.params[-1] == len(batch)
    if flipped:  # Then the transposed product reads the matrix in the order in which it is stored.
        left, right = swap_last_axes(right), swap_last_axes(left)
    shape = (*left.shape, right.shape[-1])
    first = build.broadcast(build.reshape(left, (*left.shape, 1)), shape)
    second = build.broadcast(build.reshape(right, with_length(shape, len(batch), 1)), shape)
    if node.dtype == dtypes.bool_:
        total = build.reduce(Op.MAXIMUM, first & second, [len(batch) + 1])
    else:
        total = build.reduce(Op.ADD, first * second, [len(batch) + 1])
    product = build.reshape(total, with_length(shape, len(batch) + 1))
    return swap_last_axes(product) if flipped else product
