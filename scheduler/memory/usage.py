"""Predicts the memory that a plan takes beyond its lent inputs, and roughly its time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from lazy.fusion.ir import Matmul, Primitive
from lazy.graph.ops import CONSTANTS, VIEWS
from lazy.scheduler.plan import Plan, Step

# Time is counted in bytes moved. On two Ice Lake cores one takes as long as ten flops of a matmul.
_FLOPS_PER_BYTE = 10
_LAUNCH_BYTES = 250_000


class Peak(NamedTuple):
    nbytes: int
    step: int


def peak(plan: Plan) -> Peak:
    return max(
        (Peak(nbytes, n) for n, (nbytes, _) in enumerate(_history(plan))), default=Peak(0, 0)
    )


def live_at(plan: Plan, step: int) -> dict[int, int]:
    """The bytes of each buffer that exists while a step runs."""
    return next(dict(live) for number, (_, live) in enumerate(_history(plan)) if number == step)


def _history(plan: Plan) -> Iterator[tuple[int, dict[int, int]]]:
    made = {slot for step in plan.steps for slot in step.outputs}
    live = {n: slot.nbytes for n, slot in enumerate(plan.slots) if n >= plan.lent and n not in made}
    total = sum(live.values())
    # An unfused view takes no memory, but keeps the buffer behind it alive.
    owners: dict[int, int] = {}
    users = dict.fromkeys(live, 1)
    for step, frees in zip(plan.steps, plan.frees, strict=True):
        op = step.work.op if isinstance(step.work, Primitive) else None
        for slot in step.outputs:
            owner = owners[slot] = (
                owners.get(step.inputs[0], step.inputs[0]) if op in VIEWS else slot
            )
            users[owner] = users.get(owner, 0) + 1
            if op not in VIEWS and op not in CONSTANTS:
                live[slot] = plan.slots[slot].nbytes
                total += live[slot]
        yield total + step.workspace_bytes, live
        for slot in frees:
            owner = owners.get(slot, slot)
            users[owner] -= 1
            if not users[owner]:
                total -= live.pop(owner, 0)


def step_cost(plan: Plan, step: Step) -> int:
    work, flops = step.work, 0
    if isinstance(work, Matmul):
        flops = 2 * math.prod(work.batch) * work.rows * work.columns * work.depth
    # In a loop, a lent input is often a whole array of which the step reads one block.
    sizes = [plan.slots[slot].nbytes for slot in step.outputs + step.inputs if slot >= plan.lent]
    return _LAUNCH_BYTES + flops // _FLOPS_PER_BYTE + sum(sizes)


def cost(plan: Plan) -> int:
    return sum(times * step_cost(owner, step) for owner, step, times in plan.launches())
