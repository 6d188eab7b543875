"""The fit stage: picks a plan within the memory for each batch of a request, before any runs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lazy.devices.host import SURELY_AVAILABLE_BYTES, flattening_bytes
from lazy.devices.registry import HOST, device_named
from lazy.devices.system_memory import SHARE_OF_AVAILABLE
from lazy.graph.node import Node
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.memory.budget import (
    BudgetError,
    describe_minimum,
    format_size,
)
from lazy.scheduler.memory.plans import Plans
from lazy.scheduler.placement.choice import Choice
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.records import Plan, Slot
from lazy.scheduler.records import Placed, Request
from lazy.scheduler.requests.donation import movable_inputs, shared_bytes
from lazy.scheduler.runtime.executable import Executable

# A retry may hold a little more than the attempt that failed, such as the next batch.
_MARGIN = 1.01
_BUFFERS_NAMED = 5


class Ceilings(NamedTuple):
    limits: Mapping[str | None, int]  # By memory. That under None is for every one.
    kind: str  # What a refusal calls them.
    spill_dir: str = ""
    is_binding: bool = True  # Else the fastest plan leaves little to spare, but may fit.


class OutOfRoom(Exception):
    """With no budget, the fastest plans would take more than the system has left."""

    def __init__(self, ceilings: Ceilings) -> None:
        self.ceilings = ceilings


class Scheduled(NamedTuple):
    request: Request
    executable: Executable
    choice: Choice
    limits: Mapping[str, int]  # On each memory that the plan writes and that has one.
    spill_dir: str = ""
    evicted: Sequence[Sequence[Node]] = ()  # The nodes of each input that moves there first.
    plans: Plans | None = None  # Under a limit, those among which it was chosen.

    @property
    def captured(self) -> Captured:
        return self.request.captured


def fit(placed: Sequence[Placed], ceilings: Ceilings | None) -> list[Scheduled]:
    if ceilings:
        try:
            return _within(placed, ceilings.limits, ceilings.kind, ceilings.spill_dir)
        except BudgetError:
            if ceilings.is_binding:
                raise
    scheduled = [
        Scheduled(each.request, each.placement.plans(each.donated).fastest, each.choice, {})
        for each in placed
    ]
    limits: dict[str | None, int] = {}
    is_too_large = False
    for each in scheduled:
        for name, needed in each.executable.needs.items():
            memory = device_named(name).memory if needed > SURELY_AVAILABLE_BYTES else None
            if not memory or (obtainable := memory.obtainable_bytes()) is None:
                continue
            if needed > (share := int(SHARE_OF_AVAILABLE * obtainable)):
                limits[name] = memory.held_bytes() + share
                is_too_large |= needed > obtainable
    if limits and not ceilings:
        raise OutOfRoom(Ceilings(limits, "the available", is_binding=is_too_large))
    return scheduled


def _within(
    placed: Sequence[Placed], limits: Mapping[str | None, int], kind: str, spill_dir: str
) -> list[Scheduled]:
    scheduled: list[Scheduled] = []
    added: Counter[str] = Counter()  # By the plans so far.
    on_disk: set[Node] = set()  # Of their results.
    excesses: list[tuple[int, int, int, str]] = []

    def held(name: str) -> int:
        return device_named(name).memory.held_bytes() + added[name] + copied * (name == HOST)

    def allowance(name: str) -> int | None:
        limit = limits.get(name, limits.get(None))
        return None if limit is None else limit - held(name)

    for request, placement, choice, replicated in placed:
        captured, outputs = request.captured, request.batch.outputs
        donated = {n: nodes for n, nodes in request.donated.items() if nodes[0] not in on_disk}
        copied = sum(flattening_bytes(node.buffer) for node in captured.data)
        copied += sum(map(shared_bytes, donated.values()))
        plans = placement.plans(frozenset(donated) - replicated)
        executable = plans.within(allowance(plans.home), bool(spill_dir))
        evicted: list[list[Node]] = []
        room = allowance(HOST)
        if spill_dir and room is not None and (lacking := executable.needs.get(HOST, 0) - room) > 0:
            evicted = movable_inputs(captured, lacking, on_disk)
            freed = sum(nodes[0].nbytes for nodes in evicted)
            added[HOST] -= freed
            plans = placement.plans(frozenset())
            other = plans.within(allowance(plans.home), may_use_disk=True)
            if other.needs.get(HOST, 0) <= room + freed:
                executable = other
            else:  # The refusal then tells what would do without the disk.
                added[HOST] += freed
        binding = {}
        for name, needed in executable.needs.items():
            if (room := allowance(name)) is not None:
                binding[name] = room + held(name)
                if needed > max(0, room):
                    excesses.append((held(name) + needed, needed, len(scheduled), name))
        scheduled.append(Scheduled(request, executable, choice, binding, spill_dir, evicted, plans))
        if len(scheduled) < len(placed):
            added.update(_growth(plan := executable.plan))
            on_disk.update(
                n for n, slot in zip(outputs, plan.results, strict=True) if slot in plan.on_disk
            )
    if excesses:
        total, extra, number, name = max(excesses)
        most, minimum = scheduled[number].limits[name], math.ceil(total * _MARGIN)
        limit = f"{kind} {format_size(most)}" + f" on {name}" * (name != HOST)
        message = _complaint(limit, minimum, total - extra, extra, scheduled[number])
        raise BudgetError(message, minimum, [each[2] for each in excesses], total - most)
    return scheduled


def _growth(plan: Plan) -> Counter[str]:
    """What a plan leaves behind in each memory. Equal results count apart: they may part."""
    growth: Counter[str] = Counter()
    for name in usage.memories(plan):
        sizes = usage.sizes_in(plan, name)
        growth[name] += sum(sizes[n] for n in (*plan.results, *plan.arrivals.values()))
        growth[name] -= sum(sizes[n] for n in plan.donated)
    return growth


def _complaint(limit: str, minimum: int, held: int, extra: int, scheduled: Scheduled) -> str:
    lines = [
        f"no plan fits {limit}; {describe_minimum(minimum)} would do for this "
        f"request. Tensors hold {format_size(held)} already, and the leanest plan needs "
        f"{format_size(extra)} more. Its largest buffers:"
    ]
    slots = sorted(_at_peak(scheduled.executable.plan), key=lambda slot: -slot.nbytes)
    for slot in slots[:_BUFFERS_NAMED]:
        origin = scheduled.captured.nodes[slot.position].origin
        place = f"{origin} in {'.'.join(origin.scope)}" if origin and origin.scope else origin
        lines.append(f"  {format_size(slot.nbytes):>10}  {slot.dtype}{list(slot.shape)}  {place}")
    return "\n".join([*lines, _advice(held, extra, scheduled)])


def _advice(held: int, extra: int, scheduled: Scheduled) -> str:
    if held > extra and any(each.is_step for each in scheduled.request.batch.transactions):
        return (
            "Most of it is held already. Delete tensors that you no longer need, freeze weights "
            "that came from a file, use Adam(state_bits=8), or give memory_budget a spill_dir."
        )
    if held > extra:
        return (
            "Most of it is held already. Delete tensors that you no longer need, or save large "
            "ones and load them again: a mapped file takes none of the budget."
        )
    if 2 * _growth(scheduled.executable.plan).total() > extra:
        return (
            "Most of it is the results. Ask for fewer or smaller ones, keep no outputs or "
            "gradients that you will not read, or give memory_budget a spill_dir."
        )
    return (
        "Most of it is work that cannot be split further. Make the buffers above smaller, by a "
        "smaller batch or a narrower dtype, or give memory_budget a spill_dir."
    )


def _at_peak(plan: Plan) -> list[Slot]:
    if not plan.steps:
        return []
    number = usage.peak(plan).step
    live = [plan.slots[slot] for slot in usage.live_at(plan, number)]
    loop = plan.steps[number].loop
    if not loop:
        return live
    inner = _at_peak(loop.bodies[0].plan)
    if loop.position is not None:  # A body has positions of its own.
        inner = [slot._replace(position=loop.position) for slot in inner]
    return live + inner
