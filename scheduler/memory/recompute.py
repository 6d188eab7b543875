"""Drops buffers that are not needed soon, and repeats the steps that made them when they are.

The plan is simulated in order. Whenever memory runs out, the buffer that goes is the one with the
least cost to recompute, over its bytes times the distance to its next use. This is the rule of
Dynamic Tensor Rematerialization (Kirisame et al., 2021), with the future known.
"""

from __future__ import annotations

import bisect
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lazy.fusion.ir.kernels import Primitive
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.plan.scratch import scratch_in
from lazy.scheduler.plan.usage import memories, peak, sizes_in, step_cost, workspace_in

# Past this many runs of each step on average, the simulation is thrashing.
_MOST_REPEATS = 3
# How far back the cost of recomputing a buffer is followed.
_MOST_PRICED_STEPS = 24
_BISECTIONS = 7


def recomputed(plan: Plan, allowance: int) -> Plan | None:
    """The plan within the allowance, if recomputing can bring it there."""
    if _has_views(plan):
        return None
    simulation = _Simulation(plan, allowance)
    if not all(map(simulation.run, range(len(plan.steps)))):
        return None
    result = simulation.result()
    return result if peak(result).nbytes <= max(0, allowance) else None


def with_drops(plan: Plan, drops: Mapping[int, Sequence[int]]) -> Plan:
    """The plan that frees these buffers after these steps, and recomputes them when needed."""
    if _has_views(plan):
        return plan
    simulation = _Simulation(plan, sys.maxsize)
    for now in range(len(plan.steps)):
        if not simulation.run(now):
            return plan
        for slot in simulation.droppable.intersection(drops.get(now, ())):
            if simulation.can_repeat(slot) and simulation.next_use(slot, now + 1) != now + 1:
                simulation.drop(slot)
    return simulation.result()


def _has_views(plan: Plan) -> bool:
    """Whether a plan has unfused steps, whose views share memory in ways not simulated here."""
    return any(isinstance(step.work, Primitive) for step in plan.steps)


def leanest(plan: Plan, least: int) -> Plan:
    """The plan with about the lowest peak that recomputing reaches. `least` bytes are too few."""
    best = plan
    for _ in range(_BISECTIONS):
        middle = (least + peak(best).nbytes) // 2
        if attempt := recomputed(plan, middle):
            best = attempt
        else:
            least = middle
    return best


