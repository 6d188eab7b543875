"""Takes pages from the system, and gives them back."""

from __future__ import annotations

import mmap
import sys

if sys.platform == "win32":
    import ctypes

    import numpy as np

    def private_pages(nbytes: int) -> mmap.mmap:
        """Zeroed memory. Windows would charge twice for a map that is copied when written."""
        return mmap.mmap(-1, nbytes)

    def page_out(pages: mmap.mmap) -> None:
        """Takes a file's map out of the working set, as unlocking does to what is not locked."""
        start = ctypes.c_void_p(np.frombuffer(pages, np.uint8).ctypes.data)
        ctypes.windll.kernel32.VirtualUnlock(start, ctypes.c_size_t(len(pages)))

else:

    def private_pages(nbytes: int) -> mmap.mmap:
        """Zeroed memory, which a forked child does not share."""
        return mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)

    def page_out(pages: mmap.mmap) -> None:
        """Takes a file's map out of the process's resident memory. The file keeps the data."""
        pages.madvise(mmap.MADV_DONTNEED)
