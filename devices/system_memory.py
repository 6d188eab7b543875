"""How much main memory this process could still get, within its own and its container's limits."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

# The files that hold a control group's limit and use, and its statistic of reclaimable file pages.
_VERSION_2 = ("memory.max", "memory.current", "inactive_file")
_VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
# The limits of `ulimit -v` and `ulimit -d`, each with the statistic that it applies to.
_ADDRESS_SPACE, _DATA = ("Max address space", "VmSize:"), ("Max data size", "VmData:")
# With glibc a thread maps 72 MB for its stack and heap, and a plan leaves a fifth of the room free.
_ADDRESSES_PER_THREAD = 512 << 20


def available_bytes(root: Path = Path("/")) -> int | None:
    """None where the system does not say, which is anywhere but Linux."""
    rooms = [*_rooms_in_groups(root), *_rooms_in_process(root, _ADDRESS_SPACE, _DATA)]
    with contextlib.suppress(OSError, LookupError, ValueError):
        rooms.append(1024 * _statistic(root / "proc/meminfo", "MemAvailable:"))
    return min(rooms, default=None)


def affordable_threads(wanted: int, root: Path = Path("/")) -> int:
    """How many of so many new threads a limited address space has room for."""
    rooms = _rooms_in_process(root, _ADDRESS_SPACE)
    return min([wanted, *(room // _ADDRESSES_PER_THREAD for room in rooms)])


def _rooms_in_process(root: Path, *kinds: tuple[str, str]) -> Iterator[int]:
    with contextlib.suppress(OSError, LookupError, ValueError):
        limits = (root / "proc/self/limits").read_text()
        for name, used in kinds:
            if soft := re.search(rf"{name} +(\d+)", limits):
                yield max(0, int(soft[1]) - 1024 * _statistic(root / "proc/self/status", used))


def _rooms_in_groups(root: Path) -> Iterator[int]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controllers not in ("", "memory"):
            continue
        limit, used, reclaimable = _VERSION_1 if controllers else _VERSION_2
        own = Path(path.lstrip("/"))
        for group in (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents)):
            # A group with no limit says "max", and one outside the container cannot be read.
            with contextlib.suppress(OSError, LookupError, ValueError):
                room = int((group / limit).read_text()) - int((group / used).read_text())
                yield room + _statistic(group / "memory.stat", reclaimable)


def _statistic(path: Path, name: str) -> int:
    rows = map(str.split, path.read_text(errors="replace").splitlines())
    return int({row[0]: row[1] for row in rows if row[1:]}[name])
