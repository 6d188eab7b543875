"""Functions that repeat and shift elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from lazy.functions.creation import asarray, full
from lazy.functions.manipulation import concat
from lazy.functions.picking import take
from lazy.functions.views import broadcast_to
from lazy.graph import build, dtypes
from lazy.semantics.promotion import common_dtype
from lazy.semantics.shapes import Axes, ShapeLike, as_axis, as_shape, integers
from lazy.tensor import Tensor, TensorLike, operands_of, shortcut

__all__ = ["diff", "repeat", "roll", "tile"]


def piece_of(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    return Tensor._of(
        build.piece(x._node, axis, range(x.shape[axis])[start:stop:step])
    )._ordered_like(x)


def repeated(x: Tensor, axis: int, outer: int, inner: int) -> Tensor:
    """The whole axis `outer` times, with each element `inner` times."""
    length = x.shape[axis]
    spaced = x.reshape(build.with_length(x.shape, axis, 1, length, 1))
    copies = broadcast_to(spaced, build.with_length(x.shape, axis, outer, length, inner))
    return copies.reshape(build.with_length(x.shape, axis, outer * length * inner), copy=True)


@shortcut(np.repeat, lambda x, repeats, *_, **__: x.size * operator.index(repeats))
def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Each element several times. It realizes `repeats` if that is a tensor."""
    x = asarray(x).flatten() if axis is None else asarray(x)
    axis, counts = as_axis(axis or 0, x.ndim), np.asarray(repeats)
    if counts.size and counts.dtype.kind not in "iub":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.size == 1:
        return repeated(x, axis, 1, *as_shape(counts.item()))
    return take(x, np.arange(x.shape[axis]).repeat(counts.astype(np.int64)), axis)


@shortcut(np.tile, lambda x, repetitions: x.size * math.prod(as_shape(repetitions)))
def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    """The whole array several times along each axis."""
    x, counts = asarray(x), as_shape(repetitions)
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = x if count == 1 else repeated(x, axis, count, 1)
    return +asarray(x)


@shortcut(np.roll)
def roll(x: TensorLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Shifts elements along axes, or in the flattened array. Those that fall off come around."""
    x = asarray(x)
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape, copy=True)
    for by, along in np.broadcast(integers(shift), integers(axis)):
        along = as_axis(along, x.ndim)
        if cut := -int(by) % max(1, x.shape[along]):
            x = concat([piece_of(x, along, cut, None), piece_of(x, along, None, cut)], along)
    return +asarray(x)


@shortcut(np.diff)
def diff(
    x: TensorLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike = None,
    append: TensorLike = None,
) -> Tensor:
    """The differences between neighbours, taken `n` times."""
    x = asarray(x)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be {n}")
    if n == 0:
        return asarray(x)
    axis = as_axis(axis, x.ndim)

    def fitted(end: TensorLike) -> TensorLike:
        is_float = np.isscalar(end) and x.dtype in dtypes.INEXACT
        dtype = common_dtype(operands_of(x, end)) if is_float else None
        return end if np.ndim(end) else full(build.with_length(x.shape, axis, 1), end, dtype)

    x = concat([fitted(each) for each in (prepend, x, append) if each is not None], axis)
    for _ in range(n):
        later, earlier = piece_of(x, axis, 1, None), piece_of(x, axis, None, -1)
        x = later != earlier if x.dtype == dtypes.bool_ else later - earlier
    return +asarray(x)
