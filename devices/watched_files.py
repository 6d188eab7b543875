"""Mapped files that tensors lie in, and whether another writer has changed them since."""

from __future__ import annotations

import _thread
import contextlib
import mmap
import os
import sys
import time
import weakref
import zlib
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from lazy.devices.pages import page_out
from lazy.devices.system_memory import affordable_threads

_CLOCK_TICK_SECONDS = 0.016  # Of the coarsest clock by which Linux or Windows dates a write.
_SAMPLES, _SAMPLE_BYTES = 16, 4096

# The oldest first. No Python runs when one dies: its reference takes itself out.
_watched: dict[weakref.ref[WatchedFile], None] = {}


class FileChangedError(ValueError):
    """Tensors were read from a file that has changed. The message names it."""


class WatchedFile:
    """A read-only map of a file. It follows the file itself, whatever becomes of its name."""

    def __init__(self, path: str, descriptor: int, pages: mmap.mmap, offset: int = 0) -> None:
        self.path, self.pages, self.offset = path, pages, offset
        self.descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        start = np.frombuffer(pages, np.uint8).ctypes.data
        self.addresses = range(start, start + len(pages))
        self._status, self._sample = os.fstat(self.descriptor), self._sampled()
        self.is_lost = self._status.st_size < offset + len(pages)
        _watched[weakref.ref(self, _watched.pop)] = None

    def has_changed(self) -> bool:
        if self.is_lost:
            return True
        then, now = self._status, os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            self.is_lost = True
        elif now.st_ctime_ns != then.st_ctime_ns:
            # A rename or a chmod does only this, but so can `cp -p` of a file of the same date.
            self.is_lost, self._status = self._sampled() != self._sample, now
        return self.is_lost

    def require_unchanged(self) -> None:
        if self.has_changed():
            raise FileChangedError(
                f"{self.path} has changed since tensors were loaded from it, so their values are "
                "lost; load it again. To replace such a file, rename another over it, as save does"
            )

    def outwait_last_write(self) -> None:
        """Returns once another write would get another date."""
        if 0 <= (age := time.time() - self._status.st_mtime) < _CLOCK_TICK_SECONDS:
            time.sleep(_CLOCK_TICK_SECONDS - age)

    def page_out(self) -> None:
        """Takes its pages out of the process's resident memory."""
        page_out(self.pages)

    def read_ahead(self, array: NDArray[Any]) -> None:
        """Starts the disk on an array that lies in it, unless its middle is in the file cache."""
        start, stop = (at - self.addresses.start + self.offset for at in byte_bounds(array))
        if sys.platform != "linux" or self._is_cached((start + stop) // 2):
            return
        if affordable_threads(1):
            with contextlib.suppress(RuntimeError):  # Python has no thread to spare.
                _thread.start_new_thread(self._read_into_cache, (start, stop - start))

    def _is_cached(self, offset: int) -> bool:
        """False too if the file system cannot say, or a Python built on an old C library."""
        if (without_waiting := getattr(os, "RWF_NOWAIT", None)) is not None:
            with contextlib.suppress(OSError, NotImplementedError):
                return bool(os.preadv(self.descriptor, [bytearray(1)], offset, without_waiting))
        return False

    def _read_into_cache(self, start: int, nbytes: int) -> None:
        """This copies nothing. `MADV_WILLNEED` would fetch small pages, which are slower to map."""
        with contextlib.suppress(OSError), open(os.devnull, "wb", buffering=0) as nowhere:
            os.sendfile(nowhere.fileno(), self.descriptor, start, nbytes)

    def _sampled(self) -> int:
        if not hasattr(os, "pread"):  # Windows lets nobody copy over a mapped file.
            return 0
        step, checksum = max(_SAMPLE_BYTES, len(self.pages) // _SAMPLES), 0
        for start in range(self.offset, self.offset + len(self.pages), step):
            checksum = zlib.crc32(os.pread(self.descriptor, _SAMPLE_BYTES, start), checksum)
        return checksum


def are_any() -> bool:
    return bool(_watched)


def are_too_many() -> bool:
    """Each takes two descriptors, and half of the process's are left to the user."""
    return hasattr(os, "sysconf") and 0 < os.sysconf("SC_OPEN_MAX") < 4 * len(_watched)


def file_under(array: NDArray[Any]) -> WatchedFile | None:
    """The watched file in whose map an array lies."""
    if _watched and array.size:
        address = array.ctypes.data
        for reference in reversed(_watched.copy()):
            if (file := reference()) and address in file.addresses:
                return file
    return None


def watch(array: np.memmap[Any, Any]) -> WatchedFile | None:
    """Watches the file of a read-only `memmap` from now on, if it still has its name."""
    if (known := file_under(array)) and not known.has_changed():
        return known
    pages: Any = array
    while isinstance(pages, np.ndarray):
        pages = pages.base
    if array.filename is None or not isinstance(pages, mmap.mmap):
        return None
    offset = array.offset - array.offset % mmap.ALLOCATIONGRANULARITY
    try:
        with open(array.filename, "rb", buffering=0) as named:
            # With another size, the name has passed to another file.
            if os.fstat(named.fileno()).st_size != pages.size():
                return None
            file = WatchedFile(str(array.filename), named.fileno(), pages, offset)
    except (FileNotFoundError, PermissionError):
        return None
    file.outwait_last_write()
    return file
