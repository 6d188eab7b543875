"""Distributions that are formulas of uniform bits, and so fuse with the work around them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any

from lazy.functions.checks import required
from lazy.functions.creation import asarray, full
from lazy.functions.data_types import finfo
from lazy.functions.elementwise import cos, exp, less, log, log1p, sqrt, tan, where
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.random.stream import below, unit
from lazy.semantics.shapes import ShapeLike, as_shape, broadcast_shapes
from lazy.tensor import Tensor, TensorLike, operands_of

# Below this, the 24 bits of a float32 draw would make an event too likely by one in 16,000 or more.
_RARE = 2.0**-10


def shape_for(shape: ShapeLike, *parameters: TensorLike) -> tuple[int, ...]:
    """Parameters that are arrays broadcast with the shape, and each element gets its own draw."""
    others = (getattr(each, "shape", ()) for each in operands_of(*parameters))
    return broadcast_shapes(as_shape(shape), *others)


def checked(value: TensorLike, holds: Callable[[Any], Any], complaint: str) -> Any:
    """A parameter. A bad number raises now, and a bad tensor when it is realized."""
    if isinstance(value, Real):
        if not holds(value):
            raise ValueError(f"{complaint}, not {value}")
        return value
    tensor = asarray(value)
    return required(tensor, holds(tensor), complaint)


def placed(standard: Tensor, loc: TensorLike, scale: TensorLike, dtype: DType) -> Tensor:
    scale = checked(scale, lambda each: (each >= 0) | (each != each), "scale must not be negative")
    return asarray(standard * scale + loc, dtype)


def float_dtype(requested: Any) -> DType:
    dtype = dtypes.as_dtype(dtypes.float32 if requested is None else requested)
    if dtype not in dtypes.FLOATS:
        raise TypeError(f"this distribution needs a float dtype, not {dtype}")
    return dtype


def _bound(value: TensorLike, dtype: DType) -> Tensor:
    most = finfo(dtype).max
    bound = checked(value, lambda each: abs(each) <= most, f"a bound must be within ±{most:g}")
    return full(getattr(bound, "shape", ()), bound, dtype)


def uniform(
    shape: ShapeLike = (),
    *,
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Uniform from `low` up to `high`, which is never drawn."""
    wide = dtypes.accumulator(result := float_dtype(dtype))
    drawn = unit(shape_for(shape, low, high), wide, device)
    start, end = _bound(low, result), _bound(high, result)
    half_start, half_end = (each.astype(wide) * 0.5 for each in (start, end))  # Lest they overflow.
    value = ((drawn * (half_end - half_start) + half_start) * 2).astype(result)
    # Rounding gives each end half of a value's share, so this makes the shares even.
    return where(value == end, start, value)


def normal(
    shape: ShapeLike = (),
    *,
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Normal, with the mean `loc` and the standard deviation `scale`."""
    result, shape = float_dtype(dtype), shape_for(shape, loc, scale)
    # Box and Muller's transform.
    radius, turn = (unit(shape, dtypes.accumulator(result), device) for _ in range(2))
    standard = sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn)
    return placed(standard, loc, scale, result)


def integers(
    low: int,
    high: int | None = None,
    shape: ShapeLike = (),
    *,
    dtype: Any = dtypes.int64,
    device: str | None = None,
) -> Tensor:
    """Uniform over `range(low, high)`, or over `range(low)`."""
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    result = dtypes.as_dtype(dtype)
    if result in dtypes.INEXACT:
        raise TypeError(f"integers needs an integer dtype, not {result}")
    lowest, highest = dtypes.extremes(result)
    if not lowest <= low < high <= highest + 1:
        raise ValueError(f"range({low}, {high}) is empty or does not fit in {result}")
    return (below(high - low, shape, device) + low % (1 << 64)).astype(result)


def bernoulli(p: TensorLike = 0.5, shape: ShapeLike | None = None) -> Tensor:
    """True with probability `p`."""
    lengths = shape_for(() if shape is None else shape, p)
    chance = checked(p, lambda each: (each >= 0) & (each <= 1), "p must be between 0 and 1")
    drawn = unit(lengths, dtypes.float32, None)
    if isinstance(chance, Tensor) or 0 < chance < _RARE:
        return less(unit(lengths, dtypes.float32, None) * 2.0**-24, chance - drawn)
    return less(drawn, chance)


def categorical(logits: TensorLike, axis: int = -1) -> Tensor:
    """Indices along an axis, drawn with the probabilities `softmax(logits)`.

    Logits with a NaN, or that are all -inf, raise ValueError when the draw is computed.
    """
    scores = asarray(logits).detach()
    scores = scores.astype(dtypes.accumulator(dtypes.floating(scores.dtype)))
    peak = scores.max(axis, keepdims=True)
    shifted = where(scores == peak, 0, scores - peak)  # Large logits would round the noise away.
    noise = -log(-log(unit(scores.shape, dtypes.float32, None) + 2.0**-26))
    drawn, is_possible = (shifted + noise).argmax(axis), peak > -math.inf
    complaint = "the logits hold NaN, or are all -inf"
    return required(drawn, is_possible, complaint)


def _from_uniform(
    formula: Callable[[Tensor], Tensor],
    shape: ShapeLike,
    loc: TensorLike,
    scale: TensorLike,
    dtype: Any,
    device: str | None,
) -> Tensor:
    """The formula gives a standard draw from a uniform one, which is neither zero nor one."""
    wide = dtypes.accumulator(result := float_dtype(dtype))
    drawn = unit(shape_for(shape, loc, scale), wide, device)
    inside = where(drawn == 0, 2.0**-54 if wide == dtypes.float64 else 2.0**-25, drawn)
    return placed(formula(inside), loc, scale, result)


def exponential(
    shape: ShapeLike = (), *, scale: TensorLike = 1.0, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Exponential, with the mean `scale`."""
    return _from_uniform(lambda u: -log(u), shape, 0.0, scale, dtype, device)


def laplace(
    shape: ShapeLike = (),
    *,
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Exponential on both sides of `loc`."""
    return _from_uniform(
        lambda u: where(u < 0.5, log(2 * u), -log(2 - 2 * u)), shape, loc, scale, dtype, device
    )


def logistic(
    shape: ShapeLike = (),
    *,
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Logistic, around `loc`."""
    return _from_uniform(lambda u: log(u) - log1p(-u), shape, loc, scale, dtype, device)


def gumbel(
    shape: ShapeLike = (),
    *,
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Gumbel's distribution of maxima, with the mode `loc`."""
    return _from_uniform(lambda u: -log(-log(u)), shape, loc, scale, dtype, device)


def cauchy(
    shape: ShapeLike = (),
    *,
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Cauchy's, with the median `loc`."""
    return _from_uniform(lambda u: tan(math.pi * (u - 0.5)), shape, loc, scale, dtype, device)


def lognormal(
    shape: ShapeLike = (),
    *,
    mean: TensorLike = 0.0,
    sigma: TensorLike = 1.0,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """The exponential of a normal draw with this mean and standard deviation."""
    wide = dtypes.accumulator(result := float_dtype(dtype))
    return exp(normal(shape, loc=mean, scale=sigma, dtype=wide, device=device)).astype(result)


def random(shape: ShapeLike = (), *, dtype: Any = None, device: str | None = None) -> Tensor:
    """`uniform` from zero up to one."""
    return uniform(shape, dtype=dtype, device=device)


standard_cauchy, standard_exponential, standard_normal = cauchy, exponential, normal
