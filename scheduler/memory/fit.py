"""Searches for the fastest plan that stays within an allowance of bytes, or else the leanest.

Recomputing is tried first, and kept if it costs next to nothing. Otherwise the region that covers
most of the peak is tiled in the largest blocks that fit, and each part that is still too large is
fitted in the same way.
"""

from __future__ import annotations

from typing import NamedTuple

from lazy.graph.node import Node, Shape
from lazy.scheduler.capture.program import Program
from lazy.scheduler.memory.packing import packed_within
from lazy.scheduler.memory.recompute import leanest, recomputed
from lazy.scheduler.memory.region import NEGLIGIBLE, region_around
from lazy.scheduler.memory.stitch import stitched
from lazy.scheduler.memory.tiling import Graph, Part, Tiling
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.order import with_donated
from lazy.scheduler.plan.planner import body_plan, make_plan
from lazy.scheduler.plan.records import Body, Plan
from lazy.scheduler.plan.relabel import relabelled

_SEEDS = 3  # How many of the largest shapes at the peak are tried.
_LEAST_BLOCK_BYTES = 32 << 10  # Smaller blocks would be all launches.
_LEAST_GAIN = 0.05  # The share of the peak that a loop must save.
_FEW_BINDINGS = 5
_LARGE = 4  # Within this factor of the seed.
_WORTH_WITH_REPEATS = 0.6
_PACKING_SLACK = 0.04  # Left for the gaps between the packed buffers of a block.
# Of what a loop holds throughout. Blocks smaller still would save little, and be slow to plan.
_LEAST_WORKING_SHARE = 0.03
# The time that recomputing may add without tiling being tried. Inside a loop, more: a second
# level of loops is seldom faster, and slow to plan.
_TOLERATED = 0.03
_TOLERATED_IN_A_LOOP = 0.25


class SearchLimits(NamedTuple):
    """Limits on the tiling search, which bound the time to plan and to run the leanest plan."""

    loops: int = 8
    blocks: int = 1024
    tolerated: float = _TOLERATED


_WHOLE = SearchLimits()


def fitted(program: Program, plan: Plan, allowance: int, limits: SearchLimits = _WHOLE) -> Plan:
    """The fastest plan within the allowance, or else the leanest. `plan` is the unbudgeted one."""
    if _fits(plan, allowance) or not plan.steps:
        return plan
    if excesses := _excesses_in_loops(plan, allowance):
        plan = _with_leaner_bodies(program, plan, excesses, limits)
        if _fits(plan, allowance):
            return plan
    options = [plan]
    if cheap := recomputed(plan, allowance):
        if usage.cost(cheap) <= (1 + limits.tolerated) * usage.cost(plan):
            return cheap
        options.append(cheap)
    if blocks := tiled(program, plan, allowance, limits):
        options.append(blocks)
    if not any(_fits(each, allowance) for each in options):
        # One kernel that sums a shared weight's gradients needs all of them in memory at once.
        if any(len(step.inputs) > 2 * _FEW_BINDINGS for step in plan.steps):
            options.append(with_donated(make_plan(program, _FEW_BINDINGS), plan.donated))
        options = [recomputed(each, allowance) or leanest(each, allowance) for each in options]
    return min(
        options, key=lambda each: (max(allowance, usage.peak(each).nbytes), usage.cost(each))
    )


def tiled(
    program: Program, plan: Plan, allowance: int, limits: SearchLimits = _WHOLE
) -> Plan | None:
    """The plan with the region that covers most of its peak tiled into a loop, if there is one."""
    tiling = _best_tiling(Graph(program), plan, limits) if limits.loops else None
    return _with_loop(tiling, plan, allowance, limits) if tiling else None


def _excesses_in_loops(plan: Plan, allowance: int) -> dict[int, int]:
    """By position, the bytes too many during each of the user's loops whose bodies take much."""
    home, top, found = usage.memories(plan)[0], usage.peak(plan).nbytes, {}
    for step, (nbytes, _) in zip(plan.steps, usage.history(plan, home), strict=True):
        position = step.loop.position if step.loop else None
        is_large = usage.workspace_in(step, home) > _LEAST_GAIN * top
        if position is not None and is_large and nbytes > allowance:
            found[position] = nbytes - allowance
    return found


def _with_leaner_bodies(
    program: Program, plan: Plan, excesses: dict[int, int], limits: SearchLimits
) -> Plan:
    """The plan with the bodies of some loops fitted, as any other program would be."""
    largest = {
        loop.position: max(usage.peak(body.plan).nbytes for body in loop.bodies)
        for loop in (step.loop for step in plan.steps)
        if loop
    }

    def plan_body(position: int, turn: Program, constants: int) -> Plan:
        fastest = body_plan(position, turn, constants)
        if position not in excesses:
            return fastest
        room = int((1 - _PACKING_SLACK) * (largest[position] - excesses[position]))
        return fitted(turn, fastest, max(0, room), limits)

    leaner = with_donated(make_plan(program, plan_body=plan_body), plan.donated)
    return leaner if usage.peak(leaner).nbytes < usage.peak(plan).nbytes else plan


def _fits(plan: Plan, allowance: int) -> bool:
    return usage.peak(plan).nbytes <= allowance


