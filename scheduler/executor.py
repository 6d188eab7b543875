"""Compiles a plan, gives it its inputs, and checks its indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lazy.devices.contract import Launcher
from lazy.devices.host import PooledBuffer
from lazy.devices.registry import device_named
from lazy.fusion.ir import Copy
from lazy.graph.node import Buffer, Node
from lazy.scheduler import replicas
from lazy.scheduler.launchers import launcher_for
from lazy.scheduler.memory import usage
from lazy.scheduler.plan import Check, Loop, Plan
from lazy.scheduler.profiler import active_profiles
from lazy.scheduler.program import Captured
from lazy.scheduler.run import Run


class IndexFault(IndexError):
    """An index that turned out to be out of range. `node` is the one that checked it."""

    node: Node


class Executable:
    """A plan with a launcher for each step, compiled when it first runs."""

    def __init__(self, plan: Plan, memories: Sequence[str]) -> None:
        """`memories` says which copy of each input the plan reads."""
        self.plan, self._memories = plan, memories
        self.extra_bytes = usage.peak(plan).nbytes  # Beyond its inputs.
        self.devices = {step.device for _, step, _ in plan.launches()}

    @functools.cached_property
    def _launchers(self) -> dict[int, Launcher]:
        """By the identity of the step."""
        launchers = {}
        for _, step, _ in self.plan.launches():
            assert not isinstance(step.work, Loop)
            launchers[id(step)] = launcher = launcher_for(step.device, step.work)
            is_new = launcher.compile()
            for profile in active_profiles():
                profile.compiles += is_new
        return launchers

    def run(self, captured: Captured) -> list[Buffer]:
        plan, run = self.plan, Run(self._launchers, captured)
        originals = [node.buffer for node in captured.data if node.buffer]
        pairs = enumerate(zip(originals, self._memories, strict=True))
        buffers = {slot: replicas.copies_of(original)[near] for slot, (original, near) in pairs}
        run.steps(plan, buffers, dict(enumerate(captured.scalars)))
        for name in self.devices:
            device_named(name).submit()

        for step in plan.steps:
            if isinstance(step.work, Copy) and step.inputs[0] < plan.lent:
                replicas.remember(originals[step.inputs[0]], buffers[step.outputs[0]])
        for check in plan.checks:
            _verify(check, buffers, captured.nodes[check.position])
        return [
            buffers.get(slot) or PooledBuffer(0, plan.slots[slot].dtype) for slot in plan.results
        ]


def _verify(check: Check, buffers: dict[int, Buffer], node: Node) -> None:
    for slot in (check.greatest, check.least):
        index = int(buffers[slot].view(()))
        if not check.bounds.lowest <= index < check.bounds.size:
            fault = IndexFault(check.bounds.complaint(index, node.origin))
            fault.node = node
            raise fault
