"""Functions of single elements. Operands are promoted and broadcast together."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lazy.functions.creation import asarray
from lazy.graph import build, dtypes
from lazy.graph.ops import Op
from lazy.semantics import arithmetic
from lazy.semantics.formulas import is_nan
from lazy.semantics.promotion import common_dtype, floating
from lazy.tensor import (
    Tensor,
    TensorLike,
    broadcast_size,
    elementwise_shortcut,
    node_of,
    operands_of,
    shortcut,
)
from lazy.tensor.operators import floor_divide_in_numpy, power_in_numpy

__all__ = [
    "abs", "absolute", "add", "arctan2", "around", "atan2", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil",
    "clip", "conj", "conjugate", "copysign", "cos", "divide", "equal", "erf", "exp", "expm1",
    "floor", "floor_divide", "fmax", "fmin", "greater", "greater_equal", "imag", "invert",
    "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "log", "log1p", "log2",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod",
    "multiply", "negative", "not_equal", "positive", "pow", "power", "real", "reciprocal",
    "remainder", "right_shift", "rint", "round", "sigmoid", "sign", "signbit", "sin", "sqrt",
    "square", "subtract", "tan", "tanh", "true_divide", "trunc", "where",
]  # fmt: skip

Function = TypeVar("Function", bound=Callable[..., Any])


def named(function: Function, name: str, summary: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


def _unary(op: Op, summary: str, name: str | None = None) -> Callable[[TensorLike], Tensor]:
    def function(x: TensorLike, /) -> Tensor:
        return Tensor._of(arithmetic.elementwise(op, node_of(x)))._ordered_like(x)

    theirs = getattr(np, name or op.value, None)
    ours = named(function, name or op.value, summary)
    return elementwise_shortcut(theirs, None if op is Op.INVERT else op)(ours) if theirs else ours


def _binary(
    op: Op, summary: str, name: str | None = None
) -> Callable[[TensorLike, TensorLike], Tensor]:
    def function(x1: TensorLike, x2: TensorLike, /) -> Tensor:
        return Tensor._of(arithmetic.elementwise(op, *operands_of(x1, x2)))._ordered_like(x1, x2)

    ours = named(function, name or op.value, summary)
    return shortcut(getattr(np, ours.__name__), broadcast_size)(ours)


negative = _unary(Op.NEGATIVE, "`-x`.")
abs = _unary(Op.ABS, "The magnitude. Its gradient at zero is zero.")
floor = _unary(Op.FLOOR, "Rounds down.")
sqrt = _unary(Op.SQRT, "The square root.")
exp = _unary(Op.EXP, "`e ** x`.")
expm1 = _unary(Op.EXPM1, "`exp(x) - 1`, accurate near zero.")
log = _unary(Op.LOG, "The natural logarithm.")
log1p = _unary(Op.LOG1P, "`log(1 + x)`, accurate near zero.")
log2 = _unary(Op.LOG2, "The logarithm to base 2.")
sin = _unary(Op.SIN, "The sine.")
cos = _unary(Op.COS, "The cosine.")
tan = _unary(Op.TAN, "The tangent.")
tanh = _unary(Op.TANH, "The hyperbolic tangent.")
sigmoid = _unary(Op.SIGMOID, "`1 / (1 + exp(-x))`, without overflow.")
erf = _unary(Op.ERF, "The error function.")
bitwise_invert = _unary(Op.INVERT, "`~x`.", "bitwise_invert")

add = _binary(Op.ADD, "`x1 + x2`.")
subtract = _binary(Op.SUBTRACT, "`x1 - x2`.")
multiply = _binary(Op.MULTIPLY, "`x1 * x2`.")
divide = _binary(Op.DIVIDE, "`x1 / x2`. Integers give a weak float64.")
remainder = _binary(Op.REMAINDER, "`x1 % x2`, which has the sign of `x2`.")
atan2 = _binary(Op.ATAN2, "The angle of the point whose y is `x1` and whose x is `x2`.")
maximum = _binary(Op.MAXIMUM, "The larger, or NaN if either is. A tie shares the gradient.")
minimum = _binary(Op.MINIMUM, "The smaller, or NaN if either is. A tie shares the gradient.")
copysign = _binary(Op.COPYSIGN, "The magnitude of `x1` with the sign of `x2`.")
less = _binary(Op.LESS, "`x1 < x2`.")
less_equal = _binary(Op.LESS_EQUAL, "`x1 <= x2`.")
equal = _binary(Op.EQUAL, "`x1 == x2`.")
bitwise_and = _binary(Op.AND, "`x1 & x2`.", "bitwise_and")
bitwise_or = _binary(Op.OR, "The bits that are set in either.", "bitwise_or")
bitwise_xor = _binary(Op.XOR, "`x1 ^ x2`.", "bitwise_xor")
bitwise_left_shift = _binary(Op.LEFT_SHIFT, "`x1 << x2`.", "bitwise_left_shift")
bitwise_right_shift = _binary(Op.RIGHT_SHIFT, "`x1 >> x2`.", "bitwise_right_shift")


def _where_in_numpy(condition: Any, x1: Any, x2: Any) -> Any:
    """NumPy lets an integer that does not fit wrap around."""
    found = np.where(condition, x1, x2)
    for each in (x1, x2) if found.dtype.kind in "iu" else ():
        if type(each) is int:
            found.dtype.type(each)
    return found


@shortcut(_where_in_numpy, broadcast_size)
def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1` where the condition holds, else `x2`.

    A branch that is not taken adds nothing to a gradient, even where it is NaN or infinite.
    """
    node = arithmetic.where(*operands_of(condition), *operands_of(x1, x2))
    return Tensor._of(node)._ordered_like(condition, x1, x2)


