"""Names the version of the source that this process runs, for the keys of what is kept on disk."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import time
from collections.abc import Iterator, Sequence

from lazy.devices import IMPORTED_AT


def of(packages: Sequence[str]) -> str:
    return " ".join(map(_first_version, packages))


def has_changed(packages: Sequence[str]) -> bool:
    """Whether a file was written since `import lazy`, so that old and new code may be mixed."""
    return any(_version(package) != _first_version(package) for package in packages)


def _version(package: str) -> str:
    """A digest of its files' sizes and times, or a name that nothing else has if they cannot tell.

    The time of the last change to a file's status is there because no installer can set it.
    """
    spec = importlib.util.find_spec(package)
    assert spec and spec.submodule_search_locations
    try:
        files = sorted(_files(spec.submodule_search_locations[0]))
    except OSError:  # As in an archive.
        files = []
    now = time.time_ns()
    if not files or any(IMPORTED_AT <= max(times) <= now for _, _, *times in files):
        return os.urandom(32).hex()
    return hashlib.sha256(repr(files).encode()).hexdigest()


_first_version = functools.cache(_version)


def _files(folder: str) -> Iterator[tuple[str, int, int, int]]:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(".py"):
            status = entry.stat()
            yield entry.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _files(entry.path)
