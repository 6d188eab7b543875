"""Sums of exponentials, with SciPy's arguments."""

from __future__ import annotations

import math
from typing import Any

from lazy.functions import elementwise as xp
from lazy.functions import reductions
from lazy.functions.creation import asarray, asarrays
from lazy.graph import dtypes
from lazy.semantics.shapes import Axes
from lazy.tensor import Tensor, TensorLike


def _floats(x: TensorLike) -> Tensor:
    tensor = asarray(x)
    return tensor.astype(dtypes.floating(tensor.dtype), copy=False)


def _finite_peak(x: Tensor, axis: Axes) -> Tensor:
    peak = (Tensor.max if x.size else Tensor.sum)(x.detach().real, axis, keepdims=True)
    return xp.where(xp.isfinite(peak), peak, 0)


def softmax(x: TensorLike, axis: Axes = None) -> Tensor:
    """`exp(x)`, scaled to sum to one over the axes: by default, all."""
    powers = xp.exp((x := _floats(x)) - _finite_peak(x, axis))
    return xp.divide(powers, powers.sum(axis, keepdims=True))


def log_softmax(x: TensorLike, axis: Axes = None) -> Tensor:
    """`log(softmax(x, axis))`, without underflow."""
    shifted = (x := _floats(x)) - _finite_peak(x, axis)
    return xp.subtract(shifted, xp.log(xp.exp(shifted).sum(axis, keepdims=True)))


def logsumexp(
    a: TensorLike,
    axis: Axes = None,
    b: TensorLike = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`log(sum(b * exp(a)))`, without overflow. With `return_sign`, of the sum's magnitude."""
    if b is None and not return_sign:
        return reductions.logsumexp(a, axis, keepdims=keepdims)
    a, b = asarrays(_floats(a), 1 if b is None else b)
    peak = _finite_peak(xp.where(b == 0, -math.inf, a), axis)
    powers = xp.exp(a - peak)
    total = xp.where((b == 0) & ~xp.isfinite(powers), 0, b * powers).sum(axis, keepdims=keepdims)
    found = xp.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (found, xp.sign(total)) if return_sign else found
