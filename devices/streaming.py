"""Takes the pages of mapped files out of resident memory while work streams through them.

A thread watches, so that it holds for any reader: kernels, NumPy, a checksum or a save. That is
always safe, since a page that is needed again comes back from the file.
"""

from __future__ import annotations

import _thread
import contextlib
import time
import weakref
from collections.abc import Collection, Iterator
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from lazy.devices.disk import page_out_spills
from lazy.devices.watched_files import WatchedFile

if TYPE_CHECKING:
    from psutil import Process

RESIDENT_BYTES = 16 << 20  # What may gather before it is given back.
LEAST_STREAMED_BYTES = 64 << 20  # A smaller array is left to the thread that watches.
_LOOK_SECONDS = 0.002  # Two Zen 3 cores map about as much again in this time.
_LEAST_LOOK_SECONDS = 0.0002  # A look takes about a tenth of this.

# No Python runs when a watch dies: its reference takes itself out.
_watches: dict[weakref.ref[_Watch], None] = {}


class _Watch:
    def __init__(self, files: Collection[WatchedFile], process: Process) -> None:
        self._files, self._process = tuple(files), process
        self._least, self._looked = process.memory_info().rss, 0.0
        self.ending: SimpleQueue[None] = SimpleQueue()

    def look(self) -> None:
        if (now := time.perf_counter()) < self._looked + _LEAST_LOOK_SECONDS:
            return
        self._looked, resident = now, self._process.memory_info().rss
        if resident > self._least + RESIDENT_BYTES:
            self.page_out()
            self._least = self._process.memory_info().rss
        self._least = min(self._least, resident)

    def page_out(self) -> None:
        for file in self._files:
            file.page_out()
        page_out_spills()


@contextlib.contextmanager
def streaming(files: Collection[WatchedFile], *, spills: bool = False) -> Iterator[None]:
    """With `spills`, the work may read or write buffers on the disk, whose pages leave too."""
    if not spills and sum(len(each.pages) for each in files) <= RESIDENT_BYTES:
        yield
        return
    import psutil  # Not in the thread, where a fork could leave it half imported.

    watch = _Watch(files, psutil.Process())
    _watches[reference := weakref.ref(watch, _watches.pop)] = None
    with contextlib.suppress(RuntimeError):  # Python is exiting, or has no thread to spare.
        _thread.start_new_thread(_look_until_ended, (reference, watch.ending))
    try:
        yield
    finally:
        watch.ending.put(None)
        watch.page_out()
        del watch  # A traceback may keep this frame.


def keep_up() -> None:
    """A loop in Python calls this at each turn, since a busy machine holds the thread up."""
    for reference in _watches.copy():
        if watch := reference():
            watch.look()


def _look_until_ended(reference: weakref.ref[_Watch], ending: SimpleQueue[None]) -> None:
    """It also ends if an interrupt has kept the block from saying so."""
    while watch := reference():
        watch.look()
        del watch
        with contextlib.suppress(Empty):
            return ending.get(timeout=_LOOK_SECONDS)
