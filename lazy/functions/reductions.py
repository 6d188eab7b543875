"""Functions that combine elements along axes."""

from __future__ import annotations

import math
from typing import Any

from lazy.functions.creation import asarray, full
from lazy.functions.elementwise import exp, isfinite, log, maximum, minimum, sqrt
from lazy.functions.elementwise import where as choice
from lazy.functions.views import broadcast_to
from lazy.graph import build, dtypes
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op, identity_of
from lazy.semantics import reductions
from lazy.semantics.promotion import floating
from lazy.semantics.routines.floats import running_extreme
from lazy.semantics.shapes import Axes, as_axes, as_axis
from lazy.tensor import Tensor, TensorLike, node_of

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cummax", "cummin",
    "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "logsumexp", "max", "mean", "min",
    "prod", "ptp", "std", "sum", "var",
]  # fmt: skip


def _masked(x: TensorLike, mask: TensorLike, filler: Any) -> Tensor:
    """With the filler in place of the elements that `where=` leaves out."""
    x = asarray(x)
    filler = bool(filler) if x.dtype == dtypes.bool_ else filler
    return x if mask is True else choice(_mask_for(x, mask), x, filler)


def _mask_for(x: Tensor, mask: TensorLike) -> Tensor:
    if (flags := asarray(mask)).dtype != dtypes.bool_ and hasattr(mask, "dtype"):
        raise TypeError(f"where= needs bools, not {flags.dtype}")
    flags = flags if flags.dtype == dtypes.bool_ else flags.astype(bool)
    return flags if flags.shape == x.shape else broadcast_to(flags, x.shape)


def sum(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The sum. Integers are summed in 64 bits, and 16-bit floats in float32."""
    total = _masked(x, where, 0).sum(axis, dtype, keepdims=keepdims)
    return total if initial is None else total + full((), initial, total.dtype)


def prod(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The product. Its gradient is right at zeros too."""
    total = _masked(x, where, 1).prod(axis, dtype, keepdims=keepdims)
    return total if initial is None else total * full((), initial, total.dtype)


def mean(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
) -> Tensor:
    """The mean. Integers give a weak float64."""
    x = asarray(x)
    if where is True:
        return asarray(x).mean(axis, dtype, keepdims=keepdims)
    result = floating(x._node) if dtype is None else dtypes.as_dtype(dtype)
    total = sum(x, axis, dtypes.accumulator(result), keepdims=keepdims, where=where)
    return (total / _mask_for(x, where).sum(axis, keepdims=keepdims)).astype(result)


def spread(
    x: TensorLike,
    axis: Axes,
    dtype: Any,
    ddof: float,
    keepdims: bool,
    mask: TensorLike,
    centre: TensorLike,
    *,
    root: bool,
) -> Tensor:
    """The variance or its root, of the elements that a mask selects, and about a given centre."""
    x = asarray(x)
    if dtype is None and mask is True and centre is None:
        return (Tensor.std if root else Tensor.var)(x, axis, ddof=ddof, keepdims=keepdims)
    result = dtypes.real_of(floating(x._node)) if dtype is None else dtypes.as_dtype(dtype)
    wide = x.astype(dtypes.accumulator(dtypes.promote(floating(x._node), result)))
    centre = mean(wide, axis, keepdims=True, where=mask) if centre is None else centre
    deviation = _masked(wide - centre, mask, 0)
    squares = Tensor._of(reductions.squared_size(deviation._node)).sum(axis, keepdims=keepdims)
    count = _mask_for(x, mask).sum(axis, keepdims=keepdims).astype(squares.dtype)
    variance = squares / maximum(count - ddof, 0)
    return (choice(variance == 0, 0, sqrt(variance)) if root else variance).astype(result)


def var(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: TensorLike = True,
    mean: TensorLike = None,
) -> Tensor:
    """The variance. `ddof` is NumPy's name for `correction`."""
    return spread(x, axis, dtype, either(correction, ddof), keepdims, where, mean, root=False)


def std(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: TensorLike = True,
    mean: TensorLike = None,
) -> Tensor:
    """The standard deviation. For constant data its gradient is zero."""
    return spread(x, axis, dtype, either(correction, ddof), keepdims, where, mean, root=True)


def either(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ValueError("correction and ddof are the same argument; give only one")
    return correction or ddof


def _extreme(
    combine: Op, x: Tensor, axis: Axes, keepdims: bool, initial: TensorLike, mask: TensorLike
) -> Tensor:
    fold, pair = (Tensor.max, maximum) if combine is Op.MAXIMUM else (Tensor.min, minimum)
    if initial is None:
        if mask is not True:
            raise ValueError(f"a {combine} has no identity, so where= needs initial= too")
        return fold(x, axis, keepdims=keepdims)
    start = full((), initial, x.dtype)
    if not x.size:
        return full(x.sum(axis, keepdims=keepdims).shape, start)._scalar_if_single()
    kept = _masked(x, mask, identity_of(combine, x.dtype))
    return pair(fold(kept, axis, keepdims=keepdims), start)


def max(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The largest value, or NaN if there is one. Ties share the gradient."""
    return _extreme(Op.MAXIMUM, asarray(x), axis, keepdims, initial, where)


def min(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: TensorLike = None,
    where: TensorLike = True,
) -> Tensor:
    """The smallest value, or NaN if there is one. Ties share the gradient."""
    return _extreme(Op.MINIMUM, asarray(x), axis, keepdims, initial, where)


def ptp(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest value less the smallest."""
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def argmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the largest value first occurs."""
    return asarray(x).argmax(axis, keepdims=keepdims)


def argmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the smallest value first occurs."""
    return asarray(x).argmin(axis, keepdims=keepdims)


def any(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
    out: Tensor | None = None,
) -> Tensor:
    """Whether any element is not zero."""
    return _written(_masked(x, where, 0).any(axis, keepdims=keepdims), out)


def all(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
    out: Tensor | None = None,
) -> Tensor:
    """Whether no element is zero."""
    return _written(_masked(x, where, 1).all(axis, keepdims=keepdims), out)


def _written(result: Tensor, out: Tensor | None) -> Tensor:
    """For `np.any` of one of its arrays, xarray passes `out` on."""
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"out has the shape {out.shape}, and the result {result.shape}")
    out[...] = result
    return out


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


def cummax(x: TensorLike, /, axis: int = 0) -> Tensor:
    """The largest value so far along an axis, which is `np.maximum.accumulate`."""
    return Tensor._of(running_extreme(node_of(x), axis, largest=True))


def cummin(x: TensorLike, /, axis: int = 0) -> Tensor:
    """The smallest value so far along an axis, which is `np.minimum.accumulate`."""
    return Tensor._of(running_extreme(node_of(x), axis, largest=False))


def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return asarray(x, bool).sum(axis, keepdims=keepdims)


def logsumexp(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    x = asarray(x)
    result = floating(x._node)
    wide = x.astype(dtypes.accumulator(result))
    shift = wide.detach().real.max(axis, keepdims=True) if x.size else wide.sum(axis, keepdims=True)
    shift = choice(isfinite(shift), shift, 0)
    mass = exp(wide - shift).sum(axis, keepdims=True)
    total = choice(mass == 0, -math.inf, log(mass) + shift)  # Impossible states get no gradient.
    return (total if keepdims else total.squeeze(as_axes(axis, x.ndim))).astype(result)


amax, amin = max, min
