"""Reports whatever is wrong with a file's contents as a `ValueError` that names the file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

# What code that expects one structure raises when it meets another. Not every `Exception`, since
# a signal handler's own must pass.
_SIGNS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError)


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
