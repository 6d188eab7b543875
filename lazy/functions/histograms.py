"""Counts of values in bins. Only a rule that chooses the number of bins computes anything."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.functions.checks import required, validated
from lazy.functions.creation import arange, asarray, asarrays, zeros
from lazy.functions.elementwise import isfinite, maximum, minimum, where
from lazy.functions.manipulation import concat, stack
from lazy.functions.picking import picked
from lazy.functions.repetition import diff
from lazy.functions.sorting import searchsorted
from lazy.functions.views import atleast_2d, flip, unstack
from lazy.graph import build, dtypes
from lazy.graph.calls import Routine, call
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op
from lazy.semantics.promotion import double, floating
from lazy.semantics.reductions import require_real
from lazy.tensor import Tensor, TensorLike, holds_tensor, in_one_float, operands_of, shortcut

__all__ = ["digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


@shortcut(in_one_float(np.digitize))
def digitize(x: TensorLike, bins: TensorLike, right: bool = False) -> Tensor:
    """The bin of each value, among edges that rise or fall. `right` closes the upper side."""
    if np.ndim(bins) != 1:
        raise ValueError(f"bins must be a vector, not of shape {np.shape(bins)}")
    require_real((x := asarray(x))._node, "digitize")
    require_real(asarray(bins)._node, "digitize")
    edges = validated(bins, _is_monotonic, "bins must be monotonically increasing or decreasing")
    falls = (edges[:1] > edges[-1:]).any()
    places = searchsorted(where(falls, flip(edges), edges), x, "left" if right else "right")
    return where(falls, edges.size - places, places)


def _is_monotonic(edges: Any) -> Any:
    return _never_falls(edges) | _never_falls(edges[::-1])


def _never_falls(edges: Any) -> Any:
    return ~(edges[:-1] > edges[1:]).any()


def _ends(x: Tensor, span: Any) -> tuple[Tensor, Tensor]:
    """The outer edges: those that were given, or the least and greatest value."""
    if span is None and x.size:
        low, high = x.min(), x.max()
        complaint = "the range of the values is not finite"
        low = required(low, isfinite(low) & isfinite(high), complaint)
    else:
        least, most = (0, 1) if span is None else span
        complaint = "the range must be finite, and its max no smaller than its min"
        low, high = validated([least, most], lambda e: np.isfinite(e) & (e[0] <= e[1]), complaint)
    low, high = (each.astype(floating(low._node)) for each in (low, high))
    return where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)


def _even_edges(x: Tensor, bins: Any, span: Any, dtype: DType | None = None) -> Tensor:
    """They are rounded as NumPy's are, so that a value on an edge falls in the same bin."""
    try:
        count = operator.index(bins)
    except TypeError:
        raise TypeError(f"bins must be an integer, a string or an array, not {bins!r}") from None
    if count < 1:
        raise ValueError(f"the number of bins must be positive, not {count}")
    low, high = _ends(x, span)
    inner = arange(count, dtype=low.dtype) * ((high - low) / count) + low
    return concat([inner, high], None).astype(dtype or low.dtype)


def _given_edges(bins: TensorLike) -> Tensor:
    if np.ndim(bins) != 1:
        raise ValueError(f"the edges of bins must be a vector, not of shape {np.shape(bins)}")
    return validated(bins, _never_falls, "the edges of bins must increase monotonically")


def _flat_values(a: TensorLike, weights: TensorLike) -> Tensor:
    require_real((x := asarray(a))._node, "a histogram")
    if weights is not None and asarray(weights).shape != x.shape:
        raise ValueError(f"weights must have the same shape as the values, {x.shape}")
    return x.flatten().astype(dtypes.uint8) if x.dtype == dtypes.bool_ else x.flatten()


def _is_count(bins: Any) -> bool:
    return not holds_tensor(bins) and np.ndim(bins) == 0


@dataclass(frozen=True)
class _BinCount(Routine):
    """The number of bins that one of NumPy's rules chooses."""

    rule: str
    span: Any
    copies, widens = 3, True

    def run(self, xp: Any, *arrays: Any) -> Any:
        return xp.asarray(len(xp.histogram_bin_edges(arrays[0], self.rule, self.span)) - 1)


def histogram_bin_edges(
    a: TensorLike, bins: Any = 10, range: Any = None, weights: TensorLike = None
) -> Tensor:
    """The edges that `histogram` would use."""
    x = _flat_values(a, weights)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("a rule cannot choose the number of bins for weighted data")
        rule = _BinCount(bins, None if range is None else tuple(map(float, range)))
        bins = int(Tensor._of(call(rule, [x.detach()._node], (), dtypes.int64)))
    if not _is_count(bins):
        return _given_edges(bins)
    dtype = floating(*operands_of(x, *(() if range is None else range)))
    edges = _even_edges(x, bins, range, dtype)
    complaint = f"too many bins for the range: {dtype} cannot tell {bins} apart"
    return required(edges, edges[:-1] < edges[1:], complaint)


