"""Buffers in main memory, which the `numpy` and `cpu` devices share."""

from __future__ import annotations

import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.contract import Sized
from lazy.devices.host_pool import main_pool
from lazy.devices.pool import new_lease
from lazy.devices.system_memory import available_bytes
from lazy.devices.usage import Usage
from lazy.devices.watched_files import WatchedFile, file_under
from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer, Node, Shape

# The Python objects around such an array are larger, and counting it would cost more than its op.
_MOST_UNCOUNTED_BYTES = 256
SURELY_AVAILABLE_BYTES = 64 << 20  # Less is not worth asking the system for.


class PooledBuffer:
    """Contiguous, aligned elements, whose memory is reused once nothing refers to them."""

    __slots__ = ("__weakref__", "_block", "_lease", "address", "dtype", "location", "nbytes")

    def __init__(
        self, size: int, dtype: DType, location: str = "cpu", varies: bool = False
    ) -> None:
        self.dtype, self.location = dtype, location
        self.nbytes = nbytes = size * dtype.itemsize
        self._lease = lease = new_lease()
        self._block = block = main_pool.take(nbytes, lease, varies)
        self.address = block.address

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Makes this object, and not its block, what a view keeps alive."""
        data = (self.address, False)
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": data}

    def view(self, shape: Shape) -> NDArray[Any]:
        return np.asarray(self).view(self.dtype).reshape(shape)

    def peek(self, shape: Shape) -> NDArray[Any]:
        """A view that is five times as quick to make, and does not keep the buffer alive."""
        return np.ndarray(shape, self.dtype, self._block.memory)


class ArrayBuffer:
    """A NumPy array with any strides: one that NumPy computed, or one lent by the user."""

    __slots__ = ("__weakref__", "_array", "_viewed", "file", "location", "nbytes")

    def __init__(self, array: NDArray[Any], location: str, viewed: object = None) -> None:
        """`viewed` is whatever owns the memory, if the array is not new."""
        self._array, self.location, self._viewed = array, location, viewed
        self.nbytes = array.nbytes if viewed is None else 0
        self.file = None if viewed is None else file_under(array)
        if self.nbytes:
            Usage.count(self, main_pool, self.nbytes, self.nbytes)
            if self.nbytes >= mmap.PAGESIZE:  # NumPy took the memory, so the pool made no room.
                main_pool.limit_pool(main_pool.ceiling)

    def view(self, shape: Shape) -> NDArray[Any]:
        return self._array.reshape(shape)

    def elements(self) -> NDArray[Any]:
        return self._array

    @property
    def is_borrowed(self) -> bool:
        """Whether the memory is a file's or the user's, which a view on `numpy` is not."""
        return bool(self.file) or (self.location == "cpu" and self._viewed is not None)

    def move_to(self, array: NDArray[Any], file: WatchedFile | None, *, is_copy: bool) -> None:
        """Takes the same values from elsewhere: a copy that the pool counts, or a file."""
        nbytes = array.nbytes if is_copy else 0
        self._array, self._viewed, self.file, self.nbytes = array, None, file, nbytes


class OwnedBuffer(ArrayBuffer):
    """A small, new array in C order, which nothing else refers to. It is the cheapest buffer."""

    __slots__ = ()
    location, file, _viewed = "numpy", None, None

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.nbytes = nbytes = array.nbytes
        if nbytes > _MOST_UNCOUNTED_BYTES:
            Usage.count(self, main_pool, nbytes, nbytes)


def snapshot(array: NDArray[Any], dtype: DType, location: str = "cpu") -> PooledBuffer:
    buffer = PooledBuffer(array.size, dtype, location)
    np.copyto(buffer.peek(array.shape), array, casting="unsafe")
    return buffer


class HostMemory:
    def held_bytes(self) -> int:
        return main_pool.held_bytes()

    def obtainable_bytes(self) -> int | None:
        available = available_bytes()
        return None if available is None else available + main_pool.pooled

    def room_for(self, array: Sized) -> int:
        return math.prod(array.shape) * array.dtype.itemsize

    def limit_pool(self, ceiling: int | None) -> None:
        main_pool.limit_pool(ceiling)


def made_room_for(nbytes: int) -> bool:
    """Whether NumPy may allocate so much now. Under a ceiling, the pool then leaves it the room."""
    if (ceiling := main_pool.ceiling) is None:
        obtainable = HostMemory().obtainable_bytes() if nbytes > SURELY_AVAILABLE_BYTES else None
        return obtainable is None or nbytes <= obtainable // 2
    if fits := main_pool.held_bytes() + nbytes <= ceiling:
        main_pool.limit_pool(ceiling - nbytes)
        main_pool.clear_heap_for(nbytes)
    return fits


def flattening_bytes(buffer: Buffer | None) -> int:
    """The size of the copy that `flat` makes, if it must make one."""
    if not isinstance(buffer, ArrayBuffer) or _is_flat(array := buffer.elements()):
        return 0
    return array.nbytes


def _is_flat(array: NDArray[Any]) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


def flat(buffer: Buffer) -> tuple[int, object]:
    """The address of a buffer's elements in C order, and what to hold while it is in use."""
    if isinstance(buffer, ArrayBuffer):
        array = buffer.elements()
        if _is_flat(array):
            return array.ctypes.data, array
        buffer = snapshot(array, array.dtype)
    assert isinstance(buffer, PooledBuffer)
    return buffer.address, buffer


class HostDevice:
    """The part of the device contract that is the same for whatever runs in main memory."""

    is_software = False
    library = np
    memory = HostMemory()

    def __init__(self, name: str) -> None:
        self.name = name

    def refusal(self, node: Node) -> str | None:
        return None

    def receive(self, array: NDArray[Any]) -> Buffer:
        return snapshot(array, array.dtype, self.name)

    def submit(self) -> None:
        """A launch has finished when it returns, so there is nothing to submit or wait for."""

    wait = submit
