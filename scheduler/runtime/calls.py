"""The segment that Python runs: a call of one launcher."""

from __future__ import annotations

from lazy.scheduler.plan.launchers import compiled_launcher
from lazy.scheduler.plan.records import Step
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
