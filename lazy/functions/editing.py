"""Copies of an array with elements added or left out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazy.functions.checks import validated
from lazy.functions.creation import arange, asarray, ones, zeros
from lazy.functions.elementwise import where
from lazy.functions.manipulation import concat
from lazy.functions.picking import flatnonzero, picked, take
from lazy.functions.repetition import piece_of, tile
from lazy.functions.sorting import argsort, search
from lazy.functions.views import broadcast_to, moveaxis
from lazy.graph import build, dtypes
from lazy.semantics import indexing
from lazy.semantics.shapes import Axes, ShapeLike, as_axes, as_axis, as_shape
from lazy.tensor import Tensor, TensorLike, holds_tensor, shortcut

__all__ = ["append", "compress", "delete", "extract", "insert", "resize", "trim_zeros"]


def _along(arr: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """No axis means that of the flattened array."""
    x = asarray(arr)
    return (x.flatten(), 0) if axis is None else (x, as_axis(axis, x.ndim))


@shortcut(np.append)
def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> Tensor:
    """`concat` of two arrays, which are flattened if there is no axis."""
    return concat([arr, values], axis)


def insert(arr: TensorLike, obj: Any, values: TensorLike, axis: int | None = None) -> Tensor:
    """With values inserted before an index, or before each of a slice, a vector or a mask."""
    x, axis = _along(arr, axis)
    length, new = x.shape[axis], asarray(values, x.dtype)
    if isinstance(obj, slice):
        obj = np.arange(*obj.indices(length))
    elif (given := asarray(obj)).dtype == dtypes.bool_ and given.ndim == 1:
        obj = np.flatnonzero(obj)
    if (given := asarray(obj)).ndim > 1 or given.dtype == dtypes.bool_:
        raise ValueError("insert needs an index, a slice, or a vector of indices or bools")
    if (given.size or hasattr(obj, "dtype")) and given.dtype not in dtypes.INTEGERS:
        raise IndexError(f"indices must be integers, not {given.dtype}")
    complaint = f"an index is out of bounds for axis {axis} with size {length}"
    places = validated(obj, lambda n: (n >= -length) & (n <= length), complaint, IndexError)

    count = places.size
    if count == 1:  # Any number of slices go in at one index.
        new = new.reshape((1,) * (x.ndim - new.ndim) + new.shape)
        new = new if places.ndim else moveaxis(new, 0, axis)
        count = new.shape[axis]
    new = Tensor._of(indexing.fitted(new._node, build.with_length(x.shape, axis, count), x.dtype))
    if places.size == 1 and not (isinstance(obj, Tensor) or holds_tensor(obj)):
        cut = np.asarray(obj).item()
        return concat([piece_of(x, axis, 0, cut), new, piece_of(x, axis, cut, None)], axis)
    if not count:
        return x.copy()

    places = broadcast_to(places.astype(dtypes.int64).flatten(), count)
    places = where(places < 0, places + length, places)
    order, spots = argsort(places), arange(length + count)
    landings = picked(places, order) + arange(count)
    passed = search(landings, spots, "right", may_be_sorted=True)
    latest = (passed - 1).clip(0)
    sources = where(
        picked(landings, latest) == spots, length + picked(order, latest), spots - passed
    )
    return picked(concat([x, new], axis), sources, axis)


@shortcut(np.delete)
def delete(arr: TensorLike, obj: Any, axis: int | None = None) -> Tensor:
    """Without the slices at an index, a slice, indices or a mask.

    If those are a tensor, it computes how many slices are left.
    """
    x, axis = _along(arr, axis)
    length = x.shape[axis]
    if isinstance(obj, Tensor) or holds_tensor(obj):
        if (chosen := asarray(obj)).dtype == dtypes.bool_:
            if chosen.shape != (length,):
                raise ValueError(f"a mask of shape {chosen.shape} does not fit an axis of {length}")
            return picked(x, flatnonzero(~chosen), axis)
        is_kept = ones(length, bool)
        is_kept[chosen] = False
        return picked(x, flatnonzero(is_kept), axis)
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool):
        if not -length <= obj < length:
            raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {length}")
        cut = int(obj) % length
        return concat([piece_of(x, axis, 0, cut), piece_of(x, axis, cut + 1, None)], axis)
    return picked(x, asarray(np.delete(np.arange(length), obj)), axis)


def compress(condition: TensorLike, a: TensorLike, axis: int | None = None) -> Tensor:
    """The slices along an axis where a vector is true. It computes how many those are."""
    flags = asarray(condition) if holds_tensor(condition) else condition
    if np.ndim(flags) != 1:
        raise ValueError(f"the condition must be a vector, not of shape {np.shape(flags)}")
    return take(a, np.flatnonzero(flags), axis)  # NumPy's own flags then need no request.


def extract(condition: TensorLike, arr: TensorLike) -> Tensor:
    """`compress` of the flattened arrays."""
    return compress(np.ravel(asarray(condition) if holds_tensor(condition) else condition), arr)


def resize(a: TensorLike, new_shape: ShapeLike) -> Tensor:
    """The elements in another shape, cut short or repeated to fill it."""
    flat, size = asarray(a).flatten(), math.prod(shape := as_shape(new_shape))
    if not flat.size or not size:
        return zeros(shape, flat.dtype)
    return piece_of(tile(flat, -(-size // flat.size)), 0, 0, size).reshape(shape, copy=True)


def trim_zeros(filt: TensorLike, trim: str = "fb", axis: Axes = None) -> Tensor:
    """A view without the zeros at the front ("f") and back ("b"). It computes where they end."""
    x, trim = asarray(filt), trim.lower()
    if trim not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim must be 'f', 'b' or both, not {trim!r}")
    key, is_set = [slice(None)] * x.ndim, x != 0
    for along in as_axes(axis, x.ndim):
        used = flatnonzero(is_set.any([n for n in range(x.ndim) if n != along]))
        if used.size:
            first, last = used[[0, -1]].tolist()
            key[along] = slice(first if "f" in trim else None, last + 1 if "b" in trim else None)
        else:
            key[along] = slice(0)
    return x[(*key, ...)]
