"""How much main memory this process could still get, within its container's limit too."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

# The files that hold a control group's limit and use, and its statistic of reclaimable file pages.
_VERSION_2 = ("memory.max", "memory.current", "inactive_file")
_VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


def available_bytes(root: Path = Path("/")) -> int | None:
    """None where the system does not say, which is anywhere but Linux."""
    rooms = list(_rooms_in_groups(root))
    with contextlib.suppress(OSError, LookupError, ValueError):
        rooms.append(1024 * _statistic(root / "proc/meminfo", "MemAvailable:"))
    return min(rooms, default=None)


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
    rows = map(str.split, path.read_text().splitlines())
    return int({row[0]: row[1] for row in rows}[name])
