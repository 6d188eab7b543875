"""Functions that rearrange, join and pick elements."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lazy.functions.creation import arange, asarray, full
from lazy.functions.elementwise import where
from lazy.graph import build, dtypes
from lazy.graph.ops import Op
from lazy.semantics import arithmetic, indexing, shapes
from lazy.semantics.shapes import Axes, ShapeLike, as_axes, as_axis
from lazy.tensor import Tensor, TensorLike, key_of, node_of, operands_of


def reshape(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    return asarray(x).reshape(shape)


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    return asarray(x).squeeze(axis)


def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    x = asarray(x)
    rank = x.ndim + len(shapes.integers(axis))
    added, lengths = as_axes(axis, rank), iter(x.shape)
    return reshape(x, [1 if each in added else next(lengths) for each in range(rank)])


def permute_dims(x: TensorLike, /, axes: Axes = None) -> Tensor:
    return asarray(x).transpose(axes)


transpose = permute_dims


def matrix_transpose(x: TensorLike, /) -> Tensor:
    return asarray(x).mT


def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    return asarray(x).swapaxes(axis1, axis2)


def moveaxis(
    x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int], /
) -> Tensor:
    node = node_of(x)
    sources, destinations = (as_axes(axes, len(node.shape)) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ValueError(f"cannot move axes {source} to {destination}")
    return Tensor._of(shapes.move_axes(node, sources, destinations))


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    return Tensor._of(build.broadcast(node_of(x), shapes.as_shape(shape)))


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    node = node_of(x)
    for each in as_axes(axis, len(node.shape)):
        node = build.flip(node, each)
    return Tensor._of(node)


def concat(arrays: Iterable[TensorLike], /, axis: int | None = 0) -> Tensor:
    """With `axis=None`, joins the flattened arrays."""
    pieces = [node_of(array) for array in arrays]
    if not pieces:
        raise ValueError("there are no arrays to join")
    if axis is None:
        pieces, axis = [build.reshape(piece, (piece.size,)) for piece in pieces], 0
    dtype, axis = arithmetic.common_dtype(pieces), as_axis(axis, len(pieces[0].shape))
    return Tensor._of(build.concat([build.cast(piece, dtype) for piece in pieces], axis))


concatenate = concat


def stack(arrays: Iterable[TensorLike], /, axis: int = 0) -> Tensor:
    tensors = [asarray(array) for array in arrays]
    if len({tensor.shape for tensor in tensors}) > 1:
        raise ValueError(f"cannot stack shapes {', '.join(str(each.shape) for each in tensors)}")
    return concat([expand_dims(tensor, axis) for tensor in tensors], axis)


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
    x = asarray(x)
    length = x.shape[as_axis(axis, x.ndim)]
    return tuple(piece.squeeze(axis) for piece in split(x, length, axis)) if length else ()


def pad(x: TensorLike, /, pad_width: Any, *, constant_values: TensorLike = 0) -> Tensor:
    """Adds one value around x: a width, a (before, after) pair, or a pair for each axis."""
    node, widths = node_of(x), np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad widths must be integers, not {pad_width!r}")
    fits = widths.shape[-1:] in ((), (1,), (2,)) and widths.shape[:-1] in (
        (),
        (1,),
        (len(node.shape),),
    )
    if not fits or (widths < 0).any():
        raise ValueError(f"cannot pad shape {node.shape} by {pad_width}")
    if asarray(constant_values).ndim:
        raise ValueError("constant_values must be a single value")
    pairs = list(
        zip(np.broadcast_to(widths, (len(node.shape), 2)).tolist(), node.shape, strict=True)
    )
    base = full([sum(pair) + length for pair, length in pairs], constant_values, node.dtype)
    ranges = [range(before, before + length) for (before, _), length in pairs]
    return Tensor._of(build.embed(base._node, node, ranges, fixed=True))


def _diagonals(x: Tensor) -> Tensor:
    """Which diagonal each element of a matrix is on."""
    if x.ndim < 2:
        raise ValueError(f"shape {x.shape} has no triangles")
    return (
        arange(x.shape[-1], dtype=dtypes.int32) - arange(x.shape[-2], dtype=dtypes.int32)[:, None]
    )


def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    x = asarray(x)
    return where(_diagonals(x) <= k, x, False)


def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    x = asarray(x)
    return where(_diagonals(x) >= k, x, False)


def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """With no axis, takes from the flattened array."""
    source = asarray(x).flatten() if axis is None else asarray(x)
    return source[(slice(None),) * as_axis(axis or 0, source.ndim) + (_integers(indices),)]


def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int = -1) -> Tensor:
    x, chosen = asarray(x), _integers(indices)
    if chosen.ndim != x.ndim:
        raise ValueError(f"indices of shape {chosen.shape} do not fit shape {x.shape}")
    axis = as_axis(axis, x.ndim)
    shape = shapes.broadcast_shapes(build.with_length(x.shape, axis, 1), chosen.shape)
    source = build.broadcast(x._node, build.with_length(shape, axis, x.shape[axis]))
    key = [build.positions(shape, each, build.index_dtype(shape[each])) for each in range(x.ndim)]
    key[axis] = build.broadcast(indexing.checked(chosen._node, x.shape[axis]), shape)
    return Tensor._of(build.gather(source, key))


def _integers(indices: TensorLike) -> Tensor:
    chosen = asarray(indices)
    if chosen.size and chosen.dtype not in dtypes.INTEGERS:
        raise IndexError(f"indices must be integers, not {chosen.dtype}")
    return chosen if chosen.size else chosen.astype(dtypes.int64)


def scatter_add(x: TensorLike, key: Any, values: TensorLike, /) -> Tensor:
    """x with `values` added at `x[key]`, once for each time the key names a place.

    This is `numpy.add.at`, except that it gives a new tensor.
    """
    x = asarray(x)
    if x.dtype == dtypes.bool_:
        raise TypeError("scatter_add needs numbers, not bool")
    return Tensor._of(indexing.put(x._node, key_of(key), operands_of(x, values)[1], Op.ADD))
