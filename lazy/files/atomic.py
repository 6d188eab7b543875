"""Replaces a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from lazy.files.renaming import rename_over


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the file's place if the block ends without an error.

    The earlier file is never written to, so whatever maps it keeps its values.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.partial")
    try:
        draft.touch(exist_ok=False)
        permissions = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        _flush(draft, os.O_RDWR)
        draft.chmod(permissions)
        rename_over(draft, target)
    except OSError as error:
        # The user has never heard of the draft.
        raise type(error)(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    with contextlib.suppress(OSError):  # Not every system can flush a folder.
        _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
