"""Arrays of indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazy.functions.checks import validated
from lazy.functions.creation import arange, asarray, is_fortran, meshgrid, ones, zeros
from lazy.functions.manipulation import stack, tril
from lazy.functions.picking import in_range, nonzero
from lazy.graph import build, dtypes
from lazy.semantics.shapes import ShapeLike, as_shape
from lazy.tensor import Tensor, TensorLike, holds_tensor

__all__ = [
    "diag_indices", "diag_indices_from", "indices", "ix_", "mask_indices", "ravel_multi_index",
    "tri", "tril_indices", "tril_indices_from", "triu_indices", "triu_indices_from",
    "unravel_index",
]  # fmt: skip


def indices(dimensions: Sequence[int], dtype: Any = int, sparse: bool = False) -> Any:
    """Each element's index along each axis, stacked. With `sparse`, a tuple that broadcasts so."""
    lines = [arange(length, dtype=dtype) for length in as_shape(dimensions)]
    grids = meshgrid(*lines, indexing="ij", sparse=sparse)
    return tuple(grids) if sparse else stack(grids) if grids else zeros(0, dtype)


def ix_(*args: TensorLike) -> tuple[Tensor, ...]:
    """Vectors of indices or bools, each along its own axis, so that they index their product."""
    lines = []
    for given in args:
        if (line := asarray(given)).ndim != 1:
            raise ValueError(f"ix_ needs vectors, not shape {line.shape}")
        if line.dtype == dtypes.bool_:
            line = asarray(np.flatnonzero(line if holds_tensor(given) else given))
        lines.append(line if line.size or hasattr(given, "dtype") else line.astype(int))
    rank = len(lines)
    return tuple(x.reshape(build.with_length((1,) * rank, n, x.size)) for n, x in enumerate(lines))


def _whole(x: TensorLike) -> TensorLike:
    if (dtype := asarray(x).dtype) in dtypes.INEXACT:
        raise TypeError(f"indices must be integers, not {dtype}")
    return x


def ravel_multi_index(
    multi_index: Sequence[TensorLike], dims: ShapeLike, mode: Any = "raise", order: str = "C"
) -> Tensor:
    """The flat positions of indices into a shape. One outside it may "raise", "wrap" or "clip"."""
    shape = as_shape(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(shape):
        raise ValueError(f"shape {shape} needs {len(shape)} arrays of indices, and as many modes")
    flat = asarray(0)
    axes = list(zip(multi_index, shape, modes, strict=True))
    for given, length, own_mode in axes[::-1] if is_fortran(order, None) else axes:
        if own_mode == "raise" or not length:
            index = _inside(given, length)
        else:
            index = in_range(asarray(_whole(given), dtypes.int64), length, own_mode)
        flat = flat * length + index
    return flat


def _inside(index: TensorLike, length: int) -> Tensor:
    complaint = f"an index is out of bounds for a size of {length}"
    return validated(_whole(index), lambda n: (n >= 0) & (n < length), complaint).astype(int)


def unravel_index(indices: TensorLike, shape: ShapeLike, order: str = "C") -> tuple[Tensor, ...]:
    """The index along each axis of a shape, for flat positions."""
    lengths, way = as_shape(shape), 1 if is_fortran(order, None) else -1
    rest, found = _inside(indices, math.prod(lengths)), []
    if rest.ndim and not lengths:
        raise ValueError("a shape with no axes has only one position")
    for length in lengths[::way]:
        found.append(rest % length)
        rest = rest // length
    return tuple(found[::way])


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    """A matrix with ones at and below its `k`th diagonal."""
    return tril(ones((N, N if M is None else M), dtype), k)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The rows and columns at and below the `k`th diagonal of an n by m matrix."""
    return tuple(map(asarray, np.tril_indices(n, k, m)))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The rows and columns at and above the `k`th diagonal of an n by m matrix."""
    return tuple(map(asarray, np.triu_indices(n, k, m)))


def _matrix_shape(arr: TensorLike) -> tuple[int, ...]:
    if len(shape := asarray(arr).shape) != 2:
        raise ValueError(f"shape {shape} is not that of a matrix")
    return shape


def tril_indices_from(arr: TensorLike, k: int = 0) -> tuple[Tensor, ...]:
    """`tril_indices` for a matrix's shape."""
    rows, columns = _matrix_shape(arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: TensorLike, k: int = 0) -> tuple[Tensor, ...]:
    """`triu_indices` for a matrix's shape."""
    rows, columns = _matrix_shape(arr)
    return triu_indices(rows, k, columns)


def mask_indices(n: int, mask_func: Callable[[Tensor, int], Any], k: int = 0) -> tuple[Tensor, ...]:
    """The places in an n by n matrix that a function such as `triu` keeps."""
    return nonzero(mask_func(ones((n, n), int), k))


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The indices of the main diagonal."""
    return (arange(n),) * ndim


def diag_indices_from(arr: TensorLike) -> tuple[Tensor, ...]:
    """`diag_indices` for an array whose axes have one length."""
    if len(shape := asarray(arr).shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"shape {shape} does not have two or more axes of one length")
    return diag_indices(shape[0], len(shape))
