"""Checks on the values of arguments, which raise when data is asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazy.functions.creation import asarray
from lazy.graph import build
from lazy.tensor import Tensor, TensorLike, holds_tensor


def required(
    x: Tensor, holds: Tensor, complaint: str, error: type[Exception] = ValueError
) -> Tensor:
    """A tensor equal to x, which cannot be computed unless `holds` is true everywhere."""
    return Tensor._of(build.required(x._node, holds._node, error, complaint))


def validated(
    given: TensorLike,
    test: Callable[[Any], Any],
    complaint: str,
    error: type[Exception] = ValueError,
) -> Tensor:
    """An argument that passes a test everywhere. Values that are at hand raise at once."""
    x = asarray(given)
    if isinstance(given, Tensor) or holds_tensor(given):
        return required(x, test(x), complaint, error)
    if not np.all(test(np.asarray(given))):
        raise error(complaint)
    return x
