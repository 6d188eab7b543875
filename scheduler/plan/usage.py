"""Predicts the memory that a plan takes beyond its inputs, and roughly its time."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from lazy.devices.registry import HOST, device_named, memory_of
from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Copy, Matmul, Primitive
from lazy.graph.ops import CONSTANTS
from lazy.graph.sizes import typical
from lazy.scheduler.plan.costs import LAUNCH_BYTES, matmul_cost
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.plan.scratch import scratch_in
from lazy.scheduler.plan.workload import workload_of


class Peak(NamedTuple):
    nbytes: int
    step: int


_peaks: weakref.WeakKeyDictionary[Plan, Peak] = weakref.WeakKeyDictionary()
_peaks_in: weakref.WeakKeyDictionary[Plan, dict[str | None, Peak]] = weakref.WeakKeyDictionary()


def memories(plan: Plan) -> list[str]:
    """The memories that a plan writes. The first is its home: its GPU's, if it uses one."""
    written = [memory_of(step.device) for _, step, _ in plan.launches()]
    return sorted(set(written), key=lambda name: (name == HOST, -written.count(name), name)) or [
        HOST
    ]


def _places(plan: Plan) -> dict[int, str]:
    """For each buffer, a device in whose memory it lies."""
    read: dict[int, str] = {}
    written: dict[int, str] = {}
    for step in plan.steps:
        written |= dict.fromkeys(step.outputs, step.device)
        if step.loop and step.loop.position is None:  # Tiled work may span devices.
            inner = _places(body := step.loop.bodies[0].plan)
            read |= {slot: inner[n] for n, slot in enumerate(step.inputs) if n in inner}
            results = zip(body.results, step.outputs, strict=True)
            written |= {slot: inner[n] for n, slot in results if n in inner}
        elif not isinstance(step.work, Copy):
            read |= dict.fromkeys(step.inputs, step.device)
    return read | written


def sizes_in(plan: Plan, memory: str | None) -> list[int]:
    """The room that each buffer takes in one memory, or with None in any."""
    sizes = [0] * len(plan.slots)
    for number, device in _places(plan).items():
        slot, place = plan.slots[number], memory_of(device)
        if memory in (None, place) and number not in plan.on_disk:
            size = typical(slot.nbytes)
            sizes[number] = size if place == HOST else device_named(place).memory.room_for(slot)
    return sizes


def peak(plan: Plan) -> Peak:
    """The most bytes that a plan holds in its home memory, and the step at which it does."""
    if plan not in _peaks:
        _peaks[plan] = peak_in(plan, memories(plan)[0])
    return _peaks[plan]


def peak_in(plan: Plan, memory: str | None) -> Peak:
    if memory not in (known := _peaks_in.setdefault(plan, {})):
        peaks = (Peak(max(0, nbytes), n) for n, (nbytes, _) in enumerate(history(plan, memory)))
        known[memory] = max(peaks, default=Peak(0, 0))
    return known[memory]


def workspace_in(step: Step, memory: str | None) -> int:
    """What a step takes only while it runs. A loop's blocks may take from several memories."""
    if step.loop and not step.loop.frame:
        return max(peak_in(body.plan, memory).nbytes for body in step.loop.bodies)
    return step.workspace_bytes if memory in (None, memory_of(step.device)) else 0


def live_at(plan: Plan, step: int) -> dict[int, int]:
    """The bytes of each buffer that exists in the plan's home while a step runs."""
    steps = enumerate(history(plan, memories(plan)[0]))
    return next(dict(live) for number, (_, live) in steps if number == step)


def owners(plan: Plan) -> dict[int, int]:
    """The first buffer in the memory of each that takes none: a view, or one written in place."""
    found: dict[int, int] = {}
    for step in plan.steps:
        for slot in step.outputs:
            if slot in plan.views or slot in plan.reuses:
                source = plan.reuses.get(slot, step.inputs[0])
                found[slot] = found.get(source, source)
    return found


def history(plan: Plan, memory: str | None = None) -> Iterator[tuple[int, dict[int, int]]]:
    """For each step, the bytes held beyond the inputs, and the buffers that steps have made.

    The bytes fall below zero if the plan frees more of its inputs than it has made.
    """
    sizes, reuses, total = sizes_in(plan, memory), plan.reuses, 0
    reserved = typical(packed_bytes(plan)) if plan.layout and memory in (None, HOST) else None
    live: dict[int, int] = {}
    # An unfused view takes no memory, but keeps the buffer behind it alive.
    behind = owners(plan)
    users = dict.fromkeys(range(plan.lent), 1)
    for step, frees in zip(plan.steps, plan.frees, strict=True):
        op = step.work.op if isinstance(step.work, Primitive) else None
        for slot in step.outputs:
            if slot in behind:
                if slot in reuses and reuses[slot] in live:
                    live[slot] = live.pop(reuses[slot])
            elif op in CONSTANTS:
                sizes[slot] = 0
            elif sizes[slot]:
                live[slot] = sizes[slot]
                total += sizes[slot]
            users[behind.get(slot, slot)] = users.get(behind.get(slot, slot), 0) + 1
        passing = workspace_in(step, memory) + scratch_in(plan, step, memory)
        yield total + passing if reserved is None else reserved, live
        for slot in frees:
            users[owner := behind.get(slot, slot)] -= 1
            if not users[owner]:
                total -= sizes[owner]
                live.pop(slot, None)
                live.pop(owner, None)


def packed_bytes(plan: Plan) -> int:
    """The bytes that a packed plan allocates.

    A plan with a layout takes all its memory at the start.
    """
    assert plan.layout
    apart = {plan.origin_of(slot) for slot in plan.kept}
    return plan.layout.arena_bytes + sum(plan.slots[n].nbytes for n in apart if n >= plan.lent)


def step_cost(plan: Plan, step: Step) -> int:
    work, arithmetic = step.work, 0
    if loop := step.loop:
        return sum(loop.turns(body) * cost(body.plan) for body in loop.bodies)
    if isinstance(work, Matmul):
        arithmetic = matmul_cost(math.prod(work.batch) * work.rows * work.columns * work.depth)
    if isinstance(work, Chain):
        arithmetic = matmul_cost(work.multiply_adds)
    if step.is_write:
        return LAUNCH_BYTES + workload_of(plan, step).bytes_moved
    # In a loop, a lent input is often a whole array of which the step reads one block.
    sizes = [plan.slots[slot].nbytes for slot in step.outputs + step.inputs if slot >= plan.lent]
    return LAUNCH_BYTES + arithmetic + sum(sizes)


def cost(plan: Plan) -> int:
    return sum(step_cost(plan, step) for step in plan.steps)
