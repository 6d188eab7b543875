"""Drops buffers that are not needed soon, and repeats the steps that made them when they are.

The plan is simulated in order. Whenever memory runs out, the buffer that goes is the one with the
least cost to recompute, over its bytes times the distance to its next use. This is the rule of
Dynamic Tensor Rematerialization (Kirisame et al., 2021), with the future known.
"""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict
from dataclasses import replace

from lazy.fusion.ir import Call, Primitive
from lazy.scheduler.memory.usage import peak, step_cost
from lazy.scheduler.plan import Loop, Plan, Step

# Past this many runs of each step on average, the simulation is thrashing.
_MOST_REPEATS = 3
# How far back the cost of recomputing a buffer is followed.
_MOST_PRICED_STEPS = 24
_BISECTIONS = 7


def recomputed(plan: Plan, allowance: int) -> Plan | None:
    """The plan within the allowance, if recomputing can bring it there."""
    if any(isinstance(step.work, Primitive) for step in plan.steps):
        return None  # Unfused views share memory, which the simulation does not model.
    simulation = _Simulation(plan, allowance)
    return simulation.result() if all(map(simulation.run, range(len(plan.steps)))) else None


def leanest(plan: Plan, least: int) -> Plan:
    """About the lowest peak that recomputing reaches, for a plan that `least` bytes do not fit."""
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
        self.plan, self.allowance = plan, allowance
        self.sizes = [slot.nbytes for slot in plan.slots]
        self.costs = [step_cost(plan, step) for step in plan.steps]
        self.uses: defaultdict[int, list[int]] = defaultdict(list)
        self.writer: dict[int, int] = {}  # Of the buffers that can be made again.
        for number, step in enumerate(plan.steps):
            for slot in step.inputs:
                self.uses[slot].append(number)
            can_repeat = all(slot in self.writer or slot in plan.kept for slot in step.inputs)
            has_effects = isinstance(step.work, Call) and step.work.routine.has_effects
            if can_repeat and not has_effects and not isinstance(step.work, Loop):
                self.writer.update(dict.fromkeys(step.outputs, number))

        self.slots = list(plan.slots)
        self.steps: list[Step] = []
        made = {slot for step in plan.steps for slot in step.outputs}
        # The slot that now holds each value, which is a new one after recomputing.
        self.holder = {slot: slot for slot in range(len(plan.slots)) if slot not in made}
        self.droppable = set(self.holder) - plan.kept
        self.total = sum(self.sizes[slot] for slot in self.holder if slot >= plan.lent)
        self.pinned: Counter[int] = Counter()

    def result(self) -> Plan:
        return replace(self.plan, slots=tuple(self.slots), steps=tuple(self.steps))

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
            needed = step.workspace_bytes + sum(self.sizes[slot] for slot in step.outputs)
            if len(self.steps) > _MOST_REPEATS * len(steps) or not self._make_room(needed, now):
                return False
            self._emit(step, is_repeat=waiting.pop() != now)
            self.pinned.subtract(step.inputs)
        return True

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
        excess = self.total + needed - self.allowance
        if excess <= 0:
            return True
        # Dead buffers linger until now, in case a repeat can use them.
        free = [slot for slot in sorted(self.droppable) if not self.pinned[slot]]
        dead = [slot for slot in free if self._next_use(slot, now) is None]
        live = [slot for slot in set(free).difference(dead) if slot in self.writer]
        while excess > 0 and (dead or live):
            if dead:
                slot = dead.pop(0)
            else:
                live.remove(slot := min(live, key=lambda each: (self._regret(each, now), each)))
            del self.holder[slot]
            self.droppable.remove(slot)
            self.total -= self.sizes[slot]
            excess -= self.sizes[slot]
        return excess <= 0

    def _next_use(self, slot: int, now: int) -> int | None:
        uses = self.uses[slot]
        place = bisect.bisect_left(uses, now)
        return uses[place] if place < len(uses) else None

    def _regret(self, slot: int, now: int) -> float:
        when = self._next_use(slot, now) or now
        repeats = [self.writer[slot]]
        for number in repeats:
            for source in self.plan.steps[number].inputs:
                lasts = source in self.holder and self.uses[source][-1] >= when
                if (
                    not lasts
                    and source not in self.plan.kept
                    and self.writer[source] not in repeats
                ):
                    repeats.append(self.writer[source])
            if len(repeats) > _MOST_PRICED_STEPS:
                break
        return sum(self.costs[number] for number in repeats) / (self.sizes[slot] * (1 + when - now))
