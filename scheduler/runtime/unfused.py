"""Runs a tiny plan on bare NumPy arrays, whose buffers would cost more than their arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazy.devices.host import ArrayBuffer
from lazy.devices.numpy.device import bare_function
from lazy.fusion.ir.kernels import Primitive
from lazy.graph.traversal import picker
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.runtime.progress import Progress, Runner

_MOST_BYTES = 1 << 20  # Of all its arrays together, since none is freed before the end.


def is_tiny_and_unfused(plan: Plan) -> bool:
    is_unfused = all(isinstance(step.work, Primitive) for step in plan.steps)
    return is_unfused and sum(slot.nbytes for slot in plan.slots) <= _MOST_BYTES


class UnfusedRunner(Runner):
    """It counts no memory, so only a plan that is run simply takes this way."""

    def __init__(self, plan: Plan, careful: Runner) -> None:
        super().__init__(plan)
        self._careful = careful

        def places(step: Step) -> Sequence[int]:
            """A run keeps its scalars after its arrays."""
            return [len(plan.slots) + slot for slot in step.arguments] or step.inputs

        self._steps = [
            (bare_function(step.work), picker(places(step)), step.outputs[0])
            for step in plan.steps
            if isinstance(step.work, Primitive)
        ]
        self._made = {step.outputs[0] for step in plan.steps}.intersection(plan.results)

    def advance(self, progress: Progress, stop: int) -> None:
        self._careful.advance(progress, stop)

    def run_simply(self, progress: Progress) -> None:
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
