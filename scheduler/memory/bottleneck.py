"""Tells which remedies could shrink a plan that already repeats steps, before any is planned."""

from __future__ import annotations

from collections.abc import Set

from lazy.fusion.ir.kernels import Kernel, Matmul
from lazy.scheduler.memory.recompute import floors
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.planner import FEW_LARGE_BINDINGS
from lazy.scheduler.plan.records import Plan

# Shares of the peak, chosen on the models of `benchmarks/architectures.py`.
_NEAR = 0.7  # With a lower floor, it is the limit on repeats that decides the peak.
_ALMOST_ALL, _HALF = 0.8, 0.5  # For one step's own arrays.
_AS_TIGHT = 0.93


class Bottleneck:
    """The step that takes the most memory, however much is recomputed."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._floors, self._peak = plan, floors(plan), usage.peak(plan).nbytes
        self.step = self._floors.index(floor := max(self._floors))
        self.is_decisive = floor >= _NEAR * self._peak
        step = plan.steps[self.step]
        made = (slot for slot in {*step.inputs, *step.outputs} if slot >= plan.lent)
        self._arrays = {slot: plan.slots[slot].nbytes for slot in made}
        in_place = sum(self._arrays[slot] for slot in step.outputs if slot in plan.reuses)
        self._own_bytes = sum(self._arrays.values()) - in_place + step.workspace_bytes

    def yields_to_saving_less(self) -> bool:
        return self._own_bytes < _ALMOST_ALL * self._peak

    def yields_to_splitting(self, large_bytes: int) -> bool:
        """Whether kernels that take few arrays of this size might need less."""
        is_kernel = isinstance(self._plan.steps[self.step].work, Kernel | Matmul)
        is_wide = sum(each >= large_bytes for each in self._arrays.values()) > FEW_LARGE_BINDINGS
        is_minor = self._own_bytes < _HALF * self._peak
        return self.is_decisive and (is_minor or (is_kernel and is_wide))

    def yields_to_tiling(self, positions: Set[int]) -> bool:
        """Whether no step but those of these instructions is as tight, as another layer's is."""
        steps = zip(self._plan.steps, self._floors, strict=True)
        tight = (step for step, floor in steps if floor > _AS_TIGHT * self._peak)
        return not any(positions.isdisjoint(step.positions) for step in tight)
