"""Finds the plan for each batch of a request, all within the budget, before any of them runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lazy.devices.host import flattening_bytes, held_bytes, obtainable_bytes
from lazy.devices.registry import HOST_DEVICES
from lazy.graph.node import Node
from lazy.scheduler.batches import Batch
from lazy.scheduler.budget import BudgetError, budget_for, format_size
from lazy.scheduler.cache import record_of
from lazy.scheduler.executor import Executable
from lazy.scheduler.memory import usage
from lazy.scheduler.placement.choice import Choice
from lazy.scheduler.plan import Loop, Plan, Slot
from lazy.scheduler.program import Captured

# A retry may hold a little more than the attempt that failed, such as the next batch.
_MARGIN = 1.01
_BUFFERS_NAMED = 5
_SURELY_AVAILABLE_BYTES = 64 << 20  # Smaller plans do not pay for asking the system.
_SHARE_OF_AVAILABLE = 0.8  # The rest is for Python, the compiler and other processes.


class Scheduled(NamedTuple):
    captured: Captured
    executable: Executable
    choice: Choice


def schedule(batches: Sequence[Batch]) -> tuple[list[Scheduled], int | None]:
    """The plans, and the limit that they keep: the user's, or the machine's if that binds."""
    if limit := budget_for(node for batch in batches for node in batch.outputs):
        return _within(batches, limit, "a budget of"), limit
    scheduled = _within(batches, None)
    on_host = (each.executable for each in scheduled if each.executable.devices <= {*HOST_DEVICES})
    needed = max((each.extra_bytes for each in on_host), default=0)
    obtainable = obtainable_bytes() if needed > _SURELY_AVAILABLE_BYTES else None
    if obtainable is None or needed <= obtainable:
        return scheduled, None
    limit = held_bytes() + max(1, int(_SHARE_OF_AVAILABLE * obtainable))
    return _within(batches, limit, "the available"), limit


def _within(batches: Sequence[Batch], limit: int | None, kind: str = "") -> list[Scheduled]:
    scheduled: list[Scheduled] = []
    given: set[Node] = set()
    held, worst = held_bytes(), (0, 0)
    for batch in batches:
        captured = batch.capture(given)
        fixed = held + sum(flattening_bytes(node.buffer) for node in captured.data) if limit else 0
        executable, choice = record_of(captured.program).prepare(captured, limit and limit - fixed)
        if executable.extra_bytes:
            worst = max(worst, (fixed + executable.extra_bytes, len(scheduled)))
        scheduled.append(Scheduled(captured, executable, choice))
        given.update(batch.outputs)
        held += sum(node.nbytes for node in batch.outputs)
    if limit and worst[0] > limit:
        raise _refusal(f"{kind} {format_size(limit)}", worst[0], scheduled[worst[1]])
    return scheduled


def _refusal(limit: str, needed: int, scheduled: Scheduled) -> BudgetError:
    minimum, extra = math.ceil(needed * _MARGIN), scheduled.executable.extra_bytes
    lines = [
        f"no plan fits {limit}; {format_size(minimum)} ({minimum} bytes) would do for this "
        f"request. Tensors hold {format_size(needed - extra)} already, and the leanest plan needs "
        f"{format_size(extra)} more. Its largest buffers:"
    ]
    slots = sorted(_at_peak(scheduled.executable.plan), key=lambda slot: -slot.nbytes)
    for slot in slots[:_BUFFERS_NAMED]:
        origin = scheduled.captured.nodes[slot.position].origin
        lines.append(f"  {format_size(slot.nbytes):>10}  {slot.dtype}{list(slot.shape)}  {origin}")
    return BudgetError("\n".join(lines), minimum)


def _at_peak(plan: Plan) -> list[Slot]:
    if not plan.steps:
        return []
    step = plan.steps[number := usage.peak(plan).step]
    live = usage.live_at(plan, number)
    if not isinstance(step.work, Loop):
        return [plan.slots[slot] for slot in live]
    outside = [plan.slots[slot] for slot in live if slot not in step.outputs]
    return outside + _at_peak(step.work.bodies[0][0])
