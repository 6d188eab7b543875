"""Functions that pick elements by index or by value."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.functions.creation import asarray
from lazy.functions.manipulation import stack
from lazy.graph import build, dtypes
from lazy.graph.ops import Op
from lazy.semantics import indexing, shapes
from lazy.semantics.conversion import realized
from lazy.semantics.shapes import as_axis
from lazy.tensor import Tensor, TensorLike, key_of, stored_as

__all__ = ["argwhere", "flatnonzero", "nonzero", "scatter_add", "take", "take_along_axis"]


def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """The elements at indices along an axis, or in the flattened array."""
    source = asarray(x).flatten() if axis is None else asarray(x)
    return source[(slice(None),) * as_axis(axis or 0, source.ndim) + (_integers(indices),)].copy()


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


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not zero. It realizes which those are."""
    flags = asarray(x, bool)
    if not flags.ndim:
        raise ValueError("a tensor with no axes has no indices")
    pin = flags._node.device
    return tuple(asarray(each, device=pin) for each in np.nonzero(realized(flags._node)))


def argwhere(x: TensorLike, /) -> Tensor:
    """`nonzero` as a matrix, with a row for each element."""
    return stack(nonzero(x), 1)


def flatnonzero(x: TensorLike, /) -> Tensor:
    """`nonzero` of the flattened array."""
    return nonzero(asarray(x).flatten())[0]
