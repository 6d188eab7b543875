"""The rarer elementwise functions of floats: roots, remainders, and the parts of a number."""

from __future__ import annotations

import math

import numpy as np

from lazy.functions.creation import asarray, zeros
from lazy.functions.data_types import finfo
from lazy.functions.elementwise import (
    copysign,
    exp,
    floor,
    floor_divide,
    isfinite,
    isinf,
    isnan,
    log1p,
    remainder,
    trunc,
    where,
)
from lazy.functions.floats import deg2rad, nextafter, rad2deg
from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.dtypes import DType
from lazy.semantics import arithmetic
from lazy.semantics.promotion import common_dtype, double, floating
from lazy.semantics.reductions import require_real
from lazy.semantics.routines.numbers import Exponent, Ldexp
from lazy.tensor import (
    Tensor,
    TensorLike,
    broadcast_size,
    elementwise_shortcut,
    node_of,
    operands_of,
    shortcut,
)

__all__ = [
    "cbrt", "degrees", "divmod", "fabs", "fix", "float_power", "fmod", "frexp", "heaviside", "i0",
    "iscomplex", "isneginf", "isposinf", "isreal", "ldexp", "logaddexp2", "modf", "radians",
    "real_if_close", "spacing",
]  # fmt: skip

degrees, radians, fix = rad2deg, deg2rad, trunc
_FARTHEST_EXPONENT = 1 << 20  # Scaling by more changes no result.


def _reals(name: str, *objects: TensorLike) -> tuple[list[Tensor], DType]:
    """The operands as floats of one shape and 32 bits or more, and the dtype of the result."""
    dtype = floating(*(operands := operands_of(*objects)))
    nodes = arithmetic.matched(operands, dtypes.accumulator(dtype))
    return [Tensor._of(require_real(x, name))._ordered_like(*objects) for x in nodes], dtype


def _sign(x: Tensor) -> Tensor:
    """Multiplying by it gives a magnitude that, unlike `abs`, keeps a slope at zero."""
    return copysign(1, x.detach())._ordered_like(x)


@elementwise_shortcut(np.fabs)
def fabs(x: TensorLike, /) -> Tensor:
    """The magnitude of a real number, as a float."""
    (x,), dtype = _reals("fabs", x)
    return abs(asarray(x)).astype(dtype)


@elementwise_shortcut(np.cbrt)
def cbrt(x: TensorLike, /) -> Tensor:
    """The real cube root."""
    (x,), dtype = _reals("cbrt", x)
    sign = _sign(x)
    size = x * sign
    rough = size ** (1 / 3)
    # A third is no float, so a step of Newton's method restores the last digits.
    refined = rough - (rough - size / (rough * rough)) / 3
    root: Tensor = where(isfinite(refined), refined, rough) * sign
    return root.astype(dtype)


