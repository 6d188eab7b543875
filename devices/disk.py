"""Buffers in files that have no name, so none is left behind whatever happens."""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Sequence

import numpy as np

from lazy.devices.host import ArrayBuffer
from lazy.devices.pages import page_out
from lazy.devices.shortage import retried
from lazy.graph.dtypes import DType
from lazy.graph.node import Node

LEAST_FILE_BYTES = 16 << 10  # Each takes a file descriptor and a mapping.
_CHUNK_BYTES = 1 << 20

# No Python runs when a map dies: its reference takes itself out.
_maps: dict[weakref.ref[mmap.mmap], None] = {}


class DiskBuffer(ArrayBuffer):
    """A buffer in a mapped file. The system's file cache drops its pages when memory is short."""

    __slots__ = ("_pages",)
    is_borrowed = False

    def __init__(self, size: int, dtype: DType, folder: str) -> None:
        import tempfile  # It takes 5 ms, and few processes spill.

        nbytes = size * dtype.itemsize
        try:
            with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                _reserve(file.fileno(), nbytes)
                self._pages = retried(mmap.mmap, file.fileno(), nbytes)
        except OSError as error:
            reason = f"cannot spill {nbytes:,} bytes: {error.strerror}"
            raise OSError(error.errno, reason, folder) from None
        super().__init__(np.frombuffer(self._pages, dtype), "cpu", viewed=self._pages)
        _maps[weakref.ref(self._pages, _maps.pop)] = None

    def page_out(self) -> None:
        """Takes its pages out of the process's resident memory. The file keeps the data."""
        page_out(self._pages)


def has_spills() -> bool:
    return bool(_maps)


def page_out_spills() -> None:
    """Takes every buffer that is on the disk out of the process's resident memory."""
    for reference in _maps.copy():
        if (pages := reference()) is not None:
            page_out(pages)


def move_to_disk(aliases: Sequence[Node], folder: str) -> None:
    """Gives nodes that share a buffer a file with the same elements instead."""
    first = aliases[0]
    assert first.buffer
    file = DiskBuffer(first.size, first.dtype, folder)
    file.view(first.shape)[...] = first.buffer.view(first.shape)
    file.page_out()
    for node in aliases:
        node.buffer = file


def _reserve(descriptor: int, nbytes: int) -> None:
    """Claims the space now. A write through a map to a full disk would kill the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, nbytes)
        return
    while nbytes > 0:
        nbytes -= os.write(descriptor, bytes(min(nbytes, _CHUNK_BYTES)))
