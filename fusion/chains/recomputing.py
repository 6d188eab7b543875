"""Gives late readers of a shallow product a copy of their own, so that no chain has to store it.

A *region* is such a product with the work that is done on its rows, such as attention's scores with
their softmax. Matmuls read the region. Those that wait for an earlier one's product, as a backward
pass does, are in a later *round*, and each round computes the region for itself.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from lazy.fusion.chains.joining import is_widening
from lazy.fusion.limits import DeviceLimits
from lazy.graph.node import Node
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.sizes import gcd, typical
from lazy.graph.traversal import topological

# On Zen 3, a product this deep takes about as long as eight trips through memory.
_MOST_DEPTH = 256
# A product by one shared matrix grows only with its rows, so it must be this much wider than deep.
_LEAST_SHARED_WIDENING = 8


class Recomputed(NamedTuple):
    outputs: list[Node]
    originals: dict[Node, Node]  # Of each new node.
    repeated: set[Node]  # The new products that are computed more than once.


def with_products_recomputed(
    outputs: Sequence[Node], limits: DeviceLimits, excluded: Set[Node]
) -> Recomputed:
    """The same values. The `excluded` products are computed only once."""
    nodes = topological(outputs, lambda node: node.inputs)
    seeds = {node for node in nodes if node.op is Op.MATMUL and _is_cheap(node, limits)} - excluded
    regions = _regions(nodes, seeds) if seeds else {}
    rounds = _rounds(nodes, regions, set(outputs)) if seeds else {}
    if not any(rounds.values()):
        return Recomputed(list(outputs), {}, set())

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
    repeated = {copy for seed in seeds if len(copies[seed]) > 1 for copy in copies[seed].values()}
    return Recomputed([copy_of(node) for node in outputs], originals, repeated)


def _is_cheap(product: Node, limits: DeviceLimits) -> bool:
    *batch, rows, columns = product.shape
    depth, matrices, fitting = product.inputs[0].shape[-1], math.prod(batch), limits[product.device]
    if not fitting or not is_widening(rows, depth, columns, matrices, fitting):
        return False
    is_wide = typical(matrices) > 1 or typical(columns) >= _LEAST_SHARED_WIDENING * typical(depth)
    return is_wide and typical(depth) <= _MOST_DEPTH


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
    return node.op in ELEMENTWISE or node.op is Op.RESHAPE


def _rounds(
    nodes: Sequence[Node], regions: dict[Node, Node], outputs: Set[Node]
) -> dict[Node, int]:
    """The round of each matmul that reads a region. One that is stored anyway has none."""

    def is_wide(node: Node) -> bool:
        return node in regions and node.size == regions[node].size

    outside = (node for node in nodes if node not in regions and node.op is not Op.MATMUL)
    read = (source for node in outside for source in node.inputs)
    stored = {regions[node] for node in (*outputs, *read) if is_wide(node)}
    rounds: dict[Node, int] = {}
    bits: dict[Node, int] = {}
    behind: dict[Node, int] = {}  # A bit for each such matmul that a node waits for.
    readers: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        behind[node] = 0
        for source in node.inputs:
            behind[node] |= behind[source]
        own = {regions[each] for each in node.inputs if is_wide(each)} - stored
        if own and node not in regions:
            earlier = (x for region in own for x in readers[region] if behind[node] & bits[x])
            rounds[node] = max((rounds[each] + 1 for each in earlier), default=0)
            bits[node] = 1 << len(bits)
            behind[node] |= bits[node]
            for region in own:
                readers[region].append(node)
    return rounds
