"""Finds the plan for each batch of a request, all within the budget, before any of them runs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lazy.devices.host import flattening_bytes
from lazy.devices.registry import HOST, device_named
from lazy.graph.node import Budget, Node
from lazy.scheduler.cache import Record, record_of
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.memory.budget import BudgetError, budget_for, format_size
from lazy.scheduler.placement.choice import Choice
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.records import Plan, Slot
from lazy.scheduler.requests.batches import Batch
from lazy.scheduler.requests.donation import donated_inputs, movable_inputs, shared_bytes
from lazy.scheduler.runtime.executable import SURELY_AVAILABLE_BYTES, Executable

# A retry may hold a little more than the attempt that failed, such as the next batch.
_MARGIN = 1.01
_BUFFERS_NAMED = 5
_SHARE_OF_AVAILABLE = 0.8  # The rest is for Python, the compiler and other processes.


class Request(NamedTuple):
    captured: Captured
    record: Record
    donated: Mapping[int, Sequence[Node]]  # The nodes of each input that the plan may consume.
    outputs: Sequence[Node] = ()


class Scheduled(NamedTuple):
    request: Request
    executable: Executable
    choice: Choice
    limits: Mapping[str, int]  # On each memory that the plan writes and that has one.
    spill_dir: str = ""
    evicted: Sequence[Sequence[Node]] = ()  # The nodes of each input that moves there first.

    @property
    def captured(self) -> Captured:
        return self.request.captured


def schedule(batches: Sequence[Batch]) -> list[Scheduled]:
    budget = budget_for(node for batch in batches for node in batch.outputs)
    return schedule_requests(requests_for(batches), budget)


def requests_for(batches: Sequence[Batch]) -> list[Request]:
    requests: list[Request] = []
    given: set[Node] = set()
    holders: list[Iterable[Node]] = [given]
    for batch in batches:
        captured = batch.capture(given)
        holders += [batch.outputs, captured.graph, captured.nodes, captured.data]
        updating = [part for update in batch.updates for part in update.containers()]
        replaced = {node.serial for update in batch.updates for node in update.changes.values()}
        donated = donated_inputs(captured, batch.outputs, given, holders + updating, replaced)
        requests.append(Request(captured, record_of(captured.program), donated, batch.outputs))
        given.update(batch.outputs)
    return requests


def schedule_requests(requests: Sequence[Request], budget: Budget | None) -> list[Scheduled]:
    if budget:
        return _within(requests, {None: budget.limit}, "a budget of", budget.spill_dir)
    scheduled = []
    for request in requests:
        prepared = request.record.prepare(request.captured, frozenset(request.donated))
        scheduled.append(Scheduled(request, *prepared, {}))
    limits: dict[str | None, int] = {}
    is_too_large = False
    for each in scheduled:
        for name, needed in each.executable.needs.items():
            memory = device_named(name).memory
            obtainable = memory.obtainable_bytes() if needed > SURELY_AVAILABLE_BYTES else None
            if obtainable is not None and needed > (share := int(_SHARE_OF_AVAILABLE * obtainable)):
                limits[name] = memory.held_bytes() + share
                is_too_large |= needed > obtainable
    try:
        return _within(requests, limits, "the available") if limits else scheduled
    except BudgetError:
        if is_too_large:
            raise
        return scheduled  # It leaves little to spare, but it may fit.


def _within(
    requests: Sequence[Request], limits: Mapping[str | None, int], kind: str, spill_dir: str = ""
) -> list[Scheduled]:
    """The limit under None is that of every memory."""
    scheduled: list[Scheduled] = []
    added: Counter[str] = Counter()  # By the plans so far.
    on_disk: set[Node] = set()  # Of their results.
    worst: tuple[int, int, int, str] | None = None

    def held(name: str) -> int:
        return device_named(name).memory.held_bytes() + added[name] + copied * (name == HOST)

    def allowance(name: str) -> int | None:
        limit = limits.get(name, limits.get(None))
        return None if limit is None else limit - held(name)

    for request in requests:
        captured, record, donated, outputs = request
        donated = {slot: nodes for slot, nodes in donated.items() if nodes[0] not in on_disk}
        copied = sum(flattening_bytes(node.buffer) for node in captured.data)
        copied += sum(map(shared_bytes, donated.values()))
        executable, choice = record.prepare(
            captured, frozenset(donated), allowance, bool(spill_dir)
        )
        evicted: list[list[Node]] = []
        room = allowance(HOST)
        if spill_dir and room is not None and (lacking := executable.needs.get(HOST, 0) - room) > 0:
            evicted = movable_inputs(captured, lacking, on_disk)
            freed = sum(nodes[0].nbytes for nodes in evicted)
            added[HOST] -= freed
            other, _ = record.prepare(captured, frozenset(), allowance, may_use_disk=True)
            if other.needs.get(HOST, 0) <= room + freed:
                executable = other
            else:  # The refusal then tells what would do without the disk.
                added[HOST] += freed
        binding = {}
        for name, needed in executable.needs.items():
            if (room := allowance(name)) is not None:
                binding[name] = room + held(name)
                if needed > max(0, room):
                    this = (held(name) + needed, needed, len(scheduled), name)
                    worst = max(worst or this, this)
        scheduled.append(Scheduled(request, executable, choice, binding, spill_dir, evicted))
        if request is not requests[-1]:
            added.update(_growth(plan := executable.plan))
            on_disk.update(
                n for n, slot in zip(outputs, plan.results, strict=True) if slot in plan.on_disk
            )
    if worst:
        total, extra, number, name = worst
        limit = f"{kind} {format_size(scheduled[number].limits[name])}"
        raise _refusal(limit + f" on {name}" * (name != HOST), total, extra, scheduled[number])
    return scheduled


def _growth(plan: Plan) -> Counter[str]:
    """What a plan leaves behind in each memory. Equal results count apart: they may part."""
    growth: Counter[str] = Counter()
    for name in usage.memories(plan):
        sizes = usage.sizes_in(plan, name)
        growth[name] += sum(sizes[n] for n in (*plan.results, *plan.arrivals.values()))
        growth[name] -= sum(sizes[n] for n in plan.donated)
    return growth


def _refusal(limit: str, needed: int, extra: int, scheduled: Scheduled) -> BudgetError:
    minimum = math.ceil(needed * _MARGIN)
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
    number = usage.peak(plan).step
    live = [plan.slots[slot] for slot in usage.live_at(plan, number)]
    loop = plan.steps[number].loop
    return live + _at_peak(loop.bodies[0].plan) if loop else live
