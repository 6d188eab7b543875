"""Functions that join arrays, and that keep a triangle or a diagonal."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from lazy.functions.creation import arange, asarray, asarrays
from lazy.functions.elementwise import where
from lazy.functions.views import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_to,
    diagonal,
    expand_dims,
)
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.semantics import arithmetic, promotion
from lazy.semantics.shapes import as_axis
from lazy.tensor import Tensor, TensorLike, nodes_of, shortcut

__all__ = [
    "block", "column_stack", "concat", "concatenate", "diag", "diagflat", "dstack", "hstack",
    "stack", "tril", "triu", "vstack",
]  # fmt: skip


def _cast(pieces: list[Node], dtype: Any, casting: Any) -> list[Node]:
    """The pieces of a join in the dtype that was asked for, or else in one that holds them all."""
    if dtype is None and casting == "same_kind":
        return promotion.joined(pieces)
    wanted = promotion.joined_dtype(pieces) if dtype is None else dtypes.as_dtype(dtype)
    for piece in pieces:
        promotion.require_cast(piece.dtype, wanted, casting)
    return [arithmetic.converted(piece, wanted) for piece in pieces]


@shortcut(np.concatenate)
def concat(
    arrays: Iterable[TensorLike],
    /,
    axis: int | None = 0,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Tensor:
    """Joins along an axis. With `axis=None`, joins the flattened arrays."""
    pieces = nodes_of(*(given := list(arrays)))
    if not pieces:
        raise ValueError("there are no arrays to join")
    if axis is None:
        pieces, axis = [build.reshape(piece, (piece.size,)) for piece in pieces], 0
    joined = build.concat(_cast(pieces, dtype, casting), as_axis(axis, len(pieces[0].shape)))
    return Tensor._of(joined)._ordered_like(*given)


concatenate = concat


@shortcut(np.stack)
def stack(
    arrays: Iterable[TensorLike], /, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    """Joins along a new axis."""
    tensors = asarrays(*arrays)
    if len({tensor.shape for tensor in tensors}) > 1:
        raise ValueError(f"cannot stack shapes {', '.join(str(each.shape) for each in tensors)}")
    if not tensors or any(each._is_permuted for each in tensors):
        return concat([expand_dims(x, axis) for x in tensors], axis, dtype=dtype, casting=casting)
    # Views of them would take most of the time, and only matter for the result's order.
    shape, axis = tensors[0].shape, as_axis(axis, tensors[0].ndim + 1)
    rows = [build.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in nodes_of(*tensors)]
    return Tensor._of(build.concat(_cast(rows, dtype, casting), axis))


@shortcut(np.vstack)
def vstack(
    arrays: Iterable[TensorLike], /, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    """Joins along the first axis, taking vectors as rows."""
    return concat(map(atleast_2d, asarrays(*arrays)), dtype=dtype, casting=casting)


@shortcut(np.hstack)
def hstack(
    arrays: Iterable[TensorLike], /, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    """Joins vectors end to end, and other arrays along their second axis."""
    tensors = list(map(atleast_1d, asarrays(*arrays)))
    return concat(tensors, int(any(x.ndim > 1 for x in tensors)), dtype=dtype, casting=casting)


@shortcut(np.dstack)
def dstack(arrays: Iterable[TensorLike], /) -> Tensor:
    """Joins along the third axis, taking matrices as images of one channel."""
    return concat(map(atleast_3d, asarrays(*arrays)), 2)


@shortcut(np.column_stack)
def column_stack(arrays: Iterable[TensorLike], /) -> Tensor:
    """Joins along the second axis, taking vectors as columns."""
    return concat((x.reshape(x.size, 1) if x.ndim < 2 else x for x in asarrays(*arrays)), 1)


def block(arrays: Any) -> Tensor:
    """Joins nested lists of arrays: the innermost along the last axis, and so on outwards."""
    depths, ranks = zip(*_blocks_in(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"the lists' depths are mismatched: from {min(depths)} to {max(depths)}")
    rank = max(*depths, *ranks)

    def joined(nested: Any, depth: int) -> Tensor:
        if depth:
            return concat([joined(each, depth - 1) for each in nested], -depth)
        return (x := asarray(nested)).reshape((1,) * (rank - x.ndim) + x.shape)

    return joined(arrays, depths[0]) if depths[0] else asarray(arrays).copy()


def _blocks_in(nested: Any, depth: int) -> list[tuple[int, int]]:
    """The depth and the rank of each."""
    if isinstance(nested, tuple):
        raise TypeError("only lists arrange blocks, and a tuple is not taken for an array")
    if not isinstance(nested, list):
        return [(depth, np.ndim(nested))]
    if not nested:
        raise ValueError("a list of blocks cannot be empty")
    return [found for each in nested for found in _blocks_in(each, depth + 1)]


def _diagonals(x: Tensor) -> Tensor:
    """Which diagonal each element of a matrix is on."""
    if x.ndim < 2:
        raise ValueError(f"shape {x.shape} has no triangles")
    return (
        arange(x.shape[-1], dtype=dtypes.int32) - arange(x.shape[-2], dtype=dtypes.int32)[:, None]
    )


@shortcut(np.tril)
def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """With zeros above the `k`th diagonal."""
    x = asarray(x)
    return where(_diagonals(x) <= operator.index(k), x, False)


@shortcut(np.triu)
def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """With zeros below the `k`th diagonal."""
    x = asarray(x)
    return where(_diagonals(x) >= operator.index(k), x, False)


@shortcut(
    lambda x, k=0: np.diag(x, k) if x.ndim == 1 else None, lambda x, k=0: (len(x) + abs(k)) ** 2
)
def diag(x: TensorLike, /, k: int = 0) -> Tensor:
    """The `k`th diagonal of a matrix, or the matrix that has a vector there."""
    x = asarray(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"shape {x.shape} is neither a vector nor a matrix")
    if x.ndim == 2:
        return diagonal(x, k)
    size = x.size + abs(operator.index(k))
    rows = broadcast_to(Tensor._of(build.extend(x._node, 0, size, 0)), (size, size))
    return where(_diagonals(rows) == k, rows.mT if k > 0 else rows, False)


def diagflat(v: TensorLike, k: int = 0) -> Tensor:
    """The matrix that has the flattened array on its `k`th diagonal."""
    return diag(asarray(v).flatten(), k)