def _best_tiling(graph: Graph, plan: Plan, limits: SearchLimits) -> Tiling | None:
    top, live = usage.peak(plan).nbytes, _at_peak(graph, plan)
    stored = {graph.nodes[slot.position] for slot in plan.slots}
    small = {node for node in graph.nodes if node.nbytes * NEGLIGIBLE < top}

    def gain(tiling: Tiling) -> float:
        blocks = min(tiling.region.units, limits.blocks, top // _LEAST_BLOCK_BYTES + 1)
        held = {*tiling.before.outputs, *tiling.carried}
        covered = held.union(tiling.members)
        gone = sum(size for node, size in live if node in covered) if tiling.members else 0
        return gone * (1 - 1 / max(1, blocks)) - sum(node.nbytes for node in held)

    gains: dict[Tiling, float] = {}
    for seed in _seeds(live):
        for axis in range(len(seed.shape)):
            if region := region_around(graph.nodes, seed, axis):
                passed = stored | small - region.needs.keys()
                # Later work may make the largest values again, as attention's gradient then does.
                large = {node for node in region.axes if node.nbytes * _LARGE >= seed.nbytes}
                for each, worth in ((passed, 1), (passed - large, _WORTH_WITH_REPEATS)):
                    tiling = Tiling(graph, region, each)
                    gains[tiling] = worth * gain(tiling)
    best = max(gains, key=gains.__getitem__, default=None)
    return best if best and gains[best] > _LEAST_GAIN * top else None


def _at_peak(graph: Graph, plan: Plan) -> list[tuple[Node, int]]:
    """The nodes behind the buffers at the peak, with their bytes, largest first."""
    step = plan.steps[number := usage.peak(plan).step]
    live = [
        (graph.nodes[plan.slots[n].position], size)
        for n, size in usage.live_at(plan, number).items()
    ]
    # Scratch belongs to no one node, so the step's largest stands for it.
    computed = (graph.nodes[n] for n in step.positions)
    largest = max(computed, key=lambda node: (bool(node.inputs), node.nbytes))
    return sorted([*live, (largest, step.workspace_bytes)], key=lambda each: -each[1])


def _seeds(live: list[tuple[Node, int]]) -> list[Node]:
    by_shape: dict[Shape, Node] = {}
    for node, size in live:
        # A buffer of partial results is larger than its node, whose input has the axis to cut.
        seed = max([node, *node.inputs], key=lambda each: each.size) if size > node.nbytes else node
        if seed.inputs:
            by_shape.setdefault(seed.shape, seed)
    return list(by_shape.values())[:_SEEDS]


def _with_loop(tiling: Tiling, plain: Plan, allowance: int, limits: SearchLimits) -> Plan:
    bodies = _bodies(tiling, plain, allowance, limits)
    outer = limits._replace(loops=limits.loops // 2)
    before = _fitted_part(tiling.before, make_plan(tiling.before.program), allowance, outer)
    # The last part may free what the others hand it.
    data = {node: slot for slot, node in enumerate(tiling.graph.data)}
    inputs = list(enumerate(tiling.after.inputs))
    donated = [n for n, node in inputs if node not in data or data[node] in plain.donated]
    after = with_donated(make_plan(tiling.after.program), donated)
    plan = stitched(tiling, plain, before, bodies, relabelled(after, tiling.after.positions))
    if usage.peak(plan).step >= len(plan.steps) - len(after.steps) and not _fits(plan, allowance):
        handed = sum(node.nbytes for _, node in inputs if node not in data)
        after = _fitted_part(tiling.after, after, allowance - handed, outer)
        return stitched(tiling, plain, before, bodies, after)
    return plan


def _bodies(tiling: Tiling, plain: Plan, allowance: int, limits: SearchLimits) -> list[Body]:
    """The loop's bodies, with the largest blocks that fit beside what it reads and carries."""
    units, whole = tiling.region.units, usage.peak(plain).nbytes
    held = sum(node.nbytes for node in (*tiling.before.outputs, *tiling.carried))
    room = max(allowance - held, int(_LEAST_WORKING_SHARE * held))
    aim = int((1 - _PACKING_SLACK) * room)
    fewest = min(
        units // 2, max(-(-units // max(1, limits.blocks)), units * _LEAST_BLOCK_BYTES // whole)
    )

    def planned(size: int) -> tuple[Part, Plan]:
        part = tiling.body(size)
        accumulated = range(len(tiling.invariants), len(part.inputs))
        return part, with_donated(make_plan(part.program), accumulated)

    # A block's memory is about in proportion to its size.
    size, used = units, whole
    while size == units or (used > aim and size > fewest):
        wanted = min(size * 7 // 8, size * aim // max(1, used))
        size = _even_block(units, max(fewest, wanted), fewest)
        part, body = planned(size)
        used = usage.peak(body).nbytes

    full = units - units % size
    inner = SearchLimits(
        min(1, limits.loops - 1), limits.blocks * size // units, _TOLERATED_IN_A_LOOP
    )

    def finished(part: Part, plan: Plan, blocks: range) -> Body:
        plan = _fitted_part(part, plan, room if _fits(plan, room) else aim, inner)
        return Body(packed_within(plan, max(room, usage.peak(plan).nbytes)), blocks)

    bodies = [finished(part, body, range(0, full, size))]
    if full < units:
        bodies.append(finished(*planned(units - full), range(full, full + 1)))
    return bodies


def _fitted_part(part: Part, plan: Plan, allowance: int, limits: SearchLimits) -> Plan:
    return relabelled(fitted(part.program, plan, allowance, limits), part.positions)


def _even_block(units: int, most: int, fewest: int) -> int:
    """A block size near `most` that divides the axis, so no smaller last block is planned."""
    sizes = range(most, max(fewest, most * 2 // 3, most - 1024) - 1, -1)
    return next((size for size in sizes if size and units % size == 0), most)
