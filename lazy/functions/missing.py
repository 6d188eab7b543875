"""Reductions that leave NaN out, as a missing value."""

from __future__ import annotations

import math
from typing import Any

from lazy.functions.creation import asarray
from lazy.functions.elementwise import isnan, sqrt, where
from lazy.graph import build, dtypes
from lazy.semantics.promotion import floating
from lazy.semantics.reductions import squared_size
from lazy.semantics.shapes import Axes
from lazy.tensor import Tensor, TensorLike

__all__ = [
    "nanargmax", "nanargmin", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd",
    "nansum", "nanvar",
]  # fmt: skip


def _without_nan(x: TensorLike, filler: float) -> Tensor:
    x = asarray(x)
    return where(isnan(x), filler, x) if x.dtype in dtypes.INEXACT else x


def nansum(
    x: TensorLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    """`sum` of the values that are not NaN."""
    return _without_nan(x, 0).sum(axis, dtype, keepdims=keepdims)


def nanprod(
    x: TensorLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    """`prod` of the values that are not NaN."""
    return _without_nan(x, 1).prod(axis, dtype, keepdims=keepdims)


def nancumsum(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumsum`, with NaN counting as zero."""
    return _without_nan(x, 0).cumsum(axis, dtype)


def _widened(x: Tensor) -> Tensor:
    return x.astype(dtypes.accumulator(floating(x._node)))


def nanmean(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`mean` of the values that are not NaN, or NaN if there are none."""
    x = asarray(x)
    count = (~isnan(x)).sum(axis, keepdims=keepdims)
    return (nansum(_widened(x), axis, keepdims=keepdims) / count).astype(floating(x._node))


def nanvar(
    x: TensorLike, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """`var` of the values that are not NaN, or NaN if there are too few."""
    if (x := asarray(x)).dtype not in dtypes.INEXACT:
        return asarray(x).var(axis, ddof=ddof, keepdims=keepdims)
    deviation = where(isnan(x), 0, _widened(x) - nanmean(_widened(x), axis, keepdims=True))
    squares = Tensor._of(squared_size(deviation._node)).sum(axis, keepdims=keepdims)
    count = (~isnan(x)).sum(axis, keepdims=keepdims).astype(squares.dtype) - ddof
    variance = where(count > 0, squares / count, math.nan)
    return variance.astype(dtypes.real_of(floating(x._node)))


def nanstd(
    x: TensorLike, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """`std` of the values that are not NaN, or NaN if there are too few."""
    x = asarray(x)
    wide = _widened(x) if x.dtype in dtypes.HALVES else x  # A half's variance may overflow.
    variance = nanvar(wide, axis, ddof=ddof, keepdims=keepdims)
    return where(variance == 0, 0, sqrt(variance)).astype(dtypes.real_of(floating(x._node)))


def _unless_all_nan(x: Tensor, found: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    is_void = isnan(x).all(axis, keepdims=keepdims)
    return where(is_void, math.nan, found) if x.dtype in dtypes.FLOATS else found


def nanmax(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`max` of the values that are not NaN, or NaN if there are none."""
    found = _without_nan(x := asarray(x), -math.inf).max(axis, keepdims=keepdims)
    return _unless_all_nan(x, found, axis, keepdims)


def nanmin(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`min` of the values that are not NaN, or NaN if there are none."""
    found = _without_nan(x := asarray(x), math.inf).min(axis, keepdims=keepdims)
    return _unless_all_nan(x, found, axis, keepdims)


def _position_of(best: Tensor, x: TensorLike, axis: int | None, keepdims: bool) -> Tensor:
    place, found = (best == x).argmax(axis, keepdims=keepdims), ~isnan(best)
    complaint = "a slice has only NaN, and so no position of an extreme"
    return Tensor._of(build.required(place._node, found._node, ValueError, complaint))


def nanargmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmax` of the values that are not NaN, of which there must be one."""
    return _position_of(nanmax(x, axis, keepdims=True), x, axis, keepdims)


def nanargmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmin` of the values that are not NaN, of which there must be one."""
    return _position_of(nanmin(x, axis, keepdims=True), x, axis, keepdims)
