"""Searches for the fastest plan that stays within an allowance of bytes, or else the leanest.

Repeating steps is tried first, and kept if it costs next to nothing. Otherwise the region that
covers most of the peak is tiled in the largest blocks that fit, or the forward pass saves less.
Each part that is still too large is fitted in the same way. Most remedies plan the program again,
so those that cannot shrink its bottleneck are skipped.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator

from lazy.scheduler.capture.program import Program
from lazy.scheduler.memory.bottleneck import Bottleneck
from lazy.scheduler.memory.choice import (
    LEAST_BLOCK_BYTES,
    SearchLimits,
    best_tiling,
    passing_less,
    with_fewer_sums,
)
from lazy.scheduler.memory.packing import packed_within
from lazy.scheduler.memory.recompute import floors, leanest, recomputed
from lazy.scheduler.memory.stitch import stitched
from lazy.scheduler.memory.tiling import Graph, Part, Tiling
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.memo import memoised
from lazy.scheduler.plan.order import just_in_time, with_donated
from lazy.scheduler.plan.planner import body_plan, cut_plan, make_plan
from lazy.scheduler.plan.records import Body, Plan
from lazy.scheduler.plan.relabel import relabelled

_LARGE_AT_PEAK = 128  # A kernel may be split if its arrays are within this factor of the peak.
_LARGE_BODY = 0.05  # The share of the peak at which a user's loop is worth fitting.
# The share of a peak that a loop must save: with no budget, with one, and when all else has failed.
_MOST_OF_PEAK, _LEAST_GAIN, _LEAST_LATE_GAIN = 0.5, 0.3, 0.1
_LATE_LOOPS = 2
_LAYER_BUFFERS = 8  # The large buffers that a layer and its gradient need at once.
_BLOCK_OVER_SUMS = 2  # Each block reads and writes all the sums.
_BEYOND_SAVING = 10  # Saving less seldom makes a peak this many times smaller.
_PACKING_SLACK = 0.04  # Left for the gaps between the packed buffers of a block.
# Of what a loop holds throughout. Blocks smaller still would save little, and be slow to plan.
_LEAST_WORKING_SHARE = 0.03
# The added time at which the search stops: after repeating steps, after tiling, and after saving
# less. A second level of loops is seldom faster than that, and slow to plan.
_NEXT_TO_NOTHING, _TOLERATED_IN_BLOCKS, _TOLERATED_IN_REPEATS = 0.03, 0.2, 0.3
_SHEDDINGS = 2  # Tries at how much less to save.
_UNUSED_SHARE = 0.1  # Of the allowance. A try that leaves more has saved too little.
_LEAST_SHARED_BYTES = 4 << 20  # The leanest plan does not repeat a loop for smaller sums.


_WHOLE = SearchLimits()
_graph_of = memoised(Graph)


@memoised
def fitted(program: Program, plan: Plan, allowance: int, limits: SearchLimits = _WHOLE) -> Plan:
    """The fastest plan within the allowance, or else the leanest. `plan` is the unbudgeted one."""
    if _fits(plan, allowance) or not plan.steps:
        return plan
    if excesses := _excesses_in_loops(plan, allowance):
        plan = _with_leaner_bodies(program, plan, excesses, limits)
        if _fits(plan, allowance):
            return plan
    best = plan
    for option, tolerated in _remedies(program, plan, allowance, limits):
        best = _best([best, option or best], allowance)
        if _fits(best, allowance) and usage.cost(best) <= (1 + tolerated) * usage.cost(plan):
            break
    return best


def _best(options: Iterable[Plan], allowance: int) -> Plan:
    return min(options, key=lambda n: (max(allowance, usage.peak(n).nbytes), usage.cost(n)))


def _remedies(
    program: Program, plan: Plan, allowance: int, limits: SearchLimits
) -> Iterator[tuple[Plan | None, float]]:
    """Leaner plans, the likeliest first, each with the added time at which it ends the search."""
    yield recomputed(plan, allowance), _NEXT_TO_NOTHING
    covering = _region(program, plan, limits, _LEAST_LATE_GAIN if limits.repeats else _LEAST_GAIN)
    waits = covering and (limits.is_body or _is_mostly_sums(covering, plan, allowance))
    if covering and not waits:
        yield (blocks := _tiled(covering, plan, allowance, limits)), _TOLERATED_IN_BLOCKS
        yield (blocks := leanest(blocks, allowance)), _TOLERATED_IN_BLOCKS
        if limits.repeats or usage.peak(blocks).nbytes * _BEYOND_SAVING < usage.peak(plan).nbytes:
            return
    lean = leanest(plan, allowance)
    if _fits(lean, allowance) or Bottleneck(lean).yields_to_saving_less():
        yield (cut := _saving_less(program, plan, allowance, limits)), _TOLERATED_IN_REPEATS
        lean = _best([cut, lean], allowance)
    yield lean, _TOLERATED_IN_REPEATS if waits else math.inf
    if not (limits.repeats or _fits(lean, allowance)):
        yield _with_late_loop(program, lean, allowance, limits), math.inf
    if covering and waits:
        yield leanest(_tiled(covering, plan, allowance, limits), allowance), math.inf
    # A kernel needs all its arrays at once, as one that sums a shared weight's gradients does.
    large = max(1, usage.peak(plan).nbytes // _LARGE_AT_PEAK)
    if Bottleneck(lean).yields_to_splitting(large):
        split = cut_plan(program, 1, large) or make_plan(program, large)
        yield leanest(with_donated(split, plan.donated), allowance), math.inf
    # A few layers may be too large by themselves, with sums between them, as in a batch norm.
    deep = limits._replace(repeats=True)
    if limits == _WHOLE and (tiling := _region(program, plan, deep, _LEAST_LATE_GAIN)):
        yield leanest(_tiled(tiling, plan, allowance, deep), allowance), math.inf


def _with_late_loop(
    program: Program, lean: Plan, allowance: int, limits: SearchLimits
) -> Plan | None:
    """With a loop around what is still large, such as logits that were a small part of the peak."""
    tightest = Bottleneck(lean)
    if not (limits.loops and tightest.is_decisive):
        return None
    graph, step = _graph_of(program, lean.donated), tightest.step
    tiling = best_tiling(graph, lean, step, _LEAST_LATE_GAIN, limits)
    if not (tiling and tightest.yields_to_tiling({graph.positions[n] for n in tiling.members})):
        return None
    few = limits._replace(loops=min(limits.loops, _LATE_LOOPS), sharing=1)
    return leanest(_tiled(passing_less(tiling, lean, step), lean, allowance, few), allowance)


def _is_mostly_sums(tiling: Tiling, plan: Plan, allowance: int) -> bool:
    """Whether a loop's sums would take most of a room in which a whole layer could run instead.

    With no loop, each gradient is used up as it is made.
    """
    made = sorted(slot.nbytes for slot in plan.slots[plan.lent :])
    return 2 * tiling.held_bytes > allowance > _LAYER_BUFFERS * made[len(made) * 19 // 20]


def _saving_less(program: Program, plan: Plan, allowance: int, limits: SearchLimits) -> Plan:
    """The plan whose forward pass saves little enough. Repeated steps make up for what is left."""

    def planned(shed: int) -> Plan | None:
        found = cut_plan(program, shed)
        return found and with_donated(found, plan.donated)

    is_cut = limits.is_body or any(step.is_repeat for step in plan.steps)
    tries, shed = [plan if is_cut else planned(0) or plan], 0
    excess = usage.peak(tries[0]).nbytes - allowance
    while len(tries) <= _SHEDDINGS and (excess > 0 or -excess > _UNUSED_SHARE * allowance):
        if (shed := shed + excess) <= 0 or not (leaner := planned(shed)):
            break
        tries.append(leaner)
        earlier, excess = excess, usage.peak(leaner).nbytes - allowance
        if 0 < earlier < 3 * excess or max(floors(leaner)) > allowance:
            break  # What is left is mostly not saved values.
    best = _best(tries, allowance)
    # A try that saves more may have narrower kernels, and so go lower when steps are repeated.
    return (
        best if _fits(best, allowance) else _best((leanest(n, allowance) for n in tries), allowance)
    )


def _region(program: Program, plan: Plan, limits: SearchLimits, least_gain: float) -> Tiling | None:
    if not limits.loops:
        return None
    graph = _graph_of(program, plan.donated)
    return best_tiling(graph, plan, usage.peak(plan).step, least_gain, limits)


def in_large_blocks(
    program: Program, plan: Plan, least_room: int, *, is_thorough: bool
) -> Plan | None:
    """The plan with one loop, whose blocks outweigh its sums and compute nothing again."""
    limits = _WHOLE if is_thorough else SearchLimits(regions=1)
    if not (tiling := _region(program, plan, limits, _MOST_OF_PEAK)):
        return None
    room = max(least_room, _BLOCK_OVER_SUMS * tiling.held_bytes)
    if room + tiling.held_bytes + tiling.passing_bytes >= usage.peak(plan).nbytes:
        return None
    bodies = [
        Body(packed_within(relabelled(body, part.positions), 2 * usage.peak(body).nbytes), blocks)
        for part, body, blocks in _blocks(tiling, plan, room, _WHOLE)
    ]
    return _with_loop(tiling, bodies, plan, sys.maxsize, _WHOLE)


def _tiled(tiling: Tiling, plan: Plan, allowance: int, limits: SearchLimits) -> Plan:
    fewer = with_fewer_sums(tiling, limits.sharing) if limits.sharing > 1 else None
    outer = limits._replace(loops=limits.loops // 2, sharing=1)
    is_hopeless = tiling.held_bytes >= allowance
    is_too_full = tiling.held_bytes + limits.block_bytes >= allowance
    if not (fewer and is_too_full and tiling.held_bytes >= _LEAST_SHARED_BYTES):
        bodies = _bodies(tiling, plan, allowance, limits)
        if not fewer or is_hopeless or _needs(tiling, bodies) <= allowance:
            return _with_loop(tiling, bodies, plan, allowance, outer)
    bodies = _bodies(fewer, plan, allowance, limits)
    outer = limits._replace(sharing=limits.sharing - 1)
    if (needed := _needs(fewer, bodies)) > allowance:
        outer = outer._replace(block_bytes=needed - fewer.held_bytes)
    return _with_loop(fewer, bodies, plan, allowance, outer)


def _waiting_bytes(tiling: Tiling, allowance: int) -> int:
    """The room for the values that pass a loop by. Repeated steps make up for any more."""
    return min(tiling.passing_bytes, max(0, allowance - tiling.held_bytes) // 2)


def _needs(tiling: Tiling, bodies: Iterable[Body]) -> int:
    return tiling.held_bytes + max(usage.peak(body.plan).nbytes for body in bodies)


def _excesses_in_loops(plan: Plan, allowance: int) -> dict[int, int]:
    """By position, the bytes too many during each of the user's loops whose bodies take much."""
    home, top, found = usage.memories(plan)[0], usage.peak(plan).nbytes, {}
    for step, (nbytes, _) in zip(plan.steps, usage.history(plan, home), strict=True):
        position = step.loop.position if step.loop else None
        is_large = usage.workspace_in(step, home) > _LARGE_BODY * top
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


