"""Joins the plans of a tiling's three parts into the plan of the whole program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lazy.graph.node import Node
from lazy.scheduler.memory.tiling import Part, Tiling
from lazy.scheduler.plan.records import Body, Check, LoopPlan, Plan, Slot, Step, Tiled, TiledAxis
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
    starts, device = tuple(tiling.starts.values()), str(tiling.carried[0].device)
    loop = LoopPlan(tuple(bodies), starts, tiling.outputs, len(inputs), tiled=_tiled(tiling))
    scalars = tuple(range(starts[0].slot))
    steps.append(Step(loop, device, inputs, allocate(tiling.carried), workspace, scalars))
    results = inline(tiling.after, after)
    return Plan(tuple(slots), plain.lent, tuple(steps), tuple(checks), results, plain.donated)


def _tiled(tiling: Tiling) -> Tiled:
    region, positions = tiling.region, tiling.graph.positions
    readers: dict[tuple[Node, int], list[int]] = {}
    for node in tiling.members:
        for source, axis in zip(node.inputs, region.needs[node], strict=True):
            if axis is not None and source not in region.axes:
                readers.setdefault((source, axis), []).append(positions[node])
        if node in region.axes:
            readers[node, region.axes[node]] = []
    axes = (
        TiledAxis(positions[node], node.shape, axis, tuple(own))
        for (node, axis), own in readers.items()
    )
    return Tiled(region.units, tuple(axes))
