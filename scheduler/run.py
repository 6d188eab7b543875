"""Launches a plan's steps, in such a way that a run that is cut short can go on."""

from __future__ import annotations

import functools
import math
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from lazy.devices.disk import DiskBuffer
from lazy.devices.host import PooledBuffer, flat
from lazy.devices.registry import device_named
from lazy.graph import dtypes
from lazy.graph.node import Buffer, decode, encode
from lazy.scheduler.launchers import launcher_for
from lazy.scheduler.memory.usage import step_cost
from lazy.scheduler.plan import Filled, Loop, Plan, Slot, Step

# About a fifth of a second of work. Python handles Ctrl-C only between native calls.
_MOST_COST_PER_CALL = 2e9


class Observer(Protocol):
    def __call__(self, plan: Plan, step: Step, started: float) -> None: ...


@dataclass(slots=True)
class Progress:
    """All that a run has done so far."""

    buffers: list[Any]  # By slot; None before a buffer is made and after it is freed.
    scalars: Sequence[bytes]
    observer: Observer | None = None  # Is told of each launch.
    spill_dir: str = ""
    done: int = 0
    addresses: bytes = b""
    held: list[object] = field(default_factory=list)  # What the addresses point into.


def runner_for(plan: Plan) -> PackedRunner | SteppedRunner:
    """The plan's kernels must be compiled."""
    return PackedRunner(plan) if plan.layout else SteppedRunner(plan)


class _Launches:
    """Placed steps as one native table, whose addresses are numbered by the caller."""

    def __init__(self, steps: Sequence[Step], words: dict[int, int]) -> None:
        """`words` numbers the address of each slot, and under `~n` that of step n's workspace."""
        self._scalars = sorted({slot for step in steps for slot in step.arguments})
        self._layout = struct.Struct("8s" * len(self._scalars))
        scalars = {slot: number for number, slot in enumerate(self._scalars)}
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
        scalars = self._layout.pack(*[progress.scalars[slot] for slot in self._scalars])
        table.run(progress.addresses, scalars, start, start)  # Resets its count.
        try:
            table.run(progress.addresses, scalars, start, stop)
        finally:
            progress.done = first + table.finished


def compiled_launcher(step: Step) -> Any:
    assert not isinstance(step.work, Loop)
    launcher = launcher_for(step.device, step.work)
    launcher.compile()  # It may have left the cache since the whole plan was compiled.
    return launcher


class PackedRunner:
    """Takes all its memory at the start, and then needs no Python between launches."""

    def __init__(self, plan: Plan) -> None:
        assert plan.layout
        self._plan, self._arena_bytes = plan, plan.layout.arena_bytes
        inside = plan.layout.offsets | {~n: at for n, at in enumerate(plan.layout.workspaces)}
        made = [slot for step in plan.steps for slot in step.outputs if slot not in inside]
        self._fresh = [(n, plan.slots[n]) for n in made if n not in plan.reuses]
        self._reused = [(n, plan.origin_of(n)) for n in made if n in plan.reuses]
        order = [*range(plan.lent), *(n for n, _ in self._fresh), *inside]
        words = {slot: number for number, slot in enumerate(order)}
        self._launches = _Launches(plan.steps, words | {n: words[at] for n, at in self._reused})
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
        for end in range(stop) if observer else self._stops:
            if progress.done < end + bool(observer) <= stop:
                started = time.perf_counter()
                self._launches.run(progress, progress.done, end + bool(observer))
                if observer:
                    observer(plan, plan.steps[end], started)
        if progress.done < stop:
            self._launches.run(progress, progress.done, stop)

    def _allocate(self, progress: Progress) -> None:
        buffers, addresses, inside = progress.buffers, [], self._no_arena
        for buffer in buffers[: self._plan.lent]:
            if type(buffer) is PooledBuffer:
                addresses.append(buffer.address)
            else:
                address, holder = flat(buffer)
                addresses.append(address)
                progress.held.append(holder)
        for number, slot in self._fresh:
            buffers[number] = buffer = PooledBuffer(math.prod(slot.shape), slot.dtype)
            addresses.append(buffer.address)
        for number, origin in self._reused:
            buffers[number] = buffers[origin]
        if self._arena_bytes:
            progress.held.append(arena := PooledBuffer(self._arena_bytes, dtypes.uint8))
            inside = (self._offsets + np.uint64(arena.address)).tobytes()
        progress.addresses = self._apart.pack(*addresses) + inside


