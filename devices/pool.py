"""Blocks of main memory, which are kept for reuse once they are freed."""

from __future__ import annotations

import contextlib
import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.devices.usage import Usage

_ALIGNMENT = 64
# A fresh page costs a fault and its zeroing, several times what a fused kernel spends on it.
MOST_POOLED_BYTES = 2 << 30
# From here on a block is mapped by itself. The C allocator would keep it after it was freed.
_LEAST_MAPPED_BYTES = 128 << 10
_POPULATE_WRITE = 23  # Linux's advice to fault every page in at once, which takes half the time.


class Block(NamedTuple):
    memory: NDArray[np.uint8]
    address: int


def _new_block(size: int) -> Block:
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
    return Block(memory[skip : skip + size], memory.ctypes.data + skip)


class Pool:
    """Free blocks by size. It takes no lock, because the garbage collector gives blocks back."""

    def __init__(self) -> None:
        self._free: dict[int, list[Block]] = {}
        self.pooled = self._lent = self._most_lent = 0
        self.slack = 0  # By how much the blocks that are lent exceed their buffers.
        self.ceiling: int | None = None  # On what is live and what is pooled, together.

    def take(self, nbytes: int) -> Block:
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

    def give(self, block: Block) -> None:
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
