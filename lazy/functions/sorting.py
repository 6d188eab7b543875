"""Sorting, searching and sets. NaN sorts after every number."""

from __future__ import annotations

import itertools
import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from lazy.functions.creation import asarray, zeros
from lazy.functions.manipulation import stack
from lazy.functions.picking import scatter_add, take
from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.node import Node
from lazy.semantics import arithmetic, reductions
from lazy.semantics.conversion import realized
from lazy.semantics.promotion import floating, joined_dtype
from lazy.semantics.routines import ordering
from lazy.semantics.shapes import swap_axes
from lazy.tensor import Tensor, TensorLike, node_of, operands_of, shortcut

__all__ = [
    "argsort", "bincount", "searchsorted", "sort", "topk", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


class TopKResult(NamedTuple):
    values: Tensor
    indices: Tensor


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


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
    values = build.gather_along(rows, places, len(batch))
    return TopKResult(_put_back(values, axis, node.dtype), _put_back(places, axis, dtypes.int64))


@shortcut(np.searchsorted)
def searchsorted(
    x1: TensorLike, x2: TensorLike, /, side: str = "left", sorter: TensorLike = None
) -> Tensor:
    """Where each value of `x2` would go in the vector `x1`, which is sorted, or is by `sorter`."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    ordered = asarray(x1) if sorter is None else take(x1, sorter, 0)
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
    places = call(ordering.Search(side), inputs, (values.size,), dtypes.int64)
    return Tensor._of(build.reshape(places, values.shape))


def _unique(x: TensorLike, *, equal_nan: bool = False) -> UniqueAllResult:
    """The values are picked from x, so that a gradient reaches the first of each."""
    x = asarray(x)
    flat = realized(x._node).ravel().astype(dtypes.accumulator(x.dtype), copy=False)
    found = np.unique(flat, True, True, True, equal_nan=equal_nan)
    first, inverse, counts = (
        asarray(each, dtypes.int64, device=x._node.device) for each in found[1:]
    )
    return UniqueAllResult(take(x, first), first, inverse.reshape(x.shape), counts)


def unique_all(x: TensorLike, /) -> UniqueAllResult:
    """The distinct values in order, where each first occurs, which each element is, and how often
    each occurs. Every NaN is distinct. It realizes x.
    """
    return _unique(x)


def unique_counts(x: TensorLike, /) -> UniqueCountsResult:
    """The distinct values, and how often each occurs. It realizes x."""
    found = _unique(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverseResult:
    """The distinct values, and which of them each element is. It realizes x."""
    found = _unique(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct values in order. It realizes x."""
    return _unique(x).values


def unique(
    x: TensorLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """NumPy's form of `unique_all`, in which all NaNs are one value."""
    values, *extras = _unique(x, equal_nan=True)
    wanted = list(itertools.compress(extras, (return_index, return_inverse, return_counts)))
    return (values, *wanted) if wanted else values


def bincount(x: TensorLike, /, weights: TensorLike = None, minlength: int = 0) -> Tensor:
    """How often each natural number occurs, or the sum of its weights. It realizes their range."""
    x = asarray(x)
    if x.ndim != 1 or (weights is not None and np.shape(weights) != x.shape):
        raise ValueError("bincount needs a vector, and weights of the same shape")
    if x.size and x.dtype in dtypes.INEXACT:
        raise TypeError(f"bincount counts integers, not {x.dtype}")
    low, high = stack([x.min(), x.max()]).tolist() if x.size else (0, -1)
    if low < 0:
        raise ValueError(f"bincount cannot count the negative number {low}")
    bins = x.astype(dtypes.int32) if x.dtype == dtypes.bool_ or not x.size else x
    amounts = asarray(1 if weights is None else weights)
    if weights is not None and amounts.dtype != dtypes.float64:  # NumPy sums in float64.
        amounts = amounts.astype(floating(bins._node))
    return scatter_add(zeros(max(minlength, high + 1), amounts.dtype), bins, amounts)
