"""Drops buffers that are not needed soon, and repeats the steps that made them when they are.

The plan is simulated in order. Whenever memory runs out, the buffer that goes is the one with the
least cost to recompute, over its bytes times the distance to its next use. This is the rule of
Dynamic Tensor Rematerialization (Kirisame et al., 2021), with the future known.
"""

from __future__ import annotations

import bisect
import heapq
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lazy.fusion.ir.kernels import Primitive
from lazy.scheduler.plan.memo import memoised
from lazy.scheduler.plan.records import Plan, changed
from lazy.scheduler.plan.scratch import scratch_in
from lazy.scheduler.plan.usage import memories, peak, sizes_in, step_cost, workspace_in

# Past this many runs of each step on average, the simulation is thrashing.
_MOST_REPEATS = 6
# How far back the cost of recomputing a buffer is followed.
_MOST_PRICED_STEPS = 24
_BISECTIONS = 7
_CLOSE_ENOUGH = 0.003  # Of the peak.


def recomputed(plan: Plan, allowance: int) -> Plan | None:
    """The plan within the allowance, if recomputing can bring it there."""
    result = None if _has_views(plan) else _simulated(_Lives(plan), allowance)
    return result if result and peak(result).nbytes <= max(0, allowance) else None


@memoised
def leanest(plan: Plan, allowance: int) -> Plan:
    """The plan with steps repeated until it fits, or about as far as that helps."""
    if peak(plan).nbytes <= allowance or _has_views(plan):
        return plan
    lives, best = _Lives(plan), plan
    aim = least = max(allowance, *lives.floors)
    for _ in range(1 + _BISECTIONS):
        if aim >= peak(best).nbytes:
            break
        best = min(best, _simulated(lives, aim) or best, key=lambda each: peak(each).nbytes)
        if peak(best).nbytes > aim:
            least = aim
        if (1 - _CLOSE_ENOUGH) * peak(best).nbytes <= least:
            break
        aim = (least + peak(best).nbytes) // 2
    return best


@memoised
def floors(plan: Plan) -> list[int]:
    """For each step, the bytes that it would take if all that can be dropped were."""
    return _Lives(plan).floors


def with_drops(plan: Plan, drops: Mapping[int, Sequence[int]]) -> Plan:
    """The plan that frees these buffers after these steps, and recomputes them when needed."""
    if _has_views(plan):
        return plan
    simulation = _Simulation(lives := _Lives(plan), sys.maxsize)
    for now in range(len(plan.steps)):
        if not simulation.run(now):
            return plan
        for slot in lives.repeatable.intersection(drops.get(now, ())):
            if slot in simulation.holder and lives.next_use(slot, now + 1) != now + 1:
                simulation.drop(slot)
    return simulation.result()


def _has_views(plan: Plan) -> bool:
    """Whether a plan has unfused steps, whose views share memory in ways not simulated here."""
    return any(isinstance(step.work, Primitive) for step in plan.steps)


def _simulated(lives: _Lives, allowance: int) -> Plan | None:
    if max(lives.floors, default=0) > allowance:
        return None
    simulation = _Simulation(lives, allowance)
    return simulation.result() if all(map(simulation.run, range(len(lives.plan.steps)))) else None


class _Lives:
    """When each buffer of a plan is used, and until when it can be made again."""

    def __init__(self, plan: Plan) -> None:
        self.plan, home, count = plan, memories(plan)[0], len(plan.steps)
        self.sizes = sizes = sizes_in(plan, home)
        self.costs = [step_cost(plan, step) for step in plan.steps]
        self.needs = [  # Beside the step's inputs.
            workspace_in(step, home)
            + scratch_in(plan, step, home)
            + sum(sizes[slot] for slot in step.outputs)
            for step in plan.steps
        ]
        self.ends = {slot: number for number, slots in enumerate(plan.frees) for slot in slots}
        self.uses: defaultdict[int, list[int]] = defaultdict(list)
        # For each recomputable buffer, the step that writes it and the last at which it can.
        self.writer: dict[int, int] = {}
        self.deadline = deadline = dict[int, int]()
        for number, step in enumerate(plan.steps):
            for slot in step.inputs:
                self.uses[slot].append(number)
            if not step.has_effects and not (step.loop and step.loop.position is not None):
                available = (max(self.ends.get(n, count), deadline.get(n, 0)) for n in step.inputs)
                self.writer.update(dict.fromkeys(step.outputs, number))
                deadline.update(dict.fromkeys(step.outputs, min(available, default=count)))
        # Those that can be made again for each of their uses.
        self.repeatable = {slot for slot, end in self.ends.items() if end <= deadline.get(slot, -1)}
        self.overwritten = [
            [plan.reuses[slot] for slot in step.outputs if slot in plan.reuses]
            for step in plan.steps
        ]
        self.floors = list(self._floors())

    def _floors(self) -> Iterator[int]:
        fixed = 0  # The bytes of what cannot be dropped.
        for now, (step, frees) in enumerate(zip(self.plan.steps, self.plan.frees, strict=True)):
            read = sum(self.sizes[slot] for slot in self.repeatable.intersection(step.inputs))
            yield fixed + read + self.needs[now] - sum(self.sizes[n] for n in self.overwritten[now])
            fixed += sum(self.sizes[slot] for slot in step.outputs if slot not in self.repeatable)
            fixed -= sum(self.sizes[slot] for slot in frees if slot not in self.repeatable)

    def next_use(self, slot: int, now: int) -> int | None:
        uses = self.uses[slot]
        place = bisect.bisect_left(uses, now)
        return uses[place] if place < len(uses) else None


