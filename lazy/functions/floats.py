"""Elementwise functions of floats that are composed of the primitive ones."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lazy.functions.creation import asarray
from lazy.functions.data_types import finfo
from lazy.functions.elementwise import atan2, equal, isfinite, isnan, named, sin, where
from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.semantics import arithmetic, complex_math, formulas
from lazy.semantics.promotion import floating, joined_dtype
from lazy.semantics.routines.floats import NextAfter
from lazy.tensor import (
    Tensor,
    TensorLike,
    broadcast_size,
    elementwise_shortcut,
    operands_of,
    shortcut,
)

__all__ = [
    "acos", "acosh", "allclose", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctanh", "array_equal", "array_equiv", "asin", "asinh", "atan", "atanh", "cosh", "deg2rad",
    "exp2", "gammaln", "hypot", "isclose", "log10", "logaddexp", "nan_to_num", "nextafter",
    "rad2deg", "sinc", "sinh",
]  # fmt: skip


def _of_reals(formula: Callable[..., Node], *objects: TensorLike) -> Tensor:
    """16-bit floats are rounded once, at the end."""
    operands = operands_of(*objects)
    if (dtype := floating(*operands)) in dtypes.COMPLEX:
        raise TypeError(f"{formula.__name__} needs real numbers, not {dtype}")
    wide = arithmetic.matched(operands, dtypes.accumulator(dtype))
    return Tensor._of(build.cast(formula(*wide), dtype))._ordered_like(*objects)


def _analytic(
    formula: Callable[[Node], Node], in_numpy: str, summary: str
) -> Callable[[TensorLike], Tensor]:
    def function(x: TensorLike, /) -> Tensor:
        x = asarray(x)
        if x.dtype in dtypes.COMPLEX:
            return Tensor._of(complex_math.analytic(in_numpy, x._node))._ordered_like(x)
        return _of_reals(formula, x)

    return elementwise_shortcut(getattr(np, in_numpy))(named(function, formula.__name__, summary))


asin = arcsin = _analytic(formulas.asin, "arcsin", "The inverse sine.")
acos = arccos = _analytic(formulas.acos, "arccos", "The inverse cosine.")
atan = arctan = _analytic(formulas.atan, "arctan", "The inverse tangent.")
sinh = _analytic(formulas.sinh, "sinh", "The hyperbolic sine.")
cosh = _analytic(formulas.cosh, "cosh", "The hyperbolic cosine.")
asinh = arcsinh = _analytic(formulas.asinh, "arcsinh", "The inverse hyperbolic sine.")
acosh = arccosh = _analytic(formulas.acosh, "arccosh", "The inverse hyperbolic cosine.")
atanh = arctanh = _analytic(formulas.atanh, "arctanh", "The inverse hyperbolic tangent.")


@elementwise_shortcut(np.log10)
def log10(x: TensorLike, /) -> Tensor:
    """The logarithm to base 10."""
    x = asarray(x)
    if x.dtype in dtypes.COMPLEX:
        natural = arithmetic.elementwise(Op.LOG, x._node)
        return Tensor._of(complex_math.scaled(natural, math.log10(math.e)))._ordered_like(x)
    return _of_reals(formulas.log10, x)


@elementwise_shortcut(np.exp2)
def exp2(x: TensorLike, /) -> Tensor:
    """`2 ** x`."""
    return 2.0 ** asarray(x)


def gammaln(x: TensorLike, /) -> Tensor:
    """The logarithm of the gamma function's magnitude."""
    from lazy.semantics.special import gammaln  # It would slow `import lazy`.

    return _of_reals(gammaln, asarray(x))


@shortcut(np.hypot, broadcast_size)
def hypot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    return _of_reals(formulas.hypot, x1, x2)


@shortcut(np.logaddexp, broadcast_size)
def logaddexp(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return _of_reals(formulas.logaddexp, x1, x2)


def nextafter(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    operands = operands_of(x1, x2)
    start, goal = arithmetic.matched(operands, floating(*operands))
    if start.dtype in dtypes.COMPLEX:
        raise TypeError(f"nextafter needs real numbers, not {start.dtype}")
    neighbour = call(NextAfter(), [start, goal], start.shape, start.dtype)
    return Tensor._of(neighbour)._ordered_like(x1, x2)


def angle(z: TensorLike, /, deg: bool = False) -> Tensor:
    """The angle of a complex number, in radians or degrees."""
    z = asarray(z)
    return rad2deg(atan2(z.imag, z.real)) if deg else atan2(z.imag, z.real)


@elementwise_shortcut(np.deg2rad)
def deg2rad(x: TensorLike, /) -> Tensor:
    """Degrees as radians."""
    return asarray(x) * (math.pi / 180)


@elementwise_shortcut(np.rad2deg)
def rad2deg(x: TensorLike, /) -> Tensor:
    """Radians as degrees."""
    return asarray(x) * (180 / math.pi)


def sinc(x: TensorLike, /) -> Tensor:
    """`sin(pi x) / (pi x)`, and one at zero."""
    dtype = dtypes.floating((x := asarray(x)).dtype)
    turned = x.astype(dtypes.accumulator(dtype), copy=False) * math.pi
    # Near zero the terms of the quotient's derivative cancel, so Taylor's series stands in.
    series: TensorLike = 1
    for order in range(18, 0, -2):
        series = 1 - turned * turned * (1 / (order * (order + 1))) * series
    result = where(abs(turned) < 1, series, sin(turned) / turned)
    return result.astype(dtype) if dtype in dtypes.HALVES else result


def nan_to_num(
    x: TensorLike,
    /,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    """Replaces NaN and the infinities, these by default with the largest finite values."""
    if not copy and isinstance(x, Tensor):
        x[...] = nan_to_num(x, True, nan, posinf, neginf)
        return x
    x = asarray(x)
    if x.dtype in dtypes.COMPLEX:
        parts = (
            nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag)
        )
        return Tensor._of(build.complex_(*(part._node for part in parts)))._ordered_like(x)
    if x.dtype not in dtypes.FLOATS:
        return +asarray(x)
    most = finfo(x).max
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    return where(x == math.inf, high, where(x == -math.inf, low, where(isnan(x), nan, x)))


def isclose(
    a: TensorLike, b: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, or they are the same infinity."""
    operands = operands_of(a, b)
    dtype = dtypes.floating(joined_dtype(operands))
    a, b = [Tensor._of(each)._ordered_like(a, b) for each in arithmetic.matched(operands, dtype)]
    close: Tensor = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    a: TensorLike, b: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. It realizes the answer."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a: TensorLike, b: TensorLike, /, equal_nan: bool = False) -> bool:
    """Whether the shapes and all elements are equal. It realizes the answer."""
    if asarray(a).shape != asarray(b).shape:
        return False
    return bool((equal(a, b) | (isnan(a) & isnan(b)) if equal_nan else equal(a, b)).all())


def array_equiv(a1: TensorLike, a2: TensorLike) -> bool:
    """Whether the arrays broadcast together, and are then equal. It realizes the answer."""
    try:
        matches = equal(a1, a2)
    except ValueError:
        return False
    return bool(matches.all())
