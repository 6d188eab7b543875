"""Gives every temporary of a plan a fixed place in one arena.

Its launches then allocate nothing, so they can run with no Python between them. And near a budget
the pool has no room to keep free blocks of each size, and fresh pages are slow.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from lazy.scheduler.memory.usage import packed_bytes
from lazy.scheduler.plan import Layout, Plan

_ALIGNMENT = 64
_LEAST_PERIOD = 32
# Packing is quadratic in the buffers that are alive at once.
_MOST_PACKED_STEPS = 3000


class _Span(NamedTuple):
    nbytes: int
    first: int
    last: int


def packed_within(plan: Plan, allowance: int) -> Plan:
    """The plan with a layout, if all its steps can be placed and the result fits."""
    steps = plan.steps
    if plan.on_disk or not 0 < len(steps) <= _MOST_PACKED_STEPS:
        return plan
    if not all(step.is_placed for step in steps):
        return plan
    apart = {plan.origin_of(slot) for slot in plan.kept}.union(range(plan.lent))
    origins: dict[int, int] = {}
    spans: dict[int, _Span] = {}  # A step's workspace is under the complement of its number.
    for number, step in enumerate(steps):
        spans[~number] = _Span(step.workspace_bytes, number, number)
        for slot in step.outputs:
            origins[slot] = origins.get(old := plan.reuses.get(slot, slot), old)
        for slot in step.outputs + step.inputs:
            if (origin := origins.get(slot, slot)) not in apart:
                first = spans[origin].first if origin in spans else number
                spans[origin] = _Span(plan.slots[slot].nbytes, first, number)

    offsets = _first_fit(spans, len(steps))
    layout = Layout(
        max(offsets[key] + span.nbytes for key, span in spans.items()),
        {slot: offsets[origin] for slot, origin in origins.items() if origin not in apart},
        tuple(offsets[~number] for number in range(len(steps))),
    )
    packed = replace(plan, layout=layout)
    return packed if packed_bytes(packed) <= allowance else plan


def _first_fit(spans: dict[int, _Span], steps: int) -> dict[int, int]:
    """Largest first, each at the lowest offset that is free for its whole life."""
    offsets = dict.fromkeys(spans, 0)
    # What is placed is listed under each period that it touches, which keeps the search local.
    period = max(_LEAST_PERIOD, math.isqrt(steps))
    placed: defaultdict[int, list[tuple[int, _Span]]] = defaultdict(list)
    filled = (each for each in spans.items() if each[1].nbytes)
    for key, span in sorted(
        filled, key=lambda each: (-each[1].nbytes, each[1].first - each[1].last)
    ):
        periods = [placed[n] for n in range(span.first // period, span.last // period + 1)]
        nearby = set(itertools.chain(*periods))
        clashing = (n for n in nearby if n[1].first <= span.last and span.first <= n[1].last)
        for start, other in sorted(clashing):
            if offsets[key] + span.nbytes <= start:
                break
            offsets[key] = max(offsets[key], -(-(start + other.nbytes) // _ALIGNMENT) * _ALIGNMENT)
        for each in periods:
            each.append((offsets[key], span))
    return offsets
