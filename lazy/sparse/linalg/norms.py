"""The norms of a sparse array that need no decomposition."""

from __future__ import annotations

import math
from typing import Any

from lazy.linalg import vector_norm
from lazy.sparse.arrays import as_sparse
from lazy.tensor import Tensor


def norm(x: Any, ord: Any = None, axis: int | None = None) -> Tensor:
    """Of a matrix, "fro", ±1 or ±inf. Along an axis, any positive order."""
    sizes = abs(as_sparse(x)) * 1.0
    if axis is None and ord in (None, "fro"):
        return vector_norm(sizes.data)
    if axis is None and sizes.ndim == 2 and ord in (1, -1, math.inf, -math.inf):
        totals = sizes.sum(int(abs(ord) != 1))
        return Tensor.max(totals) if ord > 0 else Tensor.min(totals)
    order = 2 if ord is None else ord
    if (axis is None and sizes.ndim == 2) or isinstance(order, str) or not order > 0:
        raise ValueError(f"a sparse array has no norm of order {ord!r} along axis {axis}")
    found = sizes.max(axis) if order == math.inf else sizes.power(order).sum(axis) ** (1 / order)
    return found if isinstance(found, Tensor) else found.toarray()
