"""Merges anchors into kernels, and records why a merge was refused.

Two groups may share a kernel when no third must run between them and the result is within the
device's limits. The kernel's rows are then the finest cut under which every value passed between
them stays in its row. They do share one when losing finer rows costs less than the merge saves.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field

from lazy.fusion.grouping.anchors import Formula
from lazy.fusion.limits import Limits
from lazy.fusion.refusals import Refusal
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.sizes import gcd, typical

_COMBINING = (Op.REDUCE, Op.SEGMENTS)
_PLENTY = 4  # Times the rows that keep a device busy.
_LONG_ROW = 128  # In elements: several cache lines.
_MOST_PADDING = 1.25
_MOST_MOVED = 32  # Groups that one merge may reorder, which keeps planning linear.


@dataclass(eq=False)
class Group:
    members: list[Node]
    position: int  # Every group comes after those that it reads.
    rows: int = 0  # Zero for work that never shares a kernel.
    cost: int = 0
    saved: int = 0  # The cost saved by rereading arrays while their rows are in cache.
    reread_bytes: int = 0  # The largest such array.
    length: int = 0
    steps: int = 0
    arrays: frozenset[Node] = frozenset()  # Its inputs and outputs, where bindings are limited.
    kept_bytes: int = 0  # The bytes of the members that may need scratch.
    # The groups that it reads, each with the most rows that keep those reads within a row.
    sources: dict[Group, int] = field(default_factory=dict)
    readers: dict[Group, None] = field(default_factory=dict)


@dataclass(frozen=True)
class Grouping:
    groups: list[Group]  # In an order in which they can run.
    stored: set[Node]  # The members that outlive their kernel.
    nested: set[Node]  # The members that are computed in the middle of their one reader.
    refusals: dict[tuple[Node, Node], Refusal]  # Why a reader is apart from what it reads.


def group(
    anchors: dict[Node, Formula],
    stored: Set[Node],
    limits_for: Callable[[Node], Limits | None],
) -> Grouping:
    """Groups anchors, given in order. Those for which there are no limits stay alone."""
    readers: defaultdict[Node, list[Node]] = defaultdict(list)
    for node, formula in anchors.items():
        for array in formula.reads:
            readers[array].append(node)
    merger = _Merger(anchors, stored, dict(readers), limits_for)

    refusals = {}
    # Merges that leave plenty of rows go first: one that leaves few rules many others out.
    for plenty in (_PLENTY, 0):
        for node, formula in anchors.items():
            for array in filter(anchors.__contains__, formula.reads):
                if reason := merger.merge(array, node, array, 0, plenty):
                    refusals[array, node] = reason
        for array, siblings in readers.items():
            for first, second in itertools.pairwise(filter(limits_for, siblings)):
                rows = gcd(*(anchors[each].reads[array].rows for each in (first, second)))
                merger.merge(first, second, array, rows, plenty)

    home = merger.home
    apart = {pair: why for pair, why in refusals.items() if home[pair[0]] is not home[pair[1]]}
    outliving = {*stored, *(array for array, _ in apart)}
    groups = sorted(set(home.values()), key=lambda each: each.position)
    order = {node: position for position, node in enumerate(anchors)}
    for each in groups:
        each.members.sort(key=order.__getitem__)
    return Grouping(groups, outliving, merger.nestable - outliving, apart)


class _Merger:
    def __init__(
        self,
        anchors: dict[Node, Formula],
        stored: Set[Node],
        readers: dict[Node, list[Node]],
        limits_for: Callable[[Node], Limits | None],
    ) -> None:
        self.stored, self.readers, self.limits_for = stored, readers, limits_for
        self.nestable = {
            array
            for array, (reader, *others) in readers.items()
            if not others and array not in stored and anchors[reader].reads[array].once
            if not (_runs_down_columns(array) and _runs_down_columns(reader))
            # A concat or a pad would compute it for every element, and not just for its own.
            if _steps(reader) <= _MOST_PADDING * typical(array.size)
        }
        self.home: dict[Node, Group] = {}
        for position, (node, formula) in enumerate(anchors.items()):
            self.home[node] = alone = Group([node], position)
            if limits := limits_for(node):
                steps = _steps(node)
                traffic = formula.bytes_read(steps) + typical(node.nbytes)
                alone.rows, alone.length = node.size, formula.length
                alone.cost = steps * formula.cost + traffic * limits.byte_cost
                alone.steps, alone.arrays = steps, frozenset([node, *formula.reads])
                needs_scratch = node not in self.nestable and node not in stored
                alone.kept_bytes = limits.bytes_of(node) if needs_scratch else 0
            for array, access in formula.reads.items():
                if array in self.home:
                    _connect(self.home[array], alone, access.rows)

    def merge(
        self, first: Node, second: Node, shared: Node, rows: int, plenty: int
    ) -> Refusal | None:
        """Merges the groups of two nodes that both touch `shared`, or says why not."""
        early, late = sorted((self.home[first], self.home[second]), key=lambda g: g.position)
        if early is late:
            return None
        limits = self.limits_for(second)
        if limits is None or not early.rows or not late.rows:
            return Refusal.ALONE
        if first.device != second.device:
            return Refusal.DEVICES
        common = gcd(rows, early.rows, late.rows, late.sources.get(early, 0))
        rows, shared_bytes = typical(common), typical(shared.nbytes)  # The rest only weighs costs.
        if rows < min(plenty * limits.parallel_rows, typical(early.rows), typical(late.rows)):
            return Refusal.FEW_ROWS  # For now: merges that keep more rows go first.
        if reason := _beyond_limits(early, late, rows, limits):
            return reason
        arrays: frozenset[Node] = frozenset()
        if limits.bindings < sys.maxsize:
            arrays = self._arrays_together(early, late)
            if limits.bindings_for(arrays) > limits.bindings:
                return Refusal.BUFFERS
        cost, saved = early.cost + late.cost, early.saved + late.saved
        reread_bytes = max(early.reread_bytes, late.reread_bytes)
        if shared in self.nestable:
            cost -= shared_bytes * limits.byte_cost
        elif shared_bytes <= rows * limits.cache_bytes:
            saved += shared_bytes * limits.byte_cost
            reread_bytes = max(reread_bytes, shared_bytes)
        elif shared is not first:
            return Refusal.CACHE
        if reread_bytes > rows * limits.cache_bytes:
            return Refusal.CACHE
        apart = sum(_time(each.cost - each.saved, each.rows, limits) for each in (early, late))
        saved = min(saved, cost - max(early.cost - early.saved, late.cost - late.saved))
        if _time(cost - saved, rows, limits) > apart:
            return Refusal.FEW_ROWS
        if reason := _make_adjacent(early, late):
            return reason
        merged = self._unite(early, late)
        merged.rows, merged.arrays, merged.reread_bytes = common, arrays, reread_bytes
        merged.cost, merged.saved = cost, saved
        return None

    def _arrays_together(self, early: Group, late: Group) -> frozenset[Node]:
        """What the merged kernel reads and stores: a member read only inside it is neither."""
        inside = (early, late)
        return frozenset(
            node
            for node in early.arrays | late.arrays
            if self.home.get(node) not in inside
            or node in self.stored
            or any(self.home[reader] not in inside for reader in self.readers[node])
        )

    def _unite(self, early: Group, late: Group) -> Group:
        for node in late.members:
            self.home[node] = early
        early.members += late.members
        early.length += late.length
        early.steps += late.steps
        early.kept_bytes += late.kept_bytes
        for source, rows in late.sources.items():
            del source.readers[late]
            if source is not early:
                _connect(source, early, rows)
        for reader in late.readers:
            _connect(early, reader, reader.sources.pop(late))
        return early


def _steps(node: Node) -> int:
    return typical((node.inputs[0] if node.op in _COMBINING else node).size)


def _runs_down_columns(node: Node) -> bool:
    """Whether a node reduces a leading axis of an array with long rows.

    One such reduction inside another would read a little of very many rows at a time.
    """
    if node.op is not Op.REDUCE:
        return False
    return typical(math.prod(node.shape[node.params[1][-1] + 1 :])) >= _LONG_ROW


def _connect(source: Group, reader: Group, rows: int) -> None:
    reader.sources[source] = gcd(reader.sources.get(source, 0), rows)
    source.readers[reader] = None


def _beyond_limits(early: Group, late: Group, rows: int, limits: Limits) -> Refusal | None:
    if early.length + late.length > limits.kernel_length:
        return Refusal.LENGTH
    if early.kept_bytes + late.kept_bytes > rows * limits.scratch_bytes:
        return Refusal.SCRATCH
    if early.steps + late.steps > rows * limits.row_steps:
        return Refusal.STEPS
    return None


def _time(cost: int, rows: int, limits: Limits) -> float:
    return limits.launch_cost + cost / min(typical(rows), limits.parallel_rows)


def _make_adjacent(early: Group, late: Group) -> Refusal | None:
    """Reorders the groups between two so that `early` can stand for both, or says why not.

    Only the groups between the two are visited, as in Pearce and Kelly's dynamic topological sort.
    """

    def between(start: Group, neighbours: Callable[[Group], Iterable[Group]]) -> list[Group]:
        found, seen = [start], set[Group]()
        for current in found:
            for each in neighbours(current):
                if early.position < each.position < late.position and each not in seen:
                    seen.add(each)
                    found.append(each)
                    if len(seen) > _MOST_MOVED:
                        return found[1:]
        return found[1:]

    before = between(late, lambda each: each.sources)
    after = between(early, lambda each: each.readers)
    if any(early in each.sources for each in before) or any(late in each.readers for each in after):
        return Refusal.BETWEEN
    if max(len(before), len(after)) > _MOST_MOVED:
        return Refusal.FAR
    positions = sorted(each.position for each in (early, late, *before, *after))
    _renumber(before, positions)
    _renumber(after, positions[len(positions) - len(after) :])
    early.position = positions[len(before)]
    return None


def _renumber(groups: list[Group], positions: Sequence[int]) -> None:
    for each, position in zip(sorted(groups, key=lambda g: g.position), positions, strict=False):
        each.position = position