def _bin_of(x: Tensor, edges: Tensor, *, are_even: bool) -> tuple[Tensor, Tensor]:
    """The bin of each value, and whether it has one. The last bin includes its upper edge."""
    x, edges, count = x.detach(), edges.detach(), edges.size - 1
    if count < 1:
        return zeros(x.shape, dtypes.int32), zeros(x.shape, bool)
    is_inside = (x >= edges[0]) & (x <= edges[-1])
    if not are_even:
        return searchsorted(edges[1:-1], x, "right"), is_inside
    wide, ends = x.astype(dtype := dtypes.accumulator(edges.dtype)), edges.astype(dtype)
    share = where(is_inside, (wide - ends[0]) / (ends[-1] - ends[0]), 0)
    guess = minimum((share * count).astype(build.index_dtype(count + 1)), count - 1)
    # Rounding can put a value that is beside an edge on its wrong side.
    guess = guess - (wide < picked(ends, guess)) + (wide >= picked(ends, guess + 1))
    return minimum(maximum(guess, 0), count - 1), is_inside


def _totals(bins: Tensor, is_inside: Tensor, count: int, amounts: Tensor) -> Tensor:
    """Values that have no bin go to a spare one."""
    places = where(is_inside, bins, count).astype(build.index_dtype(count + 1))._node
    base, updates = (
        zeros(count + 1, amounts.dtype)._node,
        build.broadcast(amounts._node, bins.shape),
    )
    return Tensor._of(build.piece(build.scatter(base, updates, [places], Op.ADD), 0, range(count)))


def histogram(
    a: TensorLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike = None,
) -> tuple[Tensor, Tensor]:
    """How many values fall in each bin, or the sum of their weights; and the edges.

    `bins` is a number of equal bins, their edges, or the name of one of NumPy's rules, which
    realizes the values. Gradients reach the weights.
    """
    x, edges = _flat_values(a, weights), histogram_bin_edges(a, bins, range, weights)
    amounts = asarray(1) if weights is None else asarray(weights).flatten()
    summed = amounts.astype(dtypes.int64) if amounts.dtype == dtypes.bool_ else amounts
    places, is_inside = _bin_of(x, edges, are_even=_is_count(bins))
    totals = _totals(places, is_inside, max(0, edges.size - 1), summed).astype(amounts.dtype)
    if density:
        wide = totals.astype(double(totals._node, edges._node))
        return wide / diff(edges).astype(dtypes.real_of(wide.dtype)) / wide.sum(), edges
    return totals, edges


def histogramdd(
    sample: TensorLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike = None,
) -> tuple[Tensor, list[Tensor]]:
    """`histogram` of points, which are a matrix's rows, or are a sequence of coordinates."""
    is_matrix = len(getattr(sample, "shape", ())) == 2
    columns = unstack(sample, 1) if is_matrix else unstack(atleast_2d(sample))
    rank = len(columns)
    each_bins = bins if isinstance(bins, Sequence) or np.ndim(bins) else [bins] * rank
    spans = [None] * rank if range is None else range
    if len(each_bins) != rank or len(spans) != rank or columns[0].ndim != 1:
        raise ValueError(f"bins and range must have an entry for each of {rank} coordinates")

    all_edges, place, is_inside = [], asarray(0), asarray(True)
    for column, own_bins, span in zip(columns, each_bins, spans, strict=True):
        x, are_even = _flat_values(column, weights), _is_count(own_bins)
        edges = _even_edges(x, own_bins, span) if are_even else _given_edges(own_bins)
        own_place, fits = _bin_of(x, edges, are_even=False)
        place, is_inside = place * (edges.size - 1) + own_place, is_inside & fits
        all_edges.append(edges)

    shape = [edges.size - 1 for edges in all_edges]
    amounts = asarray(1.0 if weights is None else weights)
    amounts = amounts.astype(double(amounts._node, columns[0]._node))
    totals = _totals(place, is_inside, math.prod(shape), amounts).reshape(shape, copy=True)
    if density:
        totals = totals / totals.sum()
        for axis, edges in enumerate(all_edges):
            totals = totals / diff(edges).astype(totals.dtype).reshape(-1, *[1] * (rank - axis - 1))
    return totals, all_edges


def histogram2d(
    x: TensorLike,
    y: TensorLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`histogram` of points in the plane, and the edges along x and y."""
    x, y = asarrays(x, y)
    if x.shape != y.shape:
        raise ValueError(f"x and y must have the same length, not shapes {x.shape} and {y.shape}")
    is_shared = (isinstance(bins, Sequence) or np.ndim(bins)) and len(bins) > 2
    both = [bins, bins] if is_shared else bins
    totals, (across, down) = histogramdd(stack([x, y], -1), both, range, density, weights)
    return totals, across, down
