"""Picks the matmuls and kernels that run as one chain, so that a wide array is never stored.

An array is wide if a matmul makes it from a much narrower one, or makes a much narrower one of it.
It joins the group that writes it to those that read it, and to any that must run between them,
provided that each can work on a block of rows alone.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from lazy.fusion.grouping.anchors import Formula
from lazy.fusion.grouping.groups import Group, Grouping
from lazy.fusion.ir.kernels import Matmul, Strided
from lazy.fusion.limits import DeviceLimits, Limits
from lazy.fusion.lowering.units import Unit
from lazy.fusion.lowering.views import strides_of
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.sizes import gcd, typical, varies

_WIDENING = 2  # A wide array has at least this many times the columns of the matmul's other end.
_MOST_GRAIN = 256  # Column sums come in blocks of rows, and blocks of those.
# A larger product of halves is left to the matmul, which may have instructions for them.
_THICKEST_OF_HALVES = 128
# An epilogue takes its arrays in short pieces. With three, a chain is a fifth quicker on Zen 3.
_MOST_EPILOGUE_STREAMS = 2
_FEWEST_ROWS = 16  # Of a matrix. With fewer, packing the right operands takes most of the time.
_LEAST_SAVING = 2  # The bytes that are not stored, over those that the chain needs in their place.


class Rows(NamedTuple):
    matrices: int
    each: int

    @property
    def total(self) -> int:
        return self.matrices * self.each


@dataclass(eq=False)
class Candidate:
    """A group, as far as chains care."""

    group: Group
    reads: dict[Node, int]  # Each array, with the most rows that keep its reads within a row.
    writes: list[Node]
    matmul: Matmul | None = None
    operands: tuple[Node, ...] = ()  # Of the matmul.


@dataclass(eq=False)
class Cluster:
    """Groups that are launched together, in order: a chain, or one alone."""

    members: list[Candidate]
    rows: Rows | None = None  # None if it is no chain.
    grain: int = 1
    summing: set[Candidate] = field(default_factory=set)  # The matmuls that sum over the rows.
    inner: set[Node] = field(default_factory=set)  # The arrays that never leave it.
    pays: bool = False  # One that does not may yet grow until it does.


def is_widening(rows: int, depth: int, columns: int, matrices: int, limits: Limits) -> bool:
    """Whether a matmul's product is worth a chain. With depth and columns swapped, its left."""
    rows, depth, columns, matrices = map(typical, (rows, depth, columns, matrices))
    is_large = matrices * rows * columns >= limits.least_chained_elements
    has_blocks = rows >= _FEWEST_ROWS and matrices * rows >= _FEWEST_ROWS * limits.parallel_rows
    return is_large and has_blocks and columns >= _WIDENING * depth


def in_chains(
    grouping: Grouping,
    anchors: Mapping[Node, Formula],
    calls: Mapping[Node, Unit],
    results: Set[Node],
    limits: DeviceLimits,
) -> list[Cluster]:
    """All the groups, in an order in which they can run."""
    members = [_member(each, grouping, anchors, calls) for each in grouping.groups]
    wide = [found for each in members for found in _wide_arrays(each, limits)]
    if not wide:
        return [Cluster([each]) for each in members]
    joiner = _Joiner(members, results, limits)
    for array, rows in wide:
        joiner.join_around(array, rows)
    clusters: list[Cluster] = []
    for cluster in dict.fromkeys(filter(None, joiner.order)):
        clusters += [cluster] if cluster.pays else [Cluster([each]) for each in cluster.members]
    return clusters


def _member(
    group: Group, grouping: Grouping, anchors: Mapping[Node, Formula], calls: Mapping[Node, Unit]
) -> Candidate:
    reads: dict[Node, int] = {}
    for node in group.members:
        for array, access in anchors[node].reads.items():
            reads[array] = gcd(reads.get(array, 0), access.rows)
    for node in group.members:
        reads.pop(node, None)
    unit = calls.get(group.members[0])
    writes = [node for node in group.members if node in grouping.stored]
    if unit and isinstance(unit.work, Matmul) and _is_plain(unit.work):
        return Candidate(group, reads, writes, unit.work, unit.inputs)
    return Candidate(group, reads, writes)


