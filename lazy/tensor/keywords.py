"""A method leaves its rarer arguments, such as `out` and `where`, to NumPy's function of its name.

That dispatches back to `lazy`. The call fails first, so that the usual ones pay nothing.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazy.tensor.hints import add_hint


def retried(
    error: TypeError, ours: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]
) -> Any:
    """The result of a method's call that has failed in our function, or else its error."""
    name = ours.__name__
    if hasattr(np, name) and not _takes(ours, args, options):
        try:
            return getattr(np, name)(*args, **options)
        except TypeError as numpys:
            error = numpys
    add_hint(error, name, args, options)
    raise error


def _takes(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    return True
