"""Cuts a scan and its gradient into blocks of turns, so that fewer states are kept.

The first pass keeps only the carries at the start of each block. The gradient then runs a block
forward again, keeps its states, and runs it in reverse. With L levels of blocks, n turns keep about
L times the L-th root of n states, and run forward L times.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from lazy.graph import build
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.scheduler.loops.graphs import OpenScan, ScanCall, argument

# For each sequence of a gradient that is a stack of saved states, the result of the forward scan.
Saved: TypeAlias = Mapping[int, int]
# Gives the results of the gradient's scan. It ignores the sequences that are saved states.
Reverser: TypeAlias = Callable[[ScanCall], list[Node]]

# A block of this share more or fewer turns than the best is taken, if it leaves none over.
_SLACK = 0.3


def kept_bytes(forward: ScanCall, saved: Saved, length: int, levels: int) -> int:
    """The bytes of the states that are kept at once."""
    if not (block := _block_length(forward, saved, length, levels)):
        return length * _saved_bytes(forward, saved)
    inner = kept_bytes(forward, saved, block, levels - 1)
    return length // block * _carried_bytes(forward) + inner


def _saved_bytes(forward: ScanCall, saved: Saved) -> int:
    return sum(map(forward.output_bytes, set(saved.values())))


def _carried_bytes(forward: ScanCall) -> int:
    return sum(each.nbytes for each in forward.firsts)


def _block_length(forward: ScanCall, saved: Saved, length: int, levels: int) -> int | None:
    """The turns in a block, so that each level keeps equal bytes. None if that saves nothing."""
    if levels == 1:
        return None
    ratio = _saved_bytes(forward, saved) / max(1, _carried_bytes(forward))
    best = length / (length * ratio) ** (1 / levels) if ratio else length
    if best > length / 2:
        return _block_length(forward, saved, length, levels - 1) if levels > 2 else None
    near = range(math.ceil(best * (1 - _SLACK)), int(best * (1 + _SLACK)) + 1)
    even = (size for size in near if length % size == 0 and size < length)
    return min(even, key=lambda size: abs(size - best), default=max(1, round(best)))


def in_blocks(
    forward: ScanCall, saved: Saved, length: int, levels: int
) -> tuple[list[Node], Reverser]:
    """The results of so many turns of the forward scan, and what builds those of its gradient."""
    if not (block := _block_length(forward, saved, length, levels)):
        results = forward.results(length)

        def plain(backward: ScanCall) -> list[Node]:
            pairs = enumerate(backward.sequences)
            sequences = [results[saved[n]] if n in saved else x for n, x in pairs]
            return backward._replace(sequences=sequences).results(length)

        return results, plain
    if length % block:
        return _with_tail(forward, saved, length, length % block, levels, block)
    return _Blocks(forward, saved, range(length), block, levels).parts()


def _with_tail(
    forward: ScanCall, saved: Saved, length: int, extra: int, levels: int, block: int
) -> tuple[list[Node], Reverser]:
    """The turns that fill no block come last, so they are not run twice."""
    is_reversed = forward.routine.is_reversed
    even = range(extra, length) if is_reversed else range(length - extra)
    rest = range(extra) if is_reversed else range(length - extra, length)

    def tail_of(scan: ScanCall, firsts: Sequence[Node], skipped: Saved) -> ScanCall:
        pairs = enumerate(scan.sequences)
        sequences = [x if n in skipped else build.piece(x, 0, rest) for n, x in pairs]
        return scan._replace(firsts=firsts, sequences=sequences)

    def joined(head: list[Node], tail: list[Node], lasts: list[Node]) -> list[Node]:
        pairs = list(zip(head, tail, strict=True))[len(lasts) :]
        return [*lasts, *(build.concat(pair[:: -1 if is_reversed else 1], 0) for pair in pairs)]

    head, reverse_head = _Blocks(forward, saved, even, block, levels).parts()
    count = len(forward.firsts)
    tail, reverse_tail = in_blocks(tail_of(forward, head[:count], {}), saved, extra, levels - 1)

    def reverse(backward: ScanCall) -> list[Node]:
        count = len(backward.firsts)
        first = reverse_tail(tail_of(backward, backward.firsts, saved))
        second = reverse_head(backward._replace(firsts=first[:count]))
        return joined(second, first, second[:count])

    return joined(head, tail, tail[:count]), reverse


class _Blocks:
    """Some turns of a scan, which are a whole number of blocks."""

    def __init__(
        self, forward: ScanCall, saved: Saved, turns: range, block: int, levels: int
    ) -> None:
        self.forward, self.saved, self.turns = forward, saved, turns
        self.block, self.levels, self.count = block, levels, len(turns) // block

    def parts(self) -> tuple[list[Node], Reverser]:
        forward, count = self.forward, len(self.forward.firsts)
        outer = self._outer(forward)
        results = self._one_block(forward, outer, list(outer.carries), {}).results(self.block)
        outer.outputs = [*results, *outer.carries]
        whole = outer.results()
        self.starts = whole[len(results) :]
        return self._flattened(whole[: len(results)], count), self._reverse

    def _reverse(self, backward: ScanCall) -> list[Node]:
        outer = self._outer(backward)
        firsts = {argument(stack, stack.shape[1:]): stack for stack in self.starts}
        outer.entries |= firsts
        again = self._one_block(self.forward, outer, list(firsts), {})
        _, reverse = in_blocks(again, self.saved, self.block, self.levels - 1)
        outer.outputs = reverse(self._one_block(backward, outer, list(outer.carries), self.saved))
        return self._flattened(outer.results(), len(backward.firsts))

    def _outer(self, scan: ScanCall) -> OpenScan:
        """A scan over the blocks, whose first entry is where each starts."""
        starts = build.iota(self.count, build.index_dtype(self.turns.stop)) * self.block
        entries = {argument(starts, ()): starts + self.turns.start}
        carries = {argument(first): first for first in scan.firsts}
        return OpenScan({}, carries, entries, [], self.count, scan.routine.is_reversed)

    def _one_block(
        self, scan: ScanCall, outer: OpenScan, firsts: Sequence[Node], skipped: Saved
    ) -> ScanCall:
        start = next(iter(outer.entries))
        rows = build.iota(self.block, start.dtype) + build.broadcast(start, (self.block,))

        def passed_in(x: Node) -> Node:
            outer.constants[own := argument(x)] = x
            return own

        sequences = [
            literal(0, (self.block, *x.shape[1:]), x.dtype)
            if n in skipped
            else build.gather(passed_in(x), [rows])
            for n, x in enumerate(scan.sequences)
        ]
        scalars = [Node(Op.SCALAR, (), (), each.dtype, each.params) for each in scan.scalars]
        return ScanCall(
            scan.routine, list(map(passed_in, scan.constants)), firsts, sequences, scalars
        )

    def _flattened(self, results: Sequence[Node], carries: int) -> list[Node]:
        stacks = (build.reshape(x, (len(self.turns), *x.shape[2:])) for x in results[carries:])
        return [*results[:carries], *stacks]