def _is_plain(work: Matmul) -> bool:
    if work.dtype.kind != "f" or work.left.is_nested or work.right.is_nested:
        return False
    is_thin = min(map(typical, (work.rows, work.depth, work.columns))) <= _THICKEST_OF_HALVES
    return work.left.narrow is None or is_thin


def _wide_arrays(member: Candidate, limits: DeviceLimits) -> Iterator[tuple[Node, Rows]]:
    (product, *_), work = member.group.members, member.matmul
    if work and (fitting := limits[product.device]):
        rows = Rows(math.prod(work.batch), work.rows)
        if is_widening(work.rows, work.depth, work.columns, rows.matrices, fitting):
            yield product, rows
        elif is_widening(work.rows, work.columns, work.depth, rows.matrices, fitting):
            yield member.operands[0], rows


class _Joiner:
    def __init__(
        self, members: Sequence[Candidate], results: Set[Node], limits: DeviceLimits
    ) -> None:
        self._results, self._limits = results, limits
        self._writer = {array: each for each in members for array in each.writes}
        self.readers: defaultdict[Node, list[Candidate]] = defaultdict(list)
        for each in members:
            for array in each.reads:
                self.readers[array].append(each)
        self._home = {each: Cluster([each]) for each in members}
        self.order: list[Cluster | None] = list(self._home.values())  # A join leaves gaps.
        self._place = {cluster: place for place, cluster in enumerate(self._home.values())}

    def join_around(self, array: Node, rows: Rows) -> None:
        """Joins an array's writer and readers, and then does the same for what they pass on."""
        waiting, tried = [array], {array}
        for each in waiting:
            if each in self._results or each not in self._writer:
                continue
            cluster = self._joined([self._writer[each], *self.readers[each]], rows)
            for other in (
                x for member in (cluster.members if cluster else ()) for x in member.writes
            ):
                is_wide = other.size == array.size
                # A matmul's product would otherwise lose its epilogue.
                is_finished = not any(reader.matmul for reader in self.readers[other])
                if other not in tried and (is_wide or (is_finished and other.op is Op.MATMUL)):
                    tried.add(other)
                    waiting.append(other)

    def _joined(self, members: Sequence[Candidate], rows: Rows) -> Cluster | None:
        ends = {self._home[each] for each in members}
        if any(cluster.rows not in (None, rows) for cluster in ends):
            return None
        if len(ends) == 1:
            return ends.pop()
        limits = self._limits[members[0].group.members[0].device]
        most = limits.chain_links if limits else 0
        first, last = (pick(map(self._place.__getitem__, ends)) for pick in (min, max))
        window = list(filter(None, self.order[first : last + 1]))
        later, inside = set(ends), set(ends)
        for cluster in window:
            if not later.isdisjoint(self._sources(cluster)):
                later.add(cluster)
        for cluster in reversed(window):
            if cluster in inside:
                inside.update(later.intersection(self._sources(cluster)))
            if len(inside) > most:
                return None
        links = [x for cluster in window if cluster in inside for x in cluster.members]
        joined = self._chain(links, rows) if len(links) <= most else None
        if joined and not joined.pays and any(each.pays for each in inside):
            return None
        if joined:
            before = [cluster for cluster in window if cluster not in later]
            clusters = [
                *before,
                joined,
                *(cluster for cluster in window if cluster in later - inside),
            ]
            self.order[first : last + 1] = [*clusters, *[None] * (last + 1 - first - len(clusters))]
            self._place.update((cluster, place) for place, cluster in enumerate(clusters, first))
            self._home.update(dict.fromkeys(joined.members, joined))
        return joined

    def _sources(self, cluster: Cluster) -> Iterator[Cluster]:
        arrays = (array for each in cluster.members for array in each.reads)
        return (self._home[self._writer[array]] for array in arrays if array in self._writer)

    def _chain(self, members: list[Candidate], rows: Rows) -> Cluster | None:
        """None unless each can work on a block of rows, given only that block of the others'."""
        cluster, made, totals = Cluster(members, rows), set[Node](), set[Node]()
        if len({x.group.members[0].device for x in members}) > 1:
            return None
        for each in members:
            if not totals.isdisjoint(each.reads):
                return None
            if each.matmul and not _keeps_rows(each.matmul, each.operands, made, rows):
                if not _sums_rows(each.matmul, each.operands, made, rows):
                    return None
                cluster.summing.add(each)
                totals.update(each.writes)
                continue
            if not each.matmul:
                cuts = (cut for array, cut in each.reads.items() if array in made)
                height = rows.total // gcd(rows.total, each.group.rows, *cuts)
                if not each.group.rows or varies(height) or gcd(rows.each, height) != height:
                    return None
                cluster.grain = math.lcm(cluster.grain, height)
            made.update(each.writes)
        cluster.inner = {
            array
            for array in made - self._results
            if gcd(array.size, rows.total) == rows.total
            if all(reader in members for reader in self.readers[array])
        }
        limits = self._limits[members[0].group.members[0].device]
        cluster.pays = bool(limits and _pays(cluster, self.readers, limits))
        return cluster if cluster.grain <= _MOST_GRAIN else None


