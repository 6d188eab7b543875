"""Orders a plan's steps for a low peak."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import replace

from lazy.fusion.ir import Copy
from lazy.graph.traversal import topological
from lazy.scheduler.memory.usage import peak
from lazy.scheduler.plan import Plan


def ordered(plan: Plan) -> Plan:
    """The plan as it is, or with short branches first if that takes less memory.

    A weight's gradient and update are such a branch: run at once, they free what they read.
    """
    steps = plan.steps
    writer = {slot: number for number, step in enumerate(steps) for slot in step.outputs}
    sources = [sorted({writer[slot] for slot in step.inputs if slot in writer}) for step in steps]
    readers: list[list[int]] = [[] for _ in steps]
    heights = [0] * len(steps)
    for number in reversed(range(len(steps))):
        heights[number] = 1 + max((heights[reader] for reader in readers[number]), default=0)
        for source in sources[number]:
            readers[source].append(number)

    # A step that waits for none, such as a dropout mask, is left until another needs it.
    waiting = [sum(bool(sources[source]) for source in each) for each in sources]
    ready = [(heights[n], n) for n in range(len(steps)) if sources[n] and not waiting[n]]
    heapq.heapify(ready)
    chosen = []
    while ready:
        chosen.append(number := heapq.heappop(ready)[1])
        for reader in readers[number]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (heights[reader], reader))

    # Checks come first, because until then no input may be overwritten and nothing sent.
    checking = [writer[n] for each in plan.checks for n in each[:2] if n in writer]
    orders = (
        topological([*checking, *first, *range(len(steps))], sources.__getitem__)
        for first in ((), chosen)
    )
    plans = (replace(plan, steps=tuple(steps[number] for number in order)) for order in orders)
    return min(plans, key=lambda each: peak(each).nbytes)


def consuming(plan: Plan, inputs: Iterable[int]) -> Plan:
    """The plan that may free or overwrite these inputs, unless it copies them to another device."""
    copied = (step.inputs[0] for step in plan.steps if isinstance(step.work, Copy))
    consumed = frozenset(inputs).difference(copied)
    return ordered(replace(plan, consumed=consumed)) if consumed else plan
