"""Rewrites for devices that fuse: nodes that would make poor kernels become ones that do not."""

from __future__ import annotations

import math

from lazy.fusion.limits import Limits
from lazy.graph import build, dtypes
from lazy.graph.build import swap_last_axes, with_length
from lazy.graph.node import Node, literal
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, Op, identity_of
from lazy.graph.primitives.writes import is_low_rank_update
from lazy.graph.sizes import gcd, note_axis, typical
from lazy.scheduler.simplify.scatters import shared_scatter
from lazy.scheduler.simplify.segments import split_segments

# A reduction is split into blocks of about this many elements, which makes each worth a task.
_BLOCK_ELEMENTS = 8192
# A kernel pauses only between blocks, and a mapped file's pages gather until it does.
_MOST_SPANNED_ELEMENTS = 1 << 21
_MOST_OPS_TO_A_SLICE = 8
_BLOCKS_IN_LANES = 8  # A column's are summed side by side.
# Down columns, blocks of this many rows keep the partial results small and the prefetchers fed.
_BLOCK_ROWS = 16
# A cumsum is serial, so a longer one is split; that also bounds the growth of its rounding error.
_CUMSUM_BLOCK = 256
# Every piece of a concat is visited for every element, so longer ones become trees.
_MOST_PIECES = 8
# Multiplications in one matrix product, below which packing its operands costs more than it saves.
_LEAST_MATMUL = 512
_LEAST_INTEGER_MATMUL = 1 << 15  # Its routine is one more to compile.


