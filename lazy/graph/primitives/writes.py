"""Rearranges a write to a view of an array as a write to the array, which costs only its part."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazy.graph.node import Node, Shape, apply
from lazy.graph.ops import CONSTANTS, WRITES, Op
from lazy.graph.primitives import slicing
from lazy.graph.primitives.basics import cast, index_dtype, is_small_part
from lazy.graph.primitives.indexing import positions
from lazy.graph.primitives.reductions import broadcast
from lazy.graph.primitives.reshaping import permute, reshape

_REARRANGING = (Op.RESHAPE, Op.PERMUTE)
_UNDOING = WRITES | {*_REARRANGING}  # What a write through a view ends in.


def update_slice(base: Node, x: Node, ranges: Sequence[range], *, fixed: bool = False) -> Node:
    """`base` with x in place of its slice."""
    update = slicing.update_slice(base, x, ranges, fixed=fixed)
    return x if update is x else written_back(update)


def behind_rearranging(node: Node) -> Node:
    """The pending node that has the same elements, before any reshapes and permutations."""
    while node.op in _REARRANGING and node.buffer is None:
        node = node.inputs[0]
    return node


def is_small_write(node: Node) -> bool:
    return (
        node.op in WRITES and node.buffer is None and is_small_part(node.inputs[1].size, node.size)
    )


def is_low_rank_update(node: Node) -> bool:
    """Whether a write adds an outer product or a matmul, perhaps scaled, to a large array."""
    if node.op is not Op.ADD_SLICE or not is_small_part(1, node.size):
        return False
    change = node.inputs[1]
    while change.op in (Op.NEGATIVE, Op.MULTIPLY, Op.RESHAPE):
        factors = [each for each in change.inputs if each.op not in CONSTANTS]
        if [each.op for each in factors] == [Op.BROADCAST] * 2:
            return True
        if len(factors := [each for each in factors if each.op is not Op.BROADCAST]) != 1:
            return False
        (change,) = factors
    return change.op is Op.MATMUL


def is_strided_write(node: Node) -> bool:
    """Whether it writes every so many elements of a large array, such as one colour of a grid."""
    is_slice = node.op is Op.UPDATE_SLICE and node.buffer is None
    return is_slice and is_small_part(1, node.size) and any(abs(n) > 1 for _, n in node.params)


def is_sparse(node: Node) -> bool:
    """Whether a node is zero but for a small part, as the gradient of a slice or a gather is."""
    write = behind_rearranging(node)
    if write.op not in WRITES or write.buffer is not None:
        return False
    base, part = write.inputs[:2]
    if base.op is not Op.LITERAL or any(base.params) or write.params is None:
        return False
    return is_small_write(write) or (write.op is Op.UPDATE_SLICE and is_sparse(part))


def with_added(total: Node, sparse: Node) -> Node:
    """`total + sparse`, as a write of the part of `sparse` that is not zero, in total's dtype."""
    source = sparse.inputs[0]
    if sparse.op is Op.RESHAPE:
        return reshape(with_added(reshape(total, source.shape), source), sparse.shape)
    if sparse.op is Op.PERMUTE:
        return permute(with_added(permute(total, _inverse(sparse.params)), source), sparse.params)
    _, part, *places = sparse.inputs
    if sparse.op is Op.UPDATE_SLICE and is_sparse(part):
        old = Node(Op.SLICE, (total, *places), part.shape, total.dtype, sparse.params)
        return written_back(_like(sparse, Op.UPDATE_SLICE, total, with_added(old, part), *places))
    op = Op.SCATTER if sparse.op is Op.SCATTER else Op.ADD_SLICE
    return _like(sparse, op, total, cast(part, total.dtype), *places)


def views_written(node: Node) -> list[Node]:
    """The views that a small write went through, nearest first, if the node undoes each of them.

    The last entry is the array behind them. For any other node, the list is empty.
    """
    inverses = [node]
    while inverses[-1].op in _REARRANGING and inverses[-1].buffer is None:
        inverses.append(inverses[-1].inputs[0])
    if not is_small_write(write := inverses.pop()):
        return []
    views = [write.inputs[0]]
    for inverse in reversed(inverses):
        view = views[-1]
        if view.op is not inverse.op or view.buffer or view.inputs[0].shape != inverse.shape:
            return []
        if view.op is Op.PERMUTE and inverse.params != _inverse(view.params):
            return []
        views.append(view.inputs[0])
    # A hook must see the gradient of its own node.
    return [] if any(each.hooks for each in (write, *inverses, *views)) else views


