"""A sparse matrix as a value, a pattern with a node of data, and its changes of format."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.graph.primitives.segments import segments
from lazy.semantics.arithmetic import as_bool
from lazy.semantics.conversion import realized
from lazy.sparse.patterns import FORMATS, EntryRuns, Integers, Sparsity, as_positions, on_host
from lazy.tensor import Tensor


def picked(x: Node, *indices: Tensor) -> Node:
    """`x[*indices]`, for indices that are known to be in range."""
    if not x.size:
        return literal(0, indices[0].shape + x.shape[len(indices) :], x.dtype)
    return build.gather(x, [each._node for each in indices])


def in_order(x: Node, runs: EntryRuns) -> Node:
    return x if runs.order is None else picked(x, runs.order)


def combined(combine: Op, ordered: Node, runs: EntryRuns) -> Node:
    """One result for each run, of values that are in the runs' order."""
    return segments(combine, ordered, runs.starts._node, runs.stops._node, is_short=runs.is_short)


def added_into(shape: tuple[int, ...], values: Node, *indices: Tensor) -> Node:
    """Zeros with the values added at the indices."""
    dtype = dtypes.int32 if values.dtype == dtypes.bool_ else values.dtype
    total = literal(0, shape, dtype)
    if values.size:
        total = build.scatter(total, build.cast(values, dtype), [x._node for x in indices], Op.ADD)
    return as_bool(total) if values.dtype == dtypes.bool_ else total


class Entries(NamedTuple):
    pattern: Sparsity
    data: Node

    @classmethod
    def listed(
        cls, shape: tuple[int, int], rows: Integers, columns: Integers, data: Node
    ) -> Entries:
        return cls(Sparsity.listing(shape, rows, columns), data)

    @classmethod
    def of_dense(cls, x: Node) -> Entries:
        """The elements that are not zero. It realizes which those are."""
        rows, columns = x.shape
        pattern = Sparsity.listing((rows, columns), *np.nonzero(realized(as_bool(x))))
        return cls(pattern, picked(x, *(side.coords for side in pattern.sides)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def T(self) -> Entries:
        return Entries(self.pattern.T, self.data)

    @property
    def H(self) -> Entries:
        return Entries(self.pattern.T, build.conj(self.data))

    def at(self, positions: Integers) -> Node:
        """The data of some entries."""
        return picked(self.data, as_positions(positions, self.data.size))

    def dense(self) -> Node:
        return added_into(self.shape, self.data, *(side.coords for side in self.pattern.sides))

    def canonical(self, axis: int | None = None) -> Entries:
        """Sorted, with duplicates summed. It is compressed along the axis, if one is given."""
        pattern, runs = self.pattern.merged(self.pattern.major if axis is None else axis)
        pattern = pattern._replace(format=self.pattern.format) if axis is None else pattern
        if runs is None:
            return Entries(pattern, self.data)
        data = in_order(self.data, runs)
        has_duplicates = runs.pointers.size - 1 < data.size
        return Entries(pattern, combined(Op.ADD, data, runs) if has_duplicates else data)

    def in_format(self, format: str) -> Entries:
        """As in SciPy, duplicates are summed only on the way from COO."""
        if format not in FORMATS:
            raise ValueError(f"the format must be 'csr', 'csc' or 'coo', not {format!r}")
        if format in ("coo", self.pattern.format):
            return Entries(self.pattern._replace(format=format), self.data)
        axis = FORMATS.index(format)
        return self.canonical(axis) if self.pattern.format == "coo" else self.along(axis)

    def along(self, axis: int) -> Entries:
        """Compressed along an axis. The entries of each line keep their order."""
        pattern = self.pattern
        if (runs := pattern.sides[axis].runs).order is None:
            return Entries(pattern.lying(axis), self.data)
        indices, pointers = on_host(pattern.partners(axis)), on_host(runs.pointers)
        moved = Sparsity.compressed(axis, self.shape[1 - axis], indices, pointers)
        return Entries(moved, in_order(self.data, runs))

    def only(self, is_kept: Any) -> Entries:
        """Those that a mask on the host picks, in the same format."""
        kept, pattern = np.flatnonzero(is_kept), self.pattern
        coords = (on_host(side.coords)[kept] for side in pattern.sides)
        listing = Sparsity.listing(self.shape, *coords)
        return Entries(listing._replace(format=pattern.format), self.at(kept))

    def without_zeros(self) -> Entries:
        """It realizes which those are."""
        return self.only(realized(as_bool(self.data)))
