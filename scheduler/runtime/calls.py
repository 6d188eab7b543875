"""Segments that Python runs: a call of one launcher, or a tiny plan on bare NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazy.devices.host import ArrayBuffer
from lazy.devices.numpy.device import bare_function
from lazy.fusion.ir.kernels import Primitive
from lazy.graph.traversal import picker
from lazy.scheduler.plan.launchers import compiled_launcher
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.runtime.progress import Progress

_MOST_BARE_BYTES = 1 << 20  # Of all a plan's arrays together, since none is freed before the end.


class LauncherCall:
    """One step on any device, whose launcher allocates its outputs."""

    def __init__(self, step: Step) -> None:
        self._step, self._launcher = step, compiled_launcher(step)

    def run(self, progress: Progress, stop: int) -> None:
        step, buffers, scalars = self._step, progress.buffers, progress.scalars
        inputs, arguments = [buffers[n] for n in step.inputs], [scalars[n] for n in step.arguments]
        for slot, buffer in zip(step.outputs, self._launcher(inputs, arguments), strict=True):
            buffers[slot] = buffer


class BarePlan:
    """All the steps of a tiny unfused plan, whose buffers would cost more than their arithmetic."""

    @staticmethod
    def suits(plan: Plan) -> bool:
        is_unfused = all(
            isinstance(step.work, Primitive) and not step.is_write for step in plan.steps
        )
        return is_unfused and sum(slot.nbytes for slot in plan.slots) <= _MOST_BARE_BYTES

    def __init__(self, plan: Plan) -> None:
        def places(step: Step) -> Sequence[int]:
            """A run keeps its scalars after its arrays."""
            return [len(plan.slots) + slot for slot in step.arguments] or step.inputs

        self._plan = plan
        self._steps = [
            (bare_function(step.work), picker(places(step)), step.outputs[0])
            for step in plan.steps
            if isinstance(step.work, Primitive)
        ]
        self._made = {step.outputs[0] for step in plan.steps}.intersection(plan.results)

    def run(self, progress: Progress, stop: int) -> None:
        plan, buffers = self._plan, progress.buffers
        arrays = [*buffers, *progress.scalars]
        for slot in range(plan.lent):
            arrays[slot] = buffers[slot].view(plan.slots[slot].shape)
        with np.errstate(all="ignore"):
            for function, pick, output in self._steps:
                arrays[output] = function(*pick(arrays))
        for slot in self._made:
            array = np.asarray(arrays[slot])
            buffers[slot] = ArrayBuffer(array, "numpy", array.base)
