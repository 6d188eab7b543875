"""Gives back resident memory that holds nothing of use: malloc's free pages, and LLVM's code."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import sys

_TOLERATED_BYTES = 8 << 20  # Pages that are given back cost a fault when they are used again.


@functools.cache
def _c_library() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if sys.platform == "linux" else None


class _Heap:
    least_uncounted = 0  # Since it was last trimmed.


def trim_heap(counted: int, spare: int) -> None:
    """Trims it if the memory beyond the `counted` bytes has grown by more than is `spare`.

    glibc keeps up to 64 MB that NumPy has freed, and more if a live block lies above them.
    """
    if trim := getattr(_c_library(), "malloc_trim", None):
        with contextlib.suppress(OSError):
            uncounted = _anonymous_bytes() - counted
            if uncounted - _Heap.least_uncounted > max(spare, _TOLERATED_BYTES):
                trim(ctypes.c_size_t(0))
                _Heap.least_uncounted = _anonymous_bytes() - counted
            _Heap.least_uncounted = min(_Heap.least_uncounted, uncounted)


def _anonymous_bytes() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, in_files, *_ = file.read(128).split()
    return mmap.PAGESIZE * (int(resident) - int(in_files))


def page_out_compiler() -> None:
    """A compile touches about 70 MB of LLVM's file. The next one reads them from the file cache."""
    if (library := _c_library()) and "llvmlite.binding" in sys.modules:
        for start, stop in _unwritten_maps("libllvmlite"):
            size = ctypes.c_size_t(stop - start)
            library.madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)


@functools.cache
def _unwritten_maps(name: str) -> list[list[int]]:
    """The bounds of a shared library's read-only parts, but for those that the loader relocated."""
    import psutil

    try:
        maps = psutil.Process().memory_maps(grouped=False)
    except (OSError, psutil.Error):
        return []
    own = (each for each in maps if name in each.path.rpartition("/")[2])
    same = (each for each in own if "w" not in each.perms and not each.anonymous + each.swap)
    return [[int(bound, 16) for bound in each.addr.split("-")] for each in same]
