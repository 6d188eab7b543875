"""Runs a library call on arrays in main memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lazy.devices.host import PooledBuffer
from lazy.devices.shortage import retried
from lazy.fusion.ir.kernels import Call
from lazy.graph.node import Buffer


@dataclass(frozen=True)
class CallLauncher:
    work: Call
    device: str
    workspace_bytes = 0

    def compile(self) -> bool:
        return False

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> list[Buffer]:
        work, buffers, arrays = self.work, iter(inputs), []
        for shape, dtype in work.inputs:
            array = next(buffers).view(shape).view() if math.prod(shape) else np.empty(shape, dtype)
            array.flags.writeable = False
            arrays.append(array)
        results = [PooledBuffer(math.prod(n.shape), n.dtype, self.device) for n in work.outputs]
        targets = [each.view(n.shape) for each, n in zip(results, work.outputs, strict=True)]
        with np.errstate(all="ignore"):
            if work.positions is None:
                retried(work.routine.run_into, targets[0], *arrays)
            else:
                for target, computed in zip(targets, retried(work.run, np, *arrays), strict=True):
                    np.copyto(target, computed, "unsafe")
        return [*results]
