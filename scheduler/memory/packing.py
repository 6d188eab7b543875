"""Packs the temporaries of a plan into one arena, if they fit.

Its launches then allocate nothing, so they can run with no Python between them. And near a budget
the pool has no room to keep free blocks of each size, and fresh pages are slow.
"""

from __future__ import annotations

from dataclasses import replace

from lazy.graph.sizes import typical
from lazy.scheduler.plan.layout import layout_of
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.plan.usage import packed_bytes


def packed_within(plan: Plan, allowance: int) -> Plan:
    """The plan with a layout, if all its steps can be placed and the result fits."""
    steps = plan.steps
    if plan.on_disk or not steps:
        return plan
    if not all(step.is_placed for step in steps):
        return plan
    packed = replace(plan, layout=layout_of(plan))
    return packed if typical(packed_bytes(packed)) <= allowance else plan
