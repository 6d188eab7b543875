"""Halves are stored narrow and computed in float32."""

from __future__ import annotations

from lazy.functions.creation import asarray
from lazy.graph import dtypes
from lazy.semantics.promotion import floating
from lazy.tensor import Tensor, TensorLike, node_of


def widened(input: TensorLike, *beside: TensorLike) -> tuple[Tensor, dtypes.DType]:
    """The input in the dtype to compute in, and the dtype of the result.

    A weak or integer input takes the dtype of the floats beside it, such as the layer's weights.
    """
    x = asarray(input)
    if dtypes.is_weak(dtype := floating(x._node)):
        dtype = floating(x._node, *(node_of(each) for each in beside if each is not None))
    return x.astype(dtypes.accumulator(dtype)), dtype
