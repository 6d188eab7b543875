"""Queues generated kernels on a GPU's stream."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.devices.contract import Commit, DeviceError
from lazy.devices.cuda import buffers
from lazy.devices.cuda.buffers import CudaBuffer
from lazy.devices.cuda.compiler import Functions
from lazy.devices.cuda.dialect import CudaDialect
from lazy.devices.gpu.mapping import map_kernel
from lazy.devices.gpu.shaders import Dispatch
from lazy.fusion.ir.kernels import Array, Kernel
from lazy.graph.node import Buffer

_MOST_BLOCKS = 2**31 - 1
_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


def memory_of(buffer: Buffer) -> Any:
    assert isinstance(buffer, CudaBuffer)
    return buffer.memory


def _by_value(bits: bytes) -> Any:
    """A scalar argument as an integer, whose bytes CuPy passes as they are."""
    return _UNSIGNED[len(bits)](int.from_bytes(bits, "little"))


class _Launch:
    """A dispatch, with everything that is the same from call to call worked out."""

    def __init__(self, dispatch: Dispatch, arrays: Sequence[Array], functions: Functions) -> None:
        if dispatch.groups > _MOST_BLOCKS:
            raise DeviceError("a kernel has more rows than CUDA can launch; compute it in pieces")
        self._function = functions.load(dispatch.source)
        self._grid, self._block = (dispatch.groups,), (dispatch.shader.threads,)
        places = {(array.role, array.slot): place for place, array in enumerate(arrays)}
        self._places = [places[array.role, array.slot] for array in dispatch.arrays]
        self._slots = [argument.slot for argument in dispatch.shader.arguments]
        self._phase = dispatch.shader.index.type(dispatch.phase)

    def action(self, memory: Sequence[Any], values: Sequence[Any]) -> tuple[Any, ...]:
        pointers = [memory[place] for place in self._places]
        scalars = [values[slot] for slot in self._slots]
        return self._function, self._grid, self._block, (*pointers, *scalars, self._phase)


class CudaKernelLauncher:
    def __init__(self, kernel: Kernel, functions: Functions) -> None:
        self._kernel, self._functions = kernel, functions
        self._mapped = map_kernel(kernel, CudaDialect())
        self._allocated = (*kernel.outputs, *self._mapped.workspace)
        self.workspace_bytes = sum(array.nbytes for array in self._mapped.workspace)

    def code(self) -> str:
        return "\n".join(dispatch.source for dispatch in self._mapped.dispatches)

    def compile(self) -> bool:
        dispatches, arrays = self._mapped.dispatches, (*self._kernel.inputs, *self._allocated)
        is_new = any(dispatch.source not in self._functions.loaded for dispatch in dispatches)
        self._launches = [_Launch(dispatch, arrays, self._functions) for dispatch in dispatches]
        return is_new

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        return self.launch([memory_of(buffer) for buffer in inputs], arguments)

    def launch(self, inputs: Sequence[Any], arguments: Sequence[bytes]) -> list[CudaBuffer]:
        """Launches the kernel on inputs that are given as CuPy `MemoryPointer`s."""
        gpu, values = self._functions.gpu, [_by_value(bits) for bits in arguments]
        with gpu:
            outputs = [buffers.empty(gpu, array.size, array.dtype) for array in self._allocated]
            memory = [*inputs, *(output.memory for output in outputs)]
            for launch in self._launches:
                operator.call(*launch.action(memory, values))
        return outputs[: len(self._kernel.outputs)]

    def write(
        self, inputs: Sequence[Buffer], arguments: Sequence[bytes], target: Buffer, commit: Commit
    ) -> None:
        gpu, values = self._functions.gpu, [_by_value(bits) for bits in arguments]
        with gpu:
            workspace = [buffers.empty(gpu, n.size, n.dtype) for n in self._mapped.workspace]
            memory = [memory_of(buffer) for buffer in (*inputs, target, *workspace)]
            commit([launch.action(memory, values) for launch in self._launches])
