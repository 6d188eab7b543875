"""Reports whatever is wrong with a file's contents as a `ValueError` that names the file."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator

# What code that expects one structure raises when it meets another. Not every `Exception`, since
# a signal handler's own must pass.
_SIGNS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError)
_GIT_LFS_POINTER = b"version https://git-lfs"


def require_contents(file: io.BufferedReader) -> None:
    if not (opening := file.peek(len(_GIT_LFS_POINTER))):
        raise ValueError("it is empty")
    if opening.startswith(_GIT_LFS_POINTER):
        raise ValueError("it is a Git LFS pointer; `git lfs pull` fetches the real file")


@contextlib.contextmanager
def naming_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except KeyError as error:
        raise ValueError(f"cannot load {path}: it is missing {error}") from None
    except _SIGNS as error:
        raise ValueError(f"cannot load {path}: it is malformed ({error})") from error
