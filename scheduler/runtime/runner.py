"""Cuts a plan into segments (native tables, Python calls and loops), and runs them in order."""

from __future__ import annotations

import functools
import math
import time
from typing import Any

import numpy as np

from lazy.devices.disk import DiskBuffer
from lazy.devices.registry import device_named
from lazy.graph import dtypes
from lazy.graph.node import Buffer, decode, encode
from lazy.scheduler.plan.records import Filled, Plan, Slot, Step
from lazy.scheduler.runtime.calls import LauncherCall
from lazy.scheduler.runtime.native import PackedPlan, PlacedStep, calls_for
from lazy.scheduler.runtime.progress import Progress, Segment
from lazy.scheduler.runtime.writes import WriteCall


class Runner:
    """Serves every run of one plan, whose kernels must be compiled."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @functools.cached_property
    def _segments(self) -> list[Segment]:
        """The segment that each step is in."""
        plan, launches = self._plan, 0
        if plan.layout:
            return [PackedPlan(plan)] * len(plan.steps)
        segments: list[Segment] = []
        for number, step in enumerate(plan.steps):
            if step.loop:
                segments.append(LoopSegment(plan, step))
            elif _needs_placing(plan, step):
                segments.append(placed := PlacedStep(plan, number, launches))
                launches += placed.launches
            else:
                segments.append(WriteCall(plan, step) if step.is_write else LauncherCall(step))
        return segments

    def advance(self, progress: Progress, stop: int) -> None:
        """Runs the steps that are not done yet, up to a number."""
        plan, segments, observer = self._plan, self._segments, progress.observer
        while (number := progress.done) < stop:
            started = time.perf_counter() if observer else 0
            end = stop if plan.layout and not observer else number + 1
            segments[number].run(progress, end)
            progress.done = end
            progress.require_current()
            if observer and not plan.steps[number].loop:
                observer(plan, plan.steps[number], started)
            if not plan.layout:
                self._let_go(progress, number)

    def _let_go(self, progress: Progress, number: int) -> None:
        buffers, step = progress.buffers, self._plan.steps[number]
        progress.placed = None
        for slot in step.inputs + step.outputs if progress.spill_dir else ():
            if isinstance(buffers[slot], DiskBuffer):
                buffers[slot].page_out()
        for slot in self._plan.frees[number]:
            buffers[slot] = None


def _needs_placing(plan: Plan, step: Step) -> bool:
    is_directed = step.is_write or any(
        slot in plan.reuses or slot in plan.on_disk for slot in step.outputs
    )
    # A kernel that writes complex numbers would allocate them as floats.
    is_complex = any(plan.slots[slot].dtype in dtypes.COMPLEX for slot in step.outputs)
    return step.is_placed and (is_directed or is_complex or calls_for(plan, step) >= 2)


class LoopSegment:
    """A loop step. It changes only its own outputs, so after an interruption it starts again."""

    def __init__(self, plan: Plan, step: Step) -> None:
        assert step.loop
        self._plan, self._step, self._loop = plan, step, step.loop
        self._runners = [Runner(body.plan) for body in step.loop.bodies]

    def run(self, progress: Progress, stop: int) -> None:
        step, loop, device = self._step, self._loop, device_named(self._step.device)
        slots = [self._plan.slots[slot] for slot in step.outputs]
        outputs: list[Any] = [
            progress.allocate(self._plan, number)
            if isinstance(kind, Filled)
            else device.receive(np.broadcast_to(decode(kind, slot.dtype), slot.shape))
            for number, slot, kind in zip(step.outputs, slots, loop.outputs, strict=True)
        ]
        inputs = [progress.buffers[slot] for slot in step.inputs]
        summed = [n for n, kind in enumerate(loop.outputs) if not isinstance(kind, Filled)]
        scalars = [*progress.scalars, *[b""] * (1 + loop.starts[-1].slot - len(progress.scalars))]
        for runner, (body, blocks) in zip(self._runners, loop.bodies, strict=True):
            for unit in blocks:
                for start in loop.starts:
                    scalars[start.slot] = encode(unit * start.scale, start.dtype)
                buffers = inputs + [None] * (len(body.slots) - len(inputs))
                for slot, number in enumerate(summed, len(inputs)):
                    buffers[slot], outputs[number] = outputs[number], None
                block = Progress(buffers, scalars, progress.spill_dir, progress.observer)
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


def _fill(whole: Buffer, slot: Slot, kind: Filled, unit: int, block: Buffer) -> None:
    rows = math.prod(slot.shape[: kind.axis])
    first, part = unit * kind.scale * math.prod(slot.shape[kind.axis + 1 :]), block.view((rows, -1))
    whole.view((rows, -1))[:, first : first + part.shape[1]] = part
