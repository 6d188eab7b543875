"""Reductions, with NumPy's result dtypes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.build import cast
from lazy.graph.calls import call
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, apply
from lazy.graph.ops import Op
from lazy.semantics.arithmetic import converted, elementwise
from lazy.semantics.promotion import floating
from lazy.semantics.shapes import Axes, as_axes, as_axis, swap_axes, without_axes


def require_real(x: Node, purpose: str) -> Node:
    if x.dtype in dtypes.COMPLEX:
        raise TypeError(f"{purpose} needs real numbers, not {x.dtype}")
    return x


def reduce(combine: Op, x: Node, axis: Axes, keepdims: bool) -> Node:
    axes = as_axes(axis, len(x.shape))
    if x.dtype in dtypes.COMPLEX and combine is Op.MULTIPLY:
        return _shaped(functools.reduce(_last_product, axes, x), axes, keepdims)
    if combine is not Op.ADD:
        require_real(x, combine)
    return _shaped(build.reduce(combine, x, axes), axes, keepdims)


def total(combine: Op, x: Node, axis: Axes, dtype: Any, keepdims: bool) -> Node:
    """A sum or a product."""
    x = converted(x, _total_dtype(x, dtype))
    if x.dtype == dtypes.bool_:
        return cast(total(combine, x, axis, None, keepdims), dtypes.bool_)
    return reduce(combine, x, axis, keepdims)


def truth(combine: Op, x: Node, axis: Axes, keepdims: bool) -> Node:
    """`any` with MAXIMUM and `all` with MINIMUM."""
    flags = cast(x, dtypes.bool_)
    if x.size == 0:
        return total(Op.ADD if combine is Op.MAXIMUM else Op.MULTIPLY, flags, axis, bool, keepdims)
    return reduce(combine, flags, axis, keepdims)


def mean(x: Node, axis: Axes, dtype: Any, keepdims: bool) -> Node:
    axes = as_axes(axis, len(x.shape))
    result = floating(x) if dtype is None else dtypes.as_dtype(dtype)
    if result not in dtypes.INEXACT:
        count = math.prod(x.shape[axis] for axis in axes)
        return _truncated_quotient(total(Op.ADD, x, axes, result, keepdims), count)
    wide = converted(x, dtypes.accumulator(result))
    return _shaped(cast(_average(wide, axes, 0), result), axes, keepdims)


def _truncated_quotient(x: Node, count: int) -> Node:
    if x.dtype == dtypes.bool_:
        return x
    wide = cast(x, _total_dtype(x, None))
    quotient, rest = (elementwise(op, wide, count) for op in (Op.FLOOR_DIVIDE, Op.REMAINDER))
    return cast(build.where((wide < 0) & (rest > 0), quotient + 1, quotient), x.dtype)


def spread(x: Node, axis: Axes, correction: float, keepdims: bool, *, root: bool) -> Node:
    """The variance or its root, from deviations about the mean, which do not cancel."""
    axes, result = as_axes(axis, len(x.shape)), floating(x)
    if isinstance(correction, np.generic):  # The count would take its dtype, and may wrap around.
        correction = correction.item()
    variance = _average(squared_size(deviations(x, axes)), axes, correction)
    if root:  # Constant data gets the gradient 0, where the root's own is infinite.
        variance = build.where(variance.equals(0), 0, apply(Op.SQRT, variance))
    return _shaped(cast(variance, dtypes.real_of(result)), axes, keepdims)


def deviations(x: Node, axes: tuple[int, ...]) -> Node:
    """From the mean, in float32 at least."""
    if x.dtype in dtypes.INTEGERS and x.dtype.itemsize > 2 and x.size:
        # Large integers lose the digits in which they differ, unless they are shifted first.
        least = build.broadcast(build.reduce(Op.MINIMUM, x, axes), x.shape)
        x = cast(x - least, dtypes.as_dtype(f"u{x.dtype.itemsize}"))
    wide = cast(x, dtypes.accumulator(floating(x)))
    return wide - build.broadcast(_average(wide, axes, 0), x.shape)


def squared_size(x: Node) -> Node:
    real, imag = build.real(x), build.imag(x)
    return real * real + imag * imag if x.dtype in dtypes.COMPLEX else x * x


def position_of(combine: Op, x: Node, axis: int | None, keepdims: bool) -> Node:
    """Where the maximum or minimum first occurs. A NaN counts as both."""
    if axis is None:
        found = position_of(combine, build.reshape(x, (x.size,)), 0, False)
        return build.reshape(found, (1,) * len(x.shape) if keepdims else ())
    x, axis = build.detach(require_real(x, combine)), as_axis(axis, len(x.shape))
    wins = x.equals(build.broadcast(build.reduce(combine, x, [axis]), x.shape))
    if x.dtype in dtypes.FLOATS:
        wins |= ~x.equals(x)
    length = x.shape[axis]
    index = build.positions(x.shape, axis, build.index_dtype(length))
    return cast(reduce(Op.MINIMUM, build.where(wins, index, length), axis, keepdims), dtypes.int64)


def cumulative(combine: Op, x: Node, axis: int | None, dtype: Any) -> Node:
    """A running sum or product, over the flattened array if there is no axis."""
    if axis is None:
        x, axis = build.reshape(x, (x.size,)), 0
    result = _total_dtype(x, dtype)
    x = cast(converted(x, result), dtypes.int64 if result == dtypes.bool_ else result)
    scan = build.cumsum if combine is Op.ADD else _running_product
    return cast(scan(x, as_axis(axis, len(x.shape))), result)


def _running_product(x: Node, axis: int) -> Node:
    from lazy.semantics.routines.floats import Cumprod  # It would slow `import lazy`.

    rows = swap_axes(cast(x, dtypes.accumulator(x.dtype)), axis, -1)
    return swap_axes(call(Cumprod(), [rows], rows.shape, rows.dtype), axis, -1)


def _last_product(x: Node, axis: int) -> Node:
    length = max(1, x.shape[axis])
    products = _running_product(build.extend(x, axis, length, 1), axis)
    return build.piece(products, axis, range(length - 1, length))


def _total_dtype(x: Node, requested: Any) -> DType:
    if requested is not None:
        return dtypes.as_dtype(requested)
    if x.dtype in dtypes.INEXACT:
        return x.dtype
    return dtypes.uint64 if x.dtype in dtypes.UNSIGNED else dtypes.int64


def _average(x: Node, axes: tuple[int, ...], correction: float) -> Node:
    summed = build.reduce(Op.ADD, x, axes)
    count = max(0, math.prod(x.shape[axis] for axis in axes) - correction)
    return elementwise(Op.DIVIDE, summed, count)


def _shaped(reduced: Node, axes: tuple[int, ...], keepdims: bool) -> Node:
    return reduced if keepdims else build.reshape(reduced, without_axes(reduced.shape, axes))