def _keeps_rows(work: Matmul, operands: Sequence[Node], made: Set[Node], rows: Rows) -> bool:
    """Whether each row of a matmul's product needs only that row of what the chain makes."""
    left, right = operands
    is_by_rows = left not in made or _is_whole(
        left, work.left, (*work.batch, work.rows, work.depth)
    )
    return (math.prod(work.batch), work.rows) == rows and is_by_rows and right not in made


def _sums_rows(work: Matmul, operands: Sequence[Node], made: Set[Node], rows: Rows) -> bool:
    (left, right), stack = operands, (*work.batch, work.depth)
    return (
        (math.prod(work.batch), work.depth) == rows
        and (left not in made or _is_whole(left, work.left, (*stack, work.rows), is_flipped=True))
        and (right not in made or _is_whole(right, work.right, (*stack, work.columns)))
    )


def _is_whole(
    array: Node, layout: Strided, shape: tuple[int, ...], *, is_flipped: bool = False
) -> bool:
    """Whether an operand is all of an array of this shape: as it lies, or else transposed."""
    *batch, down, across = layout.strides
    strides = (*batch, across, down) if is_flipped else layout.strides
    axes = zip(shape, strides, strides_of(shape), strict=True)
    is_dense = all(length == 1 or stride == dense for length, stride, dense in axes)
    return is_dense and array.size == math.prod(shape) and not layout.argument_weights


def _pays(cluster: Cluster, readers: Mapping[Node, list[Candidate]], limits: Limits) -> bool:
    """Weighs what is no longer stored against packed operands and each thread's partial sums."""
    assert cluster.rows
    arrays = {array for each in cluster.members for array in (*each.reads, *each.writes)}
    if limits.bindings_for(arrays - cluster.inner) > limits.bindings:
        return False
    saved = sum(limits.bytes_of(each) for each in cluster.inner if not _has_epilogue(each, readers))
    matrices, needed = typical(cluster.rows.matrices), 0
    for each in cluster.members:
        if work := each.matmul:
            if each in cluster.summing:
                copies = limits.parallel_rows if matrices < limits.parallel_rows else 0
                elements = copies * work.rows * work.columns
            else:
                elements = min(matrices, limits.parallel_rows) * work.depth * work.columns
            needed += typical(elements) * work.dtype.itemsize
    return saved >= max(_LEAST_SAVING * needed, limits.least_chained_elements)


def _has_epilogue(array: Node, readers: Mapping[Node, list[Candidate]]) -> bool:
    """Whether it is a product that only light elementwise work reads, which needs no chain."""
    if array.op is not Op.MATMUL or len(readers[array]) != 1:
        return False
    (reader,) = readers[array]
    streams = sum(each.size == array.size for each in (*reader.reads, *reader.writes)) - 1
    is_elementwise = all(node.op is not Op.REDUCE for node in reader.group.members)
    return not reader.matmul and is_elementwise and streams <= _MOST_EPILOGUE_STREAMS
