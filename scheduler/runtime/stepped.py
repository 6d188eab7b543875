"""Runs any plan a step at a time, and the bodies of its loops a block at a time."""

from __future__ import annotations

import functools
import math
import struct
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.devices.disk import DiskBuffer
from lazy.devices.host import PooledBuffer, flat
from lazy.devices.registry import device_named
from lazy.graph import dtypes
from lazy.graph.node import Buffer, decode, encode
from lazy.scheduler.plan.records import Filled, Plan, Slot, Step
from lazy.scheduler.runtime.launches import Launches, calls_for, compiled_launcher
from lazy.scheduler.runtime.packed import PackedRunner
from lazy.scheduler.runtime.progress import Progress, Runner
from lazy.scheduler.runtime.unfused import UnfusedRunner, is_tiny_and_unfused


def runner_for(plan: Plan) -> Runner:
    if plan.layout:
        return PackedRunner(plan)
    return (
        UnfusedRunner(plan, SteppedRunner(plan))
        if is_tiny_and_unfused(plan)
        else SteppedRunner(plan)
    )


class SteppedRunner(Runner):
    """Allocates and frees as it goes, on any devices."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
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
        plan = self._plan
        is_directed = any(slot in plan.reuses or slot in plan.on_disk for slot in step.outputs)
        # A kernel that writes complex numbers would allocate them as floats.
        is_complex = any(plan.slots[slot].dtype in dtypes.COMPLEX for slot in step.outputs)
        if is_directed or (step.is_placed and (is_complex or calls_for(plan, step) >= 2)):
            order = [*step.inputs, *step.outputs, ~0]
            words = {slot: number for number, slot in enumerate(order)}
            return functools.partial(self._place, Launches(plan, [step], words))
        return functools.partial(_launch, compiled_launcher(step))

    def _new(self, number: int, progress: Progress) -> Buffer:
        slot = self._plan.slots[number]
        if number in self._plan.on_disk:
            return DiskBuffer(math.prod(slot.shape), slot.dtype, progress.spill_dir)
        return PooledBuffer(math.prod(slot.shape), slot.dtype)

    def _place(self, launches: Launches, step: Step, progress: Progress) -> None:
        buffers, reuses = progress.buffers, self._plan.reuses
        if not progress.pieces:
            for n in step.outputs:
                buffers[n] = buffers[reuses[n]] if n in reuses else self._new(n, progress)
            used = [buffers[slot] for slot in step.inputs + step.outputs]
            held = list(map(flat, [*used, PooledBuffer(step.workspace_bytes, dtypes.uint8)]))
            progress.addresses = struct.pack(f"{len(held)}Q", *(address for address, _ in held))
            progress.held[:] = held
        launches.run(progress, 0, 1)
        progress.held.clear()

    def _loop(self, runners: Sequence[Runner], step: Step, progress: Progress) -> None:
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
