"""Arrays on the device, each kept as one or more pooled buffers."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict, deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.contract import Sized
from lazy.devices.usage import Usage
from lazy.devices.webgpu.adapters import check_process
from lazy.devices.webgpu.capabilities import Capabilities
from lazy.devices.webgpu.commands import Queue
from lazy.devices.webgpu.formats import STORED_AS
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape

# A buffer holds whole vectors, and is never empty: binding an empty one aborts the process.
_LEAST_BYTES = 16


class WebGpuMemory:
    """A pool of free buffers by size. They may be reused at once, as dispatches run in order.

    Buffers are dropped, never destroyed: wgpu keeps those that unfinished commands use.
    """

    def __init__(self, location: str, queue: Queue, capabilities: Capabilities) -> None:
        self.location, self.queue, self.capabilities = location, queue, capabilities
        self._free: defaultdict[int, list[Any]] = defaultdict(list)
        # The garbage collector gives buffers back at any moment, so they wait here, unlocked.
        self.returned: deque[Any] = deque()
        # Lent ones too, or the collector would finalize them along with an array in a cycle.
        self._owned: set[Any] = set()
        self._held = self._lent = self._most_lent = 0
        self._ceiling: int | None = None
        self.allocations = 0

    def held_bytes(self) -> int:
        with self.queue.lock:
            self._collect()
            return self._lent

    def obtainable_bytes(self) -> int | None:
        """The memory that could still be allocated, which WebGPU does not report."""
        return None

    def room_for(self, array: Sized) -> int:
        nbytes = math.prod(array.shape) * STORED_AS[array.dtype].itemsize
        return -(-nbytes // _LEAST_BYTES) * _LEAST_BYTES

    def limit_pool(self, ceiling: int | None) -> None:
        with self.queue.lock:
            self._collect()
            self._ceiling = ceiling
            self._make_room(0)

    def _collect(self) -> None:
        while self.returned:
            buffer = self.returned.popleft()
            self._free[buffer.size].append(buffer)
            self._lent -= buffer.size

    def _make_room(self, nbytes: int) -> None:
        if self._ceiling is not None and self._held > max(self._lent, self._ceiling - nbytes):
            self.queue.wait()  # A buffer that is dropped stays until its commands are finished.
            self._shrink_to(self._ceiling - nbytes)

    def take(self, nbytes: int) -> Any:
        check_process()
        # Nearby sizes share buffers, except where a budget has no room for the slack.
        grain = max(_LEAST_BYTES, 0 if self._ceiling else 1 << max(0, nbytes.bit_length() - 4))
        size = -(-nbytes // grain) * grain
        with self.queue.lock:
            self._collect()
            buffer = self._free[size].pop() if self._free[size] else self._allocate(size)
            self._lent += size
            self._most_lent = max(self._most_lent, self._lent)
            return buffer

    def _allocate(self, size: int) -> Any:
        # Buffers of other sizes may stay, up to as much again as was ever in use at once.
        self._shrink_to(2 * max(self._most_lent, self._lent + size) - size)
        self._make_room(size)
        buffer = None
        with contextlib.suppress(MemoryError):
            buffer = self.queue.allocate(size)
        if buffer is None:
            self._shrink_to(0)
            self.queue.wait()
            buffer = self.queue.allocate(size)
        self._owned.add(buffer)
        self._held += size
        self.allocations += 1
        return buffer

    def _shrink_to(self, nbytes: int) -> None:
        for size, buffers in self._free.items():
            while buffers and self._held > nbytes:
                self._owned.remove(buffers.pop())
                self._held -= size


class DeviceBuffer:
    """Contiguous elements, cut into parts that can each be bound."""

    __slots__ = ("__weakref__", "_memory", "dtype", "nbytes", "parts", "size")
    _usage = Usage  # Held here, so that it outlives buffers at shutdown.

    def __init__(self, size: int, dtype: DType, memory: WebGpuMemory) -> None:
        self.size, self.dtype, self._memory = size, dtype, memory
        itemsize = STORED_AS[dtype].itemsize
        self.nbytes = size * itemsize
        self._usage.add(self.nbytes)
        self._usage.on_gpus += self.nbytes
        self.parts: list[Any] = []
        for span in self._spans():
            self.parts.append(memory.take((span.stop - span.start) * itemsize))

    def __del__(self) -> None:
        self._usage.live -= self.nbytes
        self._usage.on_gpus -= self.nbytes
        self._memory.returned.extend(self.parts)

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
