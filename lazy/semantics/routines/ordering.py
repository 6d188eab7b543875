"""Sorting, selecting and searching along the last axis. NaN counts as the largest value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node

# A row of up to this many times k is sorted whole, which is then quicker than selecting from it.
_SORTED_WHOLE = 4


def _as_ordered_integers(xp: Any, x: Any) -> Any:
    """int32s that compare as these float32s sort. Adding zero makes the two zeros one."""
    bits = xp.ascontiguousarray(xp.where(x == x, x + 0, math.nan)).view(dtypes.int32)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _stable_order(xp: Any, x: Any, descending: bool) -> Any:
    if x.dtype in (dtypes.float32, dtypes.int32) and x.shape[-1] < 1 << 32:
        # With its position below it each key is distinct, so the vectorised, unstable sort will do.
        keys = x if x.dtype == dtypes.int32 else _as_ordered_integers(xp, x)
        packed = (~keys if descending else keys).astype(dtypes.int64) << 32
        packed |= xp.arange(x.shape[-1])
        packed.sort(axis=-1)
        return packed.astype(dtypes.uint32)
    if descending:
        return x.shape[-1] - 1 - xp.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1]
    return xp.argsort(x, axis=-1, kind="stable")


@dataclass(frozen=True)
class Argsort(ArrayRoutine):
    descending: bool

    def run(self, xp: Any, *arrays: Any) -> Any:
        return _stable_order(xp, arrays[0], self.descending)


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
        if x.dtype.kind == "f" and (zeros := x == 0).any():
            ordered[ordered == 0] = x[zeros]
        return ordered

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        ranks = argsort(argsort(inputs[0], self.descending))
        return build.gather_along(g, ranks, len(g.shape) - 1)


@dataclass(frozen=True)
class TopK(ArrayRoutine):
    """The positions of the best `k`, best first. Of equal values, the earliest wins."""

    k: int
    largest: bool

    def run(self, xp: Any, *arrays: Any) -> Any:
        (x,), k = arrays, self.k
        if x.shape[-1] <= _SORTED_WHOLE * k:
            return _stable_order(xp, x, self.largest)[..., :k]
        place = x.shape[-1] - k if self.largest else k - 1
        last = xp.partition(x, place, axis=-1)[..., place, None]
        ties = (x == last) | ((x != x) & (last != last))
        low, high = (last, x) if self.largest else (x, last)
        wins = ((low < high) | (high != high)) & ~ties
        room = k - wins.sum(-1, keepdims=True)
        chosen = xp.nonzero(wins | (ties & (ties.cumsum(-1) <= room)))[-1].reshape(*x.shape[:-1], k)
        order = _stable_order(xp, xp.take_along_axis(x, chosen, -1), self.largest)
        return xp.take_along_axis(chosen, order, -1)


@dataclass(frozen=True)
class Search(ArrayRoutine):
    """Where each of a row of values belongs in a sorted row."""

    side: str

    def run(self, xp: Any, *arrays: Any) -> Any:
        ordered, values = arrays
        if ordered.ndim == 1:
            return xp.searchsorted(ordered, values, side=self.side)
        return xp.stack([self.run(xp, *pair) for pair in zip(ordered, values, strict=True)])
