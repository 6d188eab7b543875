"""Guards reads of buffers that lie in mapped files, which another program may change."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Collection, Iterable, Iterator

from lazy.devices.disk import DiskBuffer, has_spills
from lazy.devices.host import ArrayBuffer
from lazy.devices.streaming import LEAST_STREAMED_BYTES, streaming
from lazy.devices.watched_files import WatchedFile, are_any
from lazy.graph.node import Node
from lazy.scheduler.lock import lock
from lazy.scheduler.memory.budget import budget_for

_UNGUARDED = contextlib.nullcontext()


def files_of(nodes: Iterable[Node]) -> set[WatchedFile]:
    """The files that realized nodes lie in."""
    if not are_any():
        return set()
    return {
        node.buffer.file
        for node in nodes
        if isinstance(node.buffer, ArrayBuffer) and node.buffer.file
    }


def is_large_file(node: Node) -> bool:
    buffer = node.buffer
    is_mapped = isinstance(buffer, DiskBuffer) or (isinstance(buffer, ArrayBuffer) and buffer.file)
    return bool(is_mapped) and node.nbytes >= LEAST_STREAMED_BYTES


def reading(
    files: Collection[WatchedFile], *, is_short_of_room: bool = False, spills: bool = False
) -> contextlib.AbstractContextManager[None]:
    """A block that raises `FileChangedError` if a file has changed before it or during it.

    Under a budget, what it reads does not stay in resident memory. Nor does what it `spills`.
    """
    spills = spills or has_spills()
    if not files:
        return streaming((), spills=True) if spills else _UNGUARDED
    return _guarded(files, is_short_of_room or budget_for(()) is not None, spills)


def _surviving_truncation(
    files: Collection[WatchedFile],
) -> contextlib.AbstractContextManager[None]:
    if sys.platform != "linux":
        return _UNGUARDED
    from lazy.devices.bus_errors import surviving_truncation

    return surviving_truncation(files)


@contextlib.contextmanager
def _guarded(files: Collection[WatchedFile], is_budgeted: bool, spills: bool) -> Iterator[None]:
    for file in files:
        file.require_unchanged()
    try:
        with (
            lock,
            _surviving_truncation(files),
            streaming(files if is_budgeted else (), spills=spills),
        ):
            yield
    finally:  # Also after an error, which other values may have caused.
        for file in files:
            file.require_unchanged()
