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
        result = PooledBuffer(math.prod(work.shape), work.dtype, self.device)
        with np.errstate(all="ignore"):
            retried(work.routine.run_into, result.view(work.shape), *arrays)
        return [result]
