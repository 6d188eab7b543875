"""The segments that Python runs: each is a call of one launcher."""

from __future__ import annotations

from typing import cast

from lazy.devices.calls import CallLauncher
from lazy.scheduler.plan.launchers import compiled_launcher
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.runtime.progress import Progress


class LauncherCall:
    """One step on any device, whose launcher allocates its outputs."""

    def __init__(self, step: Step) -> None:
        self._step, self._launcher = step, compiled_launcher(step)

    def run(self, progress: Progress, stop: int) -> None:
        step, buffers, scalars = self._step, progress.buffers, progress.scalars
        inputs, arguments = [buffers[n] for n in step.inputs], [scalars[n] for n in step.arguments]
        for slot, buffer in zip(step.outputs, self._launcher(inputs, arguments), strict=True):
            buffers[slot] = buffer


class SpilledCall:
    """A library call that writes some of its results to the disk."""

    def __init__(self, plan: Plan, step: Step) -> None:
        self._plan, self._step = plan, step
        self._launcher = cast(CallLauncher, compiled_launcher(step))

    def run(self, progress: Progress, stop: int) -> None:
        step, buffers = self._step, progress.buffers
        results = [progress.allocate(self._plan, slot) for slot in step.outputs]
        self._launcher.fill(results, [buffers[n] for n in step.inputs], progress.spill_dir)
        for slot, buffer in zip(step.outputs, results, strict=True):
            buffers[slot] = buffer
