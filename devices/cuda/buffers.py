"""Buffers in a GPU's memory, and the copies to and from the host."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.cuda.driver import Gpu
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape

# Every buffer starts at a multiple of this, which kernels rely on for their widest loads.
ALIGNMENT = 16


class CudaBuffer:
    """Contiguous elements. `memory` is a CuPy `MemoryPointer`, which keeps them alive."""

    __slots__ = ("__weakref__", "dtype", "gpu", "is_shared", "memory", "nbytes")

    def __init__(self, gpu: Gpu, size: int, dtype: DType) -> None:
        """It is uninitialised. The GPU must be current."""
        self.gpu, self.dtype, self.is_shared = gpu, dtype, False
        self.nbytes = nbytes = size * dtype.itemsize
        self.memory = gpu.allocate(nbytes, self)

    @property
    def location(self) -> str:
        return self.gpu.name

    def view(self, shape: Shape) -> NDArray[Any]:
        """A copy on the host, made once the launches before it have finished."""
        array = np.empty(self.nbytes // self.dtype.itemsize, self.dtype)
        with self.gpu:
            self.memory.copy_to_host_async(array.ctypes.data, self.nbytes, self.gpu.stream)
            self.gpu.stream.synchronize()
        return array.reshape(shape)

    def export(self, shape: Shape) -> Exported:
        self.is_shared = True
        return Exported(self, shape)


class BorrowedBuffer(CudaBuffer):
    """Another library's memory, which is not counted as ours."""

    __slots__ = ()

    def __init__(self, gpu: Gpu, memory: Any, size: int, dtype: DType) -> None:
        self.gpu, self.memory, self.dtype, self.nbytes = gpu, memory, dtype, size * dtype.itemsize
        self.is_shared = True

    def __del__(self) -> None:
        # The owner may reuse the memory on a stream that knows nothing of our queued readers.
        if not self.gpu.is_inherited:
            self.gpu.stream.synchronize()


class Exported:
    """Lends a buffer through DLPack. The borrower must not write to it."""

    def __init__(self, buffer: CudaBuffer, shape: Shape) -> None:
        self._gpu = buffer.gpu
        with self._gpu:
            self._array = self._gpu.cupy.ndarray(shape, buffer.dtype, buffer.memory)

    def __dlpack__(self, **options: Any) -> Any:
        # CuPy makes the borrower's stream wait for the current one, which therefore must be ours.
        with self._gpu:
            return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        with self._gpu:
            kind, index = self._array.__dlpack_device__()
        return int(kind), int(index)


def upload(gpu: Gpu, array: NDArray[Any]) -> CudaBuffer:
    array = np.ascontiguousarray(array)
    with gpu:
        buffer = CudaBuffer(gpu, array.size, array.dtype)
        buffer.memory.copy_from_host_async(array.ctypes.data, array.nbytes, gpu.stream)
        # The driver has read ordinary memory by now. It reads pinned memory when its turn comes.
        if gpu.cupy.cuda.pinned_memory.is_memory_pinned(array.ctypes.data):
            gpu.stream.synchronize()
    return buffer
