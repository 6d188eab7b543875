"""Reads shapes and axes as users write them, and rearranges axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from numpy.exceptions import AxisError

from lazy.graph import build
from lazy.graph.limits import require_possible
from lazy.graph.node import Node, Shape

Axes: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = int | Sequence[int]


def integers(value: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if type(value) is int:
        return (value,)
    several = type(value) is tuple or (
        isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    )
    return tuple(map(operator.index, value if several else [value]))


def as_shape(value: ShapeLike) -> Shape:
    shape = integers(value)
    if min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} has a negative length")
    require_possible(shape)
    return shape


def as_axis(axis: int, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise AxisError(axis, rank)
    return operator.index(axis) % rank


def as_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """None stands for every axis."""
    if axes is None:
        return tuple(range(rank))
    return _resolved(integers(axes), rank)


@build.remembered
def _resolved(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    resolved = tuple(as_axis(axis, rank) for axis in axes)
    if len(set(resolved)) < len(resolved):
        raise ValueError(f"axes {axes} name an axis twice")
    return resolved


@build.remembered
def broadcast_shapes(*shapes: Shape) -> Shape:
    distinct = set(shapes)
    if len(distinct) == 1:
        return shapes[0]
    result = [1] * max(map(len, distinct), default=0)
    for shape in distinct:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length not in (1, result[axis]):
                listed = " and ".join(map(str, shapes))
                raise ValueError(f"shapes {listed} cannot be broadcast together")
    return as_shape(result)


def reshaped(old: Shape, shape: ShapeLike) -> Shape:
    """One length may be -1, for whatever is left."""
    return _reshaped(old, integers(shape))


@build.remembered
def _reshaped(old: Shape, lengths: Shape) -> Shape:
    size = math.prod(old)
    if lengths.count(-1) == 1 and (known := -math.prod(lengths)) > 0 and size % known == 0:
        lengths = tuple(size // known if length == -1 else length for length in lengths)
    if math.prod(lengths) != size or min(lengths, default=0) < 0:
        raise ValueError(f"cannot reshape {old} into {lengths}")
    return lengths


def without_axes(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(length for axis, length in enumerate(shape) if axis not in axes)


def squeezed(shape: Shape, axes: Axes) -> Shape:
    ones = [axis for axis, length in enumerate(shape) if length == 1]
    dropped = ones if axes is None else as_axes(axes, len(shape))
    if not set(dropped) <= set(ones):
        raise ValueError(f"cannot squeeze axis {axes} of shape {shape}: its length is not one")
    return without_axes(shape, dropped)


def transposed(shape: Shape, axes: Axes) -> Sequence[int]:
    """The order of the axes, which None reverses."""
    order = range(len(shape))[::-1] if axes is None else as_axes(axes, len(shape))
    if len(order) != len(shape):
        raise ValueError(f"axes {axes} do not order all the axes of shape {shape}")
    return order


def swapped(rank: int, first: int, second: int) -> Sequence[int]:
    order, first, second = list(range(rank)), as_axis(first, rank), as_axis(second, rank)
    order[first], order[second] = second, first
    return order


def moved(rank: int, sources: Sequence[int], destinations: Sequence[int]) -> Sequence[int]:
    order = [axis for axis in range(rank) if axis not in sources]
    for destination, source in sorted(zip(destinations, sources, strict=True)):
        order.insert(destination, source)
    return order


def move_axes(x: Node, sources: Sequence[int], destinations: Sequence[int]) -> Node:
    return build.permute(x, moved(len(x.shape), sources, destinations))


def swap_axes(x: Node, first: int, second: int) -> Node:
    return build.permute(x, swapped(len(x.shape), first, second))