def _with_loop(
    tiling: Tiling, bodies: list[Body], plain: Plan, allowance: int, limits: SearchLimits
) -> Plan:
    allowance = max(allowance, _needs(tiling, bodies))  # The other parts gain nothing below that.
    freed = [slot for slot, node in enumerate(tiling.graph.data) if node in tiling.freed]
    before = with_donated(make_plan(tiling.before.program), freed)
    before = _fitted_part(tiling.before, before, allowance, limits)
    # The last part may free what the others hand it.
    data, inputs = set(tiling.graph.data), list(enumerate(tiling.after.inputs))
    donated = [n for n, node in inputs if node not in data or node in tiling.graph.donated]
    after = just_in_time(with_donated(make_plan(tiling.after.program), donated))
    plan = stitched(tiling, plain, before, bodies, relabelled(after, tiling.after.positions))
    if usage.peak(plan).step >= len(plan.steps) - len(after.steps) and not _fits(plan, allowance):
        read = tiling.held.intersection(tiling.after.inputs)
        handed = sum(n.nbytes for n in read) - sum(n.nbytes for n in tiling.freed)
        handed += _waiting_bytes(tiling, allowance)
        after = _fitted_part(tiling.after, after, max(0, allowance - handed), limits)
        return stitched(tiling, plain, before, bodies, after)
    return plan


