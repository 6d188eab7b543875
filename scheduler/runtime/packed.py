"""Runs a plan that has a layout, in native calls."""

from __future__ import annotations

import math
import struct
import time

import numpy as np

from lazy.devices.host import PooledBuffer, flat
from lazy.graph import dtypes
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.runtime.launches import Launches
from lazy.scheduler.runtime.progress import Progress, Runner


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
        self._launches = Launches(
            plan, plan.steps, words | {n: words[at] for n, at in self._reused}
        )
        self._apart = struct.Struct(f"{plan.lent + len(self._fresh)}Q")
        self._offsets = np.array(list(inside.values()), np.uint64)
        self._no_arena = bytes(self._offsets.nbytes)

    def advance(self, progress: Progress, stop: int) -> None:
        if not progress.addresses:
            self._allocate(progress)
        if progress.observer is None:
            if progress.done < stop:
                self._launches.run(progress, progress.done, stop)
            return
        for number in range(progress.done, stop):
            started = time.perf_counter()
            self._launches.run(progress, number, number + 1)
            progress.observer(self._plan, self._plan.steps[number], started)

    def run_simply(self, progress: Progress) -> None:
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
