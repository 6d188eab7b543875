"""Geometric ranges of numbers, and the objects that turn slices into ranges."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.functions.checks import validated
from lazy.functions.creation import arange, asarray, linspace, meshgrid
from lazy.functions.elementwise import sign
from lazy.functions.floats import log10
from lazy.functions.manipulation import concat, stack
from lazy.functions.views import broadcast_arrays, moveaxis
from lazy.semantics.promotion import double, joined, joined_dtype
from lazy.tensor import Tensor, TensorLike, operands_of

__all__ = ["c_", "geomspace", "logspace", "mgrid", "ogrid", "r_"]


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
