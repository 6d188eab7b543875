"""Pushes a flat offset back through movement ops, which is why views cost nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from lazy.fusion.ir.index import Index, as_index
from lazy.graph.build import start_range
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op

# Gives the index for a slice's start, from its node and its least and greatest value.
StartIndex = Callable[[Node, int, int], Index]


def strides_of(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def coordinate(offset: Index, shape: Shape, axis: int) -> Index:
    return offset // math.prod(shape[axis + 1 :]) % shape[axis]


def restride(offset: Index, shape: Sequence[int], strides: Sequence[int]) -> Index:
    """Where the element at a flat offset in `shape` lies in an array with these strides."""
    return _restrided(offset, tuple(shape), tuple(strides))


@functools.lru_cache(maxsize=4096)  # Identical layers ask the same again.
def _restrided(offset: Index, shape: Shape, strides: Shape) -> Index:
    runs: list[tuple[int, int]] = []  # Axes that stay adjacent need no division between them.
    for length, stride in zip(shape, strides, strict=True):
        if runs and runs[-1][1] == stride * length:
            runs[-1] = (runs[-1][0] * length, stride)
        elif length != 1:
            runs.append((length, stride))
    lengths = tuple(length for length, _ in runs)
    moves = (coordinate(offset, lengths, axis) * run[1] for axis, run in enumerate(runs) if run[1])
    return sum(moves, as_index(0))


def source_offset(view: Node, offset: Index, start_index: StartIndex) -> Index:
    """The offset in a view's input of the view's element at `offset`."""
    source, *starts = view.inputs
    if view.op is Op.RESHAPE:
        return offset
    strides, origin = strides_of(source.shape), as_index(0)
    if view.op is Op.PERMUTE:
        strides = [strides[axis] for axis in view.params]
    elif view.op is Op.BROADCAST:
        strides = [
            0 if size == 1 else step for size, step in zip(source.shape, strides, strict=True)
        ]
    elif view.op is Op.WINDOW:
        axis, step, dilation = view.params
        strides[axis : axis + 1] = [strides[axis] * step, strides[axis] * dilation]
    else:
        for (axis, step), start in zip(view.params, starts, strict=True):
            bounds = start_range(source.shape[axis], view.shape[axis], step)
            origin += start_index(start, *bounds) * strides[axis]
            strides[axis] *= step
    return origin + restride(offset, view.shape, strides)
