"""Names the version of the source that this process runs, for the keys of what is kept on disk."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import time
from collections.abc import Sequence

from lazy.devices import IMPORTED_AT


def of(packages: Sequence[str]) -> str:
    return " ".join(map(_digest, packages))


def has_changed(packages: Sequence[str]) -> bool:
    """Whether a file was written since `import lazy`, so that old and new code may be mixed."""
    listed = [_files(package) for package in packages]
    # No files are found in an archive, and so nothing is known of them.
    return not all(listed) or any(_was_written_since_import(n) for paths in listed for n in paths)


@functools.cache
def _digest(package: str) -> str:
    """If the files are no longer those that were imported, it is a name that nothing else has."""
    digest = hashlib.sha256()
    try:
        for path in _files(package):
            with open(path, "rb", buffering=0) as file:
                digest.update(file.read() + b"\0")
    except OSError:
        return os.urandom(32).hex()
    return os.urandom(32).hex() if has_changed([package]) else digest.hexdigest()


@functools.cache
def _files(package: str) -> list[str]:
    paths = []
    spec = importlib.util.find_spec(package)
    assert spec and spec.submodule_search_locations
    for folder, inner, names in os.walk(spec.submodule_search_locations[0]):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        paths += [os.path.join(folder, name) for name in sorted(names) if name.endswith(".py")]
    return paths


def _was_written_since_import(path: str) -> bool:
    try:
        # Not the time of modification, which an installer may set to that of the release.
        return IMPORTED_AT <= os.stat(path).st_ctime_ns <= time.time_ns()
    except OSError:
        return True
