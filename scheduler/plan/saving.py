"""Chooses the values that a forward pass saves. The backward pass computes the others again.

It begins with those that the forward pass stores anyway, and drops the ones that are cheapest to
compute again for each of their bytes.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lazy.fusion.chains.recomputing import factors_of, is_always_recomputed
from lazy.fusion.grouping.anchors import cost_of
from lazy.fusion.limits import DeviceLimits
from lazy.fusion.passes.prologues import LEAST_GROWTH
from lazy.graph.node import Node
from lazy.graph.ops import COMPARISONS, ELEMENTWISE, TRANSCENDENTAL, VIEWS, Op
from lazy.graph.primitives.writes import behind_rearranging, is_small_write
from lazy.graph.sizes import typical
from lazy.scheduler.plan.costs import OPS_PER_BYTE, matmul_cost

# What can be inlined in a reader's formula, and what else can be computed a second time.
_INLINED = (ELEMENTWISE | VIEWS | {Op.CONCAT, Op.UPDATE_SLICE}) - {Op.THREEFRY}
_REPEATABLE = _INLINED | {Op.THREEFRY, Op.MATMUL, Op.REDUCE, Op.GATHER}
_SMALL = 8  # A value this many times smaller than what it helps to make is simply saved.
_MOST_READ = 2.5  # The bytes that an inlined formula may read, for each that it gives.
_MOST_SOURCES = 4  # Of a decoded value.
_HASTE = 0.2  # The power by which a value that is needed again soon is dearer to drop.
_MOST_INLINED, _MOST_REPEATED = 48, 256  # In nodes, for one value.


class Drop(NamedTuple):
    """A saved value that could be computed again instead."""

    node: Node
    cost: int
    saves: tuple[Node, ...]  # The small values that this would need saved.
    segment: frozenset[Node]  # It, and the dropped values that would be computed again with it.
    edge: frozenset[Node]  # What it would be computed from.


def bytes_of(node: Node) -> int:
    return typical(node.nbytes)


def base_of(node: Node) -> Node:
    """The array behind any views and widening casts.

    A slice read between writes is one: its base would be copied.
    """
    while node.op in VIEWS or (
        node.op is Op.CAST and node.inputs[0].dtype.itemsize < node.dtype.itemsize
    ):
        if node.op is Op.SLICE and is_small_write(behind_rearranging(node.inputs[0])):
            break
        node = node.inputs[0]
    return node


def decoded_inputs(nodes: Sequence[Node]) -> set[Node]:
    """The values that a formula makes of far fewer bytes of the inputs, as of quantized weights."""
    sources: dict[Node, frozenset[Node]] = {}
    for node in nodes:
        if not node.inputs:
            sources[node] = frozenset([node] if node.op is Op.DATA else ())
        elif node.op in _INLINED and all(map(sources.__contains__, node.inputs)):
            found = frozenset[Node]().union(*map(sources.__getitem__, node.inputs))
            if len(found) <= _MOST_SOURCES and cost_of(node.op) <= 1:
                sources[node] = found
    return {
        node
        for node, found in sources.items()
        if found and bytes_of(node) >= LEAST_GROWTH * sum(map(bytes_of, found))
    }


class Saving:
    def __init__(
        self,
        forward: Sequence[Node],
        readers: dict[Node, list[Node]],
        results: Sequence[Node],
        limits: DeviceLimits,
    ) -> None:
        """`readers` has the backward pass's readers of forward values, in the values' order."""
        rereading = (node for node in forward if node.op in (Op.MATMUL, Op.WINDOW))
        self._operands = {base_of(each) for node in rereading for each in node.inputs}
        self._scores = _scores(forward, limits)
        self._decoded = decoded_inputs(forward)
        self._results = set(map(base_of, results))
        self.saved: dict[Node, None] = dict.fromkeys(n for n in forward if n in self._results)
        self.spared_bytes = 0  # Of values that a single graph would have stored.
        self.largest_spared = 0
        self._read_anyway: set[Node] = set()
        self._segments: dict[Node, frozenset[Node]] = {}  # Of each value that took a matmul.
        self._needed_by: defaultdict[Node, list[Node]] = defaultdict(list)  # Those values.
        known = set(forward)
        for node, later in readers.items():
            self._provide(base := base_of(node), later, known)
            if (
                node.op is Op.CAST
                and base is not node
                and base.inputs
                and base not in self._decoded
            ):
                self._spare(node)  # One graph would keep a half's product as wide as it was made.

    @property
    def saved_bytes(self) -> int:
        return sum(bytes_of(node) for node in self.saved if node not in self._results)

    def _is_there(self, node: Node) -> bool:
        return node in self.saved or not node.inputs or not node.size or node in self._decoded

    def _provide(self, node: Node, readers: Sequence[Node], forward: set[Node]) -> None:
        """Saves what the backward pass needs to have a node, with no pass over memory added."""
        if self._is_there(node):
            return
        if node in self._scores:
            for each in self._behind(node, self._scores.__contains__, _MOST_REPEATED)[1]:
                self._provide(base_of(each), (), forward)
        elif node in self._operands or not self._is_inlined(node):
            self.saved[node] = None
        elif self._derives(node):
            if node.op in TRANSCENDENTAL or any(n.op in TRANSCENDENTAL for n in node.inputs):
                self._spare(node)
        elif readers and all(_is_mask(each, forward) for each in readers):
            self.saved.update(dict.fromkeys(readers))
        else:
            self.saved[source := self._source_of(node)] = None
            if source is not node and not self._derives(node):
                self.saved[node] = None

    def _spare(self, node: Node) -> None:
        self.spared_bytes += bytes_of(node)
        self.largest_spared = max(self.largest_spared, bytes_of(node))

    def _is_inlined(self, node: Node) -> bool:
        return node.op in _INLINED and not is_small_write(node) and base_of(node).op is not Op.SLICE

    def _derives(self, node: Node) -> bool:
        """Whether a short formula gives the node from saved values. It saves small ones."""
        size = typical(node.size)

        def is_inside(each: Node) -> bool:
            return self._is_inlined(each) and typical(each.size) * _SMALL > size

        inside, edge = self._behind(node, is_inside, _MOST_INLINED)
        edge = list(dict.fromkeys(map(base_of, edge)))
        missing = [each for each in edge if not self._is_there(each)]
        if len(inside) > _MOST_INLINED or any(typical(n.size) * _SMALL > size for n in missing):
            return False
        arrays = (each for each in edge if each.inputs or each.op is Op.DATA)
        read = sum(min(typical(each.size), size) * each.dtype.itemsize for each in arrays)
        if read > _MOST_READ * size * max(each.dtype.itemsize for each in inside):
            return False
        self.saved.update(dict.fromkeys(missing))
        self._read_anyway.update(edge)
        return True

    def _source_of(self, node: Node) -> Node:
        """The earliest value that gives the node by cheap work with no other array of its size."""
        while node.op in ELEMENTWISE and cost_of(node.op) <= 1 and node not in self._operands:
            bases = {base_of(each) for each in node.inputs}
            large = [each for each in bases if typical(each.size) * _SMALL > typical(node.size)]
            large = [each for each in large if each.inputs or each.op is Op.DATA]
            if len(large) != 1 or bytes_of(large[0]) > bytes_of(node) or large[0] in self._scores:
                break
            node = large[0]
        return node

    def _behind(
        self, node: Node, is_inside: Callable[[Node], bool], most: int
    ) -> tuple[list[Node], list[Node]]:
        """The node with its unsaved ancestors that are inside, and the nodes that those read."""
        inside, edge, seen = [node], list[Node](), {node}
        for current in inside:
            for each in current.inputs:
                if each not in seen:
                    seen.add(each)
                    enters = not self._is_there(each) and is_inside(each)
                    (inside if enters else edge).append(each)
            if len(inside) > most:
                break
        return inside, edge

    def drops(self) -> Iterator[Drop]:
        """The saved values, cheapest first. Each price counts on the drops that were taken."""
        values = [node for node in self.saved if node not in self._results]
        queue = [(0.0, number, node) for number, node in enumerate(values)]
        while queue:
            stale, number, node = heapq.heappop(queue)
            if drop := self._priced(node):
                price = drop.cost / (bytes_of(node) - sum(map(bytes_of, drop.saves)))
                # The last values are needed again so soon that dropping them makes little room.
                price /= (1 - number / len(values)) ** _HASTE
                if price > stale:
                    heapq.heappush(queue, (price, number, node))
                # A segment that outweighs all that is saved would be the new peak.
                elif len(drop.segment) < 2 or sum(map(bytes_of, drop.segment)) <= self.saved_bytes:
                    yield drop

    def take(self, drop: Drop) -> None:
        del self.saved[drop.node]
        self.saved.update(dict.fromkeys(drop.saves))
        self._spare(drop.node)
        self._segments.update(dict.fromkeys(drop.segment, drop.segment))
        for each in drop.edge if drop.segment else ():
            self._needed_by[each].append(drop.node)

    def _priced(self, node: Node) -> Drop | None:
        nbytes = bytes_of(node)

        def is_inside(each: Node) -> bool:
            return is_repeatable(each) and bytes_of(base_of(each)) * _SMALL**2 > nbytes

        if not is_repeatable(node) or node.op in (Op.REDUCE, Op.SLICE):
            return None
        inside, edge = self._behind(node, is_inside, _MOST_REPEATED)
        saves = tuple(dict.fromkeys(n for n in map(base_of, edge) if not self._is_there(n)))
        if len(inside) > _MOST_REPEATED or 2 * sum(map(bytes_of, saves)) >= nbytes:
            return None
        # An array that the backward pass reads anyway is mostly read by the same kernel.
        arrays = set(map(base_of, edge)) - self._read_anyway
        read = sum(bytes_of(each) for each in arrays if each.inputs or each.op is Op.DATA)
        stored = sum(bytes_of(n) for n in inside if n is node or n in self._operands)
        joined = [*self._needed_by[node], *filter(self._segments.__contains__, inside)]
        is_deep = joined or any(each.op is Op.MATMUL for each in inside)
        segment = frozenset([node] if is_deep else ()).union(*(self._segments[n] for n in joined))
        cost = read + stored + sum(map(work_of, inside))
        return Drop(node, cost, saves, segment, frozenset(map(base_of, edge)))


def is_repeatable(node: Node) -> bool:
    return node.op in _REPEATABLE and not is_small_write(node)


def work_of(node: Node) -> int:
    """The time that a node's arithmetic takes, in bytes moved."""
    if node.op is Op.MATMUL:
        return matmul_cost(typical(node.size) * typical(node.inputs[0].shape[-1]))
    return typical(node.size) * cost_of(node.op) // OPS_PER_BYTE if node.op in ELEMENTWISE else 0


def _is_mask(reader: Node, forward: set[Node]) -> bool:
    return reader.op in COMPARISONS and all(
        each in forward or not base_of(each).inputs for each in reader.inputs
    )


def _scores(nodes: Sequence[Node], limits: DeviceLimits) -> set[Node]:
    """The wide products that a chain keeps in cache, and the elementwise work on them."""
    found: set[Node] = set()
    # A sum with a deep product, as an adapter's is, needs as much saved as it is large itself.
    deep: set[Node] = set()
    for node in nodes:
        if node.op is Op.MATMUL:
            (found if is_always_recomputed(node, limits) else deep).add(node)
        elif (node.op in ELEMENTWISE or node.op is Op.RESHAPE) and not deep.isdisjoint(node.inputs):
            deep.add(node)
        elif node.op in _INLINED and not found.isdisjoint(node.inputs):
            found.add(node)
    return found | factors_of(found)
