"""Picks rows, columns, elements and diagonals of a sparse matrix."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lazy.graph import build
from lazy.graph.node import Node
from lazy.sparse.arguments import host_array
from lazy.sparse.entries import Entries, added_into
from lazy.sparse.patterns import Integers, Sparsity, as_positions, constant, on_host


def as_lines(entry: Any, length: int) -> Integers:
    """One entry of a key, as indices in `range(length)`. An integer gives an array of no axes."""
    if isinstance(entry, slice):
        return np.arange(*entry.indices(length))
    lines = host_array(entry)
    if lines.dtype == bool:
        if lines.shape != (length,):
            raise IndexError(f"a mask of shape {lines.shape} does not fit an axis of size {length}")
        return np.flatnonzero(lines)
    if lines.dtype.kind not in "iu":
        raise IndexError(f"only integers, slices and masks index a sparse array, not {entry!r}")
    for index in (int(lines.min()), int(lines.max())) if lines.size else ():
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for an axis of size {length}")
    return np.asarray(lines.astype(np.int64) % max(length, 1))


def taken(matrix: Entries, axis: int, lines: Integers) -> Entries:
    """Some rows or columns, which may repeat. The result is compressed along that axis."""
    pattern = matrix.pattern
    runs = pattern.sides[axis].runs
    starts, stops = (on_host(runs.pointers)[lines + end].astype(np.int64) for end in (0, 1))
    pointers = np.concatenate([[0], np.cumsum(stops - starts)])
    places = np.arange(pointers[-1]) + np.repeat(starts - pointers[:-1], stops - starts)
    indices = on_host(pattern.partners(axis))[places]
    data = matrix.at(places if runs.order is None else on_host(runs.order)[places])
    return Entries(Sparsity.compressed(axis, matrix.shape[1 - axis], indices, pointers), data)


def block(matrix: Entries, lines: list[Integers | None]) -> Entries:
    """Where some rows cross some columns, in the same format. None stands for them all."""
    found, major = matrix, matrix.pattern.major
    for axis in (major, 1 - major):
        if (chosen := lines[axis]) is not None:
            found = taken(found, axis, chosen.reshape(-1))
    return found.in_format(matrix.pattern.format)


def elements(matrix: Entries, rows: Integers, columns: Integers) -> Node:
    """The element at each pair of a row and a column. It looks only at those lines."""
    if matrix.pattern.major:
        return elements(matrix.T, columns, rows)
    lines, numbers = np.unique(rows.reshape(-1), return_inverse=True)
    part = taken(matrix, 0, lines).canonical()
    keys, wanted = part.pattern.keys(0), numbers * matrix.shape[1] + columns.reshape(-1)
    places = np.searchsorted(keys, wanted)
    is_stored = np.append(keys, -1)[places] == wanted
    found = build.where(constant(is_stored, is_stored.dtype)._node, part.at(places * is_stored), 0)
    return build.reshape(found, rows.shape)


def diagonal(matrix: Entries, k: int) -> Node:
    (height, width), k = matrix.shape, operator.index(k)
    length = max(0, min(height + min(k, 0), width - max(k, 0)))
    rows, columns = matrix.pattern.coordinates()
    kept = np.flatnonzero(columns - rows == k)
    return added_into((length,), matrix.at(kept), as_positions(rows[kept] + min(k, 0), length))
