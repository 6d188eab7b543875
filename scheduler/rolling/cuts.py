"""Cuts a timeline into pieces of which many are equal: the turns of its loops.

Any cuts give the right values, so this is only about cost. It cuts near every occurrence of one
signature, as content-defined chunking does with files. So irregular turns, and an outer loop's own
work, are just pieces of other kinds, and do not shift the cuts that follow.
"""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import NDArray

from lazy.graph.calls import Signature
from lazy.graph.node import Node
from lazy.graph.ops import PRODUCTS, Op
from lazy.scheduler.rolling.timeline import Integers, Timeline

# Rolling must spare the planning of this many operations, which takes about 30 ms on Zen 5.
LEAST_SPARED = 256
_LEAST_TURNS = 8
# A piece, with what its cuts store, is worth the planning of this many operations. It is at most
# half its own length, since short ones are joined.
_PIECE_COST = 4
# Turns are joined up to this length, which spreads that cost and lets them fuse, if that leaves a
# few pieces. Unless they are very short, it must leave enough to repay the longer plan.
_JOINED_LENGTH, _SHORT_LENGTH = 64, 16
_FEW_PIECES, _MANY_PIECES = 4, 64
_LARGE_PRODUCT_BYTES = 256 << 10
_CACHED_GRID_BYTES = range(1 << 20, 16 << 20)  # Smaller ones are not tiled. Zen 5's L3 has 32 MiB.

_BASE = 0x9E3779B97F4A7C15  # Odd, so it has an inverse modulo 2**64.
_RANKS = {op: rank for rank, op in enumerate(Op)}


class Fingerprints:
    """Polynomial hashes of any stretches of a sequence, each in constant time."""

    def __init__(self, values: Integers) -> None:
        powers, self._inverses = (
            np.cumprod(np.full(len(values) + 1, base, np.uint64))
            for base in (_BASE, pow(_BASE, -1, 1 << 64))
        )
        mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(_BASE)
        mixed ^= mixed >> np.uint64(29)
        self._sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed * powers[:-1])])

    def of(self, starts: Integers, stops: Integers) -> NDArray[np.uint64]:
        prints: NDArray[np.uint64] = self._sums[stops] - self._sums[starts]
        prints *= self._inverses[starts]
        return prints


def find_cuts(timeline: Timeline) -> Integers:
    """The places at which pieces begin, from 0, and then the end of the last piece."""
    prints, costs = Fingerprints(timeline.signatures), _costs_of_cutting(timeline)
    alone = np.cumsum(np.append(0, timeline.each(map(_is_best_alone, timeline.examples))))
    cuts, stretches = {0}, [(0, len(timeline.nodes))]
    for start, stop in stretches:
        if len(marks := _marks(timeline.signatures, prints, start, stop)):
            turns = _cheapest_cuts(marks, prints, costs, stop)
            cuts.update(_joined(turns, prints, alone))
            # What lies before, after or between these turns may have loops of its own.
            rest = itertools.pairwise([start, *turns.tolist(), stop])
            stretches += [(a, b) for a, b in rest if LEAST_SPARED < b - a < stop - start]
    return np.array(sorted(cuts))


def _marks(signatures: Integers, prints: Fingerprints, start: int, stop: int) -> Integers:
    """The places of the signature whose intervals leave the least to plan, if any spares enough."""
    places = start + np.argsort(signatures[start:stop], kind="stable")
    recurs = signatures[places[:-1]] == signatures[places[1:]]
    starts, stops = places[:-1][recurs], places[1:][recurs]
    owners = signatures[starts]
    # An interval begins with its signature, so those of two signatures are never equal.
    spared = stops - starts
    spared[np.unique(prints.of(starts, stops), return_index=True)[1]] = 0
    totals = np.bincount(owners, spared) * (np.bincount(owners) >= _LEAST_TURNS - 1)
    if totals.max(initial=0) < LEAST_SPARED:
        return places[:0]
    gains = totals - np.bincount(owners, np.minimum(_PIECE_COST, (stops - starts) / 2))
    best = np.where(totals >= LEAST_SPARED, gains, -np.inf).argmax()
    return start + np.flatnonzero(signatures[start:stop] == best)


