"""Orders a plan's steps for a low peak."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import replace

from lazy.fusion.ir.kernels import Copy
from lazy.graph.traversal import topological
from lazy.scheduler.plan.memo import memoised
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.plan.usage import peak


def ordered(plan: Plan) -> Plan:
    """The plan as it is, or with short branches first if that takes less memory."""
    plan = _reads_before_writes(plan)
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
    """For each step, those whose outputs it reads, and for a write its base's earlier readers."""
    return [
        sorted(sources.union(reader for reader in readers if reader < number))
        for number, (sources, readers) in enumerate(
            zip(_producers(plan), _readers_of_bases(plan), strict=True)
        )
    ]


def _producers(plan: Plan) -> list[set[int]]:
    writer = {slot: number for number, step in enumerate(plan.steps) for slot in step.outputs}
    return [{writer[n] for n in step.inputs if n in writer} for step in plan.steps]


def _readers_of_bases(plan: Plan) -> list[set[int]]:
    """For each write, the steps that read its base or a view of it, other writes to it aside."""
    readers: dict[int, set[int]] = {step.inputs[0]: set() for step in plan.steps if step.is_write}
    for number, step in enumerate(plan.steps if readers else ()):
        for slot in step.inputs[step.is_write :]:
            readers.get(plan.views.get(slot, slot), set()).add(number)
    return [readers[step.inputs[0]] if step.is_write else set() for step in plan.steps]


def _reads_before_writes(plan: Plan) -> Plan:
    """Puts off each write until the old value has been read, which spares a copy.

    If every step that is left waits, the earliest write goes ahead, and copies.
    """
    if not any(readers := _readers_of_bases(plan)):
        return plan
    needed = _producers(plan)
    wanted = [each - {number} for number, each in enumerate(readers)]
    waiters: list[list[int]] = [[] for _ in needed]
    for number, (first, second) in enumerate(zip(needed, wanted, strict=True)):
        for awaited in first | second:
            waiters[awaited].append(number)
    ready = sorted((bool(wanted[n]), n) for n, sources in enumerate(needed) if not sources)
    order: dict[int, None] = {}
    while ready:
        if (number := heapq.heappop(ready)[1]) not in order:
            order[number] = None
            for waiter in waiters[number]:
                needed[waiter].discard(number)
                wanted[waiter].discard(number)
                if not needed[waiter]:
                    heapq.heappush(ready, (bool(wanted[waiter]), waiter))
    return replace(plan, steps=tuple(plan.steps[number] for number in order))


def reordered(plan: Plan, first: Iterable[int], sources: list[list[int]]) -> Plan:
    """With these steps in this order, each after what it needs, and then the rest."""
    order = topological([*first, *range(len(sources))], sources.__getitem__)
    return replace(plan, steps=tuple(plan.steps[number] for number in order))


def short_branches_first(plan: Plan, sources: list[list[int]]) -> list[int]:
    """An order of steps in which the branches that end soonest run first.

    A weight's gradient and update are such a branch: run at once, they free what they read.

    A step that waits for none, such as a dropout mask, is left out until another needs it. So is a
    step that recomputes.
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
        if not plan.steps[number := heapq.heappop(ready)[1]].is_repeat:
            chosen.append(number)
        for reader in readers[number]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (heights[reader], reader))
    return chosen


def just_in_time(plan: Plan) -> Plan:
    """The plan with each step after its deepest source and then its others, if that takes less.

    What a backward pass computes again is shallow, so it then waits for the gradient that needs it.
    """
    sources = sources_of(plan)
    depths = depths_of(sources)
    deepest_first = [sorted(each, key=lambda n: -depths[n]) for each in sources]
    read = {number for each in sources for number in each}
    ends = sorted(set(range(len(sources))) - read, key=lambda n: (depths[n], n))
    order = reordered(plan, [*range(plan.checked), *_sending(plan), *ends], deepest_first)
    return min(plan, order, key=lambda each: peak(each).nbytes)


def depths_of(sources: list[list[int]]) -> list[int]:
    depths: list[int] = []
    for each in sources:
        depths.append(1 + max((depths[source] for source in each), default=0))
    return depths


def _sending(plan: Plan) -> list[int]:
    """The steps with effects. A collective starts early, so that it overlaps with later steps."""
    return [number for number, step in enumerate(plan.steps) if step.has_effects]


def with_donated(plan: Plan, inputs: Iterable[int]) -> Plan:
    """The plan that may free or overwrite these inputs, unless it copies them to another device."""
    copied = (step.inputs[0] for step in plan.steps if isinstance(step.work, Copy))
    donated = frozenset(inputs).difference(copied)
    return _donating(plan, donated) if donated else plan


@memoised
def _donating(plan: Plan, donated: frozenset[int]) -> Plan:
    return ordered(replace(plan, donated=donated))
