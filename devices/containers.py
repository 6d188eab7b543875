"""The limits that a container puts on this process: Linux's control groups, and Windows's jobs.

psutil reports the whole machine, and knows nothing of either.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")

# The files that hold a control group's limit and use, and its statistic of reclaimable file pages.
_VERSION_2 = ("memory.max", "memory.current", "inactive_file")
_VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")

# Classes of a job's information, each with the fields that are read of it.
_JOB_LIMITS = (9, struct.Struct("16x I 92x QQ 16x"))  # Flags, and bytes for a process and for all.
_JOB_RATE = (15, struct.Struct("IHH"))  # Flags, and then a rate, or a least and a most.
_LIMITS_PROCESS, _LIMITS_JOB = 0x100, 0x200
_HAS_CAP, _HAS_RANGE = 0x5, 0x11
_WHOLE_MACHINE = 10_000  # As a job's rate.


def memory_rooms(root: Path = ROOT) -> Iterator[int]:
    """The bytes that are left under each limit."""
    for group, is_version_1 in _groups(root, "memory"):
        limit, used, reclaimable = _VERSION_1 if is_version_1 else _VERSION_2
        # A group with no limit says "max", and one outside the container cannot be read.
        with contextlib.suppress(OSError, LookupError, ValueError):
            room = int((group / limit).read_text()) - int((group / used).read_text())
            yield room + statistic(group / "memory.stat", reclaimable)
    flags, for_process, for_job = _job_information(*_JOB_LIMITS)
    for flag, most in ((_LIMITS_PROCESS, for_process), (_LIMITS_JOB, for_job)):
        if flags & flag:
            import psutil

            yield max(0, most - psutil.Process().memory_info().vms)  # There, what is committed.


def cpu_quotas(root: Path = ROOT) -> Iterator[float]:
    """How many cores' worth of time each limit allows."""
    for group, is_version_1 in _groups(root, "cpu"):
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
            if quota > 0:
                yield quota / period
    flags, first, second = _job_information(*_JOB_RATE)
    for wanted, rate in ((_HAS_CAP, first), (_HAS_RANGE, second)):
        if flags & wanted == wanted and rate:
            yield rate / _WHOLE_MACHINE * (os.cpu_count() or 1)


def statistic(path: Path, name: str) -> int:
    """The number after a name, in one of Linux's files that have a name on each line."""
    rows = map(str.split, path.read_text(errors="replace").splitlines())
    return int({row[0]: row[1] for row in rows if row[1:]}[name])


def _groups(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of this process's group and of those around it, and whether of version 1."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for each in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controllers / each, bool(controllers)


def _job_information(kind: int, fields: struct.Struct) -> tuple[int, ...]:
    """Zeros, unless this process is in a job."""
    answer = ctypes.create_string_buffer(fields.size)
    if sys.platform == "win32":
        ctypes.windll.kernel32.QueryInformationJobObject(None, kind, answer, fields.size, None)
    return fields.unpack(answer)
