"""Where a sparse array's entries are. That is always known, on the host, and never changes."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.graph import dtypes
from lazy.graph.build import index_dtype
from lazy.graph.grouping import grouped, stable_order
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

    @classmethod
    def canonical(cls, axis: int, length: int, indices: Integers, pointers: Integers) -> Sparsity:
        """The same, for indices that are known to ascend in each line."""
        pattern = cls.compressed(axis, length, indices, pointers)
        pattern.sides[axis].merged = False
        return pattern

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
        major, minor = (on_host(self.sides[each].coords) for each in (axis, 1 - axis))
        is_tied = major[1:] == major[:-1]
        if ((major[1:] > major[:-1]) | (is_tied & (minor[1:] > minor[:-1]))).all():
            return False
        order = stable_order(np, minor)
        order = order[stable_order(np, major[order])]
        major, minor = major[order], minor[order]
        is_new = (major[1:] != major[:-1]) | (minor[1:] != minor[:-1])
        firsts = np.flatnonzero(np.concatenate([[True], is_new]))
        pointers = grouped(np, major[firsts], self.shape[axis])[1]
        pattern = Sparsity.canonical(axis, self.shape[1 - axis], minor[firsts], pointers)
        return pattern, EntryRuns.of(order, np.append(firsts, len(order)))

    def in_scipy(self, data: Integers) -> Any:
        """SciPy's CSR array with this pattern, whose entries must be in order by their rows."""
        indices, pointers = on_host(self.sides[1].coords), on_host(self.sides[0].runs.pointers)
        return scipy_rows(self.shape[1], data, indices, pointers)


def scipy_rows(columns: int, data: Any, indices: Any, pointers: Any) -> Any:
    """SciPy's CSR array, on copies, since it may sort them."""
    from scipy.sparse import csr_array

    parts = data, indices.astype(index_dtype(columns), copy=False), pointers
    return csr_array(parts, shape=(len(pointers) - 1, columns), copy=True)
