"""The segment of a loop step that Python drives, a turn at a time, on any device."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from lazy.devices.host import ArrayBuffer
from lazy.devices.registry import device_named
from lazy.devices.streaming import keep_up
from lazy.graph.node import Buffer, decode, encode
from lazy.scheduler.control.bodies import BodyPath
from lazy.scheduler.plan.carries import overwritten_carries, shared_results
from lazy.scheduler.plan.launchers import copier_of
from lazy.scheduler.plan.records import Carried, Filled, Flow, Plan, Slot, Step
from lazy.scheduler.runtime.progress import FailedCheck, Observer, Progress
from lazy.scheduler.runtime.read_ahead import ReadAhead


class BodyRunner(Protocol):
    def verify(self, progress: Progress) -> None: ...

    def advance(self, progress: Progress, stop: int) -> None: ...


class LoopSegment:
    """A loop step. It changes only its own outputs, so after an interruption it starts again."""

    def __init__(self, plan: Plan, step: Step, runner: Callable[[Plan], BodyRunner]) -> None:
        assert step.loop
        self._plan, self._step, self._loop = plan, step, step.loop
        self._slots = [plan.slots[slot] for slot in step.outputs]
        self._runners = [runner(body.plan) for body in step.loop.bodies]
        self._carries = step.loop.carries
        # No other value may share the buffer of a carry that a turn overwrites.
        self._overwritten = overwritten_carries(step.loop)
        self._copied = [
            shared_results(step.loop, body.plan) if self._overwritten else ()
            for body in step.loop.bodies
        ]

    def run(self, progress: Progress, stop: int) -> None:
        step, loop = self._step, self._loop
        inputs = [progress.buffers[slot] for slot in step.inputs]
        outputs = [self._first(number, inputs, progress) for number in range(len(step.outputs))]
        scalars = [*(progress.scalars[slot] for slot in step.arguments), *[b""] * len(loop.starts)]
        for number, unit in self._turns(inputs, outputs):
            for start in loop.starts:
                scalars[start.slot] = encode(unit * start.scale, start.dtype)
            self._turn(number, unit, inputs[: loop.constants], outputs, scalars, progress)
            progress.require_current()
            keep_up()
        for number, slot in enumerate(step.outputs):
            # Later steps may overwrite an output, so it is contiguous and nobody else's.
            buffer, others = outputs[number], (*inputs, *outputs[:number])
            is_shared = isinstance(buffer, ArrayBuffer) or any(buffer is each for each in others)
            if is_shared and slot not in self._plan.reuses and slot not in self._plan.on_disk:
                outputs[number] = self._copy(number, buffer)
            progress.buffers[slot] = outputs[number]

    def _first(self, number: int, inputs: Sequence[Buffer], progress: Progress) -> Any:
        """An output before any turn."""
        kind, slot = self._loop.outputs[number], self._slots[number]
        if isinstance(kind, Carried):
            given = inputs[kind.first]
            is_own = self._step.outputs[number] in self._plan.reuses
            return given if is_own or number not in self._overwritten else self._copy(number, given)
        if isinstance(kind, Filled):
            is_given = self._loop.flow is Flow.BRANCH
            return None if is_given else progress.allocate(self._plan, self._step.outputs[number])
        values = np.broadcast_to(decode(kind, slot.dtype), slot.shape)
        return device_named(self._step.device).receive(values)

    def _turns(self, inputs: Sequence[Buffer], outputs: list[Buffer]) -> Iterator[tuple[int, int]]:
        """The number of the body for each turn, and the unit at which it begins."""
        loop = self._loop
        if loop.flow is Flow.BRANCH:
            yield min(max(int(inputs[-1].view(())), 0), len(loop.bodies) - 1), 0
        elif loop.flow is Flow.WHILE:
            while outputs[0].view(()):
                yield 0, 0
        else:
            for number, body in enumerate(loop.bodies):
                yield from ((number, unit) for unit in body.blocks)

    def _turn(
        self,
        number: int,
        unit: int,
        constants: list[Buffer],
        outputs: list[Any],
        scalars: Sequence[bytes],
        outer: Progress,
    ) -> None:
        loop, runner = self._loop, self._runners[number]
        body = loop.bodies[number].plan
        path = () if loop.position is None else ((loop.position, number),)
        buffers: list[Any] = constants + [None] * (len(body.slots) - len(constants))
        for slot, carry in enumerate(self._carries, len(constants)):
            buffers[slot], outputs[carry] = outputs[carry], None
        observer = outer.observer and _inside(path, outer.observer)
        progress = Progress(buffers, scalars, outer.spill_dir, observer)
        progress.ahead = outer.ahead and ReadAhead(body, buffers)
        try:
            if body.checks:
                runner.verify(progress)
            runner.advance(progress, len(body.steps))
        except FailedCheck as failed:
            failed.path = path + failed.path
            raise
        for n, (kind, result) in enumerate(zip(loop.outputs, body.results, strict=True)):
            if isinstance(kind, Filled) and loop.flow is not Flow.BRANCH:
                _fill(outputs[n], self._slots[n], kind, unit, buffers[result])
            else:
                is_shared = n in self._copied[number]
                outputs[n] = self._copy(n, buffers[result]) if is_shared else buffers[result]

    def _copy(self, number: int, buffer: Buffer) -> Buffer:
        return copier_of(self._slots[number], self._step.device)([buffer], ())[0]


def _inside(path: BodyPath, observer: Observer) -> Observer:
    return lambda plan, step, started, inner: observer(plan, step, started, path + inner)


def _fill(whole: Buffer, slot: Slot, kind: Filled, unit: int, block: Buffer) -> None:
    rows = math.prod(slot.shape[: kind.axis])
    first, part = unit * kind.scale * math.prod(slot.shape[kind.axis + 1 :]), block.view((rows, -1))
    whole.view((rows, -1))[:, first : first + part.shape[1]] = part
