"""Polynomials as vectors of coefficients, the highest power's first."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lazy import linalg
from lazy.functions.creation import arange, asarray, asarrays, eye, ones, zeros, zeros_like
from lazy.functions.data_types import finfo
from lazy.functions.editing import trim_zeros
from lazy.functions.elementwise import sqrt
from lazy.functions.manipulation import concat, stack
from lazy.functions.padding import pad
from lazy.functions.picking import flatnonzero
from lazy.functions.signals import convolve
from lazy.functions.sorting import sort
from lazy.functions.views import atleast_1d
from lazy.graph import dtypes
from lazy.semantics.promotion import double, floating
from lazy.tensor import Tensor, TensorLike, shortcut

__all__ = [
    "poly", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval",
    "roots", "vander",
]  # fmt: skip

_NEGLIGIBLE = 1e-8  # NumPy drops the leading coefficients of a remainder up to this size.


def _coefficients(*polynomials: TensorLike) -> list[Tensor]:
    if any(isinstance(each, np.poly1d) for each in polynomials):
        raise TypeError("a poly1d cannot hold a tensor; pass its coefficients")
    return [atleast_1d(each) for each in asarrays(*polynomials)]


@shortcut(np.polyval)
def polyval(p: TensorLike, x: TensorLike) -> Tensor:
    """The polynomial's value at x, by Horner's rule."""
    (points,) = _coefficients(x) if isinstance(x, np.poly1d) else [asarray(x)]
    total = zeros_like(points)
    for coefficient in asarray(p):
        total = total * points + coefficient
    return total


def _aligned(a1: TensorLike, a2: TensorLike) -> list[Tensor]:
    length = max(map(len, pair := _coefficients(a1, a2)))
    return [pad(each, {0: (length - len(each), 0)}) for each in pair]


def polyadd(a1: TensorLike, a2: TensorLike) -> Tensor:
    """The sum of two polynomials."""
    first, second = _aligned(a1, a2)
    return first + second


def polysub(a1: TensorLike, a2: TensorLike) -> Tensor:
    """The difference of two polynomials."""
    first, second = _aligned(a1, a2)
    return first - second


def polymul(a1: TensorLike, a2: TensorLike) -> Tensor:
    """The product. It computes how many leading zeros to drop; `convolve` keeps them."""
    trimmed = [trim_zeros(each, "f") for each in _coefficients(a1, a2)]
    first, second = (each if each.size else zeros(1, each.dtype) for each in trimmed)
    return convolve(first, second)


def polydiv(u: TensorLike, v: TensorLike) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder. It computes how many leading zeros the remainder drops."""
    dividend, divisor = _coefficients(u, v)
    dtype = floating(dividend._node, divisor._node)
    rest, divisor, digits = dividend.astype(dtype), divisor.astype(dtype), []
    for place in range(len(dividend) - len(divisor) + 1):
        digits.append(1 / divisor[0] * rest[place])
        rest[place : place + len(divisor)] -= digits[-1] * divisor
    kept = flatnonzero(~(abs(rest) <= _NEGLIGIBLE))
    return stack(digits) if digits else zeros(1, dtype), rest[int(kept[0]) if kept.size else -1 :]


def polyder(p: TensorLike, m: int = 1) -> Tensor:
    """The `m`th derivative."""
    if (m := int(m)) < 0:
        raise ValueError(f"the order of a derivative cannot be {m}")
    (coefficients,) = _coefficients(p)
    for _ in range(m):
        coefficients = coefficients[:-1] * arange(len(coefficients) - 1, 0, -1)
    return coefficients


def polyint(p: TensorLike, m: int = 1, k: TensorLike = None) -> Tensor:
    """The `m`th integral, with one constant `k` for all the integrations, or one for each."""
    if (m := int(m)) < 0:
        raise ValueError(f"the order of an integral cannot be {m}")
    coefficients, constants = _coefficients(p, 0.0 if k is None else k)
    if 1 != len(constants) < m:
        raise ValueError(f"{len(constants)} constants are too few for {m} integrations")
    for turn in range(m):
        raised = coefficients / arange(len(coefficients), 0, -1)
        coefficients = concat([raised, constants[turn % len(constants)] * 1.0], None)
    return coefficients