def written_back(update: Node) -> Node:
    """An UPDATE_SLICE, or a scatter if it puts back its base's slice with a small part changed."""
    base, inset, *starts = update.inputs
    if inset.op not in _UNDOING or not (views := views_written(inset)):
        return update
    taken, write = views[-1], behind_rearranging(inset)
    if (
        (taken.op, taken.params, taken.buffer) != (Op.SLICE, update.params, None)
        or taken.inputs[0] is not base
        or [each.params for each in taken.inputs[1:]] != [each.params for each in starts]
    ):
        return update
    for view in views:
        write = _scatter_behind(view, write)
    return write


def unpermuted(write: Node) -> Node:
    """A write to a PERMUTE, as the same permutation of a write to the array behind it."""
    view, part, *starts = write.inputs
    if write.op is Op.SCATTER:
        return permute(_scatter_behind(view, write), view.params)
    (array,), order = view.inputs, view.params
    sliced = sorted(zip(write.params, starts, strict=True), key=lambda each: order[each[0][0]])
    window = tuple((order[axis], step) for (axis, step), _ in sliced)
    inputs = (array, permute(part, _inverse(order)), *(start for _, start in sliced))
    return permute(Node(write.op, inputs, array.shape, array.dtype, window), order)


def _like(write: Node, op: Op, *inputs: Node) -> Node:
    return Node(op, inputs, write.shape, inputs[0].dtype, write.params)


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _scatter_behind(view: Node, write: Node) -> Node:
    """A write to a view, as a scatter of the same values to the view's input."""
    _, updates, *indices = write.inputs
    combine = write.params
    if write.op is not Op.SCATTER:
        combine = Op.ADD if write.op is Op.ADD_SLICE else None
        first = positions(updates.shape[:1], 0, index_dtype(write.size))
        indices = _sliced([first], updates.shape, write.params, indices)
    array, *starts = view.inputs
    indices = [cast(index, index_dtype(array.size)) for index in indices]
    if view.op is Op.SLICE:
        indices = _sliced(indices, view.shape, view.params, starts)
    elif view.op is Op.PERMUTE:
        moved = max(axis for axis, source in enumerate(view.params) if axis != source)
        indices = _extended(indices, view.shape, moved + 1)
        indices = [indices[axis] for axis in _inverse(view.params)[: len(indices)]]
    else:
        indices = _reshaped(indices, view.shape, array.shape)
        updates = reshape(updates, indices[0].shape + array.shape[len(indices) :])
    return Node(Op.SCATTER, (array, updates, *indices), array.shape, array.dtype, combine)


def _extended(indices: Sequence[Node], shape: Shape, count: int) -> list[Node]:
    """Indices of the same elements, with one for each of at least so many leading axes."""
    given, more = indices[0].shape, shape[len(indices) : count]
    whole = given + more
    kept = [broadcast(reshape(index, given + (1,) * len(more)), whole) for index in indices]
    return kept + [positions(whole, axis, kept[0].dtype) for axis in range(len(given), len(whole))]


def _sliced(
    indices: Sequence[Node], shape: Shape, window: Sequence[tuple[int, int]], starts: Sequence[Node]
) -> list[Node]:
    """Indices in a slice of this shape, as indices in the array that it is cut from."""
    moved = _extended(indices, shape, window[-1][0] + 1)
    for (axis, step), start in zip(window, starts, strict=True):
        index = moved[axis]
        moved[axis] = index * step + broadcast(cast(start, index.dtype), index.shape)
    return moved


def _reshaped(indices: Sequence[Node], shape: Shape, other: Shape) -> list[Node]:
    """Indices in an array of one shape, as indices of the same elements in another shape."""
    count, wanted = next(
        (count, wanted)
        for count in range(len(indices), len(shape) + 1)
        for wanted in range(1, len(other) + 1)
        if math.prod(shape[:count]) == math.prod(other[:wanted])
    )
    flat, *rest = _extended(indices, shape, count)
    for index, length in zip(rest, shape[1:], strict=False):
        flat = flat * length + index
    found = []
    for length in reversed(other[1:wanted]):
        found.append(apply(Op.REMAINDER, flat, length))
        flat = apply(Op.FLOOR_DIVIDE, flat, length)
    return [flat, *reversed(found)]