def decomposed(node: Node, limits: Limits) -> Node | None:
    if node.op is Op.REDUCE:
        return _split_reduction(node, limits)
    if node.op is Op.SEGMENTS:
        return split_segments(node, limits)
    if node.op is Op.SCATTER:
        return shared_scatter(node, limits)
    if node.op is Op.CUMSUM:
        return _split_cumsum(node)
    if node.op is Op.MATMUL:
        return _in_int32(node) if _fills_tiles(node, limits) else _matmul_as_sum(node)
    if node.op is Op.SPECIAL and not limits.has_special_functions:
        from lazy.scheduler.simplify.special import written_out  # Few programs need the formulas.

        return written_out(node)
    if node.op is Op.UPDATE_SLICE:
        return _as_addition(node)
    most = min(_MOST_PIECES, max(2, limits.bindings // 2))
    if node.op is Op.CONCAT and len(node.inputs) > most:
        runs = [node.inputs[start : start + most] for start in range(0, len(node.inputs), most)]
        return build.concat([build.concat(run, node.params) for run in runs], node.params)
    return None


def _as_addition(write: Node) -> Node | None:
    """`a[k:, k:] -= outer(u, v)` as an adding write, which needs no copy of what it changes."""
    base, part, *starts = write.inputs
    if part.op not in (Op.ADD, Op.SUBTRACT):
        return None
    old, change = part.inputs
    if (old.op, old.params, old.inputs) != (Op.SLICE, write.params, (base, *starts)):
        return None
    change = change if part.op is Op.ADD else -change
    added = Node(Op.ADD_SLICE, (base, change, *starts), write.shape, write.dtype, write.params)
    return added if is_low_rank_update(added) else None


def _in_blocks(x: Node, axis: int, wanted: int, filler: float) -> Node:
    """Splits an axis into blocks of about the wanted length, padding it only if it must."""
    length = x.shape[axis]
    nearby = sorted(range(wanted // 2 + 1, 2 * wanted), key=lambda size: abs(size - wanted))
    block = next((size for size in nearby if gcd(length, size) == size), wanted)
    blocks = (length + block - 1) // block
    note_axis(blocks)
    padded = build.extend(x, axis, blocks * block, filler)
    return build.reshape(padded, with_length(x.shape, axis, blocks, block))


def _split_reduction(node: Node, limits: Limits) -> Node | None:
    """Reduces blocks of a leading axis first, which gives a kernel rows to share among threads."""
    (x,), (combine, (axis, *later)) = node.inputs, node.params
    shape, size = [*map(typical, x.shape)], typical(x.size)
    is_small = size < 8 * _BLOCK_ELEMENTS and size * _spread(x) <= _MOST_SPANNED_ELEMENTS
    has_rows = math.prod(shape[:axis]) >= limits.parallel_rows or is_small
    if has_rows and size // typical(node.size) <= limits.row_steps:
        return None
    if later and _is_worth_lines(shape, axis, later):
        lines = build.reduce(combine, x, later[1:])
        return build.reduce(combine, lines, [axis, later[0]])
    reduced_per_slab = math.prod(shape[each] for each in later)
    slab = math.prod(shape[axis + 1 :])
    wanted = max(1, _BLOCK_ELEMENTS // slab, _BLOCK_ROWS // reduced_per_slab)
    if x.op is Op.REDUCE:  # The two fuse, so a block spans all that is behind its totals.
        spread = typical(x.inputs[0].size) // max(1, size)
    elif (spread := _spread(x)) > 1:
        spread *= _BLOCKS_IN_LANES
    if spread > 1:
        wanted = min(wanted, max(_BLOCK_ROWS, _MOST_SPANNED_ELEMENTS // max(1, slab * spread)))
    if shape[axis] < 2 * wanted:
        return None
    blocks = _in_blocks(x, axis, wanted, identity_of(combine, x.dtype))
    partial = build.reduce(combine, blocks, [each + 1 for each in (axis, *later)])
    return build.reshape(build.reduce(combine, partial, [axis]), node.shape)


def _spread(x: Node) -> int:
    """How many elements of an array go by for each of these, if they are a few of its columns."""
    for _ in range(_MOST_OPS_TO_A_SLICE):
        if x.op in (*ELEMENTWISE, Op.RESHAPE):
            x = max(x.inputs, key=lambda each: each.op not in (*CONSTANTS, Op.BROADCAST))
    if x.op is not Op.SLICE or not x.shape or x.shape[0] == 1:
        return 1
    whole, part = (typical(math.prod(each.shape[1:])) for each in (x.inputs[0], x))
    return whole // max(1, part)


def _is_worth_lines(shape: list[int], axis: int, later: list[int]) -> bool:
    """Whether a slab of the leading axis is too large a block, so that the next is kept too."""
    is_long = math.prod(shape[each] for each in later[1:]) >= _BLOCK_ROWS
    return later[0] == axis + 1 and is_long and math.prod(shape[axis + 1 :]) > 8 * _BLOCK_ELEMENTS


def _split_cumsum(node: Node) -> Node | None:
    """Sums blocks side by side, then adds to each the total of those before it."""
    (x,), axis = node.inputs, node.params
    if x.shape[axis] < 2 * _CUMSUM_BLOCK:
        return None
    blocks = _in_blocks(x, axis, _CUMSUM_BLOCK, 0)
    count, length = blocks.shape[axis : axis + 2]
    local = build.cumsum(blocks, axis + 1)
    totals = build.part(local, axis + 1, length - 1, 1)
    before = build.cumsum(build.part(totals, axis, 0, count - 1), axis)
    nothing = literal(-0.0, with_length(totals.shape, axis, 1), x.dtype)
    whole = local + build.broadcast(build.concat([nothing, before], axis), blocks.shape)
    merged = build.reshape(whole, with_length(x.shape, axis, count * length))
    return build.part(merged, axis, 0, x.shape[axis])


def _fills_tiles(node: Node, limits: Limits) -> bool:
    """Vectors and tiny matrices gain nothing from register tiles, and can fuse."""
    sizes = [*map(typical, (*node.shape[-2:], node.inputs[0].shape[-1]))]
    if min(sizes) == 1:
        return False
    if node.dtype in dtypes.FLOATS:
        return math.prod(sizes) >= _LEAST_MATMUL
    is_known = node.dtype in (*dtypes.SHORT_INTEGERS, dtypes.int32) and limits.multiplies_integers
    return is_known and math.prod(sizes) >= _LEAST_INTEGER_MATMUL


def _in_int32(node: Node) -> Node | None:
    """Narrow integers wrap to the same values if they are summed wide."""
    if node.dtype not in dtypes.SHORT_INTEGERS:
        return None
    wide = (build.cast(each, dtypes.int32) for each in node.inputs)
    return build.cast(build.matmul(*wide), node.dtype)


def _matmul_as_sum(node: Node) -> Node:
    left, right = node.inputs
    *batch, rows, _ = node.shape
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
