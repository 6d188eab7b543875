"""The segment of a loop step that native code runs. Python only makes its library calls."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
import time
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lazy.devices.calls import run_call
from lazy.devices.contract import NativeDevice
from lazy.devices.host import PooledBuffer, flat
from lazy.devices.registry import device_named
from lazy.devices.scripts import RESERVED_WORDS, LaunchScript
from lazy.fusion.ir.kernels import Call
from lazy.graph import dtypes
from lazy.graph.calls import ArrayType
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.runtime.assembler import Assembler, LibraryCall, Stray
from lazy.scheduler.runtime.progress import FailedCheck, Progress


class ScriptedLoop:
    """It changes only its own outputs, so after an interruption it starts again."""

    def __init__(self, plan: Plan, step: Step) -> None:
        self._plan, self._step = plan, step
        self._scripts: dict[bool, tuple[Assembler, LaunchScript]] = {}  # By whether it is profiled.
        kinds = "Q" * len(step.inputs) + "8s" * len(step.arguments) + "Q" * len(step.outputs)
        self._operands = struct.Struct(kinds)

    def run(self, progress: Progress, stop: int) -> None:
        plan, step, buffers, observer = self._plan, self._step, progress.buffers, progress.observer
        assembled, script = self._script(is_profiled=observer is not None)
        outputs = [
            buffers[plan.reuses[n]] if n in plan.reuses else progress.allocate(plan, n)
            for n in step.outputs
        ]
        workspace = PooledBuffer(step.workspace_bytes, dtypes.uint8)
        inputs = [flat(buffers[slot]) for slot in step.inputs]
        words = (ctypes.c_int64 * assembled.words)()
        self._operands.pack_into(
            words,
            8 * len(RESERVED_WORDS),
            *(address for address, _ in inputs),
            *(progress.scalars[slot] for slot in step.arguments),
            *(flat(buffer)[0] for buffer in outputs),
        )
        for offset, word in assembled.offsets.items():
            words[word] = workspace.address + offset

        view, started = functools.lru_cache(maxsize=256)(_array_at), time.perf_counter()
        while (place := script.run(words)) < len(assembled.orders):
            progress.require_current()
            if isinstance(errand := assembled.errands.get(place), Stray):
                raise FailedCheck(errand.check, errand.index_of(words[errand.word]), errand.path)
            if isinstance(errand, LibraryCall):
                work = cast(Call, errand.step.work)
                given = iter(words[word] for word in errand.arrays)
                arrays: Sequence[Any] = [
                    view(next(given), each) if all(each.shape) else np.empty(*each)
                    for each in (*work.inputs, *work.outputs)
                ]
                run_call(work, arrays[: len(work.inputs)], arrays[len(work.inputs) :])
            elif errand and observer:
                observer(errand.plan, errand.step, started, errand.path)
                started = time.perf_counter()
        for slot, buffer in zip(step.outputs, outputs, strict=True):
            buffers[slot] = buffer

    def _script(self, *, is_profiled: bool) -> tuple[Assembler, LaunchScript]:
        if is_profiled not in self._scripts:
            assembled = Assembler(self._step, reports_launches=is_profiled)
            device = cast(NativeDevice, device_named(self._step.device))
            self._scripts[is_profiled] = assembled, device.script(assembled.orders)
        return self._scripts[is_profiled]


def _array_at(address: int, kind: ArrayType) -> Any:
    memory = (ctypes.c_char * (math.prod(kind.shape) * kind.dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), kind.dtype).reshape(kind.shape)
