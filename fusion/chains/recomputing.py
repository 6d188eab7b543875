"""Gives late readers of a shallow product a copy of their own, so that no chain has to store it.

A *region* is such a product with the work that is done on its rows, such as attention's scores with
their softmax. Matmuls read the region. Those that wait for an earlier one's product, as a backward
pass does, are in a later *round*, and each round computes the region for itself.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence, Set
from typing import NamedTuple

from lazy.fusion.chains.joining import is_widening
from lazy.fusion.limits import DeviceLimits
from lazy.graph.node import Node
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.sizes import gcd, typical
from lazy.graph.traversal import ancestry, topological

# On Zen 3, a product this deep takes about as long as eight trips through memory.
_MOST_DEPTH = 256
# A product by one shared matrix grows only with its rows, so it must be this much wider than deep.
_LEAST_SHARED_WIDENING = 8
# Adapters join all layers' residuals in one region, whose copies would grow with the depth squared.
_MOST_ROUNDS = 8


class Recomputed(NamedTuple):
    outputs: list[Node]
    originals: dict[Node, Node]  # Of each new node.
    cached: set[Node]  # The wide nodes of the regions, which chains should keep to themselves.
    totals: set[Node]  # Reductions across a chain's rows, which must not join its kernels.


class Recomputer:
    """Gives the same values, from a graph in which chains can keep the regions to themselves."""

    def __init__(self, outputs: Sequence[Node], limits: DeviceLimits) -> None:
        self._outputs, self._nodes = outputs, ancestry(outputs)
        products = (node for node in self._nodes if node.op is Op.MATMUL)
        self._seeds = {node for node in products if is_always_recomputed(node, limits)}
        # A chain can wait for work that keeps to its rows, such as the gradient of a row's loss.
        self._hopes_to_wait = True
        self._hopes: dict[Node, Node] = {}  # The nodes that are not to be stored, with regions.

    def graph(self) -> Recomputed:
        self._regions = regions = _regions(self._nodes, self._seeds) if self._seeds else {}
        rounds = self._rounds(waits=False) if regions else {}
        many = (node for node, round_ in rounds.items() if round_ > _MOST_ROUNDS)
        if sprawling := {regions[x] for node in many for x in node.inputs if self._is_wide(x)}:
            self._seeds = {each for each in self._seeds if regions[each] not in sprawling}
            return self.graph()
        self._hopes, late = {}, {regions.get(x) for n in rounds if rounds[n] for x in n.inputs}
        if not late:
            return Recomputed(list(self._outputs), {}, set(filter(self._is_wide, regions)), set())
        fewer = self._rounds(waits=True) if self._hopes_to_wait else rounds
        self._hopes_to_wait = fewer != rounds
        own = {*regions, *factors_of(filter(self._is_wide, regions))}
        outputs, originals = _in_rounds(self._nodes, self._outputs, own, fewer)
        wide = {copy: regions[node] for copy, node in originals.items() if self._is_wide(node)}
        self._hopes = {copy: region for copy, region in wide.items() if region in late}
        totals = self._totals if self._hopes_to_wait else ()
        return Recomputed(
            outputs, originals, set(wide), {x for x, old in originals.items() if old in totals}
        )

    def learns_from(self, stored: Iterable[Node]) -> bool:
        """Whether the last graph has failed, given the nodes that it stores."""
        failed = {self._hopes[node] for node in stored if node in self._hopes}
        if failed and not self._hopes_to_wait:
            self._seeds = {each for each in self._seeds if self._regions[each] not in failed}
        self._hopes_to_wait = False
        return bool(failed)

    def _is_wide(self, node: Node) -> bool:
        return node in self._regions and node.size == self._regions[node].size

    def _rounds(self, *, waits: bool) -> dict[Node, int]:
        """The round of each matmul that reads a region. One that is stored anyway has none."""
        nodes, regions = self._nodes, self._regions
        outside = (node for node in nodes if node not in regions and node.op is not Op.MATMUL)
        read = (source for node in outside for source in node.inputs)
        stored = {regions[node] for node in (*self._outputs, *read) if self._is_wide(node)}
        rounds: dict[Node, int] = {}
        self._totals: set[Node] = set()
        readers: defaultdict[Node, dict[Node, int]] = defaultdict(dict)  # Each has a bit.
        # The bits of the readers behind each node, and of those that must have finished.
        behind, finished = dict.fromkeys(nodes, 0), dict.fromkeys(nodes, 0)
        for node in nodes:
            own = {regions[each] for each in node.inputs if self._is_wide(each)} - stored
            keeps_rows = waits and (own or node in regions or _is_by_rows(node))
            for source in node.inputs:
                behind[node] |= behind[source]
                finished[node] |= finished[source] if keeps_rows else behind[source]
                if node.op is Op.REDUCE and not keeps_rows and behind[source] != finished[source]:
                    self._totals.add(node)
            if own and node not in regions:
                earlier = (pair for region in own for pair in readers[region].items())
                bit = 1 << len(rounds)
                rounds[node] = max(
                    (rounds[x] + bool(finished[node] & b) for x, b in earlier if behind[node] & b),
                    default=0,
                )
                behind[node] |= bit
                for region in own:
                    readers[region][node] = bit
        return rounds


def _in_rounds(
    nodes: Sequence[Node],
    outputs: Sequence[Node],
    regions: Container[Node],
    rounds: dict[Node, int],
) -> tuple[list[Node], dict[Node, Node]]:
    """The outputs of a graph in which each round has its own copies, and each node's original."""
    needed: defaultdict[Node, set[int]] = defaultdict(set)  # The rounds that compute each node.
    for node in reversed(nodes):
        for source in filter(regions.__contains__, node.inputs):
            if node in regions:
                needed[source] |= needed[node]
            elif node in rounds:
                needed[source].add(rounds[node])

    copies: dict[Node, dict[int, Node]] = {}
    originals: dict[Node, Node] = {}

    def copy_of(node: Node, round_: int | None = None) -> Node:
        """If it is not computed in that round, the first copy."""
        known = copies[node]
        return known[round_ if round_ in known else min(known)]

    for node in nodes:
        copies[node] = {}
        own = sorted(needed[node]) if node in regions else []
        for round_ in own or [rounds.get(node, 0)]:
            inputs = tuple(copy_of(source, round_) for source in node.inputs)
            is_same = inputs == node.inputs and not copies[node]
            copies[node][round_] = copy = node if is_same else node.with_inputs(inputs)
            originals[copy] = node
    return [copy_of(node) for node in outputs], originals


