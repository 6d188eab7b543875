"""Follows the memory of a loop's carries from one turn to the next."""

from __future__ import annotations

from dataclasses import replace

from lazy.fusion.ir.kernels import Primitive
from lazy.scheduler.plan.records import Carried, LoopPlan, Plan


def with_staying_carries(loop: LoopPlan) -> LoopPlan:
    """The loop, with a mark on each carry that all its bodies pass on or update in place."""
    outputs = list(loop.outputs)
    moving = {number for plan, _ in loop.bodies for number in shared_results(loop, plan)}
    for slot, number in enumerate(loop.carries, loop.constants):
        if isinstance(kind := outputs[number], Carried):
            origins = {plan.origin_of(plan.results[number]) for plan, _ in loop.bodies}
            outputs[number] = kind._replace(stays=origins == {slot} and number not in moving)
    return replace(loop, outputs=tuple(outputs))


def overwritten_carries(loop: LoopPlan) -> set[int]:
    """The outputs whose first buffer some turn may write, there or once it has been passed on."""
    carries = dict(enumerate(loop.carries, loop.constants))  # By their slot in a body.
    found = set()
    for plan, _ in loop.bodies:
        found |= {carries[slot] for slot in plan.reuses.values() if slot in carries}
        for _ in carries:
            passed = {plan.results[number] for number in found}
            found |= {carries[slot] for slot in passed if slot in carries}
    return found


def shared_results(loop: LoopPlan, body: Plan) -> set[int]:
    """The carries whose next value is not in a contiguous buffer of its own.

    Such a value is a constant, an earlier carry, or what NumPy gave, which may be a view.
    """
    taken = set(range(loop.constants))
    for step in body.steps:
        if isinstance(step.work, Primitive) and not step.is_write:
            taken.update(step.outputs)
    shared = set()
    for number in loop.carries:
        if body.results[number] in taken:
            shared.add(number)
        taken.add(body.results[number])
    return shared
