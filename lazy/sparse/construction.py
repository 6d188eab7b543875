"""Builds sparse matrices from diagonals, blocks and Kronecker products.

Each gives CSR unless it is asked for another format. Gradients flow to the values that it is given.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazy import functions, random
from lazy.functions.creation import asarray, ones, zeros
from lazy.graph import dtypes
from lazy.sparse.arguments import as_matrix_shape, host_array
from lazy.sparse.arrays import as_sparse, coo_array, sparray
from lazy.sparse.entries import Entries
from lazy.sparse.patterns import Integers
from lazy.tensor import Tensor

_Part = tuple[Integers, Integers, Tensor]  # Rows, columns and values.


def _assembled(
    shape: tuple[int, int], parts: Sequence[_Part], format: str | None, dtype: Any
) -> sparray:
    nothing = np.zeros(0, np.int64)
    rows, columns, values = zip(*parts or [(nothing, nothing, zeros(0))], strict=True)
    data = asarray(functions.concat(values), dtype)
    coords = np.concatenate(rows), np.concatenate(columns)
    listed = Entries.listed(as_matrix_shape(shape), *coords, data._node)
    found: sparray = sparray._of(listed.in_format(format or "csr"))
    return found


def _shifted(matrix: sparray, down: int, right: int) -> _Part:
    rows, columns = matrix._pattern.coordinates()
    return rows + down, columns + right, matrix.data


def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> sparray:
    """The matrix with these diagonals. A number fills its diagonal, if there is a `shape`."""
    steps = host_array(offsets)
    if not steps.ndim:
        diagonals = [diagonals]
    steps = [operator.index(each) for each in steps.reshape(-1)]  # type: ignore[assignment]
    lines = [functions.atleast_1d(asarray(each)) for each in diagonals]
    if len(lines) != len(steps) or len(set(steps)) < len(steps) or any(x.ndim > 1 for x in lines):
        raise ValueError("there must be one vector or number for each offset, and no offset twice")
    if shape is None:
        shape = (lines[0].size + abs(steps[0]) if lines else 0,) * 2
    (height, width), parts = as_matrix_shape(shape), []
    for line, k in zip(lines, steps, strict=True):
        if (length := min(height + min(k, 0), width - max(k, 0))) < 0:
            raise ValueError(f"offset {k} is outside shape {(height, width)}")
        if line.size != 1 and line.size < length:
            raise ValueError(f"the diagonal at offset {k} needs {length} values, not {line.size}")
        values, along = functions.broadcast_to(line[:length], (length,)), np.arange(length)
        parts.append((along - min(k, 0), along + max(k, 0), values))
    return _assembled((height, width), parts, format, dtype)


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Any = float, format: str | None = None
) -> sparray:
    """Ones on a diagonal."""
    height, width = as_matrix_shape((m, m if n is None else n))
    k = min(max(k, -height), width)
    return diags_array(ones(1, dtype), offsets=k, shape=(height, width), format=format)


def kron(A: Any, B: Any, format: str | None = None) -> sparray:
    """The Kronecker product."""
    left, right = as_sparse(A), as_sparse(B)
    (height, width), (down, across) = left._pattern.shape, right._pattern.shape
    shape = as_matrix_shape((height * down, width * across))
    pairs = zip(left._pattern.coordinates(), right._pattern.coordinates(), strict=True)
    rows, columns = (
        np.add.outer(outer * length, inner).reshape(-1)
        for (outer, inner), length in zip(pairs, (down, across), strict=True)
    )
    values = (left.data[:, None] * right.data).reshape(-1)
    return _assembled(shape, [(rows, columns, values)], format, None)


def kronsum(A: Any, B: Any, format: str | None = None) -> sparray:
    """`kron(I, A) + kron(B, I)`, of square matrices."""
    left, right = as_sparse(A), as_sparse(B)
    for each in left, right:
        if each.shape != (each.shape[0],) * 2:
            raise ValueError(f"a Kronecker sum needs square matrices, not shape {each.shape}")
    before, after = (eye_array(each.shape[0], dtype=bool) for each in (right, left))
    found: sparray = (kron(before, left) + kron(right, after)).asformat(format)
    return found


def block_array(blocks: Any, *, format: str | None = None, dtype: Any = None) -> sparray:
    """The matrix with these rows of blocks, in which None is a block of zeros."""
    grid = [[None if each is None else as_sparse(each) for each in row] for row in blocks]
    if len(set(map(len, grid))) != 1 or not grid[0]:
        raise ValueError("the blocks must be rows of one length, and there must be some")

    def edges(lines: Any, axis: int) -> list[int]:
        lengths = []
        for number, line in enumerate(lines):
            found = {each._pattern.shape[axis] for each in line if each is not None}
            if len(found) > 1:
                name = ("row", "column")[axis]
                raise ValueError(f"the blocks in {name} {number} have {sorted(found)} {name}s")
            lengths.append(sum(found))
        return [0, *itertools.accumulate(lengths)]

    tops, lefts = edges(grid, 0), edges(zip(*grid, strict=True), 1)
    parts = [
        _shifted(each, top, left)
        for row, top in zip(grid, tops, strict=False)
        for each, left in zip(row, lefts, strict=False)
        if each is not None
    ]
    return _assembled((tops[-1], lefts[-1]), parts, format, dtype)


def vstack(blocks: Any, format: str | None = None, dtype: Any = None) -> sparray:
    return block_array([[each] for each in blocks], format=format, dtype=dtype)


def hstack(blocks: Any, format: str | None = None, dtype: Any = None) -> sparray:
    return block_array([blocks], format=format, dtype=dtype)


def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> sparray:
    """The matrix with these blocks along its diagonal."""
    top, left, parts = 0, 0, []
    for each in mats:
        matrix = as_sparse(each if np.shape(each) else asarray(each).reshape(1))
        parts.append(_shifted(matrix, top, left))
        top, left = top + matrix._pattern.shape[0], left + matrix._pattern.shape[1]
    return _assembled((top, left), parts, format, dtype)


def _band(A: Any, keeps: Callable[[Integers], Any], format: str | None) -> sparray:
    matrix = as_sparse(A)
    rows, columns = matrix._pattern.coordinates()
    found: sparray = sparray._of(matrix._entries.only(keeps(columns - rows))).asformat(
        format or "csr"
    )
    return found


def tril(A: Any, k: int = 0, format: str | None = None) -> sparray:
    """The entries on and below a diagonal."""
    return _band(A, lambda offsets: offsets <= k, format)


def triu(A: Any, k: int = 0, format: str | None = None) -> sparray:
    """The entries on and above a diagonal."""
    return _band(A, lambda offsets: offsets >= k, format)


def find(A: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, columns and values of the elements that are not zero. It realizes which."""
    found = coo_array(as_sparse(A))
    found.sum_duplicates()
    found.eliminate_zeros()
    return found.row.copy(), found.col.copy(), found.data


def random_array(
    shape: Any,
    *,
    density: float = 0.01,
    format: str = "coo",
    dtype: Any = None,
    rng: Any = None,
    data_sampler: Any = None,
) -> sparray:
    """What SciPy's gives for the same `rng`. With none, `lazy.random` supplies the seed."""
    import scipy.sparse

    seed = random.integers(0, 1 << 31, (4,)).tolist() if rng is None else rng
    dtype = dtypes.as_dtype(dtype or float)
    options = {"density": density, "dtype": dtypes.accumulator(dtype), "data_sampler": data_sampler}
    drawn = scipy.sparse.random_array(shape, rng=seed, **options)
    found: sparray = coo_array(drawn, dtype=dtype).asformat(format)
    return found
