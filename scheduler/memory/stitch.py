"""Joins the plans of a tiling's three parts into the plan of the whole program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lazy.graph.node import Node
from lazy.scheduler.memory.tiling import Part, Tiling
from lazy.scheduler.plan.records import BlockLoop, Body, Check, Plan, Slot, Step
from lazy.scheduler.plan.usage import peak


def stitched(
    tiling: Tiling, plain: Plan, before: Plan, bodies: Sequence[Body], after: Plan
) -> Plan:
    """One plan of the steps before, the loop, and those after. All must be `relabelled` first."""
    slots: list[Slot] = []
    slot_of: dict[Node, int] = {}
    steps: list[Step] = []
    checks: list[Check] = []

    def allocate(nodes: Sequence[Node]) -> tuple[int, ...]:
        for node in nodes:
            slot_of[node] = len(slots)
            slots.append(Slot(node.shape, node.dtype, tiling.graph.positions[node]))
        return tuple(slot_of[node] for node in nodes)

    def inline(part: Part, plan: Plan) -> tuple[int, ...]:
        own = plan.slots[len(part.inputs) :]
        new = [*(slot_of[node] for node in part.inputs), *range(len(slots), len(slots) + len(own))]
        slots.extend(own)
        for step in plan.steps:
            inputs, outputs = (tuple(new[n] for n in each) for each in (step.inputs, step.outputs))
            steps.append(replace(step, inputs=inputs, outputs=outputs))
        checks.extend(Check(new[each.least], new[each.greatest], *each[2:]) for each in plan.checks)
        return tuple(new[slot] for slot in plan.results)

    allocate(tiling.graph.data)
    slot_of.update(zip(tiling.before.outputs, inline(tiling.before, before), strict=True))
    inputs = tuple(slot_of[node] for node in tiling.invariants)
    workspace = max(peak(body.plan).nbytes for body in bodies)
    loop = BlockLoop(tuple(bodies), tuple(tiling.starts.values()), tiling.outputs)
    steps.append(
        Step(loop, str(tiling.carried[0].device), inputs, allocate(tiling.carried), workspace)
    )
    results = inline(tiling.after, after)
    return Plan(tuple(slots), plain.lent, tuple(steps), tuple(checks), results, plain.donated)


def relabelled(plan: Plan, positions: Sequence[int]) -> Plan:
    """A part's plan, with the positions of the program that the part was cut from."""
    steps = []
    for step in plan.steps:
        work = step.work
        if isinstance(work, BlockLoop):
            bodies = tuple(
                body._replace(plan=relabelled(body.plan, positions)) for body in work.bodies
            )
            work = replace(work, bodies=bodies)
        steps.append(
            replace(step, work=work, positions=tuple(positions[n] for n in step.positions))
        )
    return replace(
        plan,
        slots=tuple(slot._replace(position=positions[slot.position]) for slot in plan.slots),
        steps=tuple(steps),
        checks=tuple(check._replace(position=positions[check.position]) for check in plan.checks),
    )
