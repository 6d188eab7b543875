"""Recomputes in the backward pass what the user's `checkpoint` says not to keep for it."""

from __future__ import annotations

from collections import defaultdict

from lazy.graph.ops import Op
from lazy.graph.traversal import topological
from lazy.scheduler.capture.program import Program
from lazy.scheduler.memory.recompute import with_drops
from lazy.scheduler.plan.order import depths_of, reordered, short_branches_first, sources_of
from lazy.scheduler.plan.records import Plan


def checkpointed(program: Program, plan: Plan) -> Plan:
    late = set(program.backward)
    if not late:
        return plan
    for position, each in enumerate(program.instructions):
        if not late.isdisjoint(each.inputs):
            late.add(position)
    plan, forward = _forward_first(plan, late)
    # Each position's outermost checkpoint.
    home = {n: inside for inside in sorted(program.checkpointed, key=len) for n in inside}

    dropped: set[int] = set()
    last: dict[int, int] = {}
    for now, step in enumerate(plan.steps[:forward]):
        own = [position for position in step.positions if position in home]
        for slot in step.inputs:
            # A kernel that goes on into the next checkpoint must be repeatable without this one.
            position = plan.slots[slot].position
            if any(n > position and n not in home.get(position, own) for n in own):
                dropped.discard(slot)
        # A chain may run on into the backward pass, and to repeat it would repeat that too.
        turns = any(n in late and program.instructions[n].op is Op.MATMUL for n in step.positions)
        for slot in () if turns else step.outputs:
            # A forward kernel may also store a factor of the gradient.
            if (position := plan.slots[slot].position) in home or (own and position in late):
                dropped.add(slot)
        last |= dict.fromkeys(step.inputs + step.outputs, now)
    drops: defaultdict[int, list[int]] = defaultdict(list)
    for slot in sorted(dropped):
        drops[last[slot]].append(slot)
    return with_drops(plan, drops)


def _forward_first(plan: Plan, late: set[int]) -> tuple[Plan, int]:
    """The plan with its forward steps first and the rest as late as can be, and their count."""
    sources = sources_of(plan)
    early = [
        number
        for number, step in enumerate(plan.steps)
        if not late.issuperset(plan.slots[slot].position for slot in step.outputs)
    ]
    forward = topological(early, sources.__getitem__)
    # The backward pass proper follows from the deepest forward step.
    depths = depths_of(sources)
    deepest = max((depths[number] for number in forward), default=0)
    following = [n for n in short_branches_first(plan, sources) if depths[n] > deepest]
    return reordered(plan, [*forward, *following], sources), len(forward)
