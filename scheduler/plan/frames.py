"""Lays out the memory of a loop that native code runs, and says how its buffers change hands.

A *register* holds an address. Each output has one: that of a carry's value so far, or of a stack's
next entry. A carry that a turn does not update in place also has a spare register, for its next
value. After a turn the registers exchange addresses, so no carry is copied.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from lazy.devices.contract import PackingLauncher
from lazy.fusion.ir.kernels import Call, Matmul
from lazy.scheduler.plan.carries import shared_results
from lazy.scheduler.plan.launchers import launcher_for
from lazy.scheduler.plan.layout import ALIGNMENT, aligned, layout_of
from lazy.scheduler.plan.records import Filled, Flow, Frame, LoopPlan, Plan, Room, Slot, Step

# A kernel may count on a large output to begin on a cache line.
_MOST_UNALIGNED_BYTES = 1 << 20
# A larger matrix comes from main memory in every turn, packed or not.
_MOST_PACKED_BYTES = 32 << 20


def with_frame(step: Step, slots: Sequence[Slot]) -> Step:
    """A loop's step with a frame, if native code can run it."""
    loop = step.loop
    assert loop
    inner = (each for body in loop.bodies for each in body.plan.steps)
    if step.device != "cpu" or not all(map(_is_native, inner)) or _crosses_carries(loop):
        return replace(step, work=replace(loop, frame=None), workspace_bytes=0)
    frame = frame_for(loop, [slots[slot].nbytes for slot in step.outputs])
    return replace(step, work=replace(loop, frame=frame), workspace_bytes=frame.nbytes)


def _is_native(step: Step) -> bool:
    if isinstance(step.work, Call):  # One with effects may go on using its arrays.
        return step.device == "cpu" and not step.work.routine.has_effects
    return step.is_placed or bool(step.loop and step.loop.frame)


def _crosses_carries(loop: LoopPlan) -> bool:
    """Whether a branch leaves one carry in another's buffer. It has no spares to exchange."""
    slots = dict(enumerate(loop.carries, loop.constants))
    return loop.flow is Flow.BRANCH and any(
        slots.get(plan.origin_of(plan.results[number]), number) != number
        for plan, _ in loop.bodies
        for number in loop.carries
    )


def frame_for(loop: LoopPlan, output_bytes: Sequence[int]) -> Frame:
    sizes, targets = list(output_bytes), list(range(len(output_bytes)))  # By register, by output.
    rooms = []
    for plan, blocks in loop.bodies:
        registers = dict(enumerate(loop.carries, loop.constants))
        origins, shared = list(map(plan.origin_of, plan.results)), shared_results(loop, plan)
        for number in loop.carries if loop.flow is not Flow.BRANCH else ():
            if number in shared or origins[number] not in registers:
                targets[number] = len(sizes)
                sizes.append(sizes[number])
            if number not in shared:
                targets[number] = registers.setdefault(origins[number], targets[number])
        for number, (kind, origin) in enumerate(zip(loop.outputs, origins, strict=True)):
            nbytes = plan.slots[origin].nbytes
            is_aligned = (
                nbytes < _MOST_UNALIGNED_BYTES or nbytes % ALIGNMENT == 0 or len(blocks) == 1
            )
            if isinstance(kind, Filled) and origin >= plan.lent and is_aligned:
                registers.setdefault(origin, number)
        repeats = len(blocks) > 1 or loop.flow is Flow.WHILE
        rooms.append(_room(plan, registers, loop.constants if repeats else 0))

    sources = _exchange(loop.carries, targets, sizes)
    end, firsts = max(room.layout.arena_bytes for room in rooms), {}
    outputs = registers_of_outputs(loop, sources)
    for register in sources.keys() - outputs.keys():
        firsts[register], end = aligned(end), aligned(end) + sizes[register]
    return Frame(end, tuple(rooms), tuple(targets), sources, outputs, firsts)


def _room(plan: Plan, registers: dict[int, int], constants: int) -> Room:
    """Gives a place to each buffer that no register points at, and to the packed `constants`."""
    layout = layout_of(plan)
    end, offsets = layout.arena_bytes, dict(layout.offsets)
    for slot in sorted({plan.origin_of(slot) for slot in plan.kept}):
        if slot >= plan.lent and slot not in registers:
            offsets[slot], end = aligned(end), aligned(end) + plan.slots[slot].nbytes
    packed = {}
    for number, step in enumerate(plan.steps):
        if isinstance(step.work, Matmul) and step.inputs[1] < constants:
            nbytes = cast(PackingLauncher, launcher_for(step.device, step.work)).packed_bytes
            if 0 < nbytes <= _MOST_PACKED_BYTES:
                packed[number], end = aligned(end), aligned(end) + nbytes
    return Room(layout._replace(arena_bytes=end, offsets=offsets), registers, packed)


def _exchange(
    carries: Sequence[int], targets: Sequence[int], sizes: Sequence[int]
) -> dict[int, int]:
    """For each register that takes part, the one whose address it takes after a turn."""
    sources = {number: targets[number] for number in carries}
    dead = [number for number in carries if number not in sources.values()]
    owners = {targets[n]: n for n in carries if targets[n] >= len(targets)}
    # A spare takes its own carry's old buffer if it can, and else any other of its size.
    for spare, owner in sorted(owners.items(), key=lambda each: each[1] not in dead):
        alike = (number for number in dead if sizes[number] == sizes[spare])
        sources[spare] = owner if owner in dead else next(alike)
        dead.remove(sources[spare])
    return sources


def registers_of_outputs(loop: LoopPlan, sources: dict[int, int]) -> dict[int, int]:
    """The registers that begin at the buffers of carried outputs, and those outputs.

    With a known number of turns, each carry then ends in its output. Otherwise it is moved there,
    so no other carry may end in that buffer.
    """
    found = {}
    for number in loop.carries:
        cycle = [number]
        while sources[cycle[-1]] != number:
            cycle.append(sources[cycle[-1]])
        if loop.flow is Flow.COUNTED:
            found[cycle[len(loop.bodies[0].blocks) % len(cycle)]] = number
        elif set(loop.carries).isdisjoint(cycle[1:]):
            found[number] = number
    return found
