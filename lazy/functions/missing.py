"""Reductions that leave NaN out, as a missing value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazy.functions import reductions
from lazy.functions.checks import required
from lazy.functions.creation import asarray
from lazy.functions.elementwise import isnan
from lazy.functions.elementwise import where as choice
from lazy.graph import dtypes
from lazy.semantics.shapes import Axes
from lazy.tensor import Tensor, TensorLike

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar",
]  # fmt: skip


def _without_nan(x: TensorLike, filler: float) -> Tensor:
    x = asarray(x)
    return choice(isnan(x), filler, x) if x.dtype in dtypes.INEXACT else x


def nansum(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """`sum` of the values that are not NaN."""
    return reductions.sum(
        _without_nan(x, 0), axis, dtype, keepdims=keepdims, initial=initial, where=where
    )


def nanprod(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """`prod` of the values that are not NaN."""
    return reductions.prod(
        _without_nan(x, 1), axis, dtype, keepdims=keepdims, initial=initial, where=where
    )


def nancumsum(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumsum`, with NaN counting as zero."""
    return _without_nan(x, 0).cumsum(axis, dtype)


def nancumprod(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumprod`, with NaN counting as one."""
    return _without_nan(x, 1).cumprod(axis, dtype)


def _present(x: Tensor, mask: TensorLike, dtype: Any = None) -> TensorLike:
    """The mask of `where=`, less the NaNs."""
    if x.dtype not in dtypes.INEXACT:
        return mask
    if dtype is not None and dtypes.as_dtype(dtype) not in dtypes.INEXACT:
        raise TypeError(f"a result that may be NaN needs a float dtype, not {np.dtype(dtype)}")
    return ~isnan(x) if mask is True else ~isnan(x) & mask


def nanmean(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
) -> Tensor:
    """`mean` of the values that are not NaN, or NaN if there are none."""
    present = _present(x := asarray(x), where, dtype)
    return reductions.mean(x, axis, dtype, keepdims=keepdims, where=present)


def _spread(
    x: Tensor,
    axis: Axes,
    dtype: Any,
    ddof: float,
    keepdims: bool,
    mask: TensorLike,
    centre: TensorLike,
    *,
    root: bool,
) -> Tensor:
    present = _present(x, mask, dtype)
    found = reductions.spread(x, axis, dtype, ddof, keepdims, present, centre, root=root)
    if x.dtype not in dtypes.INEXACT:
        return found
    return choice(present.sum(axis, keepdims=keepdims) > ddof, found, math.nan)


def nanvar(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    correction: float = 0,
    ddof: float = 0,
    where: TensorLike = True,
    mean: TensorLike = None,
) -> Tensor:
    """`var` of the values that are not NaN, or NaN if there are too few."""
    ddof = reductions.either(correction, ddof)
    return _spread(asarray(x), axis, dtype, ddof, keepdims, where, mean, root=False)


def nanstd(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    correction: float = 0,
    ddof: float = 0,
    where: TensorLike = True,
    mean: TensorLike = None,
) -> Tensor:
    """`std` of the values that are not NaN, or NaN if there are too few."""
    ddof = reductions.either(correction, ddof)
    return _spread(asarray(x), axis, dtype, ddof, keepdims, where, mean, root=True)


def _extreme(
    fold: Any, filler: float, x: Tensor, axis: Axes, keepdims: bool, initial: Any, mask: Any
) -> Tensor:
    start = initial if initial is None else _without_nan(initial, filler)
    found: Tensor = fold(
        _without_nan(x, filler), axis, keepdims=keepdims, initial=start, where=mask
    )
    if x.dtype not in dtypes.FLOATS:
        return found
    is_void = reductions.all(isnan(x), axis, keepdims=keepdims, where=mask)
    return choice(is_void if initial is None else is_void & isnan(initial), math.nan, found)


def nanmax(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """`max` of the values that are not NaN, or NaN if there are none."""
    return _extreme(reductions.max, -math.inf, asarray(x), axis, keepdims, initial, where)


def nanmin(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """`min` of the values that are not NaN, or NaN if there are none."""
    return _extreme(reductions.min, math.inf, asarray(x), axis, keepdims, initial, where)


def _position_of(best: Tensor, x: TensorLike, axis: int | None, keepdims: bool) -> Tensor:
    place, found = (best == x).argmax(axis, keepdims=keepdims), ~isnan(best)
    complaint = "a slice has only NaN, and so no position of an extreme"
    return required(place, found, complaint)


def nanargmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmax` of the values that are not NaN, of which there must be one."""
    return _position_of(nanmax(x, axis, keepdims=True), x, axis, keepdims)


def nanargmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmin` of the values that are not NaN, of which there must be one."""
    return _position_of(nanmin(x, axis, keepdims=True), x, axis, keepdims)
