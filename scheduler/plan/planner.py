"""Makes the plan of a placed program, with no regard to a budget."""

from __future__ import annotations

import sys
from collections import defaultdict
from dataclasses import replace

from lazy.devices.registry import device_named
from lazy.fusion.fuse import fuse
from lazy.fusion.ir.kernels import Call
from lazy.fusion.limits import DeviceLimits
from lazy.fusion.lowering.units import Fused, Unit
from lazy.graph.node import Node
from lazy.graph.ops import MOVES, Op
from lazy.scheduler.capture.program import Program
from lazy.scheduler.control.routines import Control
from lazy.scheduler.plan.launchers import launcher_for
from lazy.scheduler.plan.loops import BodyPlanner, loop_step
from lazy.scheduler.plan.order import ordered, with_donated
from lazy.scheduler.plan.passes import fused_in_passes
from lazy.scheduler.plan.records import Check, Plan, Slot, Step
from lazy.scheduler.simplify.rebuild import Simplified, simplify


def body_plan(position: int, turn: Program, constants: int) -> Plan:
    """The fastest plan of a loop's turn, which may overwrite its carries."""
    plan = make_plan(turn)
    return with_donated(plan, range(constants, plan.lent))


def make_plan(
    program: Program,
    most_bindings: int = sys.maxsize,
    plan_body: BodyPlanner = body_plan,
    shed: int | None = None,
) -> Plan:
    limits = limits_for(program, most_bindings)
    return fused(program, simplify(program, limits), limits, plan_body, shed)


def limits_for(program: Program, most_bindings: int = sys.maxsize) -> DeviceLimits:
    names = {str(instruction.device) for instruction in program.instructions}
    return {
        name: (own := device_named(name).limits)
        and replace(own, bindings=min(own.bindings, most_bindings))
        for name in names
    }


def fused(
    program: Program,
    graph: Simplified,
    limits: DeviceLimits,
    plan_body: BodyPlanner = body_plan,
    shed: int | None = None,
) -> Plan:
    """The plan of a simplified graph: its kernels, their buffers, and their order."""
    extremes = [node for each in graph.index_ranges for node in (each.least, each.greatest)]
    outputs = [*extremes, *graph.outputs]
    # With checkpoints, the user has chosen what is saved.
    cut = None if program.checkpointed else fused_in_passes(outputs, limits, shed)
    units, repeats = cut or (fuse(outputs, limits), ())
    plan = _with_buffers(program, graph, units, plan_body)
    steps = (replace(s, is_repeat=True) if n in repeats else s for n, s in enumerate(plan.steps))
    return ordered(replace(plan, steps=tuple(steps)))


def _with_buffers(
    program: Program, graph: Simplified, fused: Fused, plan_body: BodyPlanner
) -> Plan:
    instructions = enumerate(program.instructions)
    positions = graph.positions | {x: graph.positions[old] for x, old in fused.originals.items()}
    slots = [Slot(each.shape, each.dtype, n) for n, each in instructions if each.op is Op.DATA]
    lent = len(slots)
    slot_of = {node: node.params for node in graph.positions if node.op is Op.DATA}
    for node in [*(node for unit in fused.units for node in unit.outputs), *fused.results]:
        if node not in slot_of:
            slot_of[node] = len(slots)
            model = fused.stored_like.get(node, node)
            slots.append(Slot(model.shape, model.dtype, positions[node]))
    refusals: defaultdict[Node, dict[Node, str]] = defaultdict(dict)
    for (source, reader), reason in fused.refusals.items():
        refusals[reader][source] = reason

    def step(unit: Unit) -> Step:
        device, computed = (
            str(unit.outputs[0].device),
            sorted(unit.computed, key=positions.__getitem__),
        )
        reasons = {
            source: why for node in computed for source, why in refusals.get(node, {}).items()
        }
        # A kernel that only pads or permutes for a convolution is not named after it.
        named = [
            node
            for node in computed
            if (node.inputs and node.op not in MOVES)
            or program.instructions[positions[node]].op is not Op.CONVOLVE
        ]
        is_loop = isinstance(unit.work, Call) and isinstance(unit.work.routine, Control)
        made = Step(
            unit.work,
            device,
            tuple(slot_of[node] for node in unit.inputs),
            tuple(slot_of[node] for node in unit.outputs),
            0 if is_loop else launcher_for(device, unit.work).workspace_bytes,
            tuple(node.params for node in unit.arguments),
            tuple(node.op for node in computed),
            tuple(dict.fromkeys(positions[node] for node in named or computed)),
            {order: reasons[node] for order, node in enumerate(unit.inputs) if node in reasons},
        )
        return loop_step(made, positions[unit.computed[0]], slots, plan_body) if is_loop else made

    results = (slot_of[node] for node in fused.results)
    checks = [Check(next(results), next(results), *each[2:]) for each in graph.index_ranges]
    steps = tuple(map(step, fused.units))
    return Plan(tuple(slots), lent, steps, tuple(checks), tuple(results))