def float_power(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 ** x2` in double precision."""
    operands = operands_of(x1, x2)
    base, exponent = arithmetic.matched(operands, double(*operands))
    return Tensor._of(arithmetic.power(base, exponent))._ordered_like(x1, x2)


def i0(x: TensorLike) -> Tensor:
    """The modified Bessel function of the first kind and order zero."""
    from lazy.semantics.special import special  # Its table is slow to load.

    (x,), dtype = _reals("i0", x)
    return Tensor._of(special("i0", x._node)).astype(dtype)._ordered_like(x)


def logaddexp2(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    (a, b), dtype = _reals("logaddexp2", x1, x2)
    high, low = where(a > b, a, b), where(a > b, b, a)
    total = high + log1p(exp((low - high) * math.log(2))) * math.log2(math.e)
    return where((a == b) & isinf(a), where(a < 0, -math.inf, (a + b) / 2), total).astype(dtype)


def heaviside(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Zero where `x1` is negative, one where it is positive, and `x2` where it is zero."""
    (x, at_zero), dtype = _reals("heaviside", x1, x2)
    step = where(isnan(x), math.nan, (x > 0).astype(x.dtype))
    return where(x == 0, at_zero, step).astype(dtype)


@shortcut(np.fmod, broadcast_size)
def fmod(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The remainder that has the sign of `x1`, as in C."""
    if common_dtype(operands_of(x1, x2)) not in dtypes.INEXACT:
        rest = remainder(x1, x2)
        return where((rest != 0) & ((rest < 0) != (asarray(x1) < 0)), rest - x2, rest)
    (a, b), dtype = _reals("fmod", x1, x2)
    sign = _sign(a)
    return ((a * sign) % abs(b) * sign).astype(dtype)


def divmod(x1: TensorLike, x2: TensorLike, /) -> tuple[Tensor, Tensor]:
    """`x1 // x2` and `x1 % x2`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def modf(x: TensorLike, /) -> tuple[Tensor, Tensor]:
    """The fractional and the whole part, both with the sign of x."""
    (x,), dtype = _reals("modf", x)
    sign = _sign(x)
    size = x * sign
    fraction: Tensor = where(isinf(x), 0, size - floor(size)) * sign
    return fraction.astype(dtype), trunc(x).astype(dtype)


def ldexp(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 * 2**x2` for integers `x2`, rounded once."""
    (x,), dtype = _reals("ldexp", x1)
    if (powers := asarray(x2)).dtype in dtypes.INEXACT:
        raise TypeError(f"ldexp needs integer exponents, not {powers.dtype}")
    near = powers.clip(-_FARTHEST_EXPONENT, _FARTHEST_EXPONENT)._node
    (exponents,) = arithmetic.matched([near], dtypes.int32, x.shape)
    inputs = [build.broadcast(x._node, exponents.shape), exponents]
    return (
        Tensor._of(call(Ldexp(), inputs, exponents.shape, x.dtype))
        .astype(dtype)
        ._ordered_like(x1, x2)
    )


def frexp(x: TensorLike, /) -> tuple[Tensor, Tensor]:
    """A mantissa of a size in [0.5, 1), and the exponent of two by which it gives x."""
    (x,), dtype = _reals("frexp", x)
    exponent = Tensor._of(call(Exponent(), [x._node], x.shape, dtypes.int32))._ordered_like(x)
    return ldexp(x, -exponent).astype(dtype), exponent


def spacing(x: TensorLike, /) -> Tensor:
    """The step to the next float away from zero."""
    x = asarray(x).detach()._ordered_like(x)
    x = x.astype(floating(x._node))
    away = where(x < 0, -math.inf, math.inf).astype(x.dtype)
    # NumPy steps a half upwards.
    gap: Tensor = nextafter(x, math.inf if x.dtype == dtypes.float16 else away) - x
    return where(isinf(x), math.nan, gap)


def isposinf(x: TensorLike, /) -> Tensor:
    """Whether a real number is positive infinity."""
    require_real(node_of(x := asarray(x)), "isposinf")
    return asarray(x) == math.inf


def isneginf(x: TensorLike, /) -> Tensor:
    """Whether a real number is negative infinity."""
    require_real(node_of(x := asarray(x)), "isneginf")
    return asarray(x) == -math.inf


def iscomplex(x: TensorLike) -> Tensor:
    """Whether the imaginary part is other than zero."""
    x = asarray(x)
    return x.imag != 0 if x.dtype in dtypes.COMPLEX else zeros(x.shape, bool)._scalar_if_single()


def isreal(x: TensorLike) -> Tensor:
    """Whether the imaginary part is zero."""
    return asarray(x).imag == 0


def real_if_close(a: TensorLike, tol: float = 100) -> Tensor:
    """The real part, if every imaginary one is under `tol` epsilons. It computes whether it is."""
    x = asarray(a)
    if x.dtype not in dtypes.COMPLEX:
        return x
    return x.real if (abs(x.imag) < (tol * finfo(x).eps if tol > 1 else tol)).all() else x
