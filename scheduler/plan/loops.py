"""Makes the step of a scan, a while loop or a branch, with the plans of its bodies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from lazy.devices.registry import HOST_DEVICES
from lazy.fusion.ir.kernels import Call
from lazy.graph.build import index_dtype
from lazy.scheduler.capture.program import Program
from lazy.scheduler.control.routines import Branch, Scan, While
from lazy.scheduler.control.turns import Turn, plain_turn, scan_turn
from lazy.scheduler.plan.carries import with_staying_carries
from lazy.scheduler.plan.frames import with_frame
from lazy.scheduler.plan.order import with_donated
from lazy.scheduler.plan.records import (
    Body,
    Carried,
    Filled,
    Flow,
    LoopPlan,
    Plan,
    Slot,
    Start,
    Step,
)
from lazy.scheduler.plan.relabel import relabelled
from lazy.scheduler.plan.tiny_bodies import one_kernel, with_tiny_calls

Planner: TypeAlias = Callable[[Program], Plan]


def loop_step(call: Step, position: int, slots: list[Slot], make_plan: Planner) -> Step:
    """The step for a call of a `Control`. It adds a slot for each carry that nobody reads after."""
    work = call.work
    assert isinstance(work, Call) and work.positions
    routine, device = work.routine, call.device

    def planned(turn: Turn, constants: int) -> Plan:
        plan = with_tiny_calls(make_plan(turn.program))
        plan = replace(plan, keeps_copies=False, carries=plan.lent - constants)
        return relabelled(with_donated(plan, range(constants, plan.lent)), turn.positions)

    if isinstance(routine, Scan):
        inputs, loop = _scan(routine, call, planned)
    elif isinstance(routine, While):
        inputs, constants = call.inputs, routine.constants
        plan = one_kernel(routine, call) or planned(plain_turn(routine.body, device), constants)
        body = Body(plan, range(1))
        carries = tuple(map(Carried, range(constants, len(inputs))))
        loop = LoopPlan((body,), (), carries, constants, Flow.WHILE)
    else:
        assert isinstance(routine, Branch)
        inputs, constants = (*call.inputs[1:], call.inputs[0]), len(call.inputs) - 1
        plans = [planned(plain_turn(each, device), constants) for each in routine.bodies]
        whole = (Filled(0, 1),) * len(plans[0].results)
        bodies = tuple(Body(plan, range(1)) for plan in plans)
        loop = LoopPlan(bodies, (), whole, constants, Flow.BRANCH)

    outputs = dict(zip(work.positions, call.outputs, strict=True))
    for number, result in enumerate(routine.bodies[0].outputs):
        if number not in outputs:
            _, _, shape, dtype, *_ = routine.bodies[0].instructions[result]
            if isinstance(routine, Scan) and number >= routine.carries:
                shape = (routine.length, *shape)
            outputs[number] = len(slots)
            slots.append(Slot(shape, dtype, position))
    step = replace(
        call,
        work=replace(with_staying_carries(loop), position=position),
        inputs=inputs,
        outputs=tuple(outputs[number] for number in sorted(outputs)),
        unfused={},
    )
    return with_frame(step, slots)


def _scan(
    scan: Scan, call: Step, planned: Callable[[Turn, int], Plan]
) -> tuple[tuple[int, ...], LoopPlan]:
    """The step's inputs, with the first carries last, and its work."""
    split, body = scan.constants + scan.carries, scan.body
    constants = call.inputs[: scan.constants] + call.inputs[split:]
    inputs = constants + call.inputs[scan.constants : split]
    # Only main memory can be written a part at a time. Elsewhere each turn updates a slice.
    fills = call.device in HOST_DEVICES
    stacks = (
        Filled(0, 1) if fills else bytes(body.instructions[n].dtype.itemsize)
        for n in body.outputs[scan.carries :]
    )
    outputs = (*map(Carried, range(len(constants), len(inputs))), *stacks)
    if plan := one_kernel(scan, call):
        return inputs, LoopPlan((Body(plan, range(1)),), (), outputs, len(constants))
    start = Start(len(call.arguments), 1, index_dtype(scan.length))
    turn = scan_turn(scan, call.device, start.slot, carries_stacks=not fills)
    entries = range(scan.length)[:: -1 if scan.is_reversed else 1]
    bodies = (Body(planned(turn, len(constants)), entries),)
    return inputs, LoopPlan(bodies, (start,), outputs, len(constants))