def _bodies(tiling: Tiling, plain: Plan, allowance: int, limits: SearchLimits) -> list[Body]:
    """The loop's bodies, fitted beside what it reads and carries."""
    room = allowance - tiling.held_bytes - _waiting_bytes(tiling, allowance)
    room = max(room, int(_LEAST_WORKING_SHARE * tiling.held_bytes), 0)
    aim, bodies = int((1 - _PACKING_SLACK) * room), list[Body]()
    for part, plan, blocks in _blocks(tiling, plain, aim, limits):
        share = limits.blocks // len(bodies[0].blocks if bodies else blocks)
        inner = SearchLimits(min(1, limits.loops - 1), share, sharing=1, is_body=True)
        lean = _fitted_part(part, plan, room if _fits(plan, room) else aim, inner)
        room = max(room, usage.peak(lean).nbytes)  # A last block gains nothing below that.
        bodies.append(Body(packed_within(lean, room), blocks))
    return bodies


def _blocks(
    tiling: Tiling, plain: Plan, aim: int, limits: SearchLimits
) -> Iterator[tuple[Part, Plan, range]]:
    """The largest block within the aim, or else the smallest, and then any last one."""
    units, whole = tiling.region.units, max(1, usage.peak(plain).nbytes)
    fewest = min(
        units // 2, max(-(-units // max(1, limits.blocks)), units * LEAST_BLOCK_BYTES // whole)
    )

    def planned(size: int) -> tuple[Part, Plan]:
        part = tiling.body(size)
        accumulated = range(len(tiling.invariants), len(part.inputs))
        return part, with_donated(cut_plan(part.program, 0) or make_plan(part.program), accumulated)

    # A block's memory is about in proportion to its size.
    size, used = units, whole
    while size == units or (used > aim and size > fewest):
        wanted = min(size * 7 // 8, size * aim // max(1, used))
        size = _even_block(units, max(fewest, wanted), fewest)
        part, body = planned(size)
        used = usage.peak(body).nbytes

    full = units - units % size
    yield part, body, range(0, full, size)
    if full < units:
        yield *planned(units - full), range(full, full + 1)


def _fitted_part(part: Part, plan: Plan, allowance: int, limits: SearchLimits) -> Plan:
    return relabelled(fitted(part.program, plan, allowance, limits), part.positions)


def _even_block(units: int, most: int, fewest: int) -> int:
    """A block size near `most` that divides the axis, so no smaller last block is planned."""
    sizes = range(most, max(fewest, most * 2 // 3, most - 1024) - 1, -1)
    return next((size for size in sizes if size and units % size == 0), most)
