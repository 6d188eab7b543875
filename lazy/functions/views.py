"""Functions that give views: the same elements, in another arrangement."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lazy.functions.creation import asarray, asarrays, is_fortran
from lazy.semantics import shapes, views
from lazy.semantics.shapes import Axes, ShapeLike, as_axes, as_axis
from lazy.tensor import Tensor, TensorLike

__all__ = [
    "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "diagonal", "dsplit", "expand_dims", "flip", "fliplr", "flipud", "hsplit",
    "matrix_transpose", "moveaxis", "permute_dims", "ravel", "reshape", "rollaxis", "rot90",
    "sliding_window_view", "split", "squeeze", "swapaxes", "transpose", "unstack", "vsplit",
]  # fmt: skip

Cuts: TypeAlias = int | Sequence[int]


def reshape(
    x: TensorLike, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None
) -> Tensor:
    """The elements in another shape, one of whose lengths may be -1."""
    if order != "C" and is_fortran(order, x):
        return asarray(x).T.reshape(shapes.integers(shape)[::-1], copy=copy).T
    return asarray(x).reshape(shape, copy=copy)


def ravel(x: TensorLike, /, order: str = "C") -> Tensor:
    """The elements along one axis, in C order or another of NumPy's."""
    a = asarray(x)
    if order in ("K", "k"):
        return a.transpose(a._memory_order or range(a.ndim)).ravel()
    return (a.T if order != "C" and is_fortran(order, a) else a).ravel()


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Without axes of length one."""
    return asarray(x).squeeze(axis)


def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """With new axes of length one."""
    a = asarray(x)
    rank = a.ndim + len(shapes.integers(axis))
    added, lengths = as_axes(axis, rank), iter(a.shape)
    return reshape(a, [1 if each in added else next(lengths) for each in range(rank)])


def _of_each(function: Callable[[Tensor], Tensor], arrays: Sequence[TensorLike]) -> Any:
    results = tuple(function(asarray(each)) for each in arrays)
    return results[0] if len(results) == 1 else results


def atleast_1d(*arrays: TensorLike) -> Any:
    """With a single value as a vector. Several arrays give a tuple."""
    return _of_each(lambda x: x.reshape(x.shape or 1), arrays)


def atleast_2d(*arrays: TensorLike) -> Any:
    """With a vector or a single value as a row."""
    return _of_each(lambda x: x.reshape((1,) * (2 - x.ndim) + x.shape), arrays)


def atleast_3d(*arrays: TensorLike) -> Any:
    """`atleast_2d`, and then with a matrix as an image of one channel."""
    return _of_each(lambda x: atleast_2d(x)[..., None] if x.ndim < 3 else x[...], arrays)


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
    a = asarray(x)
    sources, destinations = (as_axes(axes, a.ndim) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ValueError(f"cannot move axes {source} to {destination}")
    return a._permuted(shapes.moved(a.ndim, sources, destinations))


def rollaxis(x: TensorLike, /, axis: int, start: int = 0) -> Tensor:
    """With an axis moved to just before the one at `start`."""
    a = asarray(x)
    axis, start = as_axis(axis, a.ndim), start if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Reversed along axes."""
    a = asarray(x)
    for each in as_axes(axis, a.ndim):
        a = a._sliced(each, range(a.shape[each])[::-1])
    return a


def flipud(x: TensorLike, /) -> Tensor:
    """With the rows in reverse."""
    return flip(x, 0)


def fliplr(x: TensorLike, /) -> Tensor:
    """With the columns in reverse."""
    return flip(x, 1)


