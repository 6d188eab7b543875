"""Buffers in main memory, which the `numpy` and `cpu` devices share, and the pool behind them."""

from __future__ import annotations

import contextlib
import math
import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.devices.contract import Sized
from lazy.devices.system_memory import available_bytes
from lazy.devices.usage import Usage
from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer, Node, Shape

_ALIGNMENT = 64
# A fresh page costs a fault and its zeroing, several times what a fused kernel spends on it.
MOST_POOLED_BYTES = 2 << 30
# From here on a block is mapped by itself. The C allocator would keep it after it was freed.
_LEAST_MAPPED_BYTES = 128 << 10
_POPULATE_WRITE = 23  # Linux's advice to fault every page in at once, which takes half the time.


class _Block(NamedTuple):
    memory: NDArray[np.uint8]
    address: int


def _new_block(size: int) -> _Block:
    if size >= _LEAST_MAPPED_BYTES:
        try:
            pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"cannot allocate {size:,} bytes: {error.strerror}") from None
        with contextlib.suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
            pages.madvise(_POPULATE_WRITE)
        memory = np.frombuffer(pages, np.uint8)
    else:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -memory.ctypes.data % _ALIGNMENT
    return _Block(memory[skip : skip + size], memory.ctypes.data + skip)


class _Pool:
    """Free blocks by size. It takes no lock, because the garbage collector gives blocks back."""

    def __init__(self) -> None:
        self._free: dict[int, list[_Block]] = {}
        self.pooled = self._lent = self._most_lent = 0
        self.slack = 0  # By how much the blocks that are lent exceed their buffers.
        self.ceiling: int | None = None  # On what is live and what is pooled, together.

    def take(self, nbytes: int) -> _Block:
        # Nearby sizes share blocks, except where a budget has no room for the slack.
        grain = 1 << nbytes.bit_length() - 4 if nbytes > 16 * _ALIGNMENT else _ALIGNMENT
        grain = grain if self.ceiling is None else min(grain, mmap.PAGESIZE)
        size = -(-nbytes // grain) * grain
        try:
            block = self._free[size].pop()
            self.pooled -= size
        except LookupError:
            # Blocks of other sizes may stay, up to as much again as was ever in use at once.
            self._shrink_to(2 * max(self._most_lent, self._lent + size) - self._lent - size)
            self.make_room(size)
            block = _new_block(size)
        self._lent += size
        if self._lent > self._most_lent:
            self._most_lent = self._lent
        return block

    def give(self, block: _Block) -> None:
        size = block.memory.size
        self._lent -= size
        if self.pooled + size <= (MOST_POOLED_BYTES or 0):  # It is None during shutdown.
            # Reinserted, so that the sizes which have been idle longest come first.
            self._free[size] = blocks = self._free.pop(size, [])
            blocks.append(block)
            self.pooled += size

    def held_bytes(self) -> int:
        return Usage.live - Usage.on_gpus + self.slack

    def make_room(self, nbytes: int) -> None:
        if self.ceiling is not None:
            self._shrink_to(self.ceiling - self.held_bytes() - nbytes)

    def _shrink_to(self, nbytes: int) -> None:
        for size in list(self._free) if self.pooled > nbytes else ():
            with contextlib.suppress(LookupError):
                while self.pooled > nbytes:
                    self._free[size].pop()
                    self.pooled -= size


class PooledBuffer:
    """Contiguous, aligned elements, whose memory is reused once nothing refers to them."""

    __slots__ = ("__weakref__", "_block", "address", "dtype", "location", "nbytes")
    _pool, _usage = _Pool(), Usage  # Held here, so that they outlive buffers at shutdown.

    def __init__(self, size: int, dtype: DType, location: str = "cpu") -> None:
        self.dtype, self.location, self.nbytes = dtype, location, size * dtype.itemsize
        self._block = self._pool.take(self.nbytes)
        self.address = self._block.address
        self._pool.slack += self._block.memory.size - self.nbytes
        self._usage.add(self.nbytes)

    def __del__(self) -> None:
        if hasattr(self, "address"):
            self._pool.slack -= self._block.memory.size - self.nbytes
            self._usage.live -= self.nbytes
            self._pool.give(self._block)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Makes this object, and not its block, what a view keeps alive."""
        data = (self.address, False)
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": data}

    def view(self, shape: Shape) -> NDArray[Any]:
        return np.asarray(self).view(self.dtype).reshape(shape)


class ArrayBuffer:
    """A NumPy array with any strides: one that NumPy computed, or one lent by the user."""

    __slots__ = ("__weakref__", "_array", "_viewed", "location", "nbytes")
    _usage = Usage

    def __init__(self, array: NDArray[Any], location: str, viewed: object = None) -> None:
        """`viewed` is whatever owns the memory, if the array is not new."""
        self._array, self.location, self._viewed = array, location, viewed
        self.nbytes = array.nbytes if viewed is None else 0
        self._usage.add(self.nbytes)

    def __del__(self) -> None:
        self._usage.live -= self.nbytes

    def view(self, shape: Shape) -> NDArray[Any]:
        return self._array.reshape(shape)

    def elements(self) -> NDArray[Any]:
        return self._array


def snapshot(array: NDArray[Any], dtype: DType, location: str = "cpu") -> PooledBuffer:
    buffer = PooledBuffer(array.size, dtype, location)
    np.copyto(buffer.view(array.shape), array, casting="unsafe")
    return buffer


class HostMemory:
    def held_bytes(self) -> int:
        return PooledBuffer._pool.held_bytes()

    def obtainable_bytes(self) -> int | None:
        available = available_bytes()
        return None if available is None else available + PooledBuffer._pool.pooled

    def room_for(self, array: Sized) -> int:
        return math.prod(array.shape) * array.dtype.itemsize

    def limit_pool(self, ceiling: int | None) -> None:
        pool = PooledBuffer._pool
        pool.make_room(0)  # What was freed last may be beyond the ceiling so far.
        pool.ceiling = ceiling
        pool.make_room(0)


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