def vander(x: TensorLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose N columns are powers of a vector."""
    if (points := asarray(x)).ndim != 1:
        raise ValueError(f"vander needs a vector, not shape {points.shape}")
    dtype = (
        points.dtype
        if points.dtype in dtypes.INEXACT
        else dtypes.promote(points.dtype, dtypes.int64)
    )
    if (count := len(points) if N is None else operator.index(N)) < 1:
        return zeros((len(points), count), dtype)
    powers = [ones(len(points), dtype)]
    for _ in range(count - 1):
        powers.append(powers[-1] * points)
    return stack(powers if increasing else powers[::-1], 1)


def polyfit(
    x: TensorLike,
    y: TensorLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: TensorLike = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial that fits y at x, or each column of y, by least squares under weights `w`.

    `full` adds the residuals, rank, singular values and `rcond`, and `cov` the covariance.
    """
    x, y = asarrays(x, y)
    if (order := int(deg) + 1) < 1:
        raise ValueError(f"the degree of a polynomial cannot be {deg}")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(f"shapes {x.shape} and {y.shape} are not those of points and their values")
    if w is not None and asarray(w).shape != x.shape:
        raise TypeError(f"weights of shape {asarray(w).shape} do not fit {len(x)} points")
    rcond = len(x) * finfo(floating(x._node)).eps if rcond is None else rcond
    dtype = double(x._node, y._node)
    of_points = dtype if x.dtype in dtypes.COMPLEX else dtypes.real_of(dtype)
    powers, values = vander(x.astype(of_points), order), y.astype(dtype)
    if w is not None:
        weights = asarray(w, of_points)[:, None]
        powers, values = powers * weights, values * (weights if y.ndim > 1 else weights[:, 0])
    # Columns of one length are far better conditioned.
    scale = sqrt((powers * powers).sum(0))
    powers = powers / scale
    scaled, residuals, rank, singular_values = linalg.lstsq(powers, values, rcond)
    fit = (scaled.T / scale).T.copy()
    if full:
        return fit, residuals, rank, singular_values, rcond
    if not cov:
        return fit
    unscaled = linalg.inv(powers.T @ powers) / (scale[:, None] * scale)
    if cov != "unscaled" and len(x) <= order:
        raise ValueError(f"a scaled covariance needs more than {order} points")
    variance = 1 if cov == "unscaled" else residuals / (len(x) - order)
    return fit, (unscaled if y.ndim == 1 else unscaled[..., None]) * variance


def roots(p: TensorLike) -> Tensor:
    """The roots, as eigenvalues. It computes how many there are, and whether all are real."""
    (coefficients,) = _coefficients(p)
    if coefficients.ndim != 1:
        raise ValueError(f"roots needs a vector, not shape {coefficients.shape}")
    from_first = trim_zeros(coefficients.astype(floating(coefficients._node)), "f")
    inner = trim_zeros(from_first, "b")
    found = inner[:0]
    if (degree := len(inner) - 1) > 0:
        companion = concat(
            [-inner[None, 1:] / inner[0], eye(degree - 1, degree, dtype=inner.dtype)]
        )
        found = linalg.eigvals(companion)
        if inner.dtype not in dtypes.COMPLEX and not found.imag.any():
            found = found.real
    return concat([found, zeros(len(from_first) - len(inner), found.dtype)])


def poly(seq_of_zeros: TensorLike) -> Tensor:
    """The polynomial that has some roots, or a matrix's characteristic one.

    Of complex roots it computes whether they come in conjugate pairs, which make it real.
    """
    found = atleast_1d(seq_of_zeros)
    if found.ndim == 2 and found.shape[0] == found.shape[1] > 0:
        found = linalg.eigvals(found)
    elif found.ndim != 1:
        raise ValueError(f"shape {found.shape} is neither a vector's nor a square matrix's")
    product = ones(1, floating(found._node))
    for root in found:
        product = pad(product, (0, 1)) - pad(root * product, (1, 0))
    if found.dtype in dtypes.COMPLEX and (sort(found) == sort(found.conj())).all():
        return product.real.copy()
    return product if found.size else product[0]