def rot90(x: TensorLike, /, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Turned `k` times by a quarter, from the first of two axes towards the second."""
    a = asarray(x)
    first, second = as_axes(axes, a.ndim)
    for _ in range(operator.index(k) % 4):
        a = flip(a, second).swapaxes(first, second)
    return a


def array_split(x: TensorLike, /, indices_or_sections: Cuts, axis: int = 0) -> list[Tensor]:
    """Cuts an axis at the given indices, or into a number of pieces, the longer ones first."""
    a = asarray(x)
    axis = as_axis(axis, a.ndim)
    length, cuts = a.shape[axis], shapes.integers(indices_or_sections)
    if np.ndim(indices_or_sections) == 0:
        if (count := cuts[0]) < 1:
            raise ValueError(f"an axis cannot be cut into {count} pieces")
        cuts = tuple(length // count * n + min(n, length % count) for n in range(1, count))
    spans = (range(length)[start:stop] for start, stop in itertools.pairwise([0, *cuts, length]))
    return [a._sliced(axis, span) for span in spans]


def split(x: TensorLike, /, indices_or_sections: Cuts, axis: int = 0) -> list[Tensor]:
    """Cuts an axis into a number of equal pieces, or at the given indices."""
    pieces = array_split(x, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and pieces[0].shape != pieces[-1].shape:
        length = sum(piece.shape[axis] for piece in pieces)
        raise ValueError(f"an axis of length {length} has no {len(pieces)} equal pieces")
    return pieces


def vsplit(x: TensorLike, /, indices_or_sections: Cuts) -> list[Tensor]:
    """`split` between the rows."""
    a = asarray(x)
    if a.ndim < 2:
        raise ValueError(f"shape {a.shape} has no rows")
    return split(a, indices_or_sections, 0)


def hsplit(x: TensorLike, /, indices_or_sections: Cuts) -> list[Tensor]:
    """`split` between the columns, or along a vector."""
    a = asarray(x)
    return split(a, indices_or_sections, int(a.ndim > 1))


def dsplit(x: TensorLike, /, indices_or_sections: Cuts) -> list[Tensor]:
    """`split` along the third axis."""
    return split(x, indices_or_sections, 2)


def unstack(x: TensorLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis."""
    a = asarray(x)
    length = a.shape[as_axis(axis, a.ndim)]
    slices = (piece.squeeze(axis) for piece in (split(a, length, axis) if length else ()))
    return tuple(each._scalar_if_single() for each in slices)


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """Repeated to a shape, which takes no memory. It is read-only."""
    a = asarray(x)
    view = a._viewed(Tensor, views.broadcasting(a.shape, shapes.as_shape(shape)))
    return view._frozen("a broadcast repeats its elements; write to a copy()")


def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """The arrays, each repeated to the shape that they have together."""
    tensors = asarrays(*arrays)
    shape = shapes.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return [x if x.shape == shape else broadcast_to(x, shape) for x in tensors]


def broadcast_shapes(*lengths: ShapeLike) -> tuple[int, ...]:
    """The shape that arrays of these shapes have together."""
    return shapes.broadcast_shapes(*map(shapes.as_shape, lengths))


def diagonal(x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A diagonal of two axes, as the last axis. It is read-only."""
    a = asarray(x)
    axes, offset = as_axes((axis1, axis2), a.ndim), operator.index(offset)
    starts = (max(0, -offset), max(0, offset))
    spans = [range(start, a.shape[axis]) for axis, start in zip(axes, starts, strict=True)]
    for axis, span in zip(axes, spans, strict=True):
        a = a._sliced(axis, span[: min(map(len, spans))])
    view = a._viewed(Tensor, views.diagonal(a.shape, *axes))
    return view._frozen("it is a diagonal; write to x[arange(n), arange(n)], or to a copy()")


def sliding_window_view(x: TensorLike, /, window_shape: ShapeLike, axis: Axes = None) -> Tensor:
    """Every window of a shape, whose axes come last. They take no memory, and are read-only."""
    a, sizes = asarray(x), shapes.as_shape(window_shape)
    axes = range(a.ndim) if axis is None else [as_axis(n, a.ndim) for n in shapes.integers(axis)]
    if len(axes) != len(sizes):
        raise ValueError(f"a window of shape {sizes} does not fit {len(axes)} axes")
    a = a[...]
    for along, size in zip(axes, sizes, strict=True):
        a = moveaxis(a._viewed(Tensor, views.windows(a.shape, along, size)), along + 1, -1)
    return a._frozen("windows overlap; write to a copy()")
