"""Runs a plan that has a layout, in native calls."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.devices.host import PooledBuffer, flat
from lazy.devices.registry import device_named
from lazy.graph import dtypes
from lazy.graph.traversal import picker
from lazy.scheduler.launchers import launcher_for
from lazy.scheduler.memory.usage import step_cost
from lazy.scheduler.plan import Loop, Plan, Step
from lazy.scheduler.runners.progress import Progress, Runner

# About a fifth of a second of work. Python handles Ctrl-C only between native calls.
_MOST_COST_PER_CALL = 2e9


class Launches:
    """Placed steps as one native table, whose addresses are numbered by the caller."""

    def __init__(self, steps: Sequence[Step], words: dict[int, int]) -> None:
        """`words` numbers the address of each slot, and under `~n` that of step n's workspace."""
        used = sorted({slot for step in steps for slot in step.arguments})
        self._layout, self._pick = struct.Struct("8s" * len(used)), picker(used)
        scalars = {slot: number for number, slot in enumerate(used)}
        device: Any = device_named(steps[0].device)
        self._table = device.batch(
            [
                (
                    compiled_launcher(step),
                    [words[slot] for slot in step.inputs],
                    [scalars[slot] for slot in step.arguments],
                    [words[slot] for slot in step.outputs],
                    words[~number],
                )
                for number, step in enumerate(steps)
            ]
        )

    def run(self, progress: Progress, start: int, stop: int) -> None:
        """Counts what has finished even if it is interrupted: a write in place must not repeat."""
        table, first = self._table, progress.done - start
        scalars = self._layout.pack(*self._pick(progress.scalars))
        table.run(progress.addresses, scalars, start, start)  # Resets its count.
        try:
            table.run(progress.addresses, scalars, start, stop)
        finally:
            progress.done = first + table.finished

    def run_all(self, progress: Progress) -> None:
        self._table.run(progress.addresses, self._layout.pack(*self._pick(progress.scalars)))


def compiled_launcher(step: Step) -> Any:
    assert not isinstance(step.work, Loop)
    launcher = launcher_for(step.device, step.work)
    launcher.compile()  # It may have left the cache since the whole plan was compiled.
    return launcher


class PackedRunner(Runner):
    """Takes all its memory at the start, and then needs no Python between launches."""

    def __init__(self, plan: Plan) -> None:
        assert plan.layout
        super().__init__(plan)
        self._arena_bytes = plan.layout.arena_bytes
        inside = plan.layout.offsets | {~n: at for n, at in enumerate(plan.layout.workspaces)}
        made = [slot for step in plan.steps for slot in step.outputs if slot not in inside]
        self._fresh = [
            (n, math.prod(plan.slots[n].shape), plan.slots[n].dtype)
            for n in made
            if n not in plan.reuses
        ]
        self._reused = [(n, plan.origin_of(n)) for n in made if n in plan.reuses]
        order = [*range(plan.lent), *(n for n, *_ in self._fresh), *inside]
        words = {slot: number for number, slot in enumerate(order)}
        self._launches = Launches(plan.steps, words | {n: words[at] for n, at in self._reused})
        self._apart = struct.Struct(f"{plan.lent + len(self._fresh)}Q")
        self._offsets = np.array(list(inside.values()), np.uint64)
        self._no_arena = bytes(self._offsets.nbytes)

        self._stops, cost = [], 0
        for number, step in enumerate(plan.steps, 1):
            if (cost := cost + step_cost(plan, step)) > _MOST_COST_PER_CALL:
                self._stops.append(number)
                cost = 0

    def advance(self, progress: Progress, stop: int) -> None:
        if not progress.addresses:
            self._allocate(progress)
        observer, plan = progress.observer, self._plan
        for end in range(progress.done + 1, stop + 1) if observer else (*self._stops, stop):
            if progress.done < end <= stop:
                started = time.perf_counter()
                self._launches.run(progress, progress.done, end)
                if observer:
                    observer(plan, plan.steps[end - 1], started)

    def run_simply(self, progress: Progress) -> None:
        if self._stops:
            return super().run_simply(progress)
        self._allocate(progress)
        self._launches.run_all(progress)

    def _allocate(self, progress: Progress) -> None:
        buffers, addresses, inside = progress.buffers, [], self._no_arena
        for buffer in buffers[: self._plan.lent]:
            if type(buffer) is PooledBuffer:
                addresses.append(buffer.address)
            else:
                address, holder = flat(buffer)
                addresses.append(address)
                progress.held.append(holder)
        for number, size, dtype in self._fresh:
            buffers[number] = buffer = PooledBuffer(size, dtype)
            addresses.append(buffer.address)
        for number, origin in self._reused:
            buffers[number] = buffers[origin]
        if self._arena_bytes:
            progress.held.append(arena := PooledBuffer(self._arena_bytes, dtypes.uint8))
            inside = (self._offsets + np.uint64(arena.address)).tobytes()
        progress.addresses = self._apart.pack(*addresses) + inside
