"""The strides that NumPy's arrays would have. No data follows them: they say what is a view."""

from __future__ import annotations

import math
from typing import TypeAlias

from lazy.graph import build
from lazy.graph.node import Shape

Strides: TypeAlias = tuple[int, ...]  # In elements.
Order: TypeAlias = tuple[int, ...] | None  # The axes from the outermost in. None is C order.


@build.remembered
def dense(shape: Shape, order: Order = None) -> Strides:
    axes = order or range(len(shape))
    found = {axis: math.prod(shape[n] for n in axes[at + 1 :]) for at, axis in enumerate(axes)}
    return tuple(found[axis] for axis in range(len(shape)))


@build.remembered
def reshaped(strides: Strides, shape: Shape, wanted: Shape) -> Strides | None:
    """The strides of the same elements in another shape, if any describe them."""
    if 0 in wanted:
        return dense(wanted)
    runs: list[tuple[int, int]] = []  # The length and stride of each evenly spaced run of axes.
    for length, stride in zip(shape, strides, strict=True):
        if runs and runs[-1][1] == length * stride:
            runs[-1] = runs[-1][0] * length, stride
        elif length != 1:
            runs.append((length, stride))
    found, (left, stride) = [], (1, 0)
    for length in reversed(wanted):
        if left == 1 and runs:
            left, stride = runs.pop()
        if left % length:
            return None  # The axis would straddle two runs.
        found.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(found))


@build.remembered
def spread(strides: Strides, shape: Shape, rank: int) -> Strides:
    """As broadcast to a rank, where an axis that never steps has none."""
    own = (abs(stride) * (length != 1) for stride, length in zip(strides, shape, strict=True))
    return (0,) * (rank - len(shape)) + tuple(own)


@build.remembered
def common_order(*operands: Strides) -> Order:
    """NumPy's order "K": axes go by their strides, and stay in C order where operands disagree."""
    order: list[int] = []
    for axis in reversed(range(len(operands[0]))):
        place = 0
        for at, inner in enumerate(order):
            votes = [each[inner] > each[axis] for each in operands if each[inner] and each[axis]]
            if not all(votes):
                break
            place = at + 1 if votes else place
        order.insert(place, axis)
    return None if order == sorted(order) else tuple(order)
