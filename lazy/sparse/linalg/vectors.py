"""The arithmetic that the solvers share."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.functions.creation import asarray
from lazy.functions.elementwise import isfinite, sqrt, where
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.semantics.promotion import default_float
from lazy.tensor import Tensor, TensorLike


def inner(x: Tensor, y: Tensor) -> Tensor:
    return (x.conj() * y).sum()


def length(x: Tensor) -> Tensor:
    return sqrt(inner(x, x).real)


def nonzero(divisor: Tensor) -> Tensor:
    """For a quotient that is not used if its divisor is zero."""
    return where(divisor == 0, 1, divisor)


def scale_of(x: Tensor) -> Tensor:
    """What to divide a vector by, so that its squares neither overflow nor vanish."""
    peak = abs(x).max() if x.size else x.real.sum()
    return where(isfinite(peak) & (peak > 0), peak, 1)


def epsilon(dtype: DType) -> float:
    return float(np.finfo(dtype).eps)


def working_dtype(*operands: Any) -> DType:
    """Float32 or wider. As in arithmetic, integers and weak floats yield to other floats."""
    chosen = [each.dtype for each in operands if each.dtype in dtypes.INEXACT]
    dtype = chosen[0] if chosen else default_float()
    for each in chosen:
        dtype = dtypes.promote(dtype, each)
    return dtypes.strong(dtypes.accumulator(dtype))


def as_vector(given: TensorLike, size: int, name: str) -> Tensor:
    if (x := asarray(given)).shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must be a vector of length {size}, not of shape {x.shape}")
    return x.reshape(size)
