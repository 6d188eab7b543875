"""Sorting, selecting and searching. NaN sorts after every number."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lazy.functions.creation import asarray, zeros
from lazy.functions.manipulation import stack
from lazy.functions.picking import take, take_along_axis
from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op
from lazy.semantics import arithmetic, reductions
from lazy.semantics.promotion import double, floating, joined_dtype
from lazy.semantics.routines import ordering
from lazy.semantics.shapes import integers, swap_axes
from lazy.tensor import Tensor, TensorLike, in_one_float, node_of, operands_of, shortcut

__all__ = [
    "argpartition", "argsort", "bincount", "lexsort", "partition", "searchsorted", "sort",
    "sort_complex", "topk",
]  # fmt: skip

# For fewer values a library call is quicker than building and running a search of our own.
_FEWEST_BISECTED = 1 << 16


class TopKResult(NamedTuple):
    values: Tensor
    indices: Tensor


def _as_rows(x: Node, axis: int | None) -> Node:
    """With the axis last, and in a dtype that the libraries sort quickly."""
    rows = build.reshape(x, (x.size,)) if axis is None else swap_axes(x, axis, -1)
    return build.cast(rows, dtypes.accumulator(x.dtype))


def _put_back(rows: Node, axis: int | None, dtype: dtypes.DType) -> Tensor:
    return Tensor._of(swap_axes(build.cast(rows, dtype), axis or 0, -1))


@shortcut(partial(np.sort, kind="stable"))
def sort(
    x: TensorLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """Sorted along an axis, or flattened and sorted. The sort is always stable."""
    rows = _as_rows(node := node_of(x), axis)
    ordered = call(ordering.Sort(bool(descending)), [rows], rows.shape, rows.dtype)
    return _put_back(ordered, axis, node.dtype)._ordered_like(x)


@shortcut(partial(np.argsort, kind="stable"))
def argsort(
    x: TensorLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that would sort x. Equal values always keep their order."""
    order = ordering.argsort(_as_rows(node_of(x), axis), bool(descending))
    return _put_back(order, axis, dtypes.int64)


def topk(x: TensorLike, /, k: int, axis: int = -1, *, largest: bool = True) -> TopKResult:
    """The `k` largest or smallest values, best first, and their indices. Of equals, the first."""
    rows = _as_rows(node := reductions.require_real(node_of(x), "topk"), axis)
    *batch, length = rows.shape
    if not 0 <= (k := operator.index(k)) <= length:
        raise ValueError(f"an axis of length {length} has no top {k}")
    places = call(ordering.TopK(k, bool(largest)), [rows], (*batch, k), build.index_dtype(length))
    values = ordering.picked_along(rows, places)
    return TopKResult(_put_back(values, axis, node.dtype), _put_back(places, axis, dtypes.int64))


@shortcut(in_one_float(np.searchsorted))
def searchsorted(
    x1: TensorLike, x2: TensorLike, /, side: str = "left", sorter: TensorLike = None
) -> Tensor:
    """Where each value of `x2` would go in the vector `x1`, which is sorted, or is by `sorter`."""
    return search(asarray(x1) if sorter is None else take(x1, sorter, 0), x2, side)


