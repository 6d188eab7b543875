"""The pipeline from a placed program to its plan: simplify, fuse, and give buffers lifetimes."""

from __future__ import annotations

from collections import defaultdict

from lazy.devices.registry import device_named
from lazy.fusion.fuse import Fused, fuse
from lazy.fusion.limits import DeviceLimits
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler.plan import Check, Plan, Slot, Step
from lazy.scheduler.program import Program
from lazy.scheduler.simplify import Simplified, simplify


def make_plan(program: Program) -> Plan:
    names = {str(instruction.device) for instruction in program.instructions}
    limits: DeviceLimits = {name: device_named(name).limits for name in names}
    graph = simplify(program, limits)
    extremes = [node for each in graph.index_ranges for node in (each.least, each.greatest)]
    return _with_buffers(program, graph, fuse([*extremes, *graph.outputs], limits))


def _with_buffers(program: Program, graph: Simplified, fused: Fused) -> Plan:
    slots = [Slot(each.shape, each.dtype) for each in program.instructions if each.op is Op.DATA]
    slot_of = {node: node.params for node in graph.positions if node.op is Op.DATA}
    for node in [*(node for unit in fused.units for node in unit.outputs), *fused.results]:
        if node not in slot_of:
            slot_of[node] = len(slots)
            slots.append(Slot(node.shape, node.dtype))
    last_step = {node: number for number, unit in enumerate(fused.units) for node in unit.inputs}

    # A copy of an input stays on its device for the next run.
    arrivals = (node for node in slot_of if node.op is Op.COPY and node.inputs[0].op is Op.DATA)
    frees, kept = defaultdict(list), {*fused.results, *arrivals}
    for node, number in last_step.items():
        if node.op is not Op.DATA and node not in kept:
            frees[number].append(slot_of[node])
    reasons: defaultdict[Node, dict[int, str]] = defaultdict(dict)
    for (source, reader), reason in fused.refusals.items():
        reasons[reader][slot_of[source]] = reason

    steps = tuple(
        Step(
            unit.work,
            str(unit.outputs[0].device),
            tuple(slot_of[node] for node in unit.inputs),
            tuple(slot_of[node] for node in unit.outputs),
            tuple(node.params for node in unit.arguments),
            tuple(frees[number]),
            tuple(node.op for node in sorted(unit.computed, key=graph.positions.__getitem__)),
            tuple(sorted({graph.positions[node] for node in unit.computed})),
            {slot: why for node in unit.computed for slot, why in reasons.get(node, {}).items()},
        )
        for number, unit in enumerate(fused.units)
    )
    results = (slot_of[node] for node in fused.results)
    checks = [Check(next(results), next(results), *each[2:]) for each in graph.index_ranges]
    return Plan(tuple(slots), steps, tuple(checks), tuple(results))