def clip(x: TensorLike, /, min: TensorLike = None, max: TensorLike = None) -> Tensor:
    """x held between the bounds that are given."""
    return asarray(x).clip(min, max)


@shortcut(floor_divide_in_numpy, broadcast_size)
def floor_divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 // x2`, which is `x1 / x2` if either is infinite."""
    return Tensor._of(arithmetic.floor_divide(*operands_of(x1, x2)))._ordered_like(x1, x2)


@shortcut(power_in_numpy, broadcast_size)
def pow(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 ** x2`."""
    return Tensor._of(arithmetic.power(*operands_of(x1, x2)))._ordered_like(x1, x2)


def reciprocal(x: TensorLike, /) -> Tensor:
    """`1 / x`, which for integers is truncated to an integer."""
    return Tensor._of(arithmetic.reciprocal(node_of(x)))._ordered_like(x)


def positive(x: TensorLike, /) -> Tensor:
    """`+x`."""
    return +asarray(x)


def _numeric(x: TensorLike) -> Tensor:
    """NumPy reads bools as int8 in a function that has no loop for them."""
    tensor = asarray(x)
    return tensor.astype(dtypes.int8) if tensor.dtype == dtypes.bool_ else tensor


@elementwise_shortcut(np.square)
def square(x: TensorLike, /) -> Tensor:
    """`x * x`."""
    return _numeric(x) ** 2


def real(x: TensorLike, /) -> Tensor:
    """The real part."""
    return asarray(x).real


def imag(x: TensorLike, /) -> Tensor:
    """The imaginary part."""
    return asarray(x).imag


def conj(x: TensorLike, /) -> Tensor:
    """The complex conjugate."""
    return +_numeric(x).conj()


@elementwise_shortcut(np.sign)
def sign(x: TensorLike, /) -> Tensor:
    """`x / abs(x)`: zero at zero, and the direction of a complex number with one infinite part."""
    x = asarray(x)
    if x.dtype in dtypes.COMPLEX:
        along_real, along_imag = isinf(x.real), isinf(x.imag)
        axis = where(along_real, copysign(1, x.real), copysign(1, x.imag) * 1j)
        return where(along_real ^ along_imag, axis, where(x == 0, 0, x / abs(x)))
    signs = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return where(isnan(x), x * 0, signs)


def signbit(x: TensorLike, /) -> Tensor:
    """Whether the sign is negative, as it is for -0.0."""
    return copysign(1, asarray(x)) < 0


def rint(x: TensorLike, /) -> Tensor:
    """Rounds to the nearest whole float, and a half to the even one."""
    node = node_of(x)
    rounded = arithmetic.elementwise(Op.ROUND, build.cast(node, floating(node)))
    return Tensor._of(rounded)._ordered_like(x)


def round(x: TensorLike, /, decimals: int = 0) -> Tensor:
    """Rounds to a number of decimal places, and a half to the even neighbour."""
    x = asarray(x)
    if x.dtype not in dtypes.INEXACT and decimals >= 0:
        return +asarray(x)
    if decimals == 0:
        return rint(x)
    wide, places = x.astype(dtypes.accumulator(dtypes.floating(x.dtype))), math.fabs(decimals)
    unit = 10.0**places if places <= sys.float_info.max_10_exp else math.inf
    rounded = rint(wide * unit) / unit if decimals > 0 else rint(wide / unit) * unit
    return asarray(rounded, x.dtype)


@elementwise_shortcut(np.ceil)
def ceil(x: TensorLike, /) -> Tensor:
    """Rounds up."""
    x = asarray(x)
    return -floor(-x) if x.dtype in dtypes.INEXACT else +asarray(x)


@elementwise_shortcut(np.trunc)
def trunc(x: TensorLike, /) -> Tensor:
    """Rounds towards zero."""
    x = asarray(x)
    return where(x < 0, ceil(x), floor(x))


def greater(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 > x2`."""
    return less(x2, x1)


def greater_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 >= x2`."""
    return less_equal(x2, x1)


def not_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 != x2`."""
    return ~equal(x1, x2)


@elementwise_shortcut(np.isnan)
def isnan(x: TensorLike, /) -> Tensor:
    """Whether either part is NaN."""
    return not_equal(tensor := asarray(x), tensor)


@elementwise_shortcut(np.isinf)
def isinf(x: TensorLike, /) -> Tensor:
    """Whether either part is infinite."""
    x = asarray(x)
    return isinf(x.real) | isinf(x.imag) if x.dtype in dtypes.COMPLEX else abs(x) == math.inf


@elementwise_shortcut(np.isfinite)
def isfinite(x: TensorLike, /) -> Tensor:
    """Whether no part is NaN or infinite."""
    x = asarray(x)
    return isfinite(x.real) & isfinite(x.imag) if x.dtype in dtypes.COMPLEX else abs(x) < math.inf


def fmax(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The larger, unless it is NaN and the other is not."""
    return _skipping_nan(Op.MAXIMUM, x1, x2)


def fmin(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The smaller, unless it is NaN and the other is not."""
    return _skipping_nan(Op.MINIMUM, x1, x2)


def _skipping_nan(op: Op, x1: TensorLike, x2: TensorLike) -> Tensor:
    operands = operands_of(x1, x2)
    a, b = arithmetic.matched(operands, common_dtype(operands))
    best = arithmetic.elementwise(op, a, b)
    chosen = build.where(is_nan(a), b, build.where(is_nan(b), a, best))
    return Tensor._of(chosen)._ordered_like(x1, x2)


@elementwise_shortcut(np.logical_not)
def logical_not(x: TensorLike, /) -> Tensor:
    """Whether x is zero."""
    return ~asarray(x, bool)


@shortcut(np.logical_and, broadcast_size)
def logical_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether neither is zero."""
    return asarray(x1, bool) & asarray(x2, bool)


@shortcut(np.logical_or, broadcast_size)
def logical_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether either is not zero."""
    return asarray(x1, bool) | asarray(x2, bool)


def logical_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether exactly one is zero."""
    return asarray(x1, bool) ^ asarray(x2, bool)


absolute = abs
arctan2 = atan2
around = round
bitwise_not = bitwise_invert
conjugate = conj
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
power = pow
right_shift = bitwise_right_shift
true_divide = divide
