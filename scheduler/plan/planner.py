"""Makes the plan of a placed program, with no regard to a budget."""

from __future__ import annotations

import sys
from collections import defaultdict
from dataclasses import replace

from lazy.devices.registry import device_named
from lazy.fusion.fuse import fuse
from lazy.fusion.ir.kernels import Call
from lazy.fusion.limits import DeviceLimits, Limits
from lazy.fusion.lowering.units import Fused, Unit
from lazy.fusion.refusals import Refusal
from lazy.graph.node import Node
from lazy.graph.ops import MOVES, PRODUCTS, Op
from lazy.scheduler.capture.program import Program
from lazy.scheduler.control.routines import Control
from lazy.scheduler.plan.launchers import launcher_for
from lazy.scheduler.plan.loops import BodyPlanner, loop_step
from lazy.scheduler.plan.memo import memoised
from lazy.scheduler.plan.order import ordered, with_donated
from lazy.scheduler.plan.passes import Cut, fused_in_passes
from lazy.scheduler.plan.records import Check, Plan, Slot, Step
from lazy.scheduler.simplify.rebuild import Simplified, simplify

_FEW_BINDINGS, FEW_LARGE_BINDINGS = 5, 3
# A longer chain would hold several checkpointed layers at once, in each thread's scratch.
_LINKS_OF_ONE_LAYER = 12


def body_plan(position: int, turn: Program, constants: int) -> Plan:
    """The fastest plan of a loop's turn, which may overwrite its carries."""
    plan = make_plan(turn)
    return with_donated(plan, range(constants, plan.lent))


@memoised
def make_plan(program: Program, large_bytes: int = 0, plan_body: BodyPlanner = body_plan) -> Plan:
    limits = limits_for(program, large_bytes)
    return fused(program, simplify(program, limits), limits, plan_body)


@memoised
def cut_plan(program: Program, shed: int, large_bytes: int = 0) -> Plan | None:
    """A plan that recomputes what is free, and `shed` bytes more. None if it has no such choice."""
    if not any(each.op in PRODUCTS for each in program.instructions):
        return None
    limits = limits_for(program, large_bytes)
    graph = simplify(program, limits)
    cut = fused_in_passes(_roots(graph), limits, shed)
    return cut and _in_order(program, graph, cut, body_plan)


def limits_for(program: Program, large_bytes: int = 0) -> DeviceLimits:
    """With `large_bytes`, a kernel takes few arrays of that size, so few need exist at once."""

    def narrowed(own: Limits | None) -> Limits | None:
        if own and program.checkpointed:
            own = replace(own, chain_links=_LINKS_OF_ONE_LAYER)
        if not (own and large_bytes):
            return own
        if own.bindings < sys.maxsize:  # The device's own limit counts small arrays too.
            return replace(own, bindings=min(own.bindings, _FEW_BINDINGS))
        return replace(own, bindings=FEW_LARGE_BINDINGS, unbound_bytes=large_bytes)

    names = {str(instruction.device) for instruction in program.instructions}
    return {name: narrowed(device_named(name).limits) for name in names}


def fused(
    program: Program, graph: Simplified, limits: DeviceLimits, plan_body: BodyPlanner = body_plan
) -> Plan:
    """The plan of a simplified graph: its kernels, their buffers, and their order."""
    # With checkpoints, the user has chosen what is saved.
    cut = None if program.checkpointed else fused_in_passes(_roots(graph), limits, None)
    return _in_order(program, graph, cut or Cut(fuse(_roots(graph), limits)), plan_body)


def _roots(graph: Simplified) -> list[Node]:
    extremes = [node for each in graph.index_ranges for node in (each.least, each.greatest)]
    return [*extremes, *graph.outputs]


def _in_order(program: Program, graph: Simplified, cut: Cut, plan_body: BodyPlanner) -> Plan:
    plan = _with_buffers(program, graph, cut.fused, plan_body)
    steps = enumerate(plan.steps)
    marked = (replace(step, is_repeat=True) if n in cut.repeats else step for n, step in steps)
    return ordered(replace(plan, steps=tuple(marked)))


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
    refusals: defaultdict[Node, dict[Node, Refusal]] = defaultdict(dict)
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
