"""Arrays of indices, and grids and ranges of numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazy.functions.checks import validated
from lazy.functions.creation import arange, asarray, is_fortran, linspace, meshgrid, ones, zeros
from lazy.functions.elementwise import sign
from lazy.functions.floats import log10
from lazy.functions.manipulation import concat, stack, tril
from lazy.functions.picking import in_range, nonzero
from lazy.functions.views import broadcast_arrays, moveaxis
from lazy.graph import build, dtypes
from lazy.semantics.promotion import double, joined, joined_dtype
from lazy.semantics.shapes import ShapeLike, as_shape
from lazy.tensor import Tensor, TensorLike, holds_tensor, operands_of

__all__ = [
    "c_", "diag_indices", "diag_indices_from", "geomspace", "indices", "ix_", "logspace",
    "mask_indices", "mgrid", "ogrid", "r_", "ravel_multi_index", "tri", "tril_indices",
    "tril_indices_from", "triu_indices", "triu_indices_from", "unravel_index",
]  # fmt: skip


def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    """`base ** linspace(start, stop)`."""
    if np.ndim(base):
        start, stop, base = broadcast_arrays(start, stop, base)
    powers = moveaxis(base ** linspace(start, stop, num, endpoint=endpoint), 0, axis)
    return powers.astype(powers.dtype if dtype is None else dtype)


def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    """Values in an even ratio, which meet `start` and `stop` exactly."""
    complaint = "a geometric sequence cannot include zero"
    ends = [validated(each, lambda x: x != 0, complaint) for each in (start, stop)]
    wide = double(*operands_of(*ends), 1j if np.dtype(dtype).kind == "c" else 1.0)
    first, last = broadcast_arrays(*(each.astype(wide) for each in ends))
    direction = sign(first)
    exponents = log10(first / direction), log10(last / direction)
    values = logspace(*exponents, num, endpoint) * direction
    values[:1] = first
    if endpoint and num > 1:
        values[-1] = last
    return moveaxis(values, 0, axis).astype(wide if dtype is None else dtype)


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


def _range_of(key: slice) -> Tensor:
    """An imaginary step is a number of points, which include the stop."""
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if np.iscomplexobj(step):
        return asarray(linspace(start, key.stop, int(abs(step))))
    return arange(start, key.stop, step)


class SliceGrid:
    """Indexed by slices, it gives the grid of their ranges: dense in `mgrid`, open in `ogrid`."""

    def __init__(self, *, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _range_of(key)
        lines = map(Tensor._of, joined([_range_of(each)._node for each in key]))
        grids = meshgrid(*lines, indexing="ij", sparse=self._is_sparse)
        return tuple(grids) if self._is_sparse else stack(grids)


class SliceJoiner:
    """Indexed by arrays, numbers and slices, it joins them: as rows in `r_`, as columns in `c_`.

    A string in front gives the axis, the least rank, and where a shorter array's axes go.
    """

    def __init__(self, axis: int, rank: int, place: int) -> None:
        self._layout = axis, rank, place

    def __getitem__(self, key: Any) -> Tensor:
        entries, layout = list(key) if isinstance(key, tuple) else [key], self._layout
        if isinstance(entries[0], str):
            given = tuple(map(int, entries.pop(0).split(",")))
            layout = (*given, *layout[len(given) :])  # type: ignore[assignment]
        axis, rank, place = layout
        entries = [_range_of(each) if isinstance(each, slice) else each for each in entries]
        dtype = joined_dtype(operands_of(*entries))
        pieces = []
        for x in (asarray(each, dtype) for each in entries):
            added = max(0, rank - x.ndim)
            before = place + added + 1 if place < 0 else min(place, added)
            pieces.append(x.reshape((1,) * before + x.shape + (1,) * (added - before)))
        return concat(pieces, axis)


mgrid, ogrid = SliceGrid(is_sparse=False), SliceGrid(is_sparse=True)
r_, c_ = SliceJoiner(0, 1, -1), SliceJoiner(-1, 2, 0)