class _Simulation:
    def __init__(self, plan: Plan, allowance: int) -> None:
        self.plan, self.allowance, self.home = plan, allowance, memories(plan)[0]
        self.sizes = sizes_in(plan, self.home)
        self.costs = [step_cost(plan, step) for step in plan.steps]
        self.uses: defaultdict[int, list[int]] = defaultdict(list)
        for number, step in enumerate(plan.steps):
            for slot in step.inputs:
                self.uses[slot].append(number)
        self.ends = {slot: number for number, slots in enumerate(plan.frees) for slot in slots}
        # For each recomputable buffer, the step that writes it and the last at which it can.
        self.writer: dict[int, int] = {}
        self.deadline: dict[int, int] = {}
        for number, step in enumerate(plan.steps):
            if not step.has_effects and not (step.loop and step.loop.position is not None):
                until = min(map(self._available_until, step.inputs), default=len(plan.steps))
                self.writer.update(dict.fromkeys(step.outputs, number))
                self.deadline.update(dict.fromkeys(step.outputs, until))

        self.slots = list(plan.slots)
        self.steps: list[Step] = []
        # The slot that now holds each value, which is a new one after recomputing.
        self.holder = {slot: slot for slot in range(plan.lent)}
        self.droppable = set(self.ends).intersection(self.holder)
        self.total = 0
        self.pinned: Counter[int] = Counter()

    def _available_until(self, slot: int) -> int:
        """The last step for which a buffer is sure to be there, or can be made again."""
        return max(self.ends.get(slot, len(self.plan.steps)), self.deadline.get(slot, 0))

    def result(self) -> Plan:
        return replace(self.plan, slots=tuple(self.slots), steps=tuple(self.steps), layout=None)

    def run(self, now: int) -> bool:
        """Runs a step, after the repeats that bring back its inputs. False if there is no room."""
        steps, waiting = self.plan.steps, [now]
        self.pinned.update(steps[now].inputs)
        while waiting:
            step = steps[waiting[-1]]
            missing = [self.writer[slot] for slot in step.inputs if slot not in self.holder]
            if missing:
                waiting.append(max(missing))
                self.pinned.update(steps[waiting[-1]].inputs)
                continue
            donated = self._overwritten(step, now) if len(waiting) == 1 else []
            needed = workspace_in(step, self.home) + scratch_in(self.plan, step, self.home)
            needed += sum(self.sizes[n] for n in step.outputs) - sum(self.sizes[n] for n in donated)
            if len(self.steps) > _MOST_REPEATS * len(steps) or not self._make_room(needed, now):
                return False
            self._emit(step, is_repeat=waiting.pop() != now)
            self.pinned.subtract(step.inputs)
            for slot in donated:
                self.drop(slot)
        return True

    def _overwritten(self, step: Step, now: int) -> list[int]:
        """The inputs that a step writes over, apart from those that a repeat might still use."""
        olds = (self.plan.reuses[slot] for slot in step.outputs if slot in self.plan.reuses)
        return [slot for slot in olds if self.deadline.get(slot, 0) <= now]

    def can_repeat(self, slot: int) -> bool:
        """Whether the buffer can be made again for each of its uses."""
        return self.ends[slot] <= self.deadline.get(slot, -1)

    def drop(self, slot: int) -> None:
        del self.holder[slot]
        self.droppable.remove(slot)
        self.total -= self.sizes[slot]

    def _emit(self, step: Step, *, is_repeat: bool) -> None:
        inputs, outputs = tuple(self.holder[slot] for slot in step.inputs), []
        for slot in step.outputs:
            outputs.append(len(self.slots) if is_repeat else slot)
            if is_repeat:
                self.slots.append(self.slots[slot])
            if slot not in self.holder:  # Otherwise this copy of it is freed at once.
                self.holder[slot] = outputs[-1]
                self.total += self.sizes[slot]
                if slot not in self.plan.kept:
                    self.droppable.add(slot)
        repeats = step.is_repeat or is_repeat
        self.steps.append(replace(step, inputs=inputs, outputs=tuple(outputs), is_repeat=repeats))

    def _make_room(self, needed: int, now: int) -> bool:
        most = self.allowance - needed
        if self.total <= most:
            return True
        # Dead buffers linger until now, in case a repeat can use them.
        free = [n for n in sorted(self.droppable) if self.sizes[n] and not self.pinned[n]]
        dead = [slot for slot in free if self.ends[slot] < now]
        live = [slot for slot in free if now <= self.ends[slot] and self.can_repeat(slot)]
        while self.total > most and (dead or live):
            if dead:
                slot = dead.pop(0)
            else:
                live.remove(slot := min(live, key=lambda each: (self._regret(each, now), each)))
            self.drop(slot)
        return self.total <= most

    def next_use(self, slot: int, now: int) -> int | None:
        uses = self.uses[slot]
        place = bisect.bisect_left(uses, now)
        return uses[place] if place < len(uses) else None

    def _regret(self, slot: int, now: int) -> float:
        when = self.next_use(slot, now) or now
        repeats = [self.writer[slot]]
        for number in repeats:
            for source in self.plan.steps[number].inputs:
                lasts = source in self.holder and self.ends.get(source, when) >= when
                if not lasts and self.writer.get(source, number) not in repeats:
                    repeats.append(self.writer[source])
            if len(repeats) > _MOST_PRICED_STEPS:
                break
        return sum(self.costs[number] for number in repeats) / (self.sizes[slot] * (1 + when - now))
