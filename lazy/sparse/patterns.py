"""Where a sparse array's entries are. That is always known, on the host, and never changes."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.graph import dtypes
from lazy.graph.build import index_dtype
from lazy.graph.grouping import grouped
from lazy.graph.node import Node
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM
from lazy.semantics.conversion import from_host, to_host
from lazy.source import user_line
from lazy.tensor import Tensor

Integers: TypeAlias = NDArray[Any]
FORMATS = ("csr", "csc", "coo")  # The first two by the axis that they compress.


def constant(array: NDArray[Any], dtype: dtypes.DType, copy: bool = True) -> Tensor:
    """A tensor that is pinned to no device, since a pattern outlives the block that fills it in."""
    node = from_host(array, dtype, copy)
    node.origin = user_line()
    return Tensor._of(node)


def as_positions(array: Integers, size: int) -> Tensor:
    """Indices in `range(size)`. They are unsigned, so a kernel need clamp only one end."""
    dtype = index_dtype(size)
    return constant(array, dtypes.uint32 if dtype == dtypes.int32 else dtype)


def on_host(indices: Tensor) -> Integers:
    array = to_host(indices._node)
    return array.view(np.int32) if array.dtype == np.uint32 else array


class EntryRuns(NamedTuple):
    """Entries in groups: group i is `order[pointers[i]:pointers[i + 1]]`."""

    order: Tensor | None  # None if they lie so already.
    pointers: Tensor
    starts: Tensor  # These two are on the pointers' memory, which spares each use two slices.
    stops: Tensor
    is_short: bool

    @classmethod
    def of(cls, order: Integers | None, pointers: Integers) -> EntryRuns:
        count = int(pointers[-1])
        own = on_host(kept := constant(pointers, index_dtype(count + 1)))
        return cls(
            None if order is None else as_positions(order, count),
            kept,
            constant(own[:-1], own.dtype, copy=False),
            constant(own[1:], own.dtype, copy=False),
            bool(np.diff(pointers).max(initial=0) <= LONGEST_SERIAL_SUM),
        )


class Side:
    """The rows of some entries, or their columns. It is given one way, and derives the other."""

    _unwatched_attributes = ("reordered",)

    def __init__(
        self, length: int, coords: Integers | None = None, pointers: Integers | None = None
    ) -> None:
        self.length = length
        self.partners: Tensor | None = None  # The other side's coordinates, in the runs' order.
        # The latest data to be put in that order, the device that was pinned, and the result.
        self.reordered: tuple[Node, str | None, Tensor] | None = None
        # The entries sorted by this side and then by the other. False if they are, and distinct.
        self.merged: tuple[Sparsity, EntryRuns] | bool | None = None
        if coords is not None:
            self.coords = as_positions(coords, length)
        if pointers is not None:
            self.runs = EntryRuns.of(None, pointers)

    @cached_property
    def coords(self) -> Tensor:
        lines = np.arange(self.length, dtype=index_dtype(self.length))
        return as_positions(lines.repeat(np.diff(on_host(self.runs.pointers))), self.length)

    @cached_property
    def runs(self) -> EntryRuns:
        return EntryRuns.of(*grouped(np, on_host(self.coords), self.length))


class Sparsity(NamedTuple):
    """A pattern, its transpose and its other formats share their sides, and what those derive."""

    sides: tuple[Side, Side]
    format: str

    @classmethod
    def listing(cls, shape: tuple[int, int], rows: Integers, columns: Integers) -> Sparsity:
        return cls((Side(shape[0], rows), Side(shape[1], columns)), "coo")

    @classmethod
    def compressed(cls, axis: int, length: int, indices: Integers, pointers: Integers) -> Sparsity:
        """`length` is that of the other axis."""
        major, minor = Side(len(pointers) - 1, pointers=pointers), Side(length, indices)
        return cls((minor, major) if axis else (major, minor), FORMATS[axis])

    @property
    def shape(self) -> tuple[int, int]:
        return self.sides[0].length, self.sides[1].length

    @property
    def major(self) -> int:
        """The axis by which canonical entries are sorted first."""
        return int(self.format == "csc")

    @property
    def T(self) -> Sparsity:
        format = self.format if self.format == "coo" else FORMATS[1 - self.major]
        return Sparsity((self.sides[1], self.sides[0]), format)

    def coordinates(self) -> tuple[Integers, Integers]:
        """On the host, and wide enough for any arithmetic."""
        rows, columns = (on_host(side.coords).astype(np.int64) for side in self.sides)
        return rows, columns

    def keys(self, axis: int) -> Integers:
        """A number for each entry's place, which counts along the axis last."""
        coords = self.coordinates()
        keys: Integers = coords[axis] * self.shape[1 - axis] + coords[1 - axis]
        return keys

    def partners(self, axis: int) -> Tensor:
        """The coordinates on the other axis, in the order of this one's runs."""
        side, other = self.sides[axis], self.sides[1 - axis]
        if (order := side.runs.order) is None:
            return other.coords
        if side.partners is None:
            side.partners = as_positions(on_host(other.coords)[on_host(order)], other.length)
        return side.partners

    def merged(self, axis: int) -> tuple[Sparsity, EntryRuns | None]:
        """The distinct places in order, compressed along an axis, and the entries at each.

        There are no runs if the entries are those places already.
        """
        side = self.sides[axis]
        if side.merged is None:
            side.merged = self._merged(axis)
        return side.merged if isinstance(side.merged, tuple) else (self.lying(axis), None)

    def lying(self, axis: int) -> Sparsity:
        """Compressed along an axis, by which the entries are in order."""
        return Sparsity(self.sides, FORMATS[axis])

    def _merged(self, axis: int) -> tuple[Sparsity, EntryRuns] | bool:
        keys = self.keys(axis)
        if (keys[1:] > keys[:-1]).all():
            return False
        keys = keys[order := np.argsort(keys, kind="stable")]
        firsts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        runs = EntryRuns.of(order, np.append(firsts, len(keys)))
        return of_keys(self.shape, axis, keys[firsts]), runs


def of_keys(shape: tuple[int, int], axis: int, keys: Integers) -> Sparsity:
    """The pattern with these ascending, distinct `keys(axis)`."""
    length = shape[1 - axis]
    pointers = np.searchsorted(keys, np.arange(shape[axis] + 1) * length)
    pattern = Sparsity.compressed(axis, length, keys % max(length, 1), pointers)
    pattern.sides[axis].merged = False
    return pattern
