"""The last resort: moves buffers from a GPU to main memory, or from there to the disk."""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import replace
from functools import partial

from lazy.devices.disk import LEAST_FILE_BYTES
from lazy.devices.registry import HOST_DEVICES
from lazy.fusion.ir.kernels import Call, Copy
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.records import Filled, Flow, Plan, Step


def spilled_to_host(plan: Plan, allowance: int) -> Plan:
    """The plan with GPU buffers moved to main memory, to meet the allowance if it can.

    As near to the allowance as it can be. What is needed last leaves first (Belady's rule).
    """
    plan = replace(plan, keeps_copies=False)
    home = usage.memories(plan)[0]
    sizes, slots, steps = usage.sizes_in(plan, home), list(plan.slots), []
    uses: defaultdict[int, list[int]] = defaultdict(list)
    for number, step in enumerate(plan.steps):
        for slot in step.inputs:
            uses[slot].append(number)
    resident: dict[int, int] = {}  # The slot that holds each value that is on the GPU.
    away: dict[int, int] = {}  # The one that holds it in main memory.

    def copied(source: int, device: str) -> int:
        slots.append(slot := slots[source])
        steps.append(
            Step(
                Copy(slot.shape),
                device,
                (source,),
                (len(slots) - 1,),
                0,
                positions=(slot.position,),
            )
        )
        return len(slots) - 1

    def next_use(now: int, slot: int) -> int:
        place = bisect.bisect_left(uses[slot], now)
        return uses[slot][place] if place < len(uses[slot]) else len(plan.steps)

    checked = {slot for check in plan.checks for slot in check[:2]}
    credit = 0  # The bytes of donated inputs that have been freed.
    for number, (step, frees) in enumerate(zip(plan.steps, plan.frees, strict=True)):
        missing = [n for n in dict.fromkeys(step.inputs) if n in away and n not in resident]
        needed = sum(sizes[slot] for slot in (*resident, *missing, *step.outputs)) - credit
        needed += usage.workspace_in(step, home)
        idle = resident.keys() - {*step.inputs} - checked if needed > allowance else ()
        for slot in sorted(idle, key=partial(next_use, number), reverse=True):
            if needed > allowance:
                source = resident.pop(slot)
                away[slot] = away[slot] if slot in away else copied(source, "cpu")
                needed -= sizes[slot]
        resident |= {slot: copied(away[slot], home) for slot in missing}
        steps.append(replace(step, inputs=tuple(resident.get(n, n) for n in step.inputs)))
        resident |= {slot: slot for slot in step.outputs if sizes[slot]}
        if isinstance(step.work, Copy) and sizes[step.outputs[0]] and not sizes[step.inputs[0]]:
            away[step.outputs[0]] = step.inputs[0]
        for slot in frees:
            credit += sizes[slot] if resident.pop(slot, None) is None and slot < plan.lent else 0
    results = tuple(resident.get(slot, away.get(slot, slot)) for slot in plan.results)
    return replace(plan, slots=tuple(slots), steps=tuple(steps), results=results)


def spilled_to_disk(plan: Plan, allowance: int) -> Plan:
    """The plan with its idlest buffers in files, to meet the allowance if it can.

    Kernels read and write a file through a memory map, so a buffer there needs no extra step.

    No input is donated: a disk can fill at any step, and then nothing may be lost.
    """
    plan = replace(plan, donated=frozenset(), layout=None)
    touches: defaultdict[int, list[int]] = defaultdict(list)
    for number, step in enumerate(plan.steps):
        for slot in step.inputs + step.outputs:
            touches[slot].append(number)
    movable = {slot for step in plan.steps for slot in _placeable(step)}
    movable = {slot for slot in movable if plan.slots[slot].nbytes >= LEAST_FILE_BYTES}

    def idleness(slot: int) -> float:
        last = len(plan.steps) if slot in plan.kept else touches[slot][-1]
        return (last - touches[slot][0]) / len(touches[slot])

    # Moving a buffer can end its reuse of another, so the simulation is repeated.
    while True:
        chosen: set[int] = set()
        for nbytes, live in usage.history(plan):
            excess = nbytes - allowance - sum(live.get(slot, 0) for slot in chosen)
            for slot in sorted(movable.intersection(live) - chosen, key=idleness, reverse=True):
                if excess > 0:
                    chosen.add(slot)
                    excess -= live[slot]
        if not chosen:
            return plan
        plan = replace(plan, on_disk=plan.on_disk | chosen)


def _placeable(step: Step) -> list[int]:
    if step.loop and step.loop.flow is Flow.COUNTED:
        kinds = zip(step.outputs, step.loop.outputs, strict=True)
        return [slot for slot, kind in kinds if isinstance(kind, Filled)]
    is_call = isinstance(step.work, Call) and step.device in HOST_DEVICES and not step.has_effects
    return list(step.outputs) if step.is_placed or is_call else []
