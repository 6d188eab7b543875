"""Halves are stored narrow and computed in float32."""

from __future__ import annotations

from lazy.functions.creation import asarray
from lazy.graph import dtypes
from lazy.tensor import Tensor, TensorLike


def widened(input: TensorLike) -> tuple[Tensor, dtypes.DType]:
    """The input in the dtype to compute in, and the dtype of the result."""
    x = asarray(input)
    dtype = dtypes.floating(x.dtype)
    return x.astype(dtypes.accumulator(dtype)), dtype
