"""Linear algebra."""

from __future__ import annotations

import math

from lazy.functions.creation import asarray
from lazy.functions.elementwise import sqrt, where
from lazy.functions.manipulation import matrix_transpose
from lazy.functions.reductions import matmul
from lazy.graph import dtypes
from lazy.semantics.shapes import Axes
from lazy.tensor import Tensor, TensorLike

__all__ = ["matmul", "matrix_transpose", "vector_norm"]


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The norm over the axes. Its gradient at the origin is zero."""
    x = asarray(x)
    dtype = dtypes.floating(x.dtype)
    wide = x.astype(dtypes.accumulator(dtype))
    if ord == 0:
        norm = (wide != 0).sum(axis, keepdims=keepdims)
    elif math.isinf(ord):
        norm = (Tensor.max if ord > 0 else Tensor.min)(abs(wide), axis, keepdims=keepdims)
    else:
        total = (wide * wide if ord == 2 else abs(wide) ** ord).sum(axis, keepdims=keepdims)
        root = sqrt(total) if ord == 2 else total ** (1 / ord)
        norm = where(total == 0, root.detach(), root)
    return asarray(norm, dtype)
