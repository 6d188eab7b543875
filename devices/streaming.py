"""Takes the pages of mapped files out of resident memory while work streams through them.

A thread watches, so that it holds for any reader: kernels, NumPy, a checksum or a save. That is
always safe, since a page that is needed again comes back from the file.
"""

from __future__ import annotations

import _thread
import contextlib
import weakref
from collections.abc import Collection, Iterator
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from lazy.devices.watched_files import WatchedFile

if TYPE_CHECKING:
    from psutil import Process

RESIDENT_BYTES = 16 << 20  # What may gather before it is given back.
_LOOK_SECONDS = 0.002  # Two Zen 3 cores map about as much again in this time.


@contextlib.contextmanager
def streaming(files: Collection[WatchedFile]) -> Iterator[None]:
    if sum(len(each.pages) for each in files) <= RESIDENT_BYTES:
        yield
        return
    import psutil  # Not in the thread, where a fork could leave it half imported.

    ending: SimpleQueue[None] = SimpleQueue()
    with contextlib.suppress(RuntimeError):  # Python is exiting, or has no thread to spare.
        _thread.start_new_thread(_watch, (tuple(files), psutil.Process(), weakref.ref(ending)))
    try:
        yield
    finally:
        ending.put(None)
        for file in files:
            file.page_out()


def _watch(
    files: Collection[WatchedFile], process: Process, ending: weakref.ref[SimpleQueue[None]]
) -> None:
    """It also ends if an interrupt has kept the block from saying so."""
    least = process.memory_info().rss
    while (queue := ending()) is not None:
        with contextlib.suppress(Empty):
            return queue.get(timeout=_LOOK_SECONDS)
        del queue
        if (resident := process.memory_info().rss) > least + RESIDENT_BYTES:
            for file in files:
                file.page_out()
            least = process.memory_info().rss
        least = min(least, resident)
