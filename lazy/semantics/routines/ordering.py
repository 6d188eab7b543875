"""Sorting, selecting and searching along the last axis. NaN counts as the largest value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType, Routine, Streaming, call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.semantics.routines import streamed
from lazy.semantics.routines.bits import bits_of, sort_keys

# A row of up to this many times k is sorted whole, which is then quicker than selecting from it.
_SORTED_WHOLE = 4
_FEWEST_REVERSED = 4096
_FEWEST_PICKED_FROM = 1 << 22
_ORDERING_BYTES = 48  # For each element: its keys, its position, and masks and counts of ties.
_SELECTING_BYTES = 512  # For each rank: its counts of digits, and their running sums.
_CHUNK_BYTES = 64 * streamed.CHUNK  # The temporaries of a chunk.


def _stable_order(xp: Any, x: Any, descending: bool) -> Any:
    if x.dtype in (dtypes.float32, dtypes.int32) and x.shape[-1] < 1 << 32:
        # With its position below it each key is distinct, so the vectorised, unstable sort will do.
        keys = sort_keys(xp, x)
        packed = (~keys if descending else keys).astype(dtypes.int64) << 32
        packed |= xp.arange(x.shape[-1])
        packed.sort(axis=-1)
        return packed.astype(dtypes.uint32)
    if descending:
        return x.shape[-1] - 1 - xp.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1]
    return xp.argsort(x, axis=-1, kind="stable")


def _in_chunks(row: ArrayType, more_bytes: int = 0, work_bytes: int = 0) -> Streaming | None:
    is_real = row.dtype not in dtypes.COMPLEX
    return Streaming(_CHUNK_BYTES + more_bytes, work_bytes) if is_real else None


@dataclass(frozen=True)
class Argsort(ArrayRoutine):
    descending: bool
    may_raise = False

    def run(self, xp: Any, *arrays: Any) -> Any:
        return _stable_order(xp, arrays[0], self.descending)

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        return 24 * math.prod(inputs[0].shape) + 2 * inputs[0].nbytes

    def streaming(self, rows: Sequence[ArrayType]) -> Streaming | None:
        (x,) = rows
        return _in_chunks(x, work_bytes=x.shape[-1] * streamed.pair_dtype(x).itemsize)

    def stream_into(self, result: Any, work: Any, *rows: Any) -> None:
        streamed.argsort(result, work.view(streamed.pair_dtype(*rows)), rows[0], self.descending)


def argsort(x: Node, descending: bool = False) -> Node:
    wide = build.cast(x, dtypes.accumulator(x.dtype))
    return call(Argsort(descending), [wide], x.shape, build.index_dtype(x.shape[-1]))


@dataclass(frozen=True)
class Sort(ArrayRoutine):
    descending: bool

    def run(self, xp: Any, *arrays: Any) -> Any:
        (x,) = arrays
        ordered = xp.sort(x, axis=-1)
        ordered = ordered[..., ::-1] if self.descending else ordered
        # The fast sort is not stable, which shows only in the signs of zeros.
        if x.dtype.kind == "f" and (zeros := bits_of(x) << 1 == 0).any():
            ordered[bits_of(ordered) << 1 == 0] = x[zeros]
        return ordered

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        (x,) = inputs
        return (4 if x.dtype in dtypes.FLOATS else 2) * x.nbytes

    def streaming(self, rows: Sequence[ArrayType]) -> Streaming | None:
        return _in_chunks(rows[0])

    def stream_into(self, result: Any, work: Any, *rows: Any) -> None:
        streamed.sort(result, rows[0], self.descending)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        ranks = argsort(argsort(inputs[0], self.descending))
        return build.gather_along(g, ranks, len(g.shape) - 1)


_ASCENDING = Sort(descending=False)


@dataclass(frozen=True)
class OrderStatistics(ArrayRoutine):
    """The values that a sort would put at some places, which are its second input."""

    may_raise, picks = False, True

    def run(self, xp: Any, *arrays: Any) -> Any:
        x, ranks = arrays
        return xp.take_along_axis(_ASCENDING.run(xp, x), ranks.clip(0, x.shape[-1] - 1), -1)

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        return _ASCENDING.scratch_bytes(inputs[:1], inputs[:1]) + 4 * inputs[1].wide_bytes

    def streaming(self, rows: Sequence[ArrayType]) -> Streaming | None:
        return _in_chunks(rows[0], _SELECTING_BYTES * rows[1].shape[-1])

    def stream_into(self, result: Any, work: Any, *rows: Any) -> None:
        x, ranks = rows
        result[...] = streamed.select(x, ranks.clip(0, len(x) - 1))

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return _ASCENDING.gradient(_added_at(g, *inputs), y, inputs[:1], 0)


def _added_at(g: Node, x: Node, places: Node) -> Node:
    """The gradient of rows from that of the values at some of their places."""
    lengths = enumerate(g.shape[:-1])
    rows = [build.positions(g.shape, n, build.index_dtype(size)) for n, size in lengths]
    return build.scatter(build.zeros_like(x), g, [*rows, places], Op.ADD)


@dataclass(frozen=True)
class ValuesAt(ArrayRoutine):
    """The values at some places in each row, which may lie in a file."""

    may_raise, picks = False, True

    def run(self, xp: Any, *arrays: Any) -> Any:
        return xp.take_along_axis(*arrays, -1)

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        x, places = inputs
        mapped = min(x.nbytes, streamed.MAPPED_AT_ONCE * math.prod(places.shape))
        return mapped + 4 * places.wide_bytes

    def streaming(self, rows: Sequence[ArrayType]) -> Streaming | None:
        return Streaming(4 * rows[1].wide_bytes)

    def stream_into(self, result: Any, work: Any, *rows: Any) -> None:
        streamed.pick(result, *rows)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return _added_at(g, *inputs)


def picked_along(rows: Node, places: Node) -> Node:
    """A gather along the last axis. A kernel would map a long file's pages too fast to release."""
    if rows.shape[-1] < _FEWEST_PICKED_FROM:
        return build.gather_along(rows, places, len(rows.shape) - 1)
    return call(ValuesAt(), [rows, places], places.shape, rows.dtype)


