"""Counts the memory that live buffers hold.

Python runs signal handlers, and switches threads, only at calls and at the ends of loop bodies.
Counts that belong together therefore change here, and in the pools, in statements with neither
between them, in functions that are `exclusive`. No Python runs when a buffer dies: the death is
queued, and settled at the next look.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict, deque
from typing import Any

from lazy.graph.threads import exclusive

# From here on a block is mapped by itself. The C allocator would keep it after it was freed.
LEAST_MAPPED_BYTES = 128 << 10


class Entry(weakref.ref[Any]):
    """The ledger's record of one buffer, and a weak reference to what keeps it counted."""

    __slots__ = ("account", "block", "nbytes", "room")
    __hash__ = object.__hash__

    account: Account
    nbytes: int
    room: int  # With the end of its block that the buffer does not use.
    block: Any  # What becomes a free block when the buffer dies, or None.


class Account:
    """The ledger's counts for one memory, as of the last settlement."""

    def __init__(self) -> None:
        self.held = 0  # The room of live buffers.
        self.free: dict[int, deque[Any]] = {}  # Blocks by size.
        self.free_bytes = 0
        # The entries that have a mapped block to give back, the oldest first.
        self.claims: OrderedDict[Entry, None] = OrderedDict()
        self.claimed_bytes = 0

    def held_bytes(self) -> int:
        if Usage.ended:
            Usage.settle()
        return self.held


class _Ledger:
    __slots__ = ("_entries", "_live", "_note_end", "_popped", "ended", "peak")

    def __init__(self) -> None:
        self._entries: set[Entry] = set()
        self.ended: deque[Entry] = deque()
        self._note_end = self.ended.append
        # Unlike a call of `pop`, a step of this cannot be followed by an interrupt.
        self._popped = iter(self.ended.pop, None)
        self._live = 0
        self.peak = 0  # The most bytes that have been live since this was last set.

    @property
    def live(self) -> int:
        """The bytes in live buffers, on all devices."""
        if self.ended:
            self.settle()
        return self._live

    @exclusive
    def count(
        self, owner: object, account: Account, nbytes: int, room: int, block: object = None
    ) -> None:
        """Counts a buffer until its owner dies. Then its block, if given, is the account's."""
        if self.ended:
            self.settle()
        entry = Entry(owner, self._note_end)
        entry.account, entry.nbytes = account, nbytes
        entry.room, entry.block = room, block
        account.held += room
        if room >= LEAST_MAPPED_BYTES and block is not None:
            account.claims[entry] = None
            account.claimed_bytes += room
        self._live = live = self._live + nbytes
        if live > self.peak:
            self.peak = live
        self._entries.add(entry)

    @exclusive
    def settle(self) -> None:
        """Closes the entries of dead buffers."""
        entries = self._entries
        try:
            for entry in self._popped:
                if entry in entries:  # Else `count` was interrupted before it counted anything.
                    account, room, block = entry.account, entry.room, entry.block
                    account.held -= room
                    self._live -= entry.nbytes
                    if room >= LEAST_MAPPED_BYTES and block is not None:
                        del account.claims[entry]
                        account.claimed_bytes -= room
                    entries.remove(entry)
                    if block is not None:  # An interrupt just before this only drops the block.
                        account.free_bytes += room
                        account.free[room].append(block)
                if not self.ended:
                    return
        except IndexError:  # The queue was empty.
            return


Usage = _Ledger()
