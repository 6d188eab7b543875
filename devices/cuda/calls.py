"""Runs a library call with CuPy, on memory that stays on the GPU."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.devices.cuda import buffers
from lazy.devices.cuda.driver import Gpu
from lazy.devices.cuda.launcher import memory_of
from lazy.fusion.ir.kernels import Call
from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer, Shape


def can_run_routines(gpu: Gpu) -> bool:
    """Whether CuPy's own kernels work: unlike ours, they need CUDA headers, cuFFT and cuSOLVER."""
    with gpu:
        try:
            matrix = gpu.cupy.eye(2, dtype=np.float32)
            gpu.cupy.fft.fftn(gpu.cupy.linalg.inv(matrix + matrix))
        except Exception:  # A failed compile has no narrower type that needs no CuPy to name.
            return False
    return True


def _raising() -> Any:
    """A context in which CuPy raises for a failed factorisation, which it otherwise ignores."""
    extras = sys.modules.get("cupyx")
    return extras.errstate(linalg="raise") if extras else contextlib.nullcontext()


@dataclass(frozen=True)
class CudaCallLauncher:
    work: Call
    gpu: Gpu
    workspace_bytes = 0

    def compile(self) -> bool:
        return False

    def _array(self, buffer: Buffer, shape: Shape, dtype: DType) -> Any:
        return self.gpu.cupy.asarray(self.gpu.cupy.ndarray(shape, dtype, memory_of(buffer)))

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> list[Buffer]:
        work, cupy, given = self.work, self.gpu.cupy, iter(inputs)
        with self.gpu, _raising(), np.errstate(all="ignore"):
            arrays = [
                self._array(next(given), shape, dtype)
                if math.prod(shape)
                else cupy.empty(shape, dtype)
                for shape, dtype in work.inputs
            ]
            results: list[Buffer] = []
            for computed, (shape, dtype) in zip(work.run(cupy, *arrays), work.outputs, strict=True):
                results.append(buffers.CudaBuffer(self.gpu, math.prod(shape), dtype))
                cupy.copyto(self._array(results[-1], shape, dtype), computed, "unsafe")
        return results
