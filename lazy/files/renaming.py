"""Opens and renames files so that one which tensors lie in can be replaced, on Windows too."""

from __future__ import annotations

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    import contextlib
    import ctypes
    import msvcrt
    import stat

    from lazy.scheduler.atomic import at_once

    _READ, _SHARE_ALL, _EXISTING = 0x80000000, 7, 3
    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.restype = ctypes.c_ssize_t

    def open_replaceable(path: str | Path, flags: int) -> int:
        """An opener for reading. Python's own would let nobody rename the file meanwhile."""
        name, access = str(path), ctypes.c_uint32(_READ)
        if (handle := _create_file(name, access, _SHARE_ALL, None, _EXISTING, 0, None)) == -1:
            error = ctypes.WinError(ctypes.get_last_error())
            raise OSError(error.errno, error.strerror, name)
        return msvcrt.open_osfhandle(handle, flags)

    def rename_over(draft: Path, target: Path) -> None:
        """Windows will not replace an open file. It is moved aside, to go with its last reader."""
        try:
            os.replace(draft, target)
        except PermissionError:
            if not target.is_file():
                raise
            aside = draft.with_suffix(".replaced")
            try:
                at_once([(os.rename, target, aside), (os.rename, draft, target)])
            finally:
                if not target.exists():
                    os.rename(aside, target)
                with contextlib.suppress(OSError):
                    aside.chmod(stat.S_IWRITE)
                    os.close(os.open(aside, os.O_RDONLY | os.O_TEMPORARY))

else:
    open_replaceable, rename_over = os.open, os.replace
