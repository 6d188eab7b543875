"""Chooses the loops that run as one kernel, and the library calls that become kernels."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from lazy.fusion.grouping.anchors import cost_of
from lazy.fusion.ir.kernels import Call
from lazy.fusion.ir.recurrence import Recurrence
from lazy.graph.ops import ELEMENTWISE, TRANSCENDENTAL, WRITES, Op
from lazy.scheduler.capture.program import Program
from lazy.scheduler.control.recurrences import tiny_call, tiny_loop
from lazy.scheduler.control.routines import Scan, While
from lazy.scheduler.plan.records import Check, Plan, Slot, Step

# On Zen 5, a core does this many additions of scalars in the time of one launch of a tiny kernel.
_ADDITIONS_PER_LAUNCH = 300
_SCALAR_COSTS = {
    **dict.fromkeys([Op.WHERE, Op.MAXIMUM, Op.MINIMUM], 6),
    **dict.fromkeys(TRANSCENDENTAL, 50),
    Op.POWER: 200,
}
# Past this many elements, the device's own solver is as fast, and needs no compiling.
_MOST_UNROLLED_SOLVE = 16
# A factorisation is scalar code either way, and an inner loop or a branch is several launches.
_LAUNCHES = {Op.CALL: 8, **dict.fromkeys([Op.MATMUL, Op.REDUCE, Op.CUMSUM, *WRITES], 1)}


def one_kernel(routine: Scan | While, call: Step) -> Plan | None:
    """The plan of one launch that runs many turns, if that beats launches of vector code."""
    tiny = tiny_loop(routine) if call.device == "cpu" else None
    if not tiny or not _beats_launches(tiny.work, routine.body):
        return None
    work, body = tiny.work, routine.body
    given = [n for n, each in enumerate(body.instructions) if each.op is Op.DATA]
    split = routine.constants + work.carries
    positions = [*given[: routine.constants], *given[split:], *given[routine.constants : split]]
    positions += [*body.outputs, *(c.path[0][0] if c.path else c.position for c in tiny.checks)]
    arrays = zip((*work.inputs, *work.outputs), positions, strict=True)
    slots = tuple(Slot(shape, dtype, position) for (shape, dtype), position in arrays)
    lent, checked = len(work.inputs), len(slots) - len(tiny.checks)
    computed = {n: each.op for n, each in enumerate(body.instructions) if all(each.shape)}
    step = Step(
        work,
        call.device,
        tuple(range(lent)),
        tuple(range(lent, len(slots))),
        0,
        tuple(range(len(call.arguments))),
        tuple(op for op in computed.values() if op is not Op.DATA),
        tuple(n for n, op in computed.items() if op is not Op.DATA),
    )
    checks = tuple(Check(n, n, *each[1:]) for n, each in enumerate(tiny.checks, checked))
    carried = frozenset(range(lent - work.carries, lent))
    results = tuple(range(lent, checked))
    return Plan(slots, lent, (step,), checks, results, carried, carries=work.carries)


def _beats_launches(work: Recurrence, body: Program) -> bool:
    # Vector code does each of the body's ops once too, and for a while waits on each.
    additions = _cost(work.statements[number].op for number in work.varying)
    additions -= 2 * _cost(each.op for each in body.instructions if all(each.shape))
    launches = 1 + sum(_LAUNCHES.get(each.op, 0) for each in body.instructions)
    return additions <= launches * _ADDITIONS_PER_LAUNCH


def _cost(ops: Iterable[Op]) -> int:
    return sum(_SCALAR_COSTS.get(op, cost_of(op)) for op in ops if op in ELEMENTWISE)


def with_tiny_calls(body: Plan) -> Plan:
    """The body with a kernel for each library call that can be one, which spares Python's turn."""

    def native(step: Step) -> Step:
        if not isinstance(call := step.work, Call) or step.device != "cpu":
            return step
        if call.routine.solves and math.prod(call.outputs[0].shape[-2:]) > _MOST_UNROLLED_SOLVE:
            return step
        return replace(step, work=tiny_call(call) or call)

    return replace(body, steps=tuple(map(native, body.steps)))
