"""Reads and checks the forms in which SciPy's constructors take a sparse array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.functions.creation import asarray, zeros
from lazy.graph import build, dtypes
from lazy.graph.node import Shape
from lazy.interop.operands import is_scipy_sparse
from lazy.semantics.conversion import realized
from lazy.semantics.shapes import as_shape
from lazy.sparse.entries import Entries
from lazy.sparse.patterns import FORMATS, Integers, Sparsity
from lazy.tensor import Tensor, holds_tensor, node_of

_MOST_ELEMENTS = 1 << 62  # Each place has a number in an int64.


def as_matrix_shape(shape: Any) -> tuple[int, int]:
    """A vector is kept as one row."""
    lengths = as_shape(shape)
    if len(lengths) not in (1, 2) or math.prod(lengths) > _MOST_ELEMENTS:
        raise ValueError(f"a sparse array has 1 or 2 axes and under 2**62 places, not {lengths}")
    return (1, *lengths)[-2], lengths[-1]


def host_array(given: Any) -> Integers:
    """Indices or a mask. A tensor is realized."""
    is_lazy = isinstance(given, Tensor) or holds_tensor(given)
    array = realized(node_of(given)) if is_lazy else np.asarray(given)
    return array.astype(np.int64) if not array.size and array.dtype.kind == "f" else array


def parsed(given: Any, shape: Any, dtype: Any, format: str) -> tuple[Sparsity, Tensor, Shape]:
    """The pattern, data and shape of anything but one of our sparse arrays."""
    shape = None if shape is None else as_shape(shape)
    if is_scipy_sparse(given):
        if given.format in FORMATS[:2]:
            parts = given.data, given.indices, given.indptr
            return parsed(parts, given.shape, dtype, given.format)
        listed = given.tocoo()
        return parsed((listed.data, listed.coords), given.shape, dtype, "coo")
    if not isinstance(given, tuple):
        x = asarray(given, dtype)
        pattern, data = Entries.of_dense(build.reshape(x._node, as_matrix_shape(x.shape)))
        return pattern, Tensor._of(data), x.shape
    if all(isinstance(each, int | np.integer) for each in given):
        nowhere = np.zeros(0, np.int32)
        pattern = Sparsity.listing(as_matrix_shape(given), nowhere, nowhere)
        return pattern, zeros(0, dtype or dtypes.float64), as_shape(given)
    if len(given) != 2 and (len(given) != 3 or format == "coo"):
        raise TypeError(
            "a sparse array is made from an array, a shape, (data, (rows, columns)) or, "
            "if it is compressed, (data, indices, indptr)"
        )
    values = asarray(given[0], dtype)
    if values.ndim != 1:
        raise ValueError(f"the data must be a vector, not of shape {values.shape}")
    if len(given) == 2:
        pattern, shape = _listing(shape, given[1], values.size)
    else:
        pattern, count = _compressed(FORMATS.index(format), shape, *given[1:], values.size)
        values = values if count == values.size else values[:count]
    return pattern, values, shape or pattern.shape


def _vector(given: Any, name: str, count: int | None = None) -> Integers:
    array = host_array(given)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if array.ndim != 1 or count not in (None, array.size):
        wanted = "a vector" if count is None else f"a vector of {count}, like the data"
        raise ValueError(f"{name} must be {wanted}, not of shape {array.shape}")
    return array


def _length_for(indices: Integers, length: int | None, name: str) -> int:
    """The length of the axis, which the indices must fit, or else decide."""
    if length is None and not indices.size:
        raise ValueError("an array with no entries needs a shape")
    least, greatest = (int(indices.min()), int(indices.max())) if indices.size else (0, -1)
    length = greatest + 1 if length is None else length
    if least < 0 or greatest >= length:
        stray = least if least < 0 else greatest
        raise ValueError(f"{name} has the index {stray}, outside an axis of length {length}")
    return length


def _listing(shape: Shape | None, given: Sequence[Any], count: int) -> tuple[Sparsity, Shape]:
    coords = [_vector(each, "the coordinates", count) for each in given]
    if shape is not None and len(shape) != len(coords):
        raise ValueError(f"shape {shape} does not have {len(coords)} axes, as the coordinates do")
    shape = tuple(
        _length_for(each, shape[axis] if shape else None, f"axis {axis}")
        for axis, each in enumerate(coords)
    )
    lengths = as_matrix_shape(shape)
    return Sparsity.listing(lengths, *[np.zeros(count, np.int32), *coords][-2:]), shape


def _compressed(
    axis: int, shape: Shape | None, indices: Any, indptr: Any, count: int
) -> tuple[Sparsity, int]:
    """Also how many of the entries are used. As in SciPy, there may be more."""
    indices, pointers = _vector(indices, "indices", count), _vector(indptr, "indptr")
    lengths = None if shape is None else as_matrix_shape(shape)
    if lengths and len(pointers) != lengths[axis] + 1:
        raise ValueError(f"indptr needs {lengths[axis] + 1} elements, but has {len(pointers)}")
    if not pointers.size or pointers[0] or (pointers[1:] < pointers[:-1]).any():
        raise ValueError("indptr must start at 0, and never decrease")
    if pointers[-1] > count:
        raise ValueError(f"indptr ends at {pointers[-1]}, but there are only {count} entries")
    indices = indices[: pointers[-1]]
    length = _length_for(indices, lengths[1 - axis] if lengths else None, "indices")
    as_matrix_shape((len(pointers) - 1, length))
    return Sparsity.compressed(axis, length, indices, pointers), len(indices)
