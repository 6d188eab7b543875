"""Cuts a plan into segments (native tables, Python calls and loops), and runs them in order."""

from __future__ import annotations

import time
from functools import cached_property, partial

from lazy.devices.disk import DiskBuffer
from lazy.graph import dtypes
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.runtime.calls import LauncherCall, SpilledCall
from lazy.scheduler.runtime.loops import LoopSegment
from lazy.scheduler.runtime.native import Pace, PackedPlan, PlacedStep, calls_for, calls_to_stream
from lazy.scheduler.runtime.progress import FailedCheck, Progress, Segment
from lazy.scheduler.runtime.scripted import ScriptedLoop
from lazy.scheduler.runtime.writes import WriteCall


class Runner:
    """Serves every run of one plan, whose kernels must be compiled."""

    def __init__(self, plan: Plan, *, streams: bool = False, is_body: bool = False) -> None:
        """If it `streams`, large inputs may lie in files that must not stay resident."""
        self._plan, self._streams = plan, streams
        self._pace: Pace = partial(calls_to_stream, is_body=is_body) if streams else calls_for

    @cached_property
    def _segments(self) -> list[Segment]:
        """The segment that each step is in."""
        plan, launches = self._plan, 0
        if plan.layout:
            return [self._packed()] * len(plan.steps)
        segments: list[Segment] = []
        for number, step in enumerate(plan.steps):
            if step.loop and step.loop.frame:
                segments.append(ScriptedLoop(plan, step))
            elif step.loop:
                inner = partial(Runner, streams=self._streams, is_body=True)
                segments.append(LoopSegment(plan, step, inner))
            elif _needs_placing(plan, step, self._pace):
                segments.append(placed := PlacedStep(plan, number, launches, self._pace))
                launches += placed.launches
            elif not plan.on_disk.isdisjoint(step.outputs):
                segments.append(SpilledCall(plan, step))
            else:
                segments.append(WriteCall(plan, step) if step.is_write else LauncherCall(step))
        return segments

    @cached_property
    def streaming(self) -> Runner:
        return Runner(self._plan, streams=True)

    def _packed(self) -> Segment:
        return PackedPlan(self._plan, self._pace)

    def advance(self, progress: Progress, stop: int) -> None:
        """Runs the steps that are not done yet, up to a number."""
        plan, segments, observer = self._plan, self._segments, progress.observer
        while (number := progress.done) < stop:
            started = time.perf_counter() if observer else 0
            end = stop if plan.layout and not observer else number + 1
            if progress.ahead:
                end = progress.ahead.before(number, end)
            segments[number].run(progress, end)
            progress.done = end
            progress.require_current()
            if observer and not plan.steps[number].loop:
                observer(plan, plan.steps[number], started, ())
            if not plan.layout:
                self._let_go(progress, number)

    def verify(self, progress: Progress) -> None:
        """Runs the steps that the index checks need, and makes the checks."""
        self.advance(progress, self._plan.checked)
        for check in self._plan.checks:
            for slot in (check.greatest, check.least):
                index = int(progress.buffers[slot].view(()))
                if not check.bounds.lowest <= index < check.bounds.size:
                    raise FailedCheck(check, index)

    def _let_go(self, progress: Progress, number: int) -> None:
        buffers, step = progress.buffers, self._plan.steps[number]
        progress.placed = None
        for slot in step.inputs + step.outputs if progress.spill_dir else ():
            if isinstance(buffers[slot], DiskBuffer):
                buffers[slot].page_out()
        for slot in self._plan.frees[number]:
            buffers[slot] = None


def _needs_placing(plan: Plan, step: Step, pace: Pace) -> bool:
    is_directed = step.is_write or any(
        slot in plan.reuses or slot in plan.on_disk or slot in plan.varying for slot in step.outputs
    )
    # A kernel that writes complex numbers would allocate them as floats.
    is_complex = any(plan.slots[slot].dtype in dtypes.COMPLEX for slot in step.outputs)
    return step.is_placed and (is_directed or is_complex or pace(plan, step) >= 2)