def search(ordered: Tensor, x2: TensorLike, side: str, *, may_be_sorted: bool = False) -> Tensor:
    """Of values that are sorted too, the library's search is five times as quick as our own."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    if ordered.ndim != 1:
        raise ValueError(f"only a vector can be searched, not shape {ordered.shape}")
    if ordered.dtype in dtypes.INEXACT:
        operands = operands_of(ordered, x2)
        dtype = joined_dtype(operands)
        (values,) = arithmetic.matched(operands[1:], dtype)
    else:  # A number need not fit in the integers' dtype.
        values = node_of(x2, dtypes.weak_float64)
        dtype = joined_dtype([ordered._node, values])
    inputs = [_as_rows(build.cast(each, dtype), None) for each in (ordered._node, values)]
    is_long = ordered.size and values.size >= _FEWEST_BISECTED
    if is_long and dtype not in dtypes.COMPLEX and not may_be_sorted:
        wide = build.cast(build.cast(values, dtype), inputs[0].dtype)
        return Tensor._of(_bisected(inputs[0], wide, side))
    places = call(ordering.Search(side), inputs, (values.size,), dtypes.int64)
    return Tensor._of(build.reshape(places, values.shape))


def _bisected(ordered: Node, values: Node, side: str) -> Node:
    """A binary search with no branches, whose steps are gathers. So it fuses and vectorises."""
    length, index = ordered.shape[0], build.index_dtype(ordered.shape[0] + 1)
    ordered, values = build.detach(ordered), build.detach(values)

    def is_passed(place: Node) -> Node:
        met = build.gather(ordered, [place])
        if side == "left":
            return ~apply(Op.LESS_EQUAL, values, met) & met.equals(met)
        return apply(Op.LESS_EQUAL, met, values) | ~values.equals(values)

    place = literal(0, values.shape, index)
    while length > 1:
        middle = place + length // 2
        place, length = build.where(is_passed(middle), middle, place), length - length // 2
    return build.cast(place + build.cast(is_passed(place), index), dtypes.int64)


def _places(kth: Any, length: int) -> tuple[int, ...]:
    if np.ndim(kth) > 1 or np.asarray(kth).dtype == bool:
        raise ValueError(f"kth must be an integer or a vector of them, not {kth!r}")
    places = integers(kth)
    if length and not all(-length <= place < length for place in places):
        raise ValueError(f"kth {kth} is out of bounds for an axis of length {length}")
    return places


def partition(a: TensorLike, kth: Any, axis: int | None = -1) -> Tensor:
    """With the `kth` values where a sort would put them, the smaller ones before them."""
    rows = _as_rows(node := node_of(a), axis)
    if (places := _places(kth, rows.shape[-1])) and rows.size:
        rows = call(ordering.Partition(places), [rows], rows.shape, rows.dtype)
    return _put_back(rows, axis, node.dtype)._ordered_like(a)


def argpartition(a: TensorLike, kth: Any, axis: int | None = -1) -> Tensor:
    """The indices that would partition the array."""
    rows = _as_rows(node_of(a), axis)
    if (places := _places(kth, rows.shape[-1])) and rows.size:
        order = call(ordering.Argpartition(places), [rows], rows.shape, dtypes.int64)
    else:
        order = build.positions(rows.shape, len(rows.shape) - 1)
    return _put_back(order, axis, dtypes.int64)


def lexsort(keys: TensorLike, axis: int = -1) -> Tensor:
    """The indices that sort by the last key, then by the one before it, and so on."""
    columns = [asarray(key) for key in keys]
    if not columns:
        raise TypeError("lexsort needs at least one key")
    if len({key.shape for key in columns}) > 1:
        raise ValueError("all keys must have the same shape")
    if not columns[0].ndim:
        return zeros((), dtypes.int64)[()]
    order = argsort(columns[0], axis)
    for key in columns[1:]:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def sort_complex(a: TensorLike) -> Tensor:
    """Sorted by the real part and then the imaginary one, as complex numbers."""
    x = asarray(a)
    is_narrow = x.dtype in dtypes.INTEGERS and x.itemsize <= 2
    dtype = dtypes.complex64 if is_narrow else double(x._node, 1j)
    return sort(x).astype(x.dtype if x.dtype in dtypes.COMPLEX else dtype)


def bincount(x: TensorLike, /, weights: TensorLike = None, minlength: int = 0) -> Tensor:
    """How often each natural number occurs, or the sum of its weights. It realizes their range."""
    x = asarray(x)
    if x.ndim != 1 or (weights is not None and np.shape(weights) != x.shape):
        raise ValueError("bincount needs a vector, and weights of the same shape")
    if operator.index(minlength) < 0:
        raise ValueError(f"minlength must not be negative, not {minlength}")
    if x.size and x.dtype in dtypes.INEXACT:
        raise TypeError(f"bincount counts integers, not {x.dtype}")
    low, high = stack([x.min(), x.max()]).tolist() if x.size else (0, -1)
    if low < 0:
        raise ValueError(f"bincount cannot count the negative number {low}")
    bins = x.astype(dtypes.int32) if x.dtype == dtypes.bool_ or not x.size else x
    amounts = asarray(1 if weights is None else weights)
    if weights is not None and amounts.dtype != dtypes.float64:  # NumPy sums in float64.
        amounts = amounts.astype(floating(bins._node))
    totals = zeros(max(minlength, high + 1), amounts.dtype)._node
    updates = build.broadcast(amounts._node, x.shape)
    return Tensor._of(build.scatter(totals, updates, [bins._node], Op.ADD) if x.size else totals)
