"""Queues generated kernels on a GPU's stream."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lazy.devices.contract import Commit, DeviceError
from lazy.devices.cuda.buffers import CudaBuffer
from lazy.devices.cuda.compiler import Functions
from lazy.devices.cuda.dialect import CudaDialect
from lazy.devices.gpu.mapping import map_kernel
from lazy.devices.gpu.shaders import Dispatch
from lazy.fusion.ir.kernels import Kernel
from lazy.graph.node import Buffer

_MOST_BLOCKS = 2**31 - 1
_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


memory_of: Callable[[Buffer], Any] = operator.attrgetter("memory")  # Of a `CudaBuffer`.


@functools.lru_cache(maxsize=1024)  # An optimizer passes the same few to each of its kernels.
def _by_value(bits: bytes) -> Any:
    """A scalar argument as an integer, whose bytes CuPy passes as they are."""
    return _UNSIGNED[len(bits)](int.from_bytes(bits, "little"))


class _Launch(NamedTuple):
    """A dispatch, with everything that is the same from call to call worked out."""

    function: Any
    grid: tuple[int]
    block: tuple[int]
    picked: Callable[[Sequence[Any]], tuple[Any, ...]]  # Its arguments, from the kernel's operands.


class CudaKernelLauncher:
    """Its operands are each dispatch's phase, the arrays' memory, and the scalars, in one list."""

    def __init__(self, kernel: Kernel, functions: Functions) -> None:
        self._kernel, self._functions = kernel, functions
        self._mapped = mapped = map_kernel(kernel, CudaDialect())
        self._phases = [each.shader.index.type(each.phase) for each in mapped.dispatches]
        self._allocated = [(each.size, each.dtype) for each in (*kernel.outputs, *mapped.workspace)]
        self.workspace_bytes = sum(array.nbytes for array in mapped.workspace)

    def code(self) -> str:
        return "\n".join(dispatch.source for dispatch in self._mapped.dispatches)

    def compile(self) -> bool:
        dispatches = self._mapped.dispatches
        is_new = any(dispatch.source not in self._functions.loaded for dispatch in dispatches)
        self._launches = [self._launch_of(*each) for each in enumerate(dispatches)]
        return is_new

    def _launch_of(self, number: int, dispatch: Dispatch) -> _Launch:
        if dispatch.groups > _MOST_BLOCKS:
            raise DeviceError("a kernel has more rows than CUDA can launch; compute it in pieces")
        arrays = (*self._kernel.inputs, *self._kernel.outputs, *self._mapped.workspace)
        first_array, first_scalar = len(self._phases), len(self._phases) + len(arrays)
        places = {(each.role, each.slot): place for place, each in enumerate(arrays, first_array)}
        pointers = [places[array.role, array.slot] for array in dispatch.arrays]
        scalars = [first_scalar + argument.slot for argument in dispatch.shader.arguments]
        picked = operator.itemgetter(*[*pointers, *scalars, number])
        function = self._functions.load(dispatch.source)
        return _Launch(function, (dispatch.groups,), (dispatch.shader.threads,), picked)

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        return self.launch(map(memory_of, inputs), arguments)

    def launch(self, inputs: Iterable[Any], arguments: Sequence[bytes]) -> list[CudaBuffer]:
        """Launches the kernel on inputs that are given as CuPy `MemoryPointer`s."""
        with (gpu := self._functions.gpu):
            made = [CudaBuffer(gpu, size, dtype) for size, dtype in self._allocated]
            operands = [*self._phases, *inputs, *map(memory_of, made), *map(_by_value, arguments)]
            for function, grid, block, picked in self._launches:
                function(grid, block, picked(operands))
        return made[: len(self._kernel.outputs)]

    def write(
        self, inputs: Sequence[Buffer], arguments: Sequence[bytes], target: Buffer, commit: Commit
    ) -> None:
        with (gpu := self._functions.gpu):
            workspace = [CudaBuffer(gpu, each.size, each.dtype) for each in self._mapped.workspace]
            memory = map(memory_of, (*inputs, target, *workspace))
            operands = [*self._phases, *memory, *map(_by_value, arguments)]
            commit([(*launch, picked(operands)) for *launch, picked in self._launches])
