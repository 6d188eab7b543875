"""Further distributions that are formulas of uniform or normal draws, with gradients."""

from __future__ import annotations

from numbers import Real
from typing import Any

from lazy.functions.creation import asarray
from lazy.functions.elementwise import exp, expm1, sqrt, where
from lazy.graph import dtypes
from lazy.random.basic import checked, exponential, float_dtype, normal, placed, shape_for, uniform
from lazy.semantics.shapes import ShapeLike
from lazy.tensor import Tensor, TensorLike


def _above_zero(value: TensorLike, name: str) -> Any:
    return checked(value, lambda each: (each > 0) | (each != each), f"{name} must be positive")


def _waiting_times(shape: ShapeLike, parameter: TensorLike, dtype: Any) -> Tensor:
    return exponential(shape_for(shape, parameter), dtype=dtypes.accumulator(float_dtype(dtype)))


def pareto(a: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """Pareto's second kind, which starts at zero, with the exponent `a`."""
    return expm1(_waiting_times(shape, a, dtype) / _above_zero(a, "a")).astype(float_dtype(dtype))


def power(a: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """Between zero and one, with the density `a * x**(a - 1)`."""
    return exp(-_waiting_times(shape, a, dtype) / _above_zero(a, "a")).astype(float_dtype(dtype))


def weibull(a: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """Weibull's, with the shape parameter `a` and the scale one."""
    drawn: Tensor = _waiting_times(shape, a, dtype) ** (1 / _above_zero(a, "a"))
    return drawn.astype(float_dtype(dtype))


def rayleigh(shape: ShapeLike = (), *, scale: TensorLike = 1.0, dtype: Any = None) -> Tensor:
    """The length of a normal vector in the plane, whose parts have the deviation `scale`."""
    standard = sqrt(2 * _waiting_times(shape, scale, dtype))
    return placed(standard, 0.0, scale, float_dtype(dtype))


def _as_floats(value: TensorLike) -> Any:
    """The differences of narrow integers would wrap around."""
    if isinstance(value, Real):
        return value * 1.0
    return x if (x := asarray(value)).dtype in dtypes.INEXACT else x * 1.0


def triangular(
    left: TensorLike,
    mode: TensorLike,
    right: TensorLike,
    shape: ShapeLike = (),
    *,
    dtype: Any = None,
) -> Tensor:
    """Between `left` and `right`, with a density that peaks at `mode`."""
    wide = dtypes.accumulator(result := float_dtype(dtype))
    left, mode, right = map(_as_floats, (left, mode, right))
    rise, fall = (
        checked(each, lambda gap: gap >= 0, "the mode's distance to each end must not be negative")
        for each in (mode - left, right - mode)
    )
    width = _above_zero(rise + fall, "right - left")
    share = uniform(shape_for(shape, width), dtype=wide)
    rising, falling = sqrt(share * rise * width), sqrt((1 - share) * fall * width)
    return where(share * width < rise, left + rising, right - falling).astype(result)


def wald(
    mean: TensorLike, scale: TensorLike, shape: ShapeLike = (), *, dtype: Any = None
) -> Tensor:
    """The inverse Gaussian distribution."""
    wide, lengths = dtypes.accumulator(result := float_dtype(dtype)), shape_for(shape, mean, scale)
    mean, scale = (asarray(_above_zero(*each), wide) for each in ((mean, "mean"), (scale, "scale")))
    # One of two roots whose product is the mean's square (Michael, Schucany and Haas, 1976).
    half = normal(lengths, dtype=wide) ** 2 * mean / scale / 2
    ratio = 1 + half + sqrt(half) * sqrt(half + 2)
    is_lesser = uniform(lengths, dtype=wide) * (ratio + 1) < ratio
    return asarray(where(is_lesser, 1 / ratio, ratio) * mean, result)
