"""A method leaves its rarer keywords, such as `where` and `order`, to NumPy's function of its name.

That dispatches back to `lazy`. The call fails first, so that the usual ones pay nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.tensor.hints import add_hint

_RARER = frozenset({"dtype", "initial", "kind", "mode", "order", "out", "where"})


def retried(error: TypeError, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """The result of a method's call that has failed, or else its error."""
    _, is_unexpected, keyword = str(error).partition("unexpected keyword argument '")
    if is_unexpected and keyword.partition("'")[0] in _RARER and hasattr(np, name):
        return getattr(np, name)(*args, **options)
    add_hint(error, name, args, options)
    raise error
