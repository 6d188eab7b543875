"""The pool of main memory, and how its blocks come from the system."""

from __future__ import annotations

import contextlib
import mmap
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lazy.devices import pool
from lazy.devices.pages import private_pages
from lazy.devices.registry import HOST
from lazy.devices.slack import trim_heap
from lazy.devices.usage import LEAST_MAPPED_BYTES

_ALIGNMENT = 64
_POPULATE_WRITE = 23  # Linux's advice to fault every page in at once, which takes half the time.
# Threads that fill a block this large fault it in sooner: 200 MB in 63 ms, not 86, on two cores.
_LEAST_SHARED_FAULTING_BYTES = 32 << 20
_LEAST_CLEARED_BYTES = 1 << 20  # Filling less takes hardly longer than looking at the heap.


@dataclass(slots=True)
class Block:
    memory: NDArray[np.uint8]
    address: int


class HostPool(pool.Pool[Block]):
    def __init__(self) -> None:
        super().__init__(HOST, _ALIGNMENT)

    def _capacity(self) -> int:
        return pool.MOST_POOLED_BYTES

    def clear_heap_for(self, nbytes: int) -> None:
        """Under a ceiling, malloc's free pages must leave room for so many bytes more."""
        if nbytes >= _LEAST_CLEARED_BYTES and (ceiling := self.ceiling) is not None:
            counted = self.held + self.free_bytes
            trim_heap(counted, ceiling - counted - nbytes)

    def _new_roomy_block(self, size: int) -> Block:
        return self._new_block(size, populates=False)

    def _new_block(self, size: int, *, populates: bool = True) -> Block:
        if size >= LEAST_MAPPED_BYTES:
            self.clear_heap_for(size)
            try:
                pages = private_pages(size)
            except OSError as error:
                raise MemoryError(f"cannot allocate {size:,} bytes: {error.strerror}") from None
            with contextlib.suppress(AttributeError, OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
                if populates and size < _LEAST_SHARED_FAULTING_BYTES:
                    pages.madvise(_POPULATE_WRITE)
            memory = np.frombuffer(pages, np.uint8)
        else:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        skip = -memory.ctypes.data % _ALIGNMENT
        return Block(memory[skip : skip + size], memory.ctypes.data + skip)


main_pool = HostPool()
