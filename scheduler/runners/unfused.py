"""Runs a tiny plan on bare NumPy arrays, whose buffers would cost more than their arithmetic."""

from __future__ import annotations

import numpy as np

from lazy.devices.host import ArrayBuffer
from lazy.devices.numpy.device import bare_function
from lazy.fusion.ir import Primitive
from lazy.scheduler.plan import Plan
from lazy.scheduler.runners.progress import Progress, Runner

_MOST_BYTES = 1 << 20  # Of all its arrays together, since none is freed before the end.


def is_tiny_and_unfused(plan: Plan) -> bool:
    is_unfused = all(isinstance(step.work, Primitive) for step in plan.steps)
    return is_unfused and sum(slot.nbytes for slot in plan.slots) <= _MOST_BYTES


class UnfusedRunner(Runner):
    """It counts no memory, so only a plan that is run simply takes this way."""

    def __init__(self, plan: Plan, careful: Runner) -> None:
        super().__init__(plan)
        self._careful = careful
        self._steps = [
            (bare_function(step.work), step.inputs, step.arguments, step.outputs[0])
            for step in plan.steps
            if isinstance(step.work, Primitive)
        ]
        self._made = {step.outputs[0] for step in plan.steps}.intersection(plan.results)

    def advance(self, progress: Progress, stop: int) -> None:
        self._careful.advance(progress, stop)

    def run_simply(self, progress: Progress) -> None:
        plan, buffers, scalars = self._plan, progress.buffers, progress.scalars
        arrays = buffers.copy()
        for slot in range(plan.lent):
            arrays[slot] = buffers[slot].view(plan.slots[slot].shape)
        with np.errstate(all="ignore"):
            for function, inputs, arguments, output in self._steps:
                if arguments:
                    arrays[output] = function(scalars[arguments[0]])
                else:
                    arrays[output] = function(*[arrays[slot] for slot in inputs])
        for slot in self._made:
            array = np.asarray(arrays[slot])
            buffers[slot] = ArrayBuffer(array, "numpy", array.base)