class _Simulation:
    def __init__(self, lives: _Lives, allowance: int) -> None:
        self.lives, self.plan, self.allowance = lives, lives.plan, allowance
        self.slots = list(self.plan.slots)
        # For each launch: its step, its inputs and outputs, and whether it repeats that step.
        self.launches: list[tuple[int, tuple[int, ...], tuple[int, ...], bool]] = []
        # The slot that now holds each value, which is a new one after recomputing.
        self.holder = {slot: slot for slot in range(self.plan.lent)}
        self.droppable: set[int] = set()  # Those that are needed again, and can be made again.
        self.dead: set[int] = set()  # They linger until room is short, in case of a repeat.
        self.total = 0

    def result(self) -> Plan:
        steps = []
        for number, inputs, outputs, is_repeat in self.launches:
            step = self.plan.steps[number]
            if is_repeat or inputs != step.inputs:
                repeats = is_repeat or step.is_repeat
                step = changed(step, inputs=inputs, outputs=outputs, is_repeat=repeats)
            steps.append(step)
        return replace(self.plan, slots=tuple(self.slots), steps=tuple(steps), layout=None)

    def run(self, now: int) -> bool:
        """Runs a step, after the repeats that bring back its inputs. False if there is no room."""
        lives, steps, waiting = self.lives, self.plan.steps, [now]
        forced: set[tuple[int, ...]] = set()  # The same way twice would be a circle.
        while waiting:
            inputs = steps[number := waiting[-1]].inputs
            if missing := [lives.writer[slot] for slot in inputs if slot not in self.holder]:
                waiting.append(max(missing))
                continue
            overwritten = lives.overwritten[now] if number == now else []
            most = self.allowance - lives.needs[number]
            if self.total <= most:  # A repeat might still use them.
                overwritten = [slot for slot in overwritten if lives.deadline.get(slot, 0) <= now]
            most += sum(lives.sizes[slot] for slot in overwritten)
            if self.total > most:
                self._make_room(most, now, {slot for n in waiting for slot in steps[n].inputs})
            if self.total > most and tuple(waiting) not in forced:
                forced.add(tuple(waiting))  # The waiting steps must have their inputs made again.
                self._make_room(most, now, set(inputs))
            if self.total > most or len(self.launches) > _MOST_REPEATS * len(steps):
                return False
            self._emit(waiting.pop(), now)
            for slot in overwritten:
                self.drop(slot)
        self.droppable.difference_update(self.plan.frees[now])
        self.dead.update(filter(self.holder.__contains__, self.plan.frees[now]))
        return True

    def drop(self, slot: int) -> None:
        del self.holder[slot]
        self.droppable.discard(slot)
        self.dead.discard(slot)
        self.total -= self.lives.sizes[slot]

    def _emit(self, number: int, now: int) -> None:
        lives, step, is_repeat = self.lives, self.plan.steps[number], number != now
        inputs, outputs = tuple([self.holder[slot] for slot in step.inputs]), []
        for slot in step.outputs:
            outputs.append(len(self.slots) if is_repeat else slot)
            if is_repeat:
                self.slots.append(self.slots[slot])
            if slot not in self.holder:  # Otherwise this copy of it is freed at once.
                self.holder[slot] = outputs[-1]
                self.total += lives.sizes[slot]
                if lives.ends.get(slot, now) < now:
                    self.dead.add(slot)
                elif slot in lives.repeatable and lives.sizes[slot]:
                    self.droppable.add(slot)
        self.launches.append((number, inputs, tuple(outputs), is_repeat))

    def _make_room(self, most: int, now: int, pinned: set[int]) -> None:
        lives = self.lives
        for slot in sorted(self.dead - pinned):
            if lives.sizes[slot]:
                self.drop(slot)
            if self.total <= most:
                return
        # A buffer costs at least its own step, so few need to be priced in full.
        queue = []
        for slot in self.droppable - pinned:
            when = lives.next_use(slot, now) or now
            gain = lives.sizes[slot] * (1 + when - now)
            queue.append((lives.costs[lives.writer[slot]] / gain, slot, when, gain))
        heapq.heapify(queue)
        while queue and self.total > most:
            least, slot, when, gain = queue[0]
            if (regret := self._cost_at(slot, when) / gain) > least:
                heapq.heapreplace(queue, (regret, slot, when, gain))
            else:
                self.drop(heapq.heappop(queue)[1])

    def _cost_at(self, slot: int, when: int) -> int:
        """Of making a buffer again for a later step, from what will still be there."""
        writer, ends, steps = self.lives.writer, self.lives.ends, self.plan.steps
        repeats = [writer[slot]]
        for number in repeats:
            for source in steps[number].inputs:
                lasts = source in self.holder and ends.get(source, when) >= when
                if not lasts and writer.get(source, number) not in repeats:
                    repeats.append(writer[source])
            if len(repeats) > _MOST_PRICED_STEPS:
                break
        return sum(map(self.lives.costs.__getitem__, repeats))
