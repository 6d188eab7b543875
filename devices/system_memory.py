"""How much main memory this process could still get, within its own and its container's limits."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from lazy.devices.containers import ROOT, memory_rooms, statistic

SHARE_OF_AVAILABLE = 0.8  # That work may plan on. The rest is for Python and other processes.

# The limits of `ulimit -v` and `ulimit -d`, each with the statistic that it applies to. Only Linux
# enforces them.
_ADDRESS_SPACE, _DATA = ("Max address space", "VmSize:"), ("Max data size", "VmData:")
# With glibc a thread maps 72 MB for its stack and heap, and a plan leaves a fifth of the room free.
_ADDRESSES_PER_THREAD = 512 << 20


def available_bytes(root: Path = ROOT) -> int | None:
    """None where the system does not say, as in a sandbox that hides `/proc`."""
    import psutil  # It takes 20 ms, which small programs are spared.

    rooms = [*memory_rooms(root), *_rooms_in_process(root, _ADDRESS_SPACE, _DATA)]
    with contextlib.suppress(OSError):
        rooms.append(psutil.virtual_memory().available)
    return min(rooms, default=None)


def affordable_threads(wanted: int, root: Path = ROOT) -> int:
    """How many of so many new threads a limited address space has room for."""
    rooms = _rooms_in_process(root, _ADDRESS_SPACE)
    return min([wanted, *(room // _ADDRESSES_PER_THREAD for room in rooms)])


def _rooms_in_process(root: Path, *kinds: tuple[str, str]) -> Iterator[int]:
    with contextlib.suppress(OSError, LookupError, ValueError):
        limits = (root / "proc/self/limits").read_text()
        for name, used in kinds:
            if soft := re.search(rf"{name} +(\d+)", limits):
                yield max(0, int(soft[1]) - 1024 * statistic(root / "proc/self/status", used))
