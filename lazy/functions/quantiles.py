"""Medians and quantiles, by all of NumPy's methods."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from lazy.functions.checks import required, validated
from lazy.functions.creation import asarray, full
from lazy.functions.elementwise import ceil, floor, isfinite, isnan, maximum, minimum, rint, where
from lazy.functions.manipulation import concat
from lazy.functions.picking import take_along_axis
from lazy.functions.sorting import argsort
from lazy.functions.statistics import fitted_weights
from lazy.functions.views import broadcast_to, moveaxis
from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.semantics.promotion import floating
from lazy.semantics.reductions import require_real
from lazy.semantics.routines.ordering import OrderStatistics
from lazy.semantics.shapes import Axes, as_axes, without_axes
from lazy.tensor import Tensor, TensorLike, if_finite, shortcut

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# The alpha and beta of the continuous methods (Hyndman and Fan, 1996).
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS = {"lower": floor, "higher": ceil, "nearest": rint}
_METHODS = (
    *("linear", "midpoint", *_ROUNDINGS, *_PLOTTING_POSITIONS),
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation"),
)


def _known(method: str) -> str:
    if method not in _METHODS:
        raise ValueError(f"the methods are {', '.join(_METHODS)}, and not {method!r}")
    return method


def _quantiles(
    x: Tensor,
    q: TensorLike,
    axis: Axes,
    method: str,
    keepdims: bool,
    weights: TensorLike = None,
    *,
    skips_nan: bool,
) -> Tensor:
    require_real(x._node, "a quantile")
    shares = validated(q, lambda p: (p >= 0) & (p <= 1), "quantiles must be between 0 and 1")
    axes = as_axes(axis, x.ndim)
    kept, length = without_axes(x.shape, axes), math.prod(x.shape[each] for each in axes)

    def as_rows(array: Tensor) -> Tensor:
        return moveaxis(array, axes, range(len(kept), x.ndim)).reshape((*kept, length))

    rows = as_rows(x) if length else full((*kept, 1), math.nan, floating(x._node))
    count = (~isnan(rows)).sum(-1, keepdims=True) if skips_nan else full(1, length)
    row = shares.astype(dtypes.weak_float64).reshape(*[1] * len(kept), shares.size)
    if method in ("linear", "averaged_inverted_cdf") and shares.dtype not in dtypes.INEXACT:
        method = "lower"  # The ends keep their dtype, as in NumPy.
    at = partial(_at, rows, count, spreads_nan=not skips_nan and x.dtype in dtypes.FLOATS)
    if weights is None or not length:
        found = _by_method(at, count, row, method)
    elif method == "inverted_cdf":
        masses = as_rows(broadcast_to(fitted_weights(x, _masses(weights), axis), x.shape))
        masses = take_along_axis(where(skips_nan & isnan(rows), 0, masses), argsort(rows))
        (found,) = at(_weighted_ranks(count, row, masses))
    else:
        raise ValueError(f"only the method 'inverted_cdf' takes weights, and not {method!r}")
    shape = [1 if n in axes else size for n, size in enumerate(x.shape)] if keepdims else kept
    return moveaxis(found, -1, 0).reshape((*shares.shape, *shape))._scalar_if_single()


def _at(rows: Tensor, count: Tensor, *ranks: Tensor, spreads_nan: bool) -> list[Tensor]:
    """The values of some ranks, or the nearest of the first `count`. One call selects them all."""
    (*batch, length), each = rows.shape, ranks[0].shape[-1]
    wanted = [maximum(minimum(whole, count - 1), 0) for whole in ranks]
    wanted += [full(1, length - 1)] * spreads_nan  # That is where a NaN would be.
    index = build.index_dtype(length)
    places = concat([broadcast_to(x.astype(index), (*batch, x.shape[-1])) for x in wanted], -1)
    wide = build.cast(rows._node, dtypes.accumulator(rows.dtype))
    found = Tensor._of(call(OrderStatistics(), [wide, places._node], places.shape, wide.dtype))
    found = where(isnan(found[..., -1:]), math.nan, found) if spreads_nan else found
    return [found[..., n * each : (n + 1) * each].astype(rows.dtype) for n in range(len(ranks))]


def _by_method(
    at: Callable[..., list[Tensor]], count: Tensor, shares: Tensor, method: str
) -> Tensor:
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        place = count * shares + (alpha + shares * (1 - alpha - beta)) - 1
    elif method.endswith("inverted_cdf"):
        place = count * shares - 1
    elif method == "closest_observation":
        return at(rint(count * shares) - 1)[0]
    else:
        place = shares * maximum(count - 1, 0)
    if method in _ROUNDINGS or method == "inverted_cdf":
        return at(_ROUNDINGS.get(method, ceil)(place))[0]
    if method == "median":
        return _middle(*at(floor(place), ceil(place)))
    past = place - floor(place)
    if method in ("midpoint", "averaged_inverted_cdf"):
        past = (ceil(past) + (method != "midpoint")) / 2
    low, high = at(floor(place), floor(place) + 1)
    return _between(low, high, past)


def _masses(weights: TensorLike) -> Tensor:
    masses = validated(weights, lambda w: ~(w < 0), "weights must be non-negative")
    return masses.astype(dtypes.weak_float64).detach()


def _weighted_ranks(count: Tensor, shares: Tensor, masses: Tensor) -> Tensor:
    """The first rank that has any weight, and by which the share of the weight is reached."""
    reached = masses.cumsum(-1)
    total = reached[..., -1:]
    is_usable = (isfinite(total) & (total > 0)) | (count == 0)
    cdf = (reached / required(total, is_usable, "weights must be finite, and not all zero"))[
        ..., None, :
    ]
    return ((cdf < shares[..., None]) | (cdf == 0)).sum(-1)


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
    /,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: TensorLike = None,
) -> Tensor:
    """The values below which the shares `q` of the data lie. The axes of `q` come first.

    It has NumPy's thirteen methods, of which "inverted_cdf" takes weights.
    """
    return _quantiles(asarray(x), q, axis, _known(method), keepdims, weights, skips_nan=False)


def nanquantile(
    x: TensorLike,
    /,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: TensorLike = None,
) -> Tensor:
    """`quantile` of the values that are not NaN."""
    return _quantiles(asarray(x), q, axis, _known(method), keepdims, weights, skips_nan=True)


def _as_shares(percent: TensorLike) -> TensorLike:
    is_tensor = isinstance(percent, Tensor)
    return percent.astype(dtypes.weak_float64) / 100 if is_tensor else np.divide(percent, 100)


def percentile(
    x: TensorLike,
    /,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: TensorLike = None,
) -> Tensor:
    """`quantile`, with `q` out of 100."""
    return quantile(x, _as_shares(q), axis, method=method, keepdims=keepdims, weights=weights)


def nanpercentile(
    x: TensorLike,
    /,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: TensorLike = None,
) -> Tensor:
    """`percentile` of the values that are not NaN."""
    return nanquantile(x, _as_shares(q), axis, method=method, keepdims=keepdims, weights=weights)


@shortcut(if_finite(np.median))
def median(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of the middle two."""
    return _quantiles(asarray(x), 0.5, axis, "median", keepdims, skips_nan=False)


def nanmedian(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`median` of the values that are not NaN."""
    return _quantiles(asarray(x), 0.5, axis, "median", keepdims, skips_nan=True)
