"""Launches the steps of a plan, and the bodies of its loops."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lazy.devices.host import PooledBuffer, flat
from lazy.devices.registry import device_named
from lazy.devices.usage import Usage
from lazy.graph import dtypes
from lazy.graph.node import Buffer, decode, encode
from lazy.scheduler.plan import Layout, Loop, Plan, Step
from lazy.scheduler.profiler import active_profiles
from lazy.scheduler.program import Captured

Scalars: TypeAlias = dict[int, bytes]


class Run:
    def __init__(self, launchers: Mapping[int, Any], captured: Captured) -> None:
        """The launchers are by the identity of their step."""
        self._launchers, self._captured, self._profiles = launchers, captured, active_profiles()
        self._elsewhere = Usage.live - captured.held_bytes
        Usage.peak = Usage.live

    def steps(self, plan: Plan, buffers: dict[int, Buffer], scalars: Scalars) -> None:
        for step, frees in zip(plan.steps, plan.frees, strict=True):
            started, inputs = time.perf_counter(), [buffers[slot] for slot in step.inputs]
            if isinstance(step.work, Loop):
                outputs = self._loop(plan, step, step.work, inputs, scalars)
            else:
                outputs = self._launchers[id(step)](inputs, [scalars[n] for n in step.arguments])
                self._record(step, started)
            buffers.update(zip(step.outputs, outputs, strict=True))
            del inputs, outputs
            for slot in frees:
                del buffers[slot]

    def _record(self, step: Step, started: float) -> None:
        for profile in self._profiles:
            device_named(step.device).wait()
            profile.record(step, self._captured, started, Usage.peak - self._elsewhere)

    def _loop(
        self, plan: Plan, step: Step, loop: Loop, inputs: list[Buffer], scalars: Scalars
    ) -> list[Buffer]:
        slots, device = [plan.slots[slot] for slot in step.outputs], device_named(step.device)
        carried = [
            device.receive(np.broadcast_to(decode(fill, slot.dtype), slot.shape))
            for fill, slot in zip(loop.fills, slots, strict=True)
        ]
        for body, blocks, layout in loop.bodies:
            starts = (
                scalars | {each.slot: encode(unit * each.scale, each.dtype) for each in loop.starts}
                for unit in blocks
            )
            if layout:
                self._packed_blocks(body, layout, inputs + carried, starts)
                continue
            for block in starts:
                buffers = dict(enumerate(inputs + carried))
                carried.clear()  # The body frees each one as it makes the next.
                self.steps(body, buffers, block)
                carried = [buffers.pop(slot) for slot in body.results]
        return carried

    def _packed_blocks(
        self, body: Plan, layout: Layout, inputs: Sequence[Buffer], blocks: Iterable[Scalars]
    ) -> None:
        """Updates the carried buffers, which are the last of the inputs, where they are."""
        held, arena = (
            [flat(each) for each in inputs],
            PooledBuffer(layout.arena_bytes, dtypes.uint8),
        )
        at = {slot: address for slot, (address, _) in enumerate(held)}
        at |= {slot: arena.address + offset for slot, offset in layout.offsets.items()}
        carried = dict(enumerate(body.results, body.lent))
        at |= {new: at[old] for old, new in carried.items() if new in layout.in_place}
        for scalars in blocks:
            for step, workspace in zip(body.steps, layout.workspaces, strict=True):
                started, arguments = time.perf_counter(), [scalars[n] for n in step.arguments]
                reads, writes = [at[n] for n in step.inputs], [at[n] for n in step.outputs]
                self._launchers[id(step)].run_into(
                    reads, arguments, writes, arena.address + workspace
                )
                self._record(step, started)
            for old, new in carried.items():
                if new not in layout.in_place:
                    ctypes.memmove(at[old], at[new], body.slots[new].nbytes)
