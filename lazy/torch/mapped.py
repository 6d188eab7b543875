"""Finds plain tensors that lie in a file, as those of `from_pretrained` do, so they can stay there.

PyTorch maps a file privately and does not say which. Linux does, and whether a page was written.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lazy.devices import watched_files
from lazy.devices.watched_files import WatchedFile
from lazy.graph.node import Node
from lazy.semantics.conversion import from_host
from lazy.torch import host

_PRIVATE_MAP = re.compile(
    rb"^(\w+)-(\w+) r..p (\w+) \S+ (\d+) +(/.*)\n(?s:.*?)^Anonymous: +(\d+)(?s:.*?)^Swap: +(\d+)",
    re.MULTILINE,
)


class _Map(NamedTuple):
    addresses: range
    offset: int
    inode: int
    path: str


class MappedTensors:
    """It looks at the process's maps once, so it serves one move."""

    def __init__(self) -> None:
        self._files: dict[_Map, WatchedFile | None] = {}

    def in_file(self, plain: torch.Tensor) -> Node | None:
        """A node on the same bytes of the file, if the tensor's are still those."""
        is_plain = plain.is_contiguous() and not (plain.is_conj() or plain.is_neg())
        if not (is_plain and plain.numel()) or plain.untyped_storage().resizable():
            return None
        first, last = plain.data_ptr(), plain.data_ptr() + plain.nbytes - 1
        found = next((n for n in self._maps if first in n.addresses and last in n.addresses), None)
        if found is None or first % plain.itemsize:
            return None
        if found not in self._files:
            self._files[found] = _watched(found)
        if not (file := self._files[found]):
            return None
        start = found.offset + first - found.addresses.start
        array = np.frombuffer(file.pages, host.DTYPES[plain.dtype], plain.numel(), start)
        return from_host(array.reshape(plain.shape), copy=False)

    @functools.cached_property
    def _maps(self) -> list[_Map]:
        """The private maps of which no page has been written."""
        with contextlib.suppress(OSError):
            return [
                _Map(range(int(low, 16), int(high, 16)), int(at, 16), int(inode), os.fsdecode(path))
                for low, high, at, inode, path, *written in _PRIVATE_MAP.findall(
                    Path("/proc/self/smaps").read_bytes()
                )
                if not any(map(int, written))
            ]
        return []


def _watched(known: _Map) -> WatchedFile | None:
    """None if the name has passed to another file, or to none."""
    with contextlib.suppress(OSError, ValueError), open(known.path, "rb", buffering=0) as named:
        if os.fstat(named.fileno()).st_ino == known.inode and not watched_files.are_too_many():
            pages = mmap.mmap(named.fileno(), 0, access=mmap.ACCESS_READ)
            file = WatchedFile(known.path, named.fileno(), pages)
            file.outwait_last_write()
            return file
    return None
