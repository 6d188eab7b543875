"""Quantiles, weighted averages and covariance."""

from __future__ import annotations

import math

import numpy as np

from lazy.functions.creation import asarray, asarrays, full
from lazy.functions.elementwise import ceil, floor, isnan, maximum, minimum, rint, where
from lazy.functions.picking import take_along_axis
from lazy.functions.sorting import sort
from lazy.functions.views import atleast_2d, moveaxis
from lazy.graph import build, dtypes
from lazy.semantics.promotion import floating
from lazy.semantics.reductions import deviations, require_real
from lazy.semantics.shapes import Axes, as_axes, without_axes
from lazy.tensor import Tensor, TensorLike, if_finite, shortcut

__all__ = ["average", "cov", "median", "nanmedian", "nanquantile", "percentile", "quantile"]

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")


def _known(method: str) -> str:
    if method not in _METHODS:
        raise NotImplementedError(f"the methods are {', '.join(_METHODS)}, and not {method!r}")
    return method


def _quantiles(
    x: Tensor, q: TensorLike, axis: Axes, method: str, keepdims: bool, *, skips_nan: bool
) -> Tensor:
    require_real(x._node, "a quantile")
    shares, axes = _shares(q), as_axes(axis, x.ndim)
    kept, length = without_axes(x.shape, axes), math.prod(x.shape[each] for each in axes)
    rows = moveaxis(x, axes, range(len(kept), x.ndim)).reshape((*kept, length))
    ordered = sort(rows) if length else full((*kept, 1), math.nan, floating(x._node))
    count = (~isnan(ordered)).sum(-1, keepdims=True) if skips_nan else full(1, length)
    last = maximum(count - 1, 0)
    place = shares.reshape(*[1] * len(kept), shares.size) * last

    def at(whole: Tensor) -> Tensor:
        return take_along_axis(ordered, whole.astype(build.index_dtype(length)))

    if method == "median":
        found = _middle(at(floor(place)), at(ceil(place)))
    elif method in ("linear", "midpoint"):
        past = place - floor(place)
        share = ceil(past) / 2 if method == "midpoint" else past
        found = _between(at(floor(place)), at(minimum(floor(place) + 1, last)), share)
    else:
        found = at({"lower": floor, "higher": ceil, "nearest": rint}[method](place))
    if not skips_nan and x.dtype in dtypes.FLOATS:
        found = where(isnan(ordered[..., -1:]), math.nan, found)
    shape = [1 if n in axes else size for n, size in enumerate(x.shape)] if keepdims else kept
    return moveaxis(found, -1, 0).reshape((*shares.shape, *shape))._scalar_if_single()


def _shares(q: TensorLike) -> Tensor:
    shares, complaint = asarray(q, dtypes.weak_float64), "quantiles must be between 0 and 1"
    if isinstance(q, Tensor):
        inside = ((shares >= 0) & (shares <= 1))._node
        return Tensor._of(build.required(shares._node, inside, ValueError, complaint))
    if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise ValueError(complaint)
    return shares


def _between(low: Tensor, high: Tensor, share: TensorLike) -> Tensor:
    """Measured from the nearer end, so that each end is met exactly."""
    result = floating(low._node)
    low, high, share = (asarray(each, dtypes.accumulator(result)) for each in (low, high, share))
    gap = high - low
    return where(share < 0.5, low + gap * share, high - gap * (1 - share)).astype(result)


def _middle(low: Tensor, high: Tensor) -> Tensor:
    """Each is halved first, since their sum may overflow."""
    return where(low == high, low.astype(floating(low._node)), low / 2 + high / 2)


def quantile(
    x: TensorLike,
    q: TensorLike,
    /,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """The values below which the shares `q` of the data lie. The axes of `q` come first.

    The methods are NumPy's linear, lower, higher, nearest and midpoint.
    """
    return _quantiles(asarray(x), q, axis, _known(method), keepdims, skips_nan=False)


def nanquantile(
    x: TensorLike,
    q: TensorLike,
    /,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """`quantile` of the values that are not NaN."""
    return _quantiles(asarray(x), q, axis, _known(method), keepdims, skips_nan=True)


def percentile(
    x: TensorLike,
    q: TensorLike,
    /,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """`quantile`, with `q` out of 100."""
    shares = q.astype(dtypes.weak_float64) / 100 if isinstance(q, Tensor) else np.divide(q, 100)
    return quantile(x, shares, axis, method=method, keepdims=keepdims)


@shortcut(if_finite(np.median))
def median(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of the middle two."""
    return _quantiles(asarray(x), 0.5, axis, "median", keepdims, skips_nan=False)


def nanmedian(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`median` of the values that are not NaN."""
    return _quantiles(asarray(x), 0.5, axis, "median", keepdims, skips_nan=True)


def average(
    x: TensorLike, /, axis: Axes = None, weights: TensorLike = None, *, keepdims: bool = False
) -> Tensor:
    """The mean under weights, which have the shape of x or that of the axes."""
    if weights is None:
        return asarray(x).mean(axis, keepdims=keepdims)
    x, weights = asarrays(x, weights)
    axes, result = as_axes(axis, x.ndim), floating(x._node, weights._node)
    weights = weights.astype(dtypes.accumulator(result))  # So that no product wraps around.
    if weights.shape != x.shape:
        if weights.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(
                f"weights of shape {weights.shape} do not fit axes {axis} of {x.shape}"
            )
        spaced = weights.reshape(*weights.shape, *[1] * (x.ndim - len(axes)))
        weights = moveaxis(spaced, range(len(axes)), axes)
    total, weight = (each.sum(axis, keepdims=keepdims) for each in (x * weights, weights))
    complaint, is_usable = "the weights sum to zero", (weight != 0)._node
    weight = Tensor._of(build.required(weight._node, is_usable, ZeroDivisionError, complaint))
    return asarray(total / weight, result)._scalar_if_single()


def cov(x: TensorLike, /, *, rowvar: bool = True, ddof: int = 1) -> Tensor:
    """The covariance matrix of variables, each of which is a row, or else a column."""
    if (given := asarray(x)).ndim > 2:
        raise ValueError(f"shape {given.shape} is not that of variables and their observations")
    rows = atleast_2d(given if rowvar else given.T)
    centred = Tensor._of(deviations(rows._node, (1,)))
    products = centred @ centred.T.conj() / max(0, rows.shape[1] - ddof)
    return products.squeeze().astype(floating(rows._node))
