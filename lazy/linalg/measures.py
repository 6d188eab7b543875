"""Norms, and the standard's forms of the diagonal, trace and outer product."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazy.functions import products, views
from lazy.functions.creation import asarray
from lazy.graph import dtypes
from lazy.linalg.decompositions import svdvals
from lazy.linalg.lengths import euclidean_norm, power_norm
from lazy.semantics.promotion import floating
from lazy.semantics.shapes import Axes, as_axes
from lazy.tensor import Tensor, TensorLike, shortcut
from lazy.tensor.shortcuts import refuse_long_sum


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The norm over the axes, for elements of any size. Its gradient at the origin is zero."""
    x = asarray(x)
    dtype = floating(x._node)
    wide = x.astype(dtypes.accumulator(dtype))
    if ord == 0:
        norm = (wide != 0).sum(axis, keepdims=keepdims)
    elif math.isinf(ord):
        norm = _extreme(abs(wide), ord, axis, keepdims)
    elif ord == 1:
        norm = abs(wide).sum(axis, keepdims=keepdims)
    else:
        axes = as_axes(axis, x.ndim)
        if ord == 2 and not x.requires_grad:
            parts = [wide.real, wide.imag] if dtype in dtypes.COMPLEX else [wide]
            root, unit = euclidean_norm(parts, axes)
        else:
            root, unit = power_norm(wide, ord, axes)
        norm = root * unit if keepdims else (root * unit).squeeze(axes)
    return asarray(norm, dtypes.real_of(dtype))._scalar_if_single()


def _extreme(sizes: Tensor, sign: float, axis: Axes, keepdims: bool = False) -> Tensor:
    """The largest of no magnitudes is zero."""
    largest = Tensor.max if sizes.size else Tensor.sum
    return (largest if sign > 0 else Tensor.min)(sizes, axis, keepdims=keepdims)


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The norm of matrices: "fro", "nuc", or plus or minus 1, 2 or infinity."""
    x = asarray(x)
    if ord == "fro":
        norm = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norm = svdvals(x).sum(-1)
    elif isinstance(ord, str) or abs(ord) not in (1, 2, math.inf):
        raise ValueError(f"matrices have no norm of order {ord!r}")
    elif abs(ord) == 2:
        norm = _extreme(svdvals(x), ord, -1)
    else:
        norm = _extreme(vector_norm(x, axis=-2 if abs(ord) == 1 else -1, ord=1), ord, -1)
    return norm[..., None, None] if keepdims else norm


def _norm_in_numpy(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """NumPy does not scale, so its answer counts only where no square has left the range."""
    is_spectral = ord == 2 and len(as_axes(axis, x.ndim)) > 1
    if ord not in (None, 1, 2, math.inf, "fro") or is_spectral or not x.size:
        return None
    refuse_long_sum(x, x.size)
    found = np.linalg.norm(x, ord, axis, keepdims)
    limit = 1e140 if found.itemsize == 8 else 1e15
    if not found.ndim and 1 / limit < found < limit:
        return found
    return found if found.max() < limit and not x[abs(x) < 1 / limit].any() else None


@shortcut(_norm_in_numpy)
def norm(x: TensorLike, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's choice of `vector_norm` for one axis, or `matrix_norm` for two."""
    x = asarray(x)
    axes = as_axes(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"a norm of order {ord!r} needs one or two axes, not {len(axes)}")
    found = matrix_norm(views.moveaxis(x, axes, (-2, -1)), ord=ord)
    return views.expand_dims(found, axes) if keepdims else found


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix."""
    return views.diagonal(x, offset, -2, -1)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return products.trace(x, offset, -2, -1, dtype)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The outer product of two vectors."""
    shapes = [asarray(x).shape for x in (x1, x2)]
    if any(len(each) != 1 for each in shapes):
        raise ValueError(f"shapes {shapes[0]} and {shapes[1]} are not both those of vectors")
    return products.outer(x1, x2)
