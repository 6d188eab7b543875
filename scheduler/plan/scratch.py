"""Counts what NumPy and other libraries allocate for themselves while a step runs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from lazy.devices.calls import blocks_of
from lazy.devices.numpy.scratch import scratch_bytes
from lazy.devices.registry import HOST, HOST_DEVICES
from lazy.fusion.ir.kernels import Call, Primitive
from lazy.graph.calls import ArrayType
from lazy.graph.sizes import typical
from lazy.scheduler.plan.records import LoopPlan, Plan, Slot, Step


def scratch_in(plan: Plan, step: Step, memory: str | None) -> int:
    """A call that finds more room when it runs may use that."""
    work = step.work
    if step.device not in HOST_DEVICES or memory not in (None, HOST):
        return 0
    if type(work) is Call:
        work = replace(work, inputs=_typical(work.inputs), outputs=_typical(work.outputs))
        return blocks_of(work).bytes_in_memory(is_on_disk=step.outputs[0] in plan.on_disk)
    if type(work) is Primitive:
        inputs = _typical(plan.slots[slot] for slot in step.inputs)
        return scratch_bytes(work.op, work.params, inputs, ArrayType(work.shape, work.dtype))
    if type(work) is LoopPlan and work.frame:  # Otherwise it is in the peaks of the bodies.
        bodies = (body.plan for body in work.bodies)
        return max((scratch_in(n, each, memory) for n in bodies for each in n.steps), default=0)
    return 0


def _typical(arrays: Iterable[ArrayType | Slot]) -> tuple[ArrayType, ...]:
    return tuple(ArrayType(tuple(map(typical, each.shape)), each.dtype) for each in arrays)
