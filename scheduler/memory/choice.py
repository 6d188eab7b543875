"""Chooses the region of a program to tile, by what a plan of it holds at its peak."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from lazy.graph.node import Node, Shape
from lazy.graph.ops import PRODUCTS
from lazy.scheduler.memory.region import LARGE, NEGLIGIBLE, Region, region_around
from lazy.scheduler.memory.tiling import Graph, Tiling, updates_of
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.memo import memoised
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.plan.scratch import scratch_in

LEAST_BLOCK_BYTES = 32 << 10  # Smaller blocks would be all launches.
_SEEDS = 3  # How many of the largest shapes at the peak are tried.
_WORTH_WITH_REPEATS = 0.6


class SearchLimits(NamedTuple):
    """Limits on the tiling search, which bound the time to plan and to run the leanest plan."""

    loops: int = 8
    blocks: int = 1024
    regions: int | None = None  # How many are weighed for each loop.
    sharing: int = 3  # The loops among which one loop's sums may be shared.
    block_bytes: int = 0  # The least that a block of an earlier one of those has needed.
    repeats: bool = False  # Whether blocks may compute earlier layers again.
    is_body: bool = False  # Whether it fits one block of a loop.


def best_tiling(
    graph: Graph, plan: Plan, step: int, least_gain: float, limits: SearchLimits
) -> Tiling | None:
    """The region that covers most of a step's memory, if it would save this share of the peak."""
    top, live = usage.peak(plan).nbytes, _live_at(graph, plan, step)
    stored = {graph.at[slot.position] for slot in plan.slots}
    small = {node for node in graph.nodes if node.nbytes * NEGLIGIBLE < top}

    def bytes_in(nodes: Container[Node]) -> int:
        return sum(size for node, size in live if node in nodes)

    def gain(tiling: Tiling) -> float:
        blocks = min(tiling.region.units, limits.blocks, top // LEAST_BLOCK_BYTES + 1)
        gone = bytes_in(tiling.held.union(tiling.members)) if tiling.members else 0
        return gone * (1 - 1 / max(1, blocks)) - tiling.held_bytes

    products = {node for node in graph.nodes if node.op in PRODUCTS}
    regions = _regions(graph, _seeds(live), limits.repeats)
    best, most = None, top * least_gain
    for seed, region in itertools.islice(regions, limits.regions):
        if bytes_in(region.needs) <= most:
            continue
        once = region.without_repeats()
        passed = stored | small - once.needs.keys()
        # Other work may make the largest values again, as attention's gradient then does.
        large = {node for node in region.axes if node.nbytes * LARGE >= seed.nbytes}
        for own, each, worth in ((once, passed, 1), (region, passed - large, _WORTH_WITH_REPEATS)):
            tiling = Tiling(graph, own, each)
            if not tiling.repeats_compared_sums and (saved := worth * gain(tiling)) > most:
                best, most = tiling, saved
            if best and products and products.issubset(best.members):
                return best  # No other region can cover more.
    return best


def _regions(graph: Graph, seeds: Iterable[Node], repeats: bool) -> Iterator[tuple[Node, Region]]:
    """Around each seed along each axis, unless an earlier region has it so."""
    found: set[tuple[Node, int]] = set()
    for seed in seeds:
        for axis in range(len(seed.shape)):
            if (seed, axis) in found:
                continue
            if region := _region_around(graph, seed, axis, repeats):
                found.update(region.without_repeats().axes.items())
                yield seed, region


@memoised
def _region_around(graph: Graph, seed: Node, axis: int, repeats: bool) -> Region | None:
    return region_around(graph.readers, seed, axis, repeats=repeats)


def _live_at(graph: Graph, plan: Plan, number: int) -> list[tuple[Node, int]]:
    """The nodes behind the buffers that exist during a step, with their bytes, largest first."""
    step = plan.steps[number]
    live = [
        (graph.at[plan.slots[n].position], size) for n, size in usage.live_at(plan, number).items()
    ]
    # Scratch belongs to no one node, so the step's largest stands for it.
    computed = (graph.at[n] for n in step.positions)
    if largest := max(computed, key=lambda node: (bool(node.inputs), node.nbytes), default=None):
        live.append((largest, step.workspace_bytes + scratch_in(plan, step, None)))
    return sorted(live, key=lambda each: -each[1])


def _seeds(live: list[tuple[Node, int]]) -> list[Node]:
    """The first and the last node of a few shapes: a forward value, and perhaps its gradient."""
    by_shape: dict[Shape, list[Node]] = {}
    for node, size in live:
        # A buffer of partial results is larger than its node, whose input has the axis to cut.
        seed = max([node, *node.inputs], key=lambda each: each.size) if size > node.nbytes else node
        if seed.inputs:
            by_shape.setdefault(seed.shape, []).append(seed)
    return [nodes[end] for nodes in list(by_shape.values())[:_SEEDS] for end in (0, -1)]


def passing_less(tiling: Tiling, plan: Plan, step: int) -> Tiling:
    """The same loop. Of earlier values, only those that the plan has at a step pass it by."""
    graph, region, top = tiling.graph, tiling.region, usage.peak(plan).nbytes
    kept = {*tiling.invariants, *region.needs, *(node for node, _ in _live_at(graph, plan, step))}
    stored = {node for node in tiling.stored if node in kept or node.nbytes * NEGLIGIBLE < top}
    return Tiling(graph, region, stored)


def with_fewer_sums(tiling: Tiling, loops: int) -> Tiling | None:
    """The first of so many loops that share this one's sums, each repeating the forward pass.

    That helps only if a gradient can be folded into its moments while its weight waits.
    """
    graph, sums = tiling.graph, tiling.carried
    total = sum(node.nbytes for node in sums)
    folded = updates_of(graph, graph.donated.difference(tiling.invariants).union(sums))
    if not tiling.region.axes.keys().isdisjoint(sums) or sum(n.nbytes for n in folded) < total:
        return None
    # Those of neighbouring layers stay together, so that a loop can end its backward pass early.
    depths: dict[Node, int] = {}
    for node in graph.nodes:
        depths[node] = 1 + max(map(depths.__getitem__, node.inputs), default=0)
    sums = sorted(sums, key=depths.__getitem__)
    ends = itertools.accumulate(node.nbytes for node in sums)
    put_off = {node for node, end in zip(sums, ends, strict=True) if end * loops > total}
    fewer = Tiling(graph, tiling.region, tiling.stored - tiling.region.needs.keys(), put_off)
    return fewer if fewer.carried and fewer.held_bytes < tiling.held_bytes else None
