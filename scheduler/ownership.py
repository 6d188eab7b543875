"""Copies what lies in files into memory, and goes back to the files when memory is short."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from lazy.devices.host import ArrayBuffer, HostDevice, flattening_bytes, snapshot
from lazy.devices.registry import HOST, pools_within
from lazy.devices.watched_files import WatchedFile
from lazy.scheduler.memory.budget import SURELY_AVAILABLE_BYTES, budget_for
from lazy.scheduler.reading import reading
from lazy.scheduler.realize import lock

_SHARE_OF_AVAILABLE = 0.8  # The rest is for work on the copies, and for other processes.

# For each buffer that holds a copy, the array in a file that it is a copy of.
_originals: weakref.WeakKeyDictionary[ArrayBuffer, tuple[NDArray[Any], WatchedFile]] = (
    weakref.WeakKeyDictionary()
)


def has_room_for(nbytes: int, *, alone: bool = False) -> bool:
    """Whether so much fits the available memory, and the budget: alone, or beside what is held."""
    memory = HostDevice.memory
    held = 0 if alone else memory.held_bytes()
    if (budget := budget_for(())) and held + nbytes > budget.limit:
        return False
    obtainable = memory.obtainable_bytes() if nbytes > SURELY_AVAILABLE_BYTES else None
    return obtainable is None or nbytes <= _SHARE_OF_AVAILABLE * obtainable


def move_into_memory(buffers: Iterable[ArrayBuffer]) -> None:
    """Makes buffers independent of the files and the lent arrays that they lie in."""
    budget = budget_for(())
    with lock, pools_within({HOST: budget.limit} if budget else {}):
        for buffer in buffers:
            array, file = buffer.elements(), buffer.file
            with reading([file] if file else ()):
                copy = snapshot(array, array.dtype).view(array.shape)
            if file:
                file.page_out()
                if not flattening_bytes(buffer):  # Else every request would copy it again.
                    _originals[buffer] = array, file
            buffer.move_to(copy, None, is_copy=True)


def go_back_to_files() -> weakref.WeakSet[ArrayBuffer]:
    """Gives up the copies of files that have not changed. Returns the buffers that had them."""
    moved: weakref.WeakSet[ArrayBuffer] = weakref.WeakSet()
    for buffer, (array, file) in list(_originals.items()):
        if not file.has_changed():
            buffer.move_to(array, file, is_copy=False)
            del _originals[buffer]
            moved.add(buffer)
    return moved