def is_always_recomputed(product: Node, limits: DeviceLimits) -> bool:
    *batch, rows, columns = product.shape
    depth, matrices, fitting = product.inputs[0].shape[-1], math.prod(batch), limits[product.device]
    if not fitting or not is_widening(rows, depth, columns, matrices, fitting):
        return False
    is_wide = typical(matrices) > 1 or typical(columns) >= _LEAST_SHARED_WIDENING * typical(depth)
    return is_wide and typical(depth) <= _MOST_DEPTH


def factors_of(wide: Iterable[Node]) -> set[Node]:
    """The elementwise work that these nodes take in, such as dropout's draws."""
    behind = topological(wide, lambda node: node.inputs if _is_aligned(node) else ())
    return set(filter(_is_aligned, behind))


def _is_aligned(node: Node) -> bool:
    return node.op in ELEMENTWISE or node.op is Op.RESHAPE


def _regions(nodes: Sequence[Node], seeds: Set[Node]) -> dict[Node, Node]:
    """Each node of a region, with one product that stands for the region."""
    found: dict[Node, Node] = {}
    merged: dict[Node, Node] = {}

    def root(seed: Node) -> Node:
        while seed in merged:
            seed = merged[seed]
        return seed

    for node in nodes:
        if node in seeds:
            found[node] = node
        elif behind := [root(found[each]) for each in node.inputs if each in found]:
            first, *others = dict.fromkeys(behind)
            if all(_stays_in_rows(node, seed) for seed in behind):
                found[node] = first
                merged.update(dict.fromkeys(others, first))
    return {node: root(seed) for node, seed in found.items()}


def _stays_in_rows(node: Node, product: Node) -> bool:
    """Whether it has a value for each element or each row, or is the transpose for a matmul."""
    rows, rank = math.prod(product.shape[:-1]), len(node.shape)
    if node.size not in (product.size, rows):
        return False
    if node.op is Op.PERMUTE:
        return tuple(node.params) == (*range(rank - 2), rank - 1, rank - 2)
    if any(each.op is Op.PERMUTE for each in node.inputs):
        return False
    if node.op in (Op.BROADCAST, Op.REDUCE):
        return gcd(STRUCTURAL[node.op].access(node, 0).rows, rows) == rows
    return _is_aligned(node)


def _is_by_rows(node: Node) -> bool:
    """Whether each of its rows needs only that row of its inputs."""
    if node.op in (Op.BROADCAST, Op.REDUCE):
        return node.shape[:-1] == node.inputs[0].shape[:-1]
    return _is_aligned(node)
