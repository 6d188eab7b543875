"""Gives every buffer of a loop's body a fixed place, so that its blocks allocate nothing.

Near a budget the pool has no room to keep free blocks of each size, and fresh pages are slow.
"""

from __future__ import annotations

from typing import NamedTuple

from lazy.devices.contract import PlacingLauncher
from lazy.fusion.ir import Kernel, Load
from lazy.fusion.terms import walk
from lazy.scheduler.launchers import launcher_for
from lazy.scheduler.plan import Layout, Loop, Plan, Step

_ALIGNMENT = 64
_MOST_PACKED_STEPS = 3000  # Packing is quadratic.


class _Span(NamedTuple):
    nbytes: int
    first: int
    last: int


def layout_of(body: Plan) -> Layout | None:
    """None if some step can only allocate for itself."""
    steps = body.steps
    if len(steps) > _MOST_PACKED_STEPS or not all(map(_can_be_placed, steps)):
        return None
    last = {
        slot: number for number, step in enumerate(steps) for slot in step.outputs + step.inputs
    }
    carried = {result: slot for slot, result in enumerate(body.results, body.lent)}
    spans: dict[int, _Span] = {}  # A step's workspace is under the complement of its number.
    in_place = set()
    for number, step in enumerate(steps):
        spans[~number] = _Span(step.workspace_bytes, number, number)
        for slot in step.outputs:
            old = carried.get(slot)
            if old in step.inputs and last[old] == number and _may_overwrite(step, old, slot):
                in_place.add(slot)
            else:
                end = len(steps) if slot in carried else last[slot]
                spans[slot] = _Span(body.slots[slot].nbytes, number, end)

    offsets = _first_fit(spans)
    return Layout(
        max(offsets[key] + span.nbytes for key, span in spans.items()),
        {slot: offset for slot, offset in offsets.items() if slot >= 0},
        tuple(offsets[~number] for number in range(len(steps))),
        frozenset(in_place),
    )


def _can_be_placed(step: Step) -> bool:
    work = step.work
    return not isinstance(work, Loop) and isinstance(
        launcher_for(step.device, work), PlacingLauncher
    )


def _may_overwrite(step: Step, old: int, new: int) -> bool:
    """Whether the kernel reads each old element only as it first writes the new one there."""
    kernel = step.work
    if not isinstance(kernel, Kernel):
        return False
    source, target = kernel.inputs[step.inputs.index(old)], kernel.outputs[step.outputs.index(new)]
    reads = {
        (stage, term.offset)
        for stage in kernel.stages
        for term in walk(stage.stores)
        if isinstance(term, Load) and term.array == source
    }
    writes = [
        (stage, each.offset)
        for stage in kernel.stages
        for each in stage.stores
        if each.array == target
    ]
    return reads == {writes[0]}


def _first_fit(spans: dict[int, _Span]) -> dict[int, int]:
    """Largest first, each at the lowest offset that is free for its whole life."""
    offsets = dict.fromkeys(spans, 0)
    placed: list[tuple[int, _Span]] = []
    for key, span in sorted(
        spans.items(), key=lambda each: (-each[1].nbytes, each[1].first - each[1].last)
    ):
        clashing = (
            each for each in placed if each[1].first <= span.last and span.first <= each[1].last
        )
        for start, other in sorted(clashing) if span.nbytes else ():
            if offsets[key] + span.nbytes <= start:
                break
            offsets[key] = max(offsets[key], -(-(start + other.nbytes) // _ALIGNMENT) * _ALIGNMENT)
        placed += [(offsets[key], span)] if span.nbytes else []
    return offsets
