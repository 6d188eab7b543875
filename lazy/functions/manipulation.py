"""Functions that rearrange and join elements."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from lazy.functions.creation import arange, asarray, asarrays
from lazy.functions.elementwise import where
from lazy.graph import build, dtypes
from lazy.semantics import promotion, shapes
from lazy.semantics.shapes import Axes, ShapeLike, as_axes, as_axis
from lazy.tensor import Tensor, TensorLike, node_of, nodes_of

__all__ = [
    "atleast_1d", "atleast_2d", "broadcast_arrays", "broadcast_shapes", "broadcast_to",
    "column_stack", "concat", "concatenate", "diag", "diagonal", "expand_dims", "flip", "hstack",
    "matrix_transpose", "moveaxis", "permute_dims", "ravel", "reshape", "split", "squeeze", "stack",
    "swapaxes", "transpose", "tril", "triu", "unstack", "vstack",
]  # fmt: skip


def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The elements in another shape, one of whose lengths may be -1. It is never an alias."""
    return asarray(x).reshape(shape)


def ravel(x: TensorLike, /) -> Tensor:
    """The elements along one axis, in C order."""
    return asarray(x).flatten()


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Without axes of length one."""
    return asarray(x).squeeze(axis)


def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """With new axes of length one."""
    x = asarray(x)
    rank = x.ndim + len(shapes.integers(axis))
    added, lengths = as_axes(axis, rank), iter(x.shape)
    return reshape(x, [1 if each in added else next(lengths) for each in range(rank)])


def atleast_1d(x: TensorLike, /) -> Tensor:
    """With a single value as a vector."""
    tensor = asarray(x)
    return tensor.reshape(tensor.shape or 1)


def atleast_2d(x: TensorLike, /) -> Tensor:
    """With a vector or a single value as a row."""
    tensor = asarray(x)
    return tensor.reshape((1,) * (2 - tensor.ndim) + tensor.shape)


def permute_dims(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """With the axes in the given order, or reversed."""
    return asarray(x).transpose(axes)


transpose = permute_dims


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """With the last two axes swapped."""
    return asarray(x).mT


def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    """With two axes swapped."""
    return asarray(x).swapaxes(axis1, axis2)


def moveaxis(
    x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int], /
) -> Tensor:
    """With axes moved to new places."""
    node = node_of(x)
    sources, destinations = (as_axes(axes, len(node.shape)) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ValueError(f"cannot move axes {source} to {destination}")
    return Tensor._of(shapes.move_axes(node, sources, destinations))


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """Repeated to a shape, which takes no memory."""
    return Tensor._of(build.broadcast(node_of(x), shapes.as_shape(shape)))


def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """The arrays, each repeated to the shape that they have together."""
    tensors = asarrays(*arrays)
    shape = shapes.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return [broadcast_to(tensor, shape) for tensor in tensors]


def broadcast_shapes(*lengths: ShapeLike) -> tuple[int, ...]:
    """The shape that arrays of these shapes have together."""
    return shapes.broadcast_shapes(*map(shapes.as_shape, lengths))


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Reversed along axes."""
    node = node_of(x)
    for each in as_axes(axis, len(node.shape)):
        node = build.flip(node, each)
    return Tensor._of(node)


def concat(arrays: Iterable[TensorLike], /, axis: int | None = 0) -> Tensor:
    """Joins along an axis. With `axis=None`, joins the flattened arrays."""
    pieces = nodes_of(*arrays)
    if not pieces:
        raise ValueError("there are no arrays to join")
    if axis is None:
        pieces, axis = [build.reshape(piece, (piece.size,)) for piece in pieces], 0
    return Tensor._of(build.concat(promotion.joined(pieces), as_axis(axis, len(pieces[0].shape))))


concatenate = concat


def stack(arrays: Iterable[TensorLike], /, axis: int = 0) -> Tensor:
    """Joins along a new axis."""
    tensors = asarrays(*arrays)
    if len({tensor.shape for tensor in tensors}) > 1:
        raise ValueError(f"cannot stack shapes {', '.join(str(each.shape) for each in tensors)}")
    return concat([expand_dims(tensor, axis) for tensor in tensors], axis)


def vstack(arrays: Iterable[TensorLike], /) -> Tensor:
    """Joins along the first axis, taking vectors as rows."""
    return concat(map(atleast_2d, asarrays(*arrays)))


def hstack(arrays: Iterable[TensorLike], /) -> Tensor:
    """Joins vectors end to end, and other arrays along their second axis."""
    tensors = list(map(atleast_1d, asarrays(*arrays)))
    return concat(tensors, int(any(x.ndim > 1 for x in tensors)))


def column_stack(arrays: Iterable[TensorLike], /) -> Tensor:
    """Joins along the second axis, taking vectors as columns."""
    return concat((x.reshape(x.size, 1) if x.ndim < 2 else x for x in asarrays(*arrays)), 1)


def split(
    x: TensorLike, /, indices_or_sections: int | Sequence[int], axis: int = 0
) -> list[Tensor]:
    """Cuts an axis into a number of equal pieces, or at the given indices."""
    node = node_of(x)
    axis = as_axis(axis, len(node.shape))
    length, cuts = node.shape[axis], shapes.integers(indices_or_sections)
    if np.ndim(indices_or_sections) == 0:
        (count,) = cuts
        if count < 1 or length % count:
            raise ValueError(f"an axis of length {length} has no {count} equal pieces")
        cuts = tuple(length // count * piece for piece in range(1, count))
    spans = (range(length)[start:stop] for start, stop in itertools.pairwise([0, *cuts, length]))
    return [Tensor._of(build.piece(node, axis, span)) for span in spans]


def unstack(x: TensorLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis."""
    x = asarray(x)
    length = x.shape[as_axis(axis, x.ndim)]
    return tuple(piece.squeeze(axis) for piece in split(x, length, axis)) if length else ()


def _diagonals(x: Tensor) -> Tensor:
    """Which diagonal each element of a matrix is on."""
    if x.ndim < 2:
        raise ValueError(f"shape {x.shape} has no triangles")
    return (
        arange(x.shape[-1], dtype=dtypes.int32) - arange(x.shape[-2], dtype=dtypes.int32)[:, None]
    )


def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """With zeros above the `k`th diagonal."""
    x = asarray(x)
    return where(_diagonals(x) <= k, x, False)


def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """With zeros below the `k`th diagonal."""
    x = asarray(x)
    return where(_diagonals(x) >= k, x, False)


def diagonal(x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A diagonal of two axes, as the last axis."""
    node = node_of(x)
    axes = as_axes((axis1, axis2), len(node.shape))
    spans = [
        range(max(0, start), node.shape[n])
        for n, start in zip(axes, (-offset, offset), strict=True)
    ]
    for axis, span in zip(axes, spans, strict=True):
        node = build.piece(node, axis, span[: min(map(len, spans))])
    return Tensor._of(build.diagonal(node, *axes))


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