@dataclass(frozen=True)
class TopK(ArrayRoutine):
    """The positions of the best `k`, best first. Of equal values, the earliest wins."""

    k: int
    largest: bool
    may_raise = False

    def run(self, xp: Any, *arrays: Any) -> Any:
        x, k = sort_keys(xp, arrays[0]), self.k
        if x.shape[-1] <= _SORTED_WHOLE * k:
            return _stable_order(xp, x, self.largest)[..., :k]
        place = x.shape[-1] - k if self.largest else k - 1
        last = xp.partition(x, place, axis=-1)[..., place, None]
        ties, wins = x == last, x > last if self.largest else x < last
        room = k - wins.sum(-1, keepdims=True)
        chosen = xp.nonzero(wins | (ties & (ties.cumsum(-1) <= room)))[-1].reshape(*x.shape[:-1], k)
        order = _stable_order(xp, xp.take_along_axis(x, chosen, -1), self.largest)
        return xp.take_along_axis(chosen, order, -1)

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        return _ORDERING_BYTES * math.prod(inputs[0].shape)

    def streaming(self, rows: Sequence[ArrayType]) -> Streaming | None:
        candidates = self.k + max(self.k, streamed.CHUNK)
        return Streaming((_ORDERING_BYTES + 32) * candidates)

    def stream_into(self, result: Any, work: Any, *rows: Any) -> None:
        result[...] = streamed.top(rows[0], self.k, self.largest, partial(self.run, np))


@dataclass(frozen=True)
class Search(ArrayRoutine):
    """Where each of a row of values belongs in a sorted row."""

    side: str
    pointwise = (False, True)

    def run(self, xp: Any, *arrays: Any) -> Any:
        # NumPy's search is exact as it is, and reads only a little of the sorted row.
        ordered, values = arrays if xp is np else (sort_keys(xp, each) for each in arrays)
        if ordered.ndim > 1:
            return xp.stack([self.run(xp, *pair) for pair in zip(ordered, values, strict=True)])
        if xp is np and _is_worth_reversing(ordered, values):
            cuts = np.searchsorted(values, ordered, "right" if self.side == "left" else "left")
            runs = np.diff(np.maximum.accumulate(cuts), prepend=0, append=values.size)
            return np.repeat(np.arange(runs.size), runs)
        return xp.searchsorted(ordered, values, side=self.side)

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        return 4 * inputs[1].wide_bytes  # The sorted row is read where it lies.


def _is_worth_reversing(ordered: Any, values: Any) -> bool:
    """Many values that are sorted too are placed sooner by searching them for the few."""
    is_long = values.size >= max(_FEWEST_REVERSED, 2 * ordered.size) and values.dtype.kind != "c"
    return is_long and bool((values[:-1] <= values[1:]).all())


@dataclass(frozen=True)
class Partition(ArrayRoutine):
    """The values, with those at some places where a sort would put them."""

    places: tuple[int, ...]
    copies = 0

    def run(self, xp: Any, *arrays: Any) -> Any:
        if xp is np:
            return np.partition(arrays[0], self.places, axis=-1)
        return xp.sort(arrays[0], axis=-1)  # CuPy's `partition` has no order for NaN.

    def run_into(self, result: Any, *arrays: Any) -> None:
        result[...] = arrays[0]
        result.partition(self.places, axis=-1)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        """The input and the result sort to the same row, which links their places."""
        axis = len(g.shape) - 1
        by_rank = build.gather_along(g, argsort(y), axis)
        return build.gather_along(by_rank, argsort(argsort(inputs[0])), axis)


@dataclass(frozen=True)
class Argpartition(ArrayRoutine):
    places: tuple[int, ...]

    def run(self, xp: Any, *arrays: Any) -> Any:
        if xp is np:
            return np.argpartition(arrays[0], self.places, axis=-1)
        return _stable_order(xp, arrays[0], descending=False)


@dataclass(frozen=True)
class Isin(ArrayRoutine):
    """Whether each of a row of integers is in another. NumPy may use a table of their range."""

    pointwise = (True, False)
    copies, widens = 8, True

    def run(self, xp: Any, *arrays: Any) -> Any:
        if arrays[0].ndim == 1:
            return xp.isin(*arrays)
        return xp.stack([self.run(xp, *pair) for pair in zip(*arrays, strict=True)])


@dataclass(frozen=True)
class TruePlaces(Routine):
    """Where a vector of bools is true. Whoever builds it has counted those places."""

    def run(self, xp: Any, *arrays: Any) -> Any:
        return xp.flatnonzero(arrays[0])

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        return inputs[0].nbytes + results[0].nbytes

    def streaming(self, rows: Sequence[ArrayType]) -> Streaming | None:
        return _in_chunks(rows[0])

    def stream_into(self, result: Any, work: Any, *rows: Any) -> None:
        parts = streamed.chunks(rows[0])
        streamed.fill(result, (start + np.flatnonzero(chunk) for start, chunk in parts))
