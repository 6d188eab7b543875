"""Functions that pick elements by index or by value."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.functions.creation import asarray
from lazy.functions.manipulation import stack
from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.ops import Op
from lazy.semantics import indexing, shapes
from lazy.semantics.routines.ordering import TruePlaces
from lazy.semantics.shapes import as_axis
from lazy.tensor import Tensor, TensorLike, key_of, shortcut, stored_as

__all__ = ["argwhere", "flatnonzero", "nonzero", "scatter_add", "take", "take_along_axis"]


def picked(table: Tensor, places: Tensor, axis: int = 0) -> Tensor:
    """`take` at places that are known to be inside the axis, and so need no check."""
    indices = build.cast(places._node, build.index_dtype(table.shape[axis]))
    found = build.gather(shapes.move_axes(table._node, [axis], [0]), [indices])
    own = range(places.ndim)
    return Tensor._of(shapes.move_axes(found, own, range(axis, axis + places.ndim)))


def in_range(indices: TensorLike, length: int, mode: str) -> Tensor:
    """Indices into an axis, under one of NumPy's modes. With "raise", using them checks them."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    chosen = _integers(indices)
    if mode == "raise":
        return chosen
    wide = chosen.astype(dtypes.int64)
    return wide % length if mode == "wrap" else wide.clip(0, length - 1)


def take(
    x: TensorLike, indices: TensorLike, /, axis: int | None = None, *, mode: str = "raise"
) -> Tensor:
    """The elements at indices along an axis, or in the flattened array.

    An index that is out of range may also "wrap" around, or "clip" to the nearest end.
    """
    source = asarray(x).flatten() if axis is None else asarray(x)
    axis = as_axis(axis or 0, source.ndim)
    return source[(slice(None),) * axis + (in_range(indices, source.shape[axis], mode),)].copy()


def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int | None = -1) -> Tensor:
    """Picks along an axis, with indices of their own for each place on the other axes."""
    x, chosen = asarray(x).flatten() if axis is None else asarray(x), _integers(indices)
    if chosen.ndim != x.ndim:
        raise ValueError(f"indices of shape {chosen.shape} do not fit shape {x.shape}")
    axis = as_axis(axis or 0, x.ndim)
    shape = shapes.broadcast_shapes(build.with_length(x.shape, axis, 1), chosen.shape)
    source = build.broadcast(x._node, build.with_length(shape, axis, x.shape[axis]))
    places = build.broadcast(indexing.checked(chosen._node, x.shape[axis]), shape)
    return Tensor._of(build.gather_along(source, places, axis))


def _integers(indices: TensorLike) -> Tensor:
    chosen = asarray(indices)
    if chosen.size and chosen.dtype not in dtypes.INTEGERS:
        raise IndexError(f"indices must be integers, not {chosen.dtype}")
    return chosen if chosen.size else chosen.astype(dtypes.int64)


def scatter_add(x: TensorLike, key: Any, values: TensorLike, /) -> Tensor:
    """x with `values` added at `x[key]`, once for each time the key names a place.

    This is `numpy.add.at`, except that it gives a new tensor.
    """
    x = asarray(x)
    if x.dtype == dtypes.bool_:
        raise TypeError("scatter_add needs numbers, not bool")
    return Tensor._of(indexing.put(x._node, key_of(key), stored_as(x.dtype, values), Op.ADD))


@shortcut(np.flatnonzero)
def flatnonzero(x: TensorLike, /) -> Tensor:
    """The flat positions of the elements that are not zero. It computes how many there are."""
    flags = asarray(x, bool).flatten().realize()
    return Tensor._of(call(TruePlaces(), [flags._node], (int(flags.sum()),), dtypes.int64))


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """`flatnonzero`, as the indices along each axis."""
    if not (x := asarray(x)).ndim:
        raise ValueError("a tensor with no axes has no indices")
    rest, found = flatnonzero(x), []
    for length in x.shape[:0:-1]:
        found.append(rest % length)
        rest = rest // length
    return (rest, *found[::-1])


def argwhere(x: TensorLike, /) -> Tensor:
    """`nonzero` as a matrix, with a row for each element."""
    if not (x := asarray(x)).ndim:
        return argwhere(x[None])[:, :0]
    return stack(nonzero(x), 1)
