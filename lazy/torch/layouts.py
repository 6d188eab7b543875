"""Reads and writes the elements that a size, strides and an offset pick from a storage.

PyTorch works out every view's layout. This turns one into slices, a permutation and a broadcast.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from lazy.graph import build
from lazy.graph.node import Node, Shape
from lazy.semantics import indexing

_remembered = functools.lru_cache(maxsize=8192)


class StridedLayout(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]  # In elements.
    offset: int = 0

    @property
    def extent(self) -> int:
        """The length of the shortest storage that holds it."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else self.offset + last + 1


class _Grid(NamedTuple):
    """A shape for the storage, and a slice of it that has a layout's elements in stored order."""

    shape: Shape
    ranges: tuple[range, ...]


def flat(size: int) -> StridedLayout:
    return StridedLayout((size,), (1,))


@_remembered
def stored_order(layout: StridedLayout) -> tuple[int, ...]:
    """The axes from the outermost in. Those that never step stay where they are."""
    moving = [n for n, length in enumerate(layout.shape) if length > 1 and layout.strides[n]]
    ranked = iter(sorted(moving, key=lambda axis: -layout.strides[axis]))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(layout.shape)))


@_remembered
def is_dense(layout: StridedLayout) -> bool:
    """Whether it has each element of a storage of its own size once."""
    return not (layout.offset or may_overlap(layout)) and layout.extent == math.prod(layout.shape)


@_remembered
def may_overlap(layout: StridedLayout) -> bool:
    reach = 0
    for stride, length in sorted(zip(layout.strides, layout.shape, strict=True)):
        if length > 1 and stride <= reach:
            return 0 not in layout.shape
        reach += (length - 1) * stride
    return False


def unrepeated(layout: StridedLayout) -> StridedLayout:
    """The layout with one element along each axis that is only broadcast."""
    pairs = zip(layout.shape, layout.strides, strict=True)
    return layout._replace(shape=tuple(n if stride else min(n, 1) for n, stride in pairs))


def read(stored: Node, layout: StridedLayout) -> Node:
    """`stored` has a storage's elements in their order, in any shape."""
    if 0 in layout.shape:
        return build.number(0, layout.shape, stored.dtype)
    own, order = unrepeated(layout), stored_order(layout)
    if (grid := _grid(own, stored.size)) is None:
        part = build.gather(build.reshape(stored, (stored.size,)), [_places(own, stored.size)])
    else:
        part = build.slice_(build.reshape(stored, grid.shape), grid.ranges) if grid else stored
        part = build.reshape(part, tuple(own.shape[axis] for axis in order))
        part = build.permute(part, sorted(order, key=order.__getitem__))
    return build.broadcast(part, layout.shape)


def written(stored: Node, layout: StridedLayout, value: Node) -> Node:
    """`stored` with a value in the place of a layout's elements."""
    if (grid := _grid(layout, stored.size)) is None:
        whole = build.reshape(stored, (stored.size,))
        whole = build.scatter(whole, value, [_places(layout, stored.size)], None)
    else:
        whole = build.permute(value, stored_order(layout))
        if grid:
            part = build.reshape(whole, tuple(map(len, grid.ranges)))
            whole = build.update_slice(build.reshape(stored, grid.shape), part, grid.ranges)
    return build.reshape(whole, stored.shape)


@_remembered
def _grid(layout: StridedLayout, size: int) -> _Grid | tuple[()] | None:
    """Empty if the layout has the whole storage, and None if no slice has its elements."""
    if layout.extent > size:
        raise RuntimeError(f"{layout} reaches past the end of a storage of {size} elements")
    if is_dense(layout) and layout.extent == size:
        return ()
    axes = [(layout.shape[n], layout.strides[n]) for n in stored_order(layout)]
    axes = [(length, stride) for length, stride in axes if length > 1]
    runs: list[tuple[int, int]] = []
    for length, stride in axes:
        is_joined = runs and runs[-1][1] == length * stride
        runs.append((runs.pop()[0] * length if is_joined else length, stride))
    # Axes that stay apart can be tiled apart.
    return _sliced(axes, layout.offset, size) or _sliced(runs, layout.offset, size)


def _sliced(axes: list[tuple[int, int]], offset: int, size: int) -> _Grid | None:
    shape, ranges, outer = [], [], size
    for length, stride in axes:
        unit = math.gcd(stride, outer)
        start, step = offset % outer // unit, stride // unit
        if not step or start + (length - 1) * step >= outer // unit:
            return None
        shape.append(outer // unit)
        ranges.append(range(start, start + length * step, step))
        outer = unit
    if outer > 1:
        shape.append(outer)
        ranges.append(range(offset % outer, offset % outer + 1))
    return _Grid(tuple(shape), tuple(ranges))


def _places(layout: StridedLayout, size: int) -> Node:
    shape, strides, offset = layout
    return indexing.places(shape, [...], offset, strides, build.index_dtype(size))
