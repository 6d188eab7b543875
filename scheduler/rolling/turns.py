"""Splits the long Python loops behind a request into turns, of which equal ones share a plan.

Each turn stores what later work reads of it, as if the user had asked for that. What follows the
last turn stays pending.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from lazy.graph.calls import routine_of
from lazy.graph.node import Node
from lazy.graph.ops import WRITES, Op
from lazy.graph.primitives.writes import is_small_write, is_strided_write
from lazy.scheduler.placement.choice import TINY_ELEMENTS
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests import frontier, limits
from lazy.scheduler.requests.backward_passes import pending_passes
from lazy.scheduler.requests.donation import Donated
from lazy.scheduler.requests.transactions import pending_transactions
from lazy.scheduler.rolling.cuts import LEAST_SPARED, Fingerprints, find_cuts, is_storable
from lazy.scheduler.rolling.timeline import Integers, Timeline, work_behind

# Finding that a turn may overwrite its state costs about as much as moving this many bytes.
_LEAST_OVERWRITTEN_BYTES = 2 << 20
_STARTING_PIECES = 4  # The work before a loop, and a turn for each of three rotating buffers.
# Matmuls with an array for every so many operations are a model's layers. After so many requests
# they are planned whole, since a layer's own request costs a third of a millisecond.
_OPS_PER_WEIGHT, _ROLLED_REQUESTS, _KNOWN_MODELS = 32, 3, 256
_model_requests: Counter[object] = Counter()  # By line and length.

_tracking, _buffer, _origin = map(attrgetter, ["tracking", "buffer", "origin"])


class Turn(NamedTuple):
    """One turn of a loop, a few short ones together, or the work before or between loops."""

    outputs: list[Node]
    graph: list[Node] | None  # What the outputs will need by then, in order.
    kind: int  # Turns of one kind very likely have the same program.
    repeats: int  # How many of its kind are left, counting itself.
    donates: bool  # Whether it is worth looking for inputs that it may overwrite.


def turns_behind(targets: Sequence[Node]) -> list[Turn]:
    """The turns that take the loops behind a request nearly to their end. There may be none."""
    if any(map(_tracking, targets)):
        return []
    work = work_behind(targets, seen := set[Node]())
    if len(work) <= LEAST_SPARED or _is_a_served_model(targets, work):
        return []
    return _turns(targets, work, seen, [node.nbytes for node in targets])[0]


def running_loops() -> Iterator[list[Turn]]:
    """The turns so far of each loop that is well on its way to the limit on pending work."""
    tried: set[int] = set()
    for holder in reversed(frontier.holders()):
        if holder._node.serial not in tried:
            turns, roots = _running_loop(holder._node)
            tried.update(roots)
            yield turns


def _running_loop(newest: Node) -> tuple[list[Turn], list[int]]:
    work = work_behind([newest], seen := set[Node]())
    if len(work) < limits.LONG_LOOP_OPS or newest.tracking:
        return [], [node.serial for node in work]
    return _turns([newest], work, seen, [])


def _turns(
    targets: Sequence[Node], work: list[Node], seen: set[Node], asked: list[int]
) -> tuple[list[Turn], list[int]]:
    """Gives the serials of the held tensors that it has looked at too."""
    roots = [*targets, *_held_beside(work, seen)]
    serials = [node.serial for node in roots]
    if _is_training(work, seen):
        return [], serials
    timeline = Timeline(work, roots)
    if not (timeline.is_ordered and _is_plain(timeline)):
        return [], serials
    cuts, outputs, kinds = _pieces(timeline)
    if not kinds and any(node.op in WRITES for node in timeline.examples):
        # A sweep through `a[k:, k:]` has other lengths in each turn, which one plan can serve too.
        cuts, outputs, kinds = _pieces(timeline := Timeline(work, roots, by_shape=False))
    is_rolled = kinds and _has_room(timeline, cuts, outputs, asked)
    return _as_turns(timeline, cuts, outputs, kinds) if is_rolled else [], serials


def _is_a_served_model(targets: Sequence[Node], work: Sequence[Node]) -> bool:
    """Whether the same layers are asked for again and again. One plan for them all is then best."""
    if (key := (targets[-1].origin, len(work))) not in _model_requests:
        if not any(node.op is Op.MATMUL for node in work):
            return False
        if len({each.buffer for node in work for each in node.inputs}) * _OPS_PER_WEIGHT < len(
            work
        ):
            return False
        if len(_model_requests) >= _KNOWN_MODELS:
            _model_requests.clear()
    _model_requests[key] += 1
    return _model_requests[key] > _ROLLED_REQUESTS


def _is_training(work: Sequence[Node], seen: set[Node]) -> bool:
    """Gradients and steps have rules of their own for what is stored, and when."""
    others = [node for each in pending_transactions() for node in each.outputs]
    others += [node for each in pending_passes() for node in each.outputs()]
    if not seen.isdisjoint(work_behind(others, set())):
        return True
    # Cuts store what one plan would make again in the backward pass, so only length is a reason.
    is_short = len(work) < limits.LONG_LOOP_OPS
    return is_short and any(origin and origin.is_backward for origin in set(map(_origin, work)))


def _held_beside(work: list[Node], seen: set[Node]) -> list[Node]:
    """The held tensors that share the work, which gains theirs.

    Left pending, a running total or a list of errors would keep every turn's state alive.
    """
    held: list[Node] = []
    apart: set[Node] = set()
    for node in frontier.held_and_pending():
        if node in seen or _reaches(node, seen, apart):
            work += work_behind([node], seen)
            held.append(node)
    return held


def _reaches(root: Node, seen: set[Node], apart: set[Node]) -> bool:
    """Whether a node needs any work that has been seen. If not, all its own is added to `apart`."""
    waiting, visited = [root], {root}
    for node in waiting:
        if not seen.isdisjoint(node.inputs):
            return True
        for source in node.inputs:
            if source.buffer is None and source not in visited and source not in apart:
                visited.add(source)
                waiting.append(source)
    apart |= visited
    return False


def _is_plain(timeline: Timeline) -> bool:
    """Whether the work has no effects, waits for no run, and is worth any plan."""
    examples = timeline.examples
    if any(node.op is Op.CALL and routine_of(node.params).has_effects for node in examples):
        return False
    is_pinned = ambient_device() or any(node.device for node in examples)
    if not is_pinned and all(node.size <= TINY_ELEMENTS for node in _arrays_of(examples)):
        return False
    return Donated not in set(map(type, map(_buffer, timeline.operands)))


def _arrays_of(nodes: Sequence[Node]) -> list[Node]:
    return [array for node in nodes for array in (node, *node.inputs)]


def _pieces(timeline: Timeline) -> tuple[Integers, Integers, list[int]]:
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


def _has_room(timeline: Timeline, cuts: Integers, outputs: Integers, asked: list[int]) -> bool:
    """Whether what the cuts store is modest. One plan for the whole may never hold it."""
    examples = timeline.examples
    largest = max([limits.storable_bytes(_arrays_of(examples)), *asked])
    for number in np.flatnonzero(np.bincount(timeline.signatures[outputs])):
        node = examples[number]
        if not is_storable(node) or (node.nbytes > largest and node.op not in WRITES):
            return False
    alive = timeline.alive(timeline.each(node.nbytes for node in examples))[cuts[1:]]
    most = min(limits.room_for_extras(), max(limits.MOST_STRANDED_BYTES, sum(asked)))
    return bool(alive.max() - alive.min() <= most)


def _as_turns(
    timeline: Timeline, cuts: Integers, outputs: Integers, kinds: list[int]
) -> list[Turn]:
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
