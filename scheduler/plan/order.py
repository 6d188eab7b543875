"""Orders a plan's steps for a low peak."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import replace

from lazy.fusion.ir.kernels import Call, Copy
from lazy.graph.traversal import topological
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.plan.usage import peak


def ordered(plan: Plan) -> Plan:
    """The plan as it is, or with short branches first if that takes less memory."""
    sources = sources_of(plan)
    # Checks come first, because until then no input may be overwritten and nothing sent.
    checked = {slot for each in plan.checks for slot in each[:2]}
    checking = [n for n, step in enumerate(plan.steps) if not checked.isdisjoint(step.outputs)]
    options = (
        reordered(plan, [*checking, *first], sources)
        for first in (_sending(plan), short_branches_first(plan, sources))
    )
    return min(options, key=lambda each: peak(each).nbytes)


def sources_of(plan: Plan) -> list[list[int]]:
    """For each step, the steps whose outputs it reads."""
    writer = {slot: number for number, step in enumerate(plan.steps) for slot in step.outputs}
    return [sorted({writer[n] for n in step.inputs if n in writer}) for step in plan.steps]


def reordered(plan: Plan, first: Iterable[int], sources: list[list[int]]) -> Plan:
    """With these steps in this order, each after what it needs, and then the rest."""
    order = topological([*first, *range(len(sources))], sources.__getitem__)
    return replace(plan, steps=tuple(plan.steps[number] for number in order))


def short_branches_first(plan: Plan, sources: list[list[int]]) -> list[int]:
    """An order of steps in which the branches that end soonest run first.

    A weight's gradient and update are such a branch: run at once, they free what they read.

    A step that waits for none, such as a dropout mask, is left out until another needs it.
    """
    count, sending = len(sources), set(_sending(plan))
    readers: list[list[int]] = [[] for _ in sources]
    heights = [0] * count
    for number in reversed(range(count)):
        later = () if number in sending else readers[number]
        heights[number] = 1 + max((heights[reader] for reader in later), default=0)
        for source in sources[number]:
            readers[source].append(number)

    waiting = [sum(bool(sources[source]) for source in each) for each in sources]
    ready = [(heights[n], n) for n in range(count) if sources[n] and not waiting[n]]
    heapq.heapify(ready)
    chosen = []
    while ready:
        chosen.append(number := heapq.heappop(ready)[1])
        for reader in readers[number]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (heights[reader], reader))
    return chosen


def _sending(plan: Plan) -> list[int]:
    """The steps with effects. A collective starts early, so that it overlaps with later steps."""
    works = enumerate(step.work for step in plan.steps)
    return [n for n, work in works if isinstance(work, Call) and work.routine.has_effects]


def with_donated(plan: Plan, inputs: Iterable[int]) -> Plan:
    """The plan that may free or overwrite these inputs, unless it copies them to another device."""
    copied = (step.inputs[0] for step in plan.steps if isinstance(step.work, Copy))
    donated = frozenset(inputs).difference(copied)
    return ordered(replace(plan, donated=donated)) if donated else plan
