"""Copies what lies in files into memory, and goes back to the files when memory is short."""

from __future__ import annotations

import weakref
from collections.abc import Collection
from typing import Any

from numpy.typing import NDArray

from lazy.devices.host import (
    SURELY_AVAILABLE_BYTES,
    ArrayBuffer,
    HostDevice,
    flattening_bytes,
    snapshot,
)
from lazy.devices.registry import HOST, pools_within
from lazy.devices.system_memory import SHARE_OF_AVAILABLE
from lazy.devices.watched_files import WatchedFile
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, VIEWS
from lazy.scheduler.lock import lock
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.reading import reading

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
    return obtainable is None or nbytes <= SHARE_OF_AVAILABLE * obtainable


def is_view_of_borrowed(node: Node) -> bool:
    """Whether a node only rearranges what lies in a file or in a lent array."""
    while node.buffer is None and node.op in VIEWS:
        node, *starts = node.inputs
        if any(each.op not in CONSTANTS for each in starts):
            return False
    return isinstance(node.buffer, ArrayBuffer) and node.buffer.is_borrowed


def move_into_memory(buffers: Collection[ArrayBuffer]) -> None:
    """Makes buffers independent of the files and the lent arrays that they lie in."""
    budget = budget_for(())
    with lock, pools_within({HOST: budget.limit} if budget else {}):
        with reading({each.file for each in buffers if each.file}):
            copies = list(map(_copy_of, buffers))
        for buffer, copy in zip(buffers, copies, strict=True):
            # One that is not flat stays a copy, or every request would copy it again.
            if buffer.file and not flattening_bytes(buffer):
                _originals[buffer] = buffer.elements(), buffer.file
            buffer.move_to(copy, None, is_copy=True)


def _copy_of(buffer: ArrayBuffer) -> NDArray[Any]:
    array = buffer.elements()
    copy = snapshot(array, array.dtype).view(array.shape)
    if buffer.file:
        buffer.file.page_out()
    return copy


def go_back_to_files() -> weakref.WeakSet[ArrayBuffer]:
    """Gives up the copies of files that have not changed. Returns the buffers that had them."""
    moved: weakref.WeakSet[ArrayBuffer] = weakref.WeakSet()
    for buffer, (array, file) in list(_originals.items()):
        if not file.has_changed():
            buffer.move_to(array, file, is_copy=False)
            del _originals[buffer]
            moved.add(buffer)
    return moved
