"""Makes the step of a scan, a while loop or a branch, with the plans of its bodies."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from lazy.devices.registry import HOST_DEVICES
from lazy.fusion.ir.kernels import Call
from lazy.graph.build import index_dtype
from lazy.graph.primitives.basics import is_small_part
from lazy.graph.sizes import typical
from lazy.scheduler.capture.program import Program
from lazy.scheduler.control.routines import Branch, Scan, While
from lazy.scheduler.control.turns import TurnProgram, plain_turn, scan_turn, updated_argument
from lazy.scheduler.plan.carries import with_staying_carries
from lazy.scheduler.plan.frames import with_frame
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

# Plans a turn of the loop at a position, which may overwrite its inputs after so many constants.
BodyPlanner: TypeAlias = Callable[[int, Program, int], Plan]
# The same, given how many constants there are, and how many of its first results are carries.
_TurnPlanner: TypeAlias = Callable[[TurnProgram, int, int], Plan]
_InputsAndWork: TypeAlias = tuple[tuple[int, ...], LoopPlan]


def loop_step(call: Step, position: int, slots: list[Slot], plan_body: BodyPlanner) -> Step:
    """The step for a call of a `Control`. It adds a slot for each carry that nobody reads after."""
    work = call.work
    assert isinstance(work, Call) and work.positions
    routine = work.routine

    def planned(turn: TurnProgram, constants: int, carries: int) -> Plan:
        plan = with_tiny_calls(plan_body(position, turn.program, constants))
        return relabelled(replace(plan, keeps_copies=False, carries=carries), turn.positions)

    if isinstance(routine, Scan):
        inputs, loop = _scan(routine, call, planned)
    elif isinstance(routine, While):
        inputs, loop = _while(routine, call, planned)
    else:
        assert isinstance(routine, Branch)
        inputs, loop = _branch(routine, call, planned)

    outputs, body = dict(zip(work.positions, call.outputs, strict=True)), routine.bodies[0]
    for number, result in enumerate(body.outputs):
        if number not in outputs:
            _, _, shape, dtype, *_ = body.instructions[result]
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


def _scan(scan: Scan, call: Step, planned: _TurnPlanner) -> _InputsAndWork:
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
    plan = planned(turn, len(constants), scan.carries if fills else len(outputs))
    entries = range(typical(scan.length))[:: -1 if scan.is_reversed else 1]
    return inputs, LoopPlan((Body(plan, entries),), (start,), outputs, len(constants))


def _while(loop: While, call: Step, planned: _TurnPlanner) -> _InputsAndWork:
    carries = tuple(map(Carried, range(loop.constants, len(call.inputs))))
    turn = plain_turn(loop.body, call.device, range(len(call.inputs)))
    plan = one_kernel(loop, call) or planned(turn, loop.constants, len(carries))
    return call.inputs, LoopPlan((Body(plan, range(1)),), (), carries, loop.constants, Flow.WHILE)


def _branch(branch: Branch, call: Step, planned: _TurnPlanner) -> _InputsAndWork:
    """A large operand that every body passes on or writes into is carried, to stay in place."""
    (index, *operands), first = call.inputs, branch.bodies[0]
    results: dict[int, int] = {}  # The result that each such operand becomes.
    for number, position in enumerate(first.outputs):
        base, *others = {updated_argument(body, number) for body in branch.bodies}
        is_large = is_small_part(1, math.prod(first.instructions[position].shape))
        if base is not None and not others and is_large:
            results.setdefault(base, number)
    order = [*(n for n in range(len(operands)) if n not in results), *results]
    constants = len(order) - len(results)
    carried = {number: Carried(slot) for slot, number in enumerate(results.values(), constants)}
    outputs = tuple(carried.get(n, Filled(0, 1)) for n in range(len(first.outputs)))
    turns = (plain_turn(body, call.device, order) for body in branch.bodies)
    bodies = tuple(Body(planned(turn, constants, 0), range(1)) for turn in turns)
    inputs = (*(operands[n] for n in order), index)
    return inputs, LoopPlan(bodies, (), outputs, constants, Flow.BRANCH)
