"""Keeps the blocks of dead buffers for reuse, in main memory or on a GPU.

`usage.py` has the rule that keeps its counts right under interrupts and threads.
"""

from __future__ import annotations

import mmap
import sys
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from lazy.devices import shortage
from lazy.devices.ceilings import ceiling_of
from lazy.devices.usage import LEAST_MAPPED_BYTES, Account, Usage
from lazy.graph.threads import exclusive

# Of main memory. A fresh page costs a fault and its zeroing, several times what a fused kernel
# spends on it.
MOST_POOLED_BYTES = 2 << 30

# Of a need that varies: the room in a new block, and the most in a free one that it takes.
_NEW_DOUBLINGS, _MOST_DOUBLINGS = 2, 6

AnyBlock = TypeVar("AnyBlock")
# What a buffer holds for as long as it needs its block. It is an array because the garbage
# collector does not track those: it would report the buffer itself dead while a finalizer in the
# same cycle could still read it.
new_lease = np.empty(0).view


class Pool(Account, Generic[AnyBlock]):
    """Decides which free blocks to lend, keep and drop. A subclass makes the blocks."""

    def __init__(self, name: str, least_grain: int, budget_grain: int = mmap.PAGESIZE) -> None:
        """Sizes are rounded up to a grain, a power of 2. A ceiling caps it at `budget_grain`."""
        super().__init__()
        self._name, self._budget_grain = name, budget_grain
        self._least_mask, self._most_with_least_grain = least_grain - 1, 16 * least_grain
        self._most_held = 0
        shortage.pools.add(self)

    def _new_block(self, size: int) -> AnyBlock:
        raise NotImplementedError

    def _new_roomy_block(self, size: int) -> AnyBlock:
        """One whose end may never be touched."""
        return self._new_block(size)

    def _capacity(self) -> int:
        """The most bytes to keep in free blocks."""
        return sys.maxsize

    @property
    def pooled(self) -> int:
        """The bytes in free blocks."""
        Usage.settle()
        return self.free_bytes

    @property
    def ceiling(self) -> int | None:
        return ceiling_of(self._name)

    @exclusive
    def take(self, nbytes: int, lease: object, varies: bool = False) -> AnyBlock:
        """A block, which is the caller's until the lease dies.

        A brief need that `varies` from run to run gets room to spare, and so finds the same pages.
        """
        if varies and nbytes >= LEAST_MAPPED_BYTES and self.ceiling is None:
            size = self._roomy_size(nbytes)
        elif nbytes <= self._most_with_least_grain:
            size = (nbytes - 1 | self._least_mask) + 1
        else:
            # Nearby sizes share blocks, except where a budget has no room for the slack.
            grain = 1 << nbytes.bit_length() - 4
            if grain > self._budget_grain and self.ceiling is not None:
                grain = self._budget_grain
            size = (nbytes - 1 | grain - 1) + 1
        if Usage.ended:
            Usage.settle()
        free = self.free
        if size in free and (blocks := free[size]):
            self.free_bytes -= size
            block: AnyBlock = blocks.pop()
        else:
            block = self._allocate(size, self._new_roomy_block if varies else self._new_block)
        Usage.count(lease, self, nbytes, size, block)
        if size >= LEAST_MAPPED_BYTES:
            # Reinserted, so that the large sizes which have been idle longest are dropped first.
            blocks = free[size]
            del free[size]
            free[size] = blocks
            self._waive_claims()
        return block

    def _roomy_size(self, nbytes: int) -> int:
        """One of a few sizes that other blocks never have: a page more than a power of 2."""
        Usage.settle()
        least, most = 1 << (nbytes - 1).bit_length(), self._capacity() // 2
        for size in (least * (1 << n) + mmap.PAGESIZE for n in range(_MOST_DOUBLINGS + 1)):
            if self.free.get(size):
                return size
        return max(least, min(least << _NEW_DOUBLINGS, most)) + mmap.PAGESIZE

    def limit_pool(self, ceiling: int | None) -> None:
        if ceiling is not None:
            self._shrink_to(ceiling - self.held_bytes())

    def _allocate(self, size: int, make: Callable[[int], AnyBlock]) -> AnyBlock:
        self.free.setdefault(size, deque())
        held = self.held + size
        self._most_held = max(self._most_held, held)
        # Blocks of other sizes may stay, up to as much again as was ever in use at once.
        self._shrink_to(min(2 * self._most_held - held, self._capacity()))
        if (ceiling := self.ceiling) is not None:
            self.limit_pool(ceiling - size)
        return shortage.retried(make, size)

    def _waive_claims(self) -> None:
        """Leaves the oldest large blocks to their buffers, until the pool has room for the rest.

        Such a block goes back to the system the moment that its buffer dies.
        """
        while self.free_bytes + self.claimed_bytes > self._capacity() and self.claims:
            for entry in self.claims:  # `next(iter(...))` would let a signal handler in between.
                del self.claims[entry]
                self.claimed_bytes -= entry.room
                entry.block = None
                break

    @exclusive
    def _shrink_to(self, nbytes: int) -> None:
        for size in list(self.free) if self.free_bytes > nbytes else ():
            blocks = self.free[size]
            while blocks and self.free_bytes > nbytes:
                if blocks:  # A signal handler may have run since the loop's test.
                    self.free_bytes -= size
                    del blocks[-1]
