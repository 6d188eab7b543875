"""Works out what each piece of a cut timeline reads and stores, and which pieces are alike."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lazy.graph.node import Node
from lazy.graph.ops import WRITES
from lazy.graph.primitives.writes import is_small_write, is_strided_write
from lazy.scheduler.requests import limits
from lazy.scheduler.rolling.cuts import Fingerprints, find_cuts, is_storable
from lazy.scheduler.rolling.timeline import Integers, Timeline

# Finding that a turn may overwrite its state costs about as much as moving this many bytes.
_LEAST_OVERWRITTEN_BYTES = 2 << 20
_STARTING_PIECES = 4  # The work before a loop, and a turn for each of three rotating buffers.


class Turn(NamedTuple):
    """One turn of a loop, a few short ones together, or the work before or between loops."""

    outputs: list[Node]
    graph: list[Node] | None  # What the outputs will need by then, in order.
    kind: int  # Turns of one kind very likely have the same program.
    repeats: int  # How many of its kind are left, counting itself.
    donates: bool  # Whether it is worth looking for inputs that it may overwrite.


def arrays_of(nodes: Sequence[Node]) -> list[Node]:
    return [array for node in nodes for array in (node, *node.inputs)]


def pieces_of(timeline: Timeline) -> tuple[Integers, Integers, list[int]]:
    """The cuts up to the last piece that repeats, the places to store, and each piece's kind."""
    cuts, count = find_cuts(timeline), len(timeline.nodes)
    ends = np.append(cuts, count)[np.searchsorted(cuts, np.arange(count), side="right")]
    is_output = timeline.last_reads >= ends
    kinds = Fingerprints(2 * timeline.signatures + is_output).of(cuts[:-1], cuts[1:]).tolist()
    # The last turns differ, as the loop's variables still hold their intermediate values.
    counts = Counter(kinds)
    while kinds and counts[kinds[-1]] == 1:
        kinds.pop()
    cuts = cuts[: len(kinds) + 1]
    if kinds and counts[kinds[0]] == 1:  # Of the work before the loop, only what the loop reads.
        first, last = timeline.first_operands[cuts[[1, -1]]]
        read = timeline.owners[timeline.sources[first:last]]
        is_output[: cuts[1]] = False
        is_output[read[(read >= 0) & (read < cuts[1])]] = True
    return cuts, np.flatnonzero(is_output[: cuts[-1]]), kinds


def has_room(timeline: Timeline, cuts: Integers, outputs: Integers, asked: list[int]) -> bool:
    """Whether what the cuts store is modest. One plan for the whole may never hold it."""
    examples = timeline.examples
    largest = max([limits.storable_bytes(arrays_of(examples)), *asked])
    for number in np.flatnonzero(np.bincount(timeline.signatures[outputs])):
        node = examples[number]
        if not is_storable(node) or (node.nbytes > largest and node.op not in WRITES):
            return False
    alive = timeline.alive(timeline.each(node.nbytes for node in examples))[cuts[1:]]
    most = min(limits.room_for_extras(), max(limits.MOST_STRANDED_BYTES, sum(asked)))
    return bool(alive.max() - alive.min() <= most)


def as_turns(timeline: Timeline, cuts: Integers, outputs: Integers, kinds: list[int]) -> list[Turn]:
    nodes, operands = timeline.nodes, timeline.operands
    starts = cuts[np.searchsorted(cuts, timeline.readers, side="right") - 1]
    outer = np.flatnonzero(timeline.sources < starts)  # The operands from before their pieces.
    reads = _split(operands, outer, timeline.first_operands[cuts])
    stores = _split(nodes, outputs, cuts)
    kinds = _with_odd_starts_apart(kinds, reads)
    # A piece is not its own graph if it reads a view that an earlier one built and did not store.
    sources = timeline.sources[outer]
    unlisted = set(starts[outer[timeline.owners[sources] != sources]].tolist())
    left, donates = Counter(kinds), _gains_by_donating(timeline, starts)
    if left[kinds[0]] == 1:
        unlisted.add(0)  # The loop may not need all that came before it.
    turns = []
    for kind, read, stored, (start, stop) in zip(
        kinds, reads, stores, itertools.pairwise(cuts.tolist()), strict=True
    ):
        if stored:
            graph = None if start in unlisted else [*dict.fromkeys(read), *nodes[start:stop]]
            turns.append(Turn(stored, graph, kind, left[kind], donates))
        left[kind] -= 1
    return turns


def _split(nodes: Sequence[Node], places: Integers, bounds: Integers) -> list[list[Node]]:
    """The nodes at some places, in a list for each interval between the bounds."""
    chosen = list(map(nodes.__getitem__, places.tolist()))
    return [chosen[a:b] for a, b in itertools.pairwise(np.searchsorted(places, bounds).tolist())]


def _with_odd_starts_apart(kinds: list[int], reads: Sequence[Sequence[Node]]) -> list[int]:
    """Gives kinds of their own to the first turns, if they read fewer arrays than later ones do.

    States often begin as zeros, or as copies of each other. That is not worth other kernels.
    """

    def arrays(piece: int) -> int:
        return len({node for node in reads[piece] if node.inputs or node.buffer})

    last = {kind: piece for piece, kind in enumerate(kinds)}
    first = enumerate(kinds[:_STARTING_PIECES])
    return [k if arrays(n) == arrays(last[k]) else ~n for n, k in first] + kinds[_STARTING_PIECES:]


def _gains_by_donating(timeline: Timeline, starts: Integers) -> bool:
    """Whether the states are large, or a piece writes to a part of one that it was given."""
    examples = timeline.examples
    if any(node.nbytes >= _LEAST_OVERWRITTEN_BYTES for node in examples):
        return True
    writes = timeline.each(is_small_write(node) or is_strided_write(node) for node in examples)
    bases = timeline.first_operands[np.flatnonzero(writes)]
    return bool((timeline.owners[timeline.sources[bases]] < starts[bases]).any())
