"""What primitives cannot compose: running products and extremes, and stepping to the next float."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.semantics.arithmetic import elementwise
from lazy.semantics.routines.bits import bits_of, nan_key, sort_keys
from lazy.semantics.shapes import swap_axes


@dataclass(frozen=True)
class Cumprod(ArrayRoutine):
    def run(self, xp: Any, *arrays: Any) -> Any:
        return xp.cumprod(arrays[0], axis=-1, dtype=arrays[0].dtype)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        """Solves `s[i] = g[i] + x[i + 1] s[i + 1]` by doubling. It never divides by a zero."""
        axis, length = len(y.shape) - 1, y.shape[-1]

        def ahead(row: Node, by: int) -> Node:
            return build.extend(build.piece(row, axis, range(by, length)), axis, length, 0)

        link, reach = ahead(build.conj(inputs[0]), 1), 1
        while reach < length:
            g = g + elementwise(Op.MULTIPLY, link, ahead(g, reach))
            link, reach = elementwise(Op.MULTIPLY, link, ahead(link, reach)), 2 * reach
        before = build.piece(build.flip(build.conj(y), axis), axis, range(1, length))
        return elementwise(Op.MULTIPLY, g, build.flip(build.extend(before, axis, length, 1), axis))


@dataclass(frozen=True)
class RunningExtreme(ArrayRoutine):
    """The largest or smallest value so far. The latest of equal ones gets the gradient."""

    largest: bool

    def run(self, xp: Any, *arrays: Any) -> Any:
        if xp is np:
            return (np.maximum if self.largest else np.minimum).accumulate(arrays[0], axis=-1)
        best, reach = arrays[0].copy(), 1  # CuPy has no such scan, so the reach is doubled.
        while reach < best.shape[-1]:
            pair = best[..., reach:], best[..., :-reach]
            best[..., reach:] = xp.maximum(*pair) if self.largest else xp.minimum(*pair)
            reach *= 2
        return best

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        lengths = enumerate(y.shape)
        *rows, own = (build.positions(y.shape, n, build.index_dtype(size)) for n, size in lengths)
        records = build.where(inputs[0].equals(y), own, 0)
        sources = call(RunningExtreme(largest=True), [records], y.shape, own.dtype)
        return build.scatter(build.zeros_like(g), g, [*rows, sources], Op.ADD)


def running_extreme(x: Node, axis: int, *, largest: bool) -> Node:
    if x.dtype in dtypes.COMPLEX:
        raise TypeError(f"a running extreme needs real numbers, not {x.dtype}")
    rows = swap_axes(build.cast(x, dtypes.accumulator(x.dtype)), axis, -1)
    best = call(RunningExtreme(largest), [rows], rows.shape, rows.dtype)
    return swap_axes(build.cast(best, x.dtype), axis, -1)


@dataclass(frozen=True)
class NextAfter(ArrayRoutine):
    core_axes, copies = 0, 3

    def run(self, xp: Any, *arrays: Any) -> Any:
        dtype, nan = arrays[0].dtype, nan_key(arrays[0].dtype)
        start, goal = (sort_keys(xp, each) for each in arrays)
        moved = xp.where(start < goal, start + 1, start - 1)
        bits = abs(moved) | xp.where(start == 0, moved, start) & np.iinfo(moved.dtype).min
        bits = xp.where(start == goal, bits_of(arrays[1]), bits)
        quiet = int(bits_of(np.array(np.nan, dtype)))
        return xp.where(xp.maximum(start, goal) == nan, quiet, bits).view(dtype)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return g if which == 0 else build.zeros_like(g)
