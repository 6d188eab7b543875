"""Matrix products and tensor contractions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lazy.functions.creation import asarray, asarrays
from lazy.functions.manipulation import stack
from lazy.functions.views import diagonal, moveaxis, unstack
from lazy.graph import build, dtypes
from lazy.graph.ops import Op
from lazy.semantics import einsum as summation
from lazy.semantics.arithmetic import elementwise
from lazy.semantics.promotion import common_dtype
from lazy.semantics.shapes import as_axes, as_axis, without_axes
from lazy.tensor import Tensor, TensorLike, broadcast_size, nodes_of, shortcut
from lazy.tensor.operators import product_size
from lazy.tensor.shortcuts import refuse_long_sum

__all__ = [
    "cross", "dot", "einsum", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "trace",
    "vdot", "vecdot", "vecmat",
]  # fmt: skip


@shortcut(np.matmul, product_size)
def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 @ x2`."""
    left, right = asarrays(x1, x2)
    return left @ right


def tensordot(x1: TensorLike, x2: TensorLike, /, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sums products over pairs of axes: those listed, or a number from the end of `x1`."""
    left, right = asarrays(x1, x2)
    is_listed = isinstance(axes, Sequence) or np.ndim(axes)
    pairs: Any = axes if is_listed else (range(-cast(int, axes), 0), range(cast(int, axes)))
    summed, matching = (as_axes(each, x.ndim) for each, x in zip(pairs, (left, right), strict=True))
    if (shared := [left.shape[n] for n in summed]) != [right.shape[n] for n in matching]:
        raise ValueError(f"shapes {left.shape} and {right.shape} differ along the axes {axes}")
    rows, columns = without_axes(left.shape, summed), without_axes(right.shape, matching)
    left = moveaxis(left, summed, range(len(rows), left.ndim))
    right = moveaxis(right, matching, range(len(matching)))
    depth = math.prod(shared)
    product = left.reshape(math.prod(rows), depth) @ right.reshape(depth, math.prod(columns))
    return product.reshape(rows + columns)


def kron(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Kronecker's product: a block `a[i, j] * b` for each element of `a`, on any number of axes."""
    left, right = asarrays(a, b)
    rank = max(left.ndim, right.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (left, right))
    left = left.reshape([n for length in outer for n in (length, 1)])
    right = right.reshape([n for length in inner for n in (1, length)])
    return (left * right).reshape(tuple(map(operator.mul, outer, inner)))


def dot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Sums products over the last axis of `x1` and the last but one of `x2`."""
    left, right = asarrays(x1, x2)
    if not (left.shape and (rank := len(right.shape))):
        return left * right
    return left @ right if rank <= 2 else tensordot(left, right, (-1, -2))


@shortcut(np.inner, lambda x1, x2: product_size(x1, x2.mT if x2.ndim > 1 else x2))
def inner(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Sums products over the last axis of each."""
    left, right = asarrays(x1, x2)
    if not left.ndim or not right.ndim:
        return left * right
    return tensordot(left, right, (-1, -1))._scalar_if_single()


@shortcut(np.outer, lambda x1, x2: np.size(x1) * np.size(x2))
def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The product of each element of `x1` with each of `x2`, as a matrix."""
    left, right = nodes_of(x1, x2)
    column, row = build.reshape(left, (left.size, 1)), build.reshape(right, (right.size,))
    return Tensor._of(elementwise(Op.MULTIPLY, column, row))


def _vectors(x1: TensorLike, x2: TensorLike, axis: int) -> tuple[Tensor, Tensor]:
    left, right = (moveaxis(x, as_axis(axis, x.ndim), -1) for x in asarrays(x1, x2))
    if left.shape[-1] != right.shape[-1]:
        raise ValueError(f"vectors of lengths {left.shape[-1]} and {right.shape[-1]} do not match")
    return left, right


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of vectors along an axis, those of `x1` conjugated."""
    left, right = _vectors(x1, x2, axis)
    wide = dtypes.accumulator(result := common_dtype([left._node, right._node]))
    return (left.conj().astype(wide) * right).sum(-1, wide).astype(result)


def vdot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The dot product of the flattened arrays, the first conjugated."""
    left, right = asarrays(a, b)
    return vecdot(left.flatten(), right.flatten())


def matvec(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The products of a stack of matrices and a stack of vectors."""
    matrices, vectors = asarrays(x1, x2)
    if matrices.ndim < 2 or not vectors.ndim:
        raise ValueError(
            f"shapes {matrices.shape} and {vectors.shape} are not of matrices and vectors"
        )
    return (matrices @ vectors[..., None])[..., 0].copy()


def vecmat(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The products of a stack of vectors, conjugated, and a stack of matrices."""
    vectors, matrices = asarrays(x1, x2)
    return matvec(matrices.mT, vectors.conj())


def _cross_in_numpy(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    """Some versions of NumPy take vectors in the plane too."""
    return np.cross(x1, x2, axis=axis) if np.shape(x1)[axis] == np.shape(x2)[axis] == 3 else None


@shortcut(_cross_in_numpy, lambda x1, x2, **_: broadcast_size(x1, x2))
def cross(
    x1: TensorLike,
    x2: TensorLike,
    /,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """The cross products of vectors of three elements, along one axis or one for each array."""
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = asarrays(x1, x2)
    pair = _vectors(moveaxis(left, axisa, -1), moveaxis(right, axisb, -1), -1)
    a, b = (unstack(vectors, axis=-1) for vectors in pair)
    if len(a) != 3:
        raise ValueError(f"a cross product needs vectors of 3 elements, not {len(a)}")
    return stack([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], axisc)


@shortcut(np.trace)
def trace(
    x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Tensor:
    """The sum of a diagonal."""
    return diagonal(asarray(x), offset, axis1, axis2).sum(-1, dtype)


def _terms(subscripts: str, *arrays: Any, optimize: Any = True) -> int:
    """How many products NumPy would sum."""
    lengths: dict[str, int] = {}
    for letters, array in zip(subscripts.split("->")[0].split(","), arrays, strict=True):
        for letter, length in zip(letters.strip(), array.shape, strict=True):
            lengths[letter] = max(length, lengths.get(letter, 0))
    terms = math.prod(lengths.values())
    refuse_long_sum(arrays[0], terms)
    return terms


def _einsum_in_numpy(subscripts: str, *arrays: Any, optimize: Any = True) -> Any:
    """That of one array may be a view."""
    return np.einsum(subscripts, *arrays) if len(arrays) > 1 and "." not in subscripts else None


@shortcut(_einsum_in_numpy, _terms)
def einsum(*operands: Any, optimize: Any = True) -> Tensor:
    """Einstein summation, in either of NumPy's notations.

    It always runs as pairwise matrix products in a cheap order, whatever `optimize` says.
    """
    if operands and isinstance(operands[0], str):
        subscripts, *arrays = operands
    else:
        arrays, lists = list(operands[:-1:2]), operands[1::2]
        subscripts = ",".join(map(_as_subscripts, lists))
        subscripts += f"->{_as_subscripts(operands[-1])}" if len(operands) % 2 else ""
    if len(arrays) == 1 and (x := asarray(arrays[0])).ndim:
        for step in (steps := summation.rearrangement(subscripts, x.shape)) or ():
            x = x._viewed(Tensor, step)
        if steps and x.ndim:
            return x
    return Tensor._of(summation.einsum(subscripts, nodes_of(*arrays)))


def _as_subscripts(labels: Sequence[Any]) -> str:
    if not all(
        each is ... or 0 <= operator.index(each) < len(summation.LETTERS) for each in labels
    ):
        raise ValueError(f"the subscripts {labels} are not all in range({len(summation.LETTERS)})")
    return "".join("..." if each is ... else summation.LETTERS[each] for each in labels)
