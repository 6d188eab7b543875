"""Runs a library call on arrays in main memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
            arrays.append(next(buffers).view(shape) if math.prod(shape) else np.empty(shape, dtype))
        results = [PooledBuffer(math.prod(n.shape), n.dtype, self.device) for n in work.outputs]
        targets = [each.view(n.shape) for each, n in zip(results, work.outputs, strict=True)]
        run_call(work, arrays, targets)
        return [*results]


def run_call(work: Call, inputs: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]) -> None:
    arrays = [each.view() for each in inputs]
    for array in arrays:
        array.flags.writeable = False
    with np.errstate(all="ignore"):
        if work.positions is None:
            retried(work.routine.run_into, targets[0], *arrays)
        else:
            for target, computed in zip(targets, retried(work.run, np, *arrays), strict=True):
                np.copyto(target, computed, "unsafe")
