"""Runs a plan."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from lazy.devices.contract import Device, Launcher
from lazy.devices.host import PooledBuffer
from lazy.devices.registry import device_named
from lazy.devices.usage import Usage
from lazy.fusion.ir import Copy
from lazy.graph.node import Buffer, Node
from lazy.scheduler import memory, replicas
from lazy.scheduler.plan import Check, Plan, Step
from lazy.scheduler.profiler import active_profiles
from lazy.scheduler.program import Captured


class IndexFault(IndexError):
    """An index that turned out to be out of range. `node` is the one that checked it."""

    node: Node


@dataclass(frozen=True)
class _Copier:
    work: Copy
    destination: Device
    workspace_bytes = 0

    def compile(self) -> bool:
        return False

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> list[Buffer]:
        return [self.destination.receive(inputs[0].view(self.work.shape))]


def _launcher(step: Step) -> Launcher:
    device = device_named(step.device)
    return _Copier(step.work, device) if isinstance(step.work, Copy) else device.prepare(step.work)


class Executable:
    """A plan with a launcher for each step, compiled when it first runs."""

    def __init__(self, plan: Plan, memories: Sequence[str]) -> None:
        """`memories` says which copy of each input the plan reads."""
        self.plan, self._memories = plan, memories
        self.launchers = [_launcher(step) for step in plan.steps]
        self.devices = [device_named(name) for name in {step.device for step in plan.steps}]
        self._compiled = False

    @functools.cached_property
    def peak_bytes(self) -> int:
        workspaces = [launcher.workspace_bytes for launcher in self.launchers]
        return memory.peak_bytes(self.plan, len(self._memories), workspaces)

    def run(self, captured: Captured) -> list[Buffer]:
        plan, profiles = self.plan, active_profiles()
        for launcher in () if self._compiled else self.launchers:
            is_new = launcher.compile()
            for profile in profiles:
                profile.compiles += is_new
        self._compiled = True

        originals = [node.buffer for node in captured.data if node.buffer]
        pairs = enumerate(zip(originals, self._memories, strict=True))
        buffers = {slot: replicas.copies_of(original)[near] for slot, (original, near) in pairs}
        elsewhere = Usage.live - sum(node.nbytes for node in captured.data)
        Usage.peak = Usage.live
        for step, launcher in zip(plan.steps, self.launchers, strict=True):
            started = time.perf_counter()
            arguments = [captured.scalars[slot] for slot in step.arguments]
            inputs = [buffers[slot] for slot in step.inputs]
            buffers.update(zip(step.outputs, launcher(inputs, arguments), strict=True))
            if isinstance(step.work, Copy) and step.inputs[0] < len(originals):
                replicas.remember(originals[step.inputs[0]], buffers[step.outputs[0]])
            for slot in step.frees:
                del buffers[slot]
            for profile in profiles:
                device_named(step.device).wait()
                profile.record(step, captured, started, Usage.peak - elsewhere)
        for device in self.devices:
            device.submit()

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
