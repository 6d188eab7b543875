"""Predicts the most memory that a plan holds at once."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.fusion.ir import Primitive
from lazy.graph.ops import CONSTANTS, VIEWS
from lazy.scheduler.plan import Plan


def peak_bytes(plan: Plan, inputs: int, workspaces: Sequence[int]) -> int:
    """The first slots are the `inputs`, which count throughout. Each step has a workspace."""
    sizes = [slot.nbytes for slot in plan.slots]
    # The buffer whose memory each live one uses: an unfused view keeps its source alive.
    owners = {slot: slot for slot in range(inputs)}
    users = dict.fromkeys(owners, 1)
    peak = live = sum(sizes[:inputs])
    for step, workspace in zip(plan.steps, workspaces, strict=True):
        op = step.work.op if isinstance(step.work, Primitive) else None
        for slot in step.outputs:
            owners[slot] = owner = owners[step.inputs[0]] if op in VIEWS else slot
            users[owner] = users.get(owner, 0) + 1
            if op in VIEWS or op in CONSTANTS:
                sizes[slot] = 0
            live += sizes[slot]
        peak = max(peak, live + workspace)
        for slot in step.frees:
            users[owners[slot]] -= 1
            if not users[owners[slot]]:
                live -= sizes[owners[slot]]
    return peak
