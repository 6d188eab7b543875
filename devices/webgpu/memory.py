"""Arrays on the device, each kept as one or more pooled buffers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.contract import Sized
from lazy.devices.pool import Pool, new_lease
from lazy.devices.webgpu.adapters import check_process
from lazy.devices.webgpu.capabilities import Capabilities
from lazy.devices.webgpu.commands import Queue
from lazy.devices.webgpu.formats import STORED_AS
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape

# A buffer holds whole vectors, and is never empty: binding an empty one aborts the process.
_LEAST_BYTES = 16


class WebGpuMemory(Pool[Any]):
    """Free buffers by size. They may be reused at once, because dispatches run in order.

    Buffers are dropped, never destroyed: wgpu keeps those that unfinished commands use.
    """

    def __init__(self, location: str, queue: Queue, capabilities: Capabilities) -> None:
        super().__init__(location, _LEAST_BYTES, budget_grain=_LEAST_BYTES)
        self.location, self.queue, self.capabilities = location, queue, capabilities
        self.allocations = 0

    def obtainable_bytes(self) -> int | None:
        """The memory that could still be allocated, which WebGPU does not report."""
        return None

    def room_for(self, array: Sized) -> int:
        nbytes = math.prod(array.shape) * STORED_AS[array.dtype].itemsize
        return -(-nbytes // _LEAST_BYTES) * _LEAST_BYTES

    def limit_pool(self, ceiling: int | None) -> None:
        if ceiling is not None and self.pooled > max(0, ceiling - self.held_bytes()):
            self.queue.wait()  # A buffer that is dropped stays until its commands are finished.
            super().limit_pool(ceiling)

    def _new_block(self, size: int) -> Any:
        buffer = self.queue.allocate(size)
        self.allocations += 1
        return buffer


class DeviceBuffer:
    """Contiguous elements, cut into parts that can each be bound."""

    __slots__ = ("__weakref__", "_lease", "_memory", "dtype", "nbytes", "parts", "size")
    is_shared = False

    def __init__(self, size: int, dtype: DType, memory: WebGpuMemory) -> None:
        self.size, self.dtype, self._memory = size, dtype, memory
        itemsize = STORED_AS[dtype].itemsize
        self.nbytes = size * itemsize
        check_process()
        self._lease = lease = new_lease()
        self.parts = [memory.take((s.stop - s.start) * itemsize, lease) for s in self._spans()]

    @property
    def location(self) -> str:
        return self._memory.location

    def fill(self, array: NDArray[Any]) -> None:
        elements = array.reshape(-1)
        for part, span in zip(self.parts, self._spans(), strict=True):
            stored = np.ascontiguousarray(elements[span], STORED_AS[self.dtype])
            self._memory.queue.write(part, stored)

    def view(self, shape: Shape) -> NDArray[Any]:
        elements, stored = np.empty(self.size, self.dtype), STORED_AS[self.dtype]
        for part, span in zip(self.parts, self._spans(), strict=True):
            data = self._memory.queue.read(part, (span.stop - span.start) * stored.itemsize)
            with np.errstate(invalid="ignore"):  # Narrowing a NaN may be reported.
                elements[span] = np.frombuffer(data, stored)
        return elements.reshape(shape)

    def _spans(self) -> list[slice]:
        step = self._memory.capabilities.part_size(self.dtype)
        return [slice(start, min(start + step, self.size)) for start in range(0, self.size, step)]
