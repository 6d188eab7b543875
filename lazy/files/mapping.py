"""What the formats share: arrays on the pages of a file, and checksums of its parts."""

from __future__ import annotations

import math
import mmap
import os
import zlib
from typing import Any, BinaryIO, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.devices.shortage import retried
from lazy.devices.watched_files import WatchedFile
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape

Arrays: TypeAlias = dict[str, NDArray[Any]]
Contents: TypeAlias = dict[str, Any]  # Arrays, and whatever else an npz holds.

CHUNK_BYTES = 1 << 20


def _mapped(file: BinaryIO) -> mmap.mmap:
    """On Windows, mapping rewinds the descriptor, unknown to the file's buffer."""
    position = os.lseek(descriptor := file.fileno(), 0, os.SEEK_CUR)
    try:
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)


class MappedFile:
    """An open file. Its arrays keep the map alive after it is closed, and tensors the watch too."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.watched = WatchedFile(file.name, file.fileno(), retried(_mapped, file))

    def array(
        self, start: int, shape: Shape, dtype: DType, order: Literal["C", "F"] = "C"
    ) -> NDArray[Any]:
        elements = np.frombuffer(self.watched.pages, dtype, math.prod(shape), start)
        return elements.reshape(shape, order=order)

    def crc32(self, start: int, length: int, initial: int = 0) -> int:
        """Reads the file and not the map, whose pages would count as this process's memory."""
        self.file.seek(start)
        for done in range(0, length, CHUNK_BYTES):
            initial = zlib.crc32(self.file.read(min(CHUNK_BYTES, length - done)), initial)
        return initial


def failed_checksum(name: str) -> ValueError:
    return ValueError(
        f"{name!r} is damaged: it does not match its checksum. If it was edited on purpose, "
        "load(..., verify=False) takes it as it is"
    )
