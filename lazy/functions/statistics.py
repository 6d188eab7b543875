"""Weighted averages, covariance and correlation."""

from __future__ import annotations

from typing import Any

from lazy.functions.checks import required, validated
from lazy.functions.creation import asarray, asarrays, full
from lazy.functions.elementwise import maximum, sqrt
from lazy.functions.manipulation import concat
from lazy.functions.views import atleast_2d, diagonal, moveaxis
from lazy.graph import build, dtypes
from lazy.semantics.promotion import floating
from lazy.semantics.reductions import deviations
from lazy.semantics.shapes import Axes, as_axes
from lazy.tensor import Tensor, TensorLike

__all__ = ["average", "corrcoef", "cov"]


def fitted_weights(x: Tensor, weights: Tensor, axis: Axes) -> Tensor:
    """Weights that have the shape of x or that of the axes, in a form that broadcasts to x."""
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError(f"weights of shape {weights.shape} need an axis of shape {x.shape}")
    axes = as_axes(axis, x.ndim)
    if weights.shape != tuple(x.shape[each] for each in axes):
        raise ValueError(f"weights of shape {weights.shape} do not fit axes {axes} of {x.shape}")
    spaced = weights.reshape(*weights.shape, *[1] * (x.ndim - len(axes)))
    return moveaxis(spaced, range(len(axes)), axes)


def _weighted_mean(x: Tensor, axis: Axes, weights: Tensor, keepdims: bool) -> tuple[Tensor, Tensor]:
    """The mean, and the sum of the weights."""
    result = floating(x._node, weights._node)
    weights = weights.astype(dtypes.accumulator(result))  # So that no product wraps around.
    weights = fitted_weights(x, weights, axis)
    total, weight = (each.sum(axis, keepdims=keepdims) for each in (x * weights, weights))
    weight = required(weight, weight != 0, "the weights sum to zero", ZeroDivisionError)
    return asarray(total / weight, result)._scalar_if_single(), weight


def average(
    x: TensorLike,
    /,
    axis: Axes = None,
    weights: TensorLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The mean under weights, which have the shape of x or that of the axes.

    With `returned`, the sum of the weights comes with it.
    """
    if weights is None:
        mean = (x := asarray(x)).mean(axis, keepdims=keepdims)
        weight: TensorLike = x.size / max(1, mean.size)
    else:
        x, weights = asarrays(x, weights)
        mean, weight = _weighted_mean(x, axis, weights, keepdims)
    return (mean, full(mean.shape, weight, mean.dtype)._scalar_if_single()) if returned else mean


def _variables(x: Tensor, rowvar: bool) -> Tensor:
    if x.ndim > 2:
        raise ValueError(f"shape {x.shape} is not that of variables and their observations")
    return asarray(atleast_2d(x if rowvar else x.T))


def _observation_weights(weights: TensorLike, count: int, name: str) -> Tensor:
    if (shape := asarray(weights).shape) != (count,):
        raise RuntimeError(f"{name} of shape {shape} do not fit {count} observations")
    return validated(weights, lambda w: ~(w < 0), f"{name} cannot be negative")


def cov(
    x: TensorLike,
    /,
    y: TensorLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike = None,
    aweights: TensorLike = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """The covariance matrix of variables, each of which is a row of x or y, or else a column.

    `fweights` says how often each observation was made, and `aweights` how much it counts.
    """
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, not {ddof}")
    rows = concat([_variables(each, rowvar) for each in asarrays(x, *([] if y is None else [y]))])
    rows = rows if dtype is None else rows.astype(dtype)
    ddof, count, result = (
        int(not bias) if ddof is None else int(ddof),
        rows.shape[1],
        floating(rows._node),
    )
    if fweights is None and aweights is None:
        centred = Tensor._of(deviations(rows._node, (1,)))
        return (centred @ centred.T.conj() / max(0, count - ddof)).squeeze().astype(result)

    real = dtypes.real_of(wide := dtypes.accumulator(result))
    times = importance = full(count, 1, real)
    if fweights is not None:
        whole = validated(fweights, lambda w: w % 1 == 0, "fweights must be integers", TypeError)
        given = whole if isinstance(fweights, Tensor) else fweights
        times = _observation_weights(given, count, "fweights").astype(real)
    if aweights is not None:
        importance = _observation_weights(aweights, count, "aweights").astype(real)
    weights, rows = times * importance, rows.astype(wide)
    mean, total = _weighted_mean(rows, 1, weights, keepdims=True)
    freedom = maximum(total.real - ddof * (weights * importance).sum() / total.real, 0)
    centred = rows - mean
    return (centred @ (centred * weights).T.conj() / freedom).squeeze().astype(result)


def corrcoef(
    x: TensorLike, y: TensorLike = None, rowvar: bool = True, *, dtype: Any = None
) -> Tensor:
    """Pearson's correlation of each pair of variables, which are given as to `cov`."""
    products = cov(x, y, rowvar, dtype=dtype)
    if not products.ndim:
        return products / products
    deviation = sqrt(diagonal(products).real)
    ratios = products / deviation[:, None] / deviation
    if ratios.dtype not in dtypes.COMPLEX:
        return _within_one(ratios)
    return Tensor._of(
        build.complex_(_within_one(ratios.real)._node, _within_one(ratios.imag)._node)
    )


def _within_one(ratios: Tensor) -> Tensor:
    """Only rounding takes a ratio past one, so the gradient is left as it is."""
    return ratios + (ratios.clip(-1, 1) - ratios).detach()
