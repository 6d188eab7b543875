"""Distinct values, and arrays as sets. Those that give a set compute how many values it has."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from lazy.functions.creation import arange, asarray, asarrays, ones, zeros
from lazy.functions.elementwise import isnan
from lazy.functions.manipulation import concat
from lazy.functions.picking import flatnonzero, picked
from lazy.functions.repetition import diff
from lazy.functions.sorting import argsort, lexsort, searchsorted, sort
from lazy.functions.views import flip, moveaxis
from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.semantics.routines.ordering import Isin
from lazy.semantics.shapes import as_axis
from lazy.tensor import Tensor, TensorLike, in_one_float, shortcut

__all__ = [
    "intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip

# Up to this many values, comparing with each is quicker than searching them.
_MOST_COMPARED = 16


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


def _distinct(
    x: TensorLike, *, equal_nan: bool = False, axis: int | None = None
) -> UniqueAllResult:
    """Only the results that are used get computed. A gradient reaches the first of equal values."""
    x = asarray(x)
    if axis is None:
        flat = x.flatten()
        ordered, order = sort(flat).realize(), argsort(flat)
        differs = ordered[1:] != ordered[:-1]
        if equal_nan and x.dtype in dtypes.INEXACT:
            differs &= ~isnan(ordered[:-1])
    else:
        items = moveaxis(x, as_axis(axis, x.ndim), 0)
        rows = items.reshape(len(items), math.prod(items.shape[1:]))
        order = lexsort(flip(rows.T, 0)).realize() if rows.size else arange(len(rows))
        ordered, rows = picked(items, order), picked(rows, order)
        differs = (rows[1:] != rows[:-1]).any(1)
    is_first = concat([ones(min(1, len(order)), bool), differs])
    starts = flatnonzero(is_first)
    values, groups = picked(ordered, starts), is_first.cumsum() - 1
    inverse = Tensor._of(
        build.scatter(zeros(len(order), int)._node, groups._node, [order._node], None)
    )
    return UniqueAllResult(
        values if axis is None else moveaxis(values, 0, axis).copy(),
        picked(order, starts),
        inverse.reshape(x.shape, copy=True) if axis is None else inverse,
        diff(starts, append=len(order)),
    )


def unique_all(x: TensorLike, /) -> UniqueAllResult:
    """The distinct values in order, where each first occurs, which each element is, and how often
    each occurs. Every NaN is distinct.
    """
    return _distinct(x)


def unique_counts(x: TensorLike, /) -> UniqueCountsResult:
    """The distinct values, and how often each occurs."""
    found = _distinct(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverseResult:
    """The distinct values, and which of them each element is."""
    found = _distinct(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct values in order."""
    return _distinct(x).values


def unique(
    x: TensorLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    """NumPy's form of `unique_all`, of elements or of the slices along an axis. It always sorts."""
    if axis is not None and (x := asarray(x)).ndim == 1:
        axis = as_axis(axis, 1) or None
    values, *extras = _distinct(x, equal_nan=equal_nan, axis=axis)
    wanted = list(itertools.compress(extras, (return_index, return_inverse, return_counts)))
    return (values, *wanted) if wanted else values


@shortcut(in_one_float(np.isin))
def isin(
    element: TensorLike,
    test_elements: TensorLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Tensor:
    """Whether each element equals any of the test elements. The hints change nothing."""
    if kind not in (None, "sort", "table"):
        raise ValueError(f"kind must be None, 'sort' or 'table', not {kind!r}")
    x, tests = (each.detach() for each in asarrays(element, test_elements))
    tests = tests.flatten()
    if tests.size <= _MOST_COMPARED:
        found = zeros(x.shape, bool)
        for each in tests:
            found = found | (x == each)
    elif x.dtype in dtypes.INTEGERS and tests.dtype in dtypes.INTEGERS:
        flags = call(Isin(), [x.flatten()._node, tests._node], (x.size,), dtypes.bool_)
        found = Tensor._of(build.reshape(flags, x.shape))
    else:
        ordered = sort(tests)
        found = picked(ordered, searchsorted(ordered[:-1], x)) == x
    return ~found if invert else found


def _as_set(x: TensorLike, is_distinct: bool = False) -> Tensor:
    return asarray(x).flatten() if is_distinct else _distinct(x, equal_nan=True).values


def union1d(ar1: TensorLike, ar2: TensorLike) -> Tensor:
    """The distinct values that are in either array, in order."""
    return _as_set(concat([ar1, ar2], None))


def intersect1d(
    ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False, return_indices: bool = False
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """The distinct values that are in both, in order, and if asked their first place in each."""
    first, second = (_distinct(each, equal_nan=True) for each in asarrays(ar1, ar2))
    both = concat([first.values, second.values])
    ordered = sort(both).realize()
    pairs = flatnonzero(ordered[1:] == ordered[:-1])
    if not return_indices:
        return picked(ordered, pairs)
    sources = picked(concat([first.indices, second.indices]), argsort(both))
    return picked(ordered, pairs), picked(sources, pairs), picked(sources, pairs + 1)


def setxor1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The distinct values that are in only one of the arrays, in order."""
    ordered = sort(concat([_as_set(each, assume_unique) for each in asarrays(ar1, ar2)]))
    if not ordered.size:
        return ordered
    ordered.realize()
    differs = concat([[True], ordered[1:] != ordered[:-1], [True]])
    return picked(ordered, flatnonzero(differs[1:] & differs[:-1]))


def setdiff1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The distinct values of the first array that are not in the second."""
    values = _as_set(ar1, assume_unique)
    return picked(values, flatnonzero(isin(values, ar2, invert=True)))
