"""NumPy's functions that write into their first argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.functions.creation import asarray
from lazy.functions.editing import resize
from lazy.functions.elementwise import where
from lazy.functions.picking import in_range, picked
from lazy.functions.positions import indices as indices_of
from lazy.functions.views import broadcast_to
from lazy.graph import build, dtypes
from lazy.semantics import indexing
from lazy.semantics.promotion import require_cast
from lazy.semantics.shapes import as_axis
from lazy.tensor import Tensor, TensorLike, stored_as

__all__ = ["copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"]


def _target(name: str, a: object) -> Tensor:
    if not isinstance(a, Tensor):
        raise TypeError(f"{name} writes to a tensor, and not to a {type(a).__name__}")
    return a


def _flat_values(values: TensorLike, target: Tensor) -> Tensor:
    return asarray(values, target.dtype).flatten()


def _mask_for(target: Tensor, mask: TensorLike) -> Tensor:
    if (flags := asarray(mask, bool)).size != target.size:
        raise ValueError(f"a mask of {flags.size} elements does not fit shape {target.shape}")
    return flags.reshape(target.shape)


def _write_flat(target: Tensor, key: Any, values: Tensor) -> None:
    flat = target.flatten()
    flat[key] = values
    target[...] = flat.reshape(target.shape)


def copyto(
    dst: Tensor, src: TensorLike, casting: Any = "same_kind", where: TensorLike = True
) -> None:
    """Writes `src` to `dst`, where a mask is true."""
    target, mask = _target("copyto", dst), asarray(where)
    is_number = type(src) in (bool, int, float, complex)
    source = np.result_type(target.dtype, src) if is_number else asarray(src).dtype
    require_cast(source, target.dtype, casting)
    if mask.dtype != dtypes.bool_ and hasattr(where, "dtype"):
        raise TypeError(f"a mask must be of bools, not {mask.dtype}")
    new = indexing.fitted(stored_as(target.dtype, src), target.shape, target.dtype)
    if where is not True:
        new = build.where(broadcast_to(mask.astype(bool), target.shape)._node, new, target._node)
    target[...] = Tensor._of(new)


def put(a: Tensor, ind: TensorLike, v: TensorLike, mode: str = "raise") -> None:
    """Writes values, which repeat as needed, at indices of the flattened tensor."""
    target = _target("put", a)
    places, values = in_range(ind, target.size, mode).flatten(), _flat_values(v, target)
    if values.size:
        _write_flat(target, places, resize(values, places.size))


def put_along_axis(arr: Tensor, indices: TensorLike, values: TensorLike, axis: int | None) -> None:
    """Writes values at the places that `take_along_axis` would read."""
    target, chosen = _target("put_along_axis", arr), asarray(indices)
    if chosen.dtype not in dtypes.INTEGERS:
        raise IndexError(f"indices must be integers, not {chosen.dtype}")
    if chosen.ndim != (1 if axis is None else target.ndim):
        raise ValueError(f"indices of shape {chosen.shape} do not fit shape {target.shape}")
    if axis is None:
        return _write_flat(target, chosen, asarray(values, target.dtype))
    key = list(indices_of(target.shape, sparse=True))
    key[as_axis(axis, target.ndim)] = chosen
    target[tuple(key)] = values


def putmask(a: Tensor, /, mask: TensorLike, values: TensorLike) -> None:
    """Where a mask is true, writes the value of the same flat position. They repeat as needed."""
    target = _target("putmask", a)
    flags, new = _mask_for(target, mask), _flat_values(values, target)
    if new.size:
        target[...] = where(flags, resize(new, target.shape), target)


def place(arr: Tensor, mask: TensorLike, vals: TensorLike) -> None:
    """Where a mask is true, writes the values one after another. They repeat as needed."""
    target = _target("place", arr)
    flags, new = _mask_for(target, mask), _flat_values(vals, target)
    if new.size:
        turns = (flags.cumsum() - 1).reshape(target.shape) % new.size
        target[...] = where(flags, picked(new, turns), target)
    elif flags.any():
        raise ValueError("there are no values to place")


def fill_diagonal(a: Tensor, val: TensorLike, wrap: bool = False) -> None:
    """Writes values along the main diagonal. With `wrap`, it starts again in a tall matrix."""
    target = _target("fill_diagonal", a)
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
        raise ValueError(f"shape {target.shape} is neither a matrix's, nor equal in all lengths")
    width = target.shape[-1]
    step = sum(width**power for power in range(target.ndim))
    key = slice(0, None if wrap else width**target.ndim, step)
    if (values := _flat_values(val, target)).size:
        _write_flat(target, key, resize(values, len(range(target.size)[key])))
