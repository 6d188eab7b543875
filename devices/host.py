"""Buffers in main memory, which the `numpy` and `cpu` devices share, and the pool behind them."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.devices.usage import Usage
from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer, Node, Shape

_ALIGNMENT = 64
# A fresh page costs a fault and its zeroing, several times what a fused kernel spends on it.
_MOST_POOLED_BYTES = 2 << 30


class _Block(NamedTuple):
    memory: NDArray[np.uint8]
    address: int


class _Pool:
    """Free blocks by size. It takes no lock, because the garbage collector gives blocks back."""

    def __init__(self) -> None:
        self._free: dict[int, list[_Block]] = {}
        self._pooled = self._lent = self._most_lent = 0

    def take(self, nbytes: int) -> _Block:
        grain = max(_ALIGNMENT, 1 << max(0, nbytes.bit_length() - 4))
        size = -(-nbytes // grain) * grain
        try:
            block = self._free[size].pop()
            self._pooled -= size
        except LookupError:
            # Blocks of other sizes may stay, up to as much again as was ever in use at once.
            self._shrink_to(2 * max(self._most_lent, self._lent + size) - self._lent - size)
            memory = np.empty(size + _ALIGNMENT, np.uint8)
            skip = -memory.ctypes.data % _ALIGNMENT
            block = _Block(memory[skip : skip + size], memory.ctypes.data + skip)
        self._lent += size
        self._most_lent = max(self._most_lent, self._lent)
        return block

    def give(self, block: _Block) -> None:
        size = block.memory.size
        self._lent -= size
        if self._pooled + size <= _MOST_POOLED_BYTES:
            # Reinserted, so that the sizes which have been idle longest come first.
            self._free[size] = blocks = self._free.pop(size, [])
            blocks.append(block)
            self._pooled += size

    def _shrink_to(self, nbytes: int) -> None:
        for size in list(self._free) if self._pooled > nbytes else ():
            with contextlib.suppress(LookupError):
                while self._pooled > nbytes:
                    self._free[size].pop()
                    self._pooled -= size


class PooledBuffer:
    """Contiguous, aligned elements, whose memory is reused once nothing refers to them."""

    __slots__ = ("__weakref__", "_block", "address", "dtype", "location", "nbytes")
    _pool, _usage = _Pool(), Usage  # Held here, so that they outlive buffers at shutdown.

    def __init__(self, size: int, dtype: DType, location: str = "cpu") -> None:
        self.dtype, self.location, self.nbytes = dtype, location, size * dtype.itemsize
        self._block = self._pool.take(self.nbytes)
        self.address = self._block.address
        self._usage.add(self.nbytes)

    def __del__(self) -> None:
        if hasattr(self, "address"):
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

    __slots__ = ("__weakref__", "_array", "_counted", "_viewed", "location")
    _usage = Usage

    def __init__(self, array: NDArray[Any], location: str, viewed: object = None) -> None:
        """`viewed` is whatever owns the memory, if the array is not new."""
        self._array, self.location, self._viewed = array, location, viewed
        self._counted = array.nbytes if viewed is None else 0
        self._usage.add(self._counted)

    def __del__(self) -> None:
        self._usage.live -= self._counted

    def view(self, shape: Shape) -> NDArray[Any]:
        return self._array.reshape(shape)

    def elements(self) -> NDArray[Any]:
        return self._array


def snapshot(array: NDArray[Any], dtype: DType, location: str = "cpu") -> PooledBuffer:
    buffer = PooledBuffer(array.size, dtype, location)
    np.copyto(buffer.view(array.shape), array, casting="unsafe")
    return buffer


def flat(buffer: Buffer) -> tuple[int, object]:
    """The address of a buffer's elements in C order, and what to hold while it is in use."""
    if isinstance(buffer, ArrayBuffer):
        array = buffer.elements()
        if array.flags.c_contiguous and array.flags.aligned:
            return array.ctypes.data, array
        buffer = snapshot(array, array.dtype)
    assert isinstance(buffer, PooledBuffer)
    return buffer.address, buffer


class HostDevice:
    """The part of the device contract that is the same for whatever runs in main memory."""

    is_software = False

    def __init__(self, name: str) -> None:
        self.name = name

    def free_bytes(self) -> int | None:
        return None

    def refusal(self, node: Node) -> str | None:
        return None

    def receive(self, array: NDArray[Any]) -> Buffer:
        return snapshot(array, array.dtype, self.name)

    def submit(self) -> None:
        """A launch has finished when it returns, so there is nothing to submit or wait for."""

    wait = submit
