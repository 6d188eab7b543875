"""Keeps compiled code between processes. A cache that fails only costs a compile."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _path(key: str) -> Path:
    root = os.environ.get("LAZY_CACHE_DIR") or platformdirs.user_cache_dir("lazy-dataflow")
    return Path(root, "kernels", hashlib.sha256(key.encode()).hexdigest())


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def read(key: str) -> bytes | None:
    """What was written under the key, or None if it is missing or damaged."""
    path = _path(key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return content if checksum == _checksum(path, content) else None


def write(key: str, content: bytes) -> None:
    """Stores the entry whole or not at all, readable by this user alone."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(path, content) + content)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
