"""Functions that combine elements along axes."""

from __future__ import annotations

import math
from typing import Any

from lazy.functions.creation import asarray
from lazy.functions.elementwise import exp, isfinite, log, where
from lazy.graph import build, dtypes
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op, identity_of
from lazy.semantics import reductions
from lazy.semantics.promotion import floating
from lazy.semantics.shapes import Axes, as_axes, as_axis
from lazy.tensor import Tensor, TensorLike, node_of

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "logsumexp", "max", "mean", "min", "prod", "ptp", "std",
    "sum", "var",
]  # fmt: skip


def sum(
    x: TensorLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    """The sum. Integers are summed in 64 bits, and 16-bit floats in float32."""
    return asarray(x).sum(axis, dtype, keepdims=keepdims)


def prod(
    x: TensorLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    """The product. Its gradient is right at zeros too."""
    return asarray(x).prod(axis, dtype, keepdims=keepdims)


def mean(
    x: TensorLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    """The mean. Integers give a weak float64."""
    return asarray(x).mean(axis, dtype, keepdims=keepdims)


def var(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The variance. `ddof` is NumPy's name for `correction`."""
    return asarray(x).var(axis, ddof=_either(correction, ddof), keepdims=keepdims)


def std(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The standard deviation. For constant data its gradient is zero."""
    return asarray(x).std(axis, ddof=_either(correction, ddof), keepdims=keepdims)


def _either(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ValueError("correction and ddof are the same argument; give only one")
    return correction or ddof


def max(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest value, or NaN if there is one. Ties share the gradient."""
    return asarray(x).max(axis, keepdims=keepdims)


def min(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest value, or NaN if there is one. Ties share the gradient."""
    return asarray(x).min(axis, keepdims=keepdims)


def ptp(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest value less the smallest."""
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def argmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the largest value first occurs."""
    return asarray(x).argmax(axis, keepdims=keepdims)


def argmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the smallest value first occurs."""
    return asarray(x).argmin(axis, keepdims=keepdims)


def any(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is not zero."""
    return asarray(x).any(axis, keepdims=keepdims)


def all(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return asarray(x).all(axis, keepdims=keepdims)


def cumsum(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum, of the flattened array if there is no axis."""
    return asarray(x).cumsum(axis, dtype)


def cumprod(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running product, of the flattened array if there is no axis."""
    return asarray(x).cumprod(axis, dtype)


def cumulative_sum(
    x: TensorLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum, which `include_initial` starts at zero."""
    return _cumulative(Op.ADD, node_of(x), axis, dtype, include_initial)


def cumulative_prod(
    x: TensorLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product, which `include_initial` starts at one."""
    return _cumulative(Op.MULTIPLY, node_of(x), axis, dtype, include_initial)


def _cumulative(combine: Op, x: Node, axis: int | None, dtype: Any, initial: bool) -> Tensor:
    if axis is None and len(x.shape) > 1:
        raise ValueError(f"shape {x.shape} has several axes; say along which to accumulate")
    running = reductions.cumulative(combine, x, axis, dtype)
    if initial:
        axis = as_axis(axis or 0, len(running.shape))
        shape = build.with_length(running.shape, axis, 1)
        start = literal(identity_of(combine, running.dtype), shape, running.dtype)
        running = build.concat([start, running], axis)
    return Tensor._of(running)


def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return asarray(x, bool).sum(axis, keepdims=keepdims)


def logsumexp(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    x = asarray(x)
    result = floating(x._node)
    wide = x.astype(dtypes.accumulator(result))
    shift = wide.detach().real.max(axis, keepdims=True) if x.size else wide.sum(axis, keepdims=True)
    shift = where(isfinite(shift), shift, 0)
    mass = exp(wide - shift).sum(axis, keepdims=True)
    total = where(mass == 0, -math.inf, log(mass) + shift)  # Impossible states get no gradient.
    return (total if keepdims else total.squeeze(as_axes(axis, x.ndim))).astype(result)


amax, amin = max, min