def is_storable(node: Node) -> bool:
    """Whether a node is an array, and has no gradient's history that it would keep alive."""
    return type(node.params) is not Signature and not node.tracking


def _costs_of_cutting(timeline: Timeline) -> NDArray[np.float64]:
    """For each place, about the bytes that a cut there would have to store.

    A value with several readers would likely be stored anyway, and a slice would never be.
    """
    examples = timeline.examples
    is_fleeting = timeline.each(node.op is Op.SLICE or not is_storable(node) for node in examples)
    reads = np.bincount(timeline.owners[timeline.sources] + 1, minlength=len(timeline.owners))[1:]
    sizes = timeline.each(node.nbytes for node in examples)
    costs = timeline.alive(sizes * (1 + (reads == 1) + 4 * is_fleeting))
    # Ties must not depend on where the timeline begins, or each part of a loop gets its own plan.
    costs[1:] -= timeline.each(_RANKS[node.op] / len(Op) for node in examples)
    return costs


def _cheapest_cuts(
    marks: Integers, prints: Fingerprints, costs: NDArray[np.float64], stop: int
) -> Integers:
    """A cut after each mark, as far into equal intervals."""
    _, kinds, counts = np.unique(
        prints.of(marks[:-1], marks[1:]), return_inverse=True, return_counts=True
    )
    # The middle one of a kind is typical: near an end, what is alive differs.
    typical = np.argsort(kinds, kind="stable")[np.cumsum(counts) - (counts + 1) // 2]
    offsets = np.array([1 + costs[marks[n] + 1 : marks[n + 1] + 1].argmin() for n in typical])
    usual = counts.argmax()
    cuts = marks + offsets[np.append(kinds, usual)]
    cuts = cuts[cuts <= stop]
    # The first turn begins before its mark, if what is there is like the others.
    first = cuts[:1] - (marks[typical[usual] + 1] - marks[typical[usual]])
    is_turn = first[0] >= 0 and prints.of(first, cuts[:1])[0] in prints.of(cuts[:-1], cuts[1:])
    return np.append(first, cuts) if is_turn else cuts


def _is_best_alone(node: Node) -> bool:
    """Whether a turn with this node should not be joined to the next.

    Joined turns fuse with each other, and so not into a matmul. Joined sweeps become one tiled
    kernel, which takes ten times as long to compile, and gains little on a grid that is in cache.
    """
    if node.op in PRODUCTS:
        return node.nbytes >= _LARGE_PRODUCT_BYTES
    return node.op is Op.SLICE and node.nbytes in _CACHED_GRID_BYTES


def _joined(cuts: Integers, prints: Fingerprints, alone: NDArray[np.float64]) -> list[int]:
    """The cuts that are left once runs of short, equal turns are joined, a few at a time.

    `alone` counts the nodes before each place whose turns are best left alone.
    """
    places, kept, first = cuts.tolist(), [], 0
    for _, run in itertools.groupby(prints.of(cuts[:-1], cuts[1:]).tolist()):
        turns = len(list(run))
        length = places[first + 1] - places[first]
        together = max(1, _JOINED_LENGTH // length)
        least = together * (_FEW_PIECES if length < _SHORT_LENGTH else _MANY_PIECES)
        if turns < least or alone[places[first + 1]] > alone[places[first]]:
            together = 1
        whole, end = first + turns - turns % together, first + turns
        # The turns that are left over at the end stay together, and go with what follows.
        spare = places[whole:end] if end < len(places) - 1 else [places[whole]]
        kept += places[first:whole:together] + spare
        first = end
    return [*kept, places[-1]]