class SteppedRunner:
    """Allocates and frees as it goes, on any devices."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._actions = [self._action_for(step) for step in plan.steps]

    def advance(self, progress: Progress, stop: int) -> None:
        plan, buffers, observer = self._plan, progress.buffers, progress.observer
        for number in range(progress.done, stop):
            step, started = plan.steps[number], time.perf_counter() if observer else 0
            self._actions[number](step, progress)
            progress.done = number + 1
            if observer and not step.loop:
                observer(plan, step, started)
            for slot in step.inputs + step.outputs if progress.spill_dir else ():
                if isinstance(buffers[slot], DiskBuffer):
                    buffers[slot].page_out()
            for slot in plan.frees[number]:
                buffers[slot] = None

    def _action_for(self, step: Step) -> Any:
        if step.loop:
            return functools.partial(self._loop, [runner_for(n.plan) for n in step.loop.bodies])
        if any(slot in self._plan.reuses or slot in self._plan.on_disk for slot in step.outputs):
            order = [*step.inputs, *step.outputs, ~0]
            words = {slot: number for number, slot in enumerate(order)}
            return functools.partial(self._place, _Launches([step], words))
        return functools.partial(_launch, compiled_launcher(step))

    def _new(self, number: int, progress: Progress) -> Buffer:
        slot = self._plan.slots[number]
        if number in self._plan.on_disk:
            return DiskBuffer(math.prod(slot.shape), slot.dtype, progress.spill_dir)
        return PooledBuffer(math.prod(slot.shape), slot.dtype)

    def _place(self, launches: _Launches, step: Step, progress: Progress) -> None:
        buffers, reuses = progress.buffers, self._plan.reuses
        for slot in step.outputs:
            buffers[slot] = buffers[reuses[slot]] if slot in reuses else self._new(slot, progress)
        used = [buffers[slot] for slot in step.inputs + step.outputs]
        held = list(map(flat, [*used, PooledBuffer(step.workspace_bytes, dtypes.uint8)]))
        progress.addresses = struct.pack(f"{len(held)}Q", *(address for address, _ in held))
        launches.run(progress, 0, 1)

    def _loop(self, runners: Sequence[Any], step: Step, progress: Progress) -> None:
        """It changes only its own outputs, so after an interruption it starts again."""
        loop, device = step.loop, device_named(step.device)
        assert loop
        slots = [self._plan.slots[slot] for slot in step.outputs]
        outputs: list[Any] = [
            self._new(number, progress)
            if isinstance(kind, Filled)
            else device.receive(np.broadcast_to(decode(kind, slot.dtype), slot.shape))
            for number, slot, kind in zip(step.outputs, slots, loop.outputs, strict=True)
        ]
        inputs = [progress.buffers[slot] for slot in step.inputs]
        summed = [n for n, kind in enumerate(loop.outputs) if not isinstance(kind, Filled)]
        scalars = [*progress.scalars, *[b""] * (1 + loop.starts[-1].slot - len(progress.scalars))]
        for runner, (body, blocks) in zip(runners, loop.bodies, strict=True):
            for unit in blocks:
                for start in loop.starts:
                    scalars[start.slot] = encode(unit * start.scale, start.dtype)
                buffers = inputs + [None] * (len(body.slots) - len(inputs))
                for slot, number in enumerate(summed, len(inputs)):
                    buffers[slot], outputs[number] = outputs[number], None
                block = Progress(buffers, scalars, progress.observer, progress.spill_dir)
                runner.advance(block, len(body.steps))
                for number, (kind, result) in enumerate(
                    zip(loop.outputs, body.results, strict=True)
                ):
                    if isinstance(kind, Filled):
                        _fill(outputs[number], slots[number], kind, unit, buffers[result])
                    else:
                        outputs[number] = buffers[result]
                del block, buffers
        for slot, buffer in zip(step.outputs, outputs, strict=True):
            progress.buffers[slot] = buffer


def _launch(launcher: Any, step: Step, progress: Progress) -> None:
    buffers, scalars = progress.buffers, progress.scalars
    outputs = launcher([buffers[n] for n in step.inputs], [scalars[n] for n in step.arguments])
    for slot, buffer in zip(step.outputs, outputs, strict=True):
        buffers[slot] = buffer


def _fill(whole: Buffer, slot: Slot, kind: Filled, unit: int, block: Buffer) -> None:
    rows = math.prod(slot.shape[: kind.axis])
    first, part = unit * kind.scale * math.prod(slot.shape[kind.axis + 1 :]), block.view((rows, -1))
    whole.view((rows, -1))[:, first : first + part.shape[1]] = part
