"""Keeps compiled code and plans between processes. A cache that fails only costs time.

It holds machine code that will run, so it is used only while nobody else can write to it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
from pathlib import Path

import platformdirs

MOST_BYTES = 256 << 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# A write looks the folder over with a chance that comes to this many times for each fill of it.
_LOOKS_PER_FILL = 32
# That of an entry or of a draft. `LAZY_CACHE_DIR` may name a folder that has the user's own files.
_OWN_NAME = "[0-9a-f]{64}|[0-9a-f]{16}"


def _path(key: str) -> Path:
    root = os.environ.get("LAZY_CACHE_DIR") or platformdirs.user_cache_dir("lazy-dataflow")
    return Path(root, "kernels", hashlib.sha256(key.encode()).hexdigest())


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):  # Windows keeps a user's cache folder private itself.
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def read(key: str) -> bytes | None:
    """What was written under the key, or None if it is missing, damaged or not private."""
    path = _path(key)
    try:
        with path.open("rb") as file:
            if not (_is_private(path.parent.stat()) and _is_private(os.fstat(file.fileno()))):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content if checksum == _checksum(path, content) else None


def write(key: str, content: bytes) -> None:
    """Stores the entry whole or not at all, readable by this user alone."""
    path = _path(key)
    checksum = _checksum(path, content)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(path.parent.stat()):
            return
        # Not `tempfile`, whose first use takes a lock that a signal handler would wait for.
        draft = path.with_name(os.urandom(8).hex())
        try:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(checksum + content)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        # The checksum is the dice, so that processes need share no count.
        if int.from_bytes(checksum[:8]) % MOST_BYTES < len(content) * _LOOKS_PER_FILL:
            _prune(path.parent)


def _prune(folder: Path) -> None:
    """Keeps the entries that were used last, and leaves room for the writes until the next look."""
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            if re.fullmatch(_OWN_NAME, entry.name) and entry.is_file():
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES * 3 // 4:
            Path(path).unlink(missing_ok=True)
