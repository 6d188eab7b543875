"""Functions of single elements. Operands are promoted and broadcast together."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lazy.functions.creation import asarray
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.semantics import arithmetic
from lazy.tensor import Tensor, TensorLike, node_of, operands_of


def _unary(op: Op, name: str | None = None) -> Callable[[TensorLike], Tensor]:
    def function(x: TensorLike, /) -> Tensor:
        return Tensor._of(arithmetic.elementwise(op, node_of(x)))

    function.__name__ = function.__qualname__ = name or op.value
    return function


def _binary(op: Op, name: str | None = None) -> Callable[[TensorLike, TensorLike], Tensor]:
    def function(x1: TensorLike, x2: TensorLike, /) -> Tensor:
        return Tensor._of(arithmetic.elementwise(op, *operands_of(x1, x2)))

    function.__name__ = function.__qualname__ = name or op.value
    return function


negative = _unary(Op.NEGATIVE)
abs = _unary(Op.ABS)
floor = _unary(Op.FLOOR)
round = _unary(Op.ROUND)
sqrt = _unary(Op.SQRT)
reciprocal = _unary(Op.RECIPROCAL)
exp = _unary(Op.EXP)
expm1 = _unary(Op.EXPM1)
log = _unary(Op.LOG)
log1p = _unary(Op.LOG1P)
log2 = _unary(Op.LOG2)
sin = _unary(Op.SIN)
cos = _unary(Op.COS)
tan = _unary(Op.TAN)
tanh = _unary(Op.TANH)
sigmoid = _unary(Op.SIGMOID)
erf = _unary(Op.ERF)
bitwise_invert = _unary(Op.INVERT, "bitwise_invert")

add = _binary(Op.ADD)
subtract = _binary(Op.SUBTRACT)
multiply = _binary(Op.MULTIPLY)
divide = _binary(Op.DIVIDE)
floor_divide = _binary(Op.FLOOR_DIVIDE)
remainder = _binary(Op.REMAINDER)
atan2 = _binary(Op.ATAN2)
maximum = _binary(Op.MAXIMUM)
minimum = _binary(Op.MINIMUM)
copysign = _binary(Op.COPYSIGN)
less = _binary(Op.LESS)
less_equal = _binary(Op.LESS_EQUAL)
equal = _binary(Op.EQUAL)
bitwise_and = _binary(Op.AND, "bitwise_and")
bitwise_or = _binary(Op.OR, "bitwise_or")
bitwise_xor = _binary(Op.XOR, "bitwise_xor")
bitwise_left_shift = _binary(Op.LEFT_SHIFT, "bitwise_left_shift")
bitwise_right_shift = _binary(Op.RIGHT_SHIFT, "bitwise_right_shift")


def astype(x: TensorLike, dtype: Any, /) -> Tensor:
    return asarray(x).astype(dtype)


def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """A branch that is not taken adds nothing to a gradient, even where it is NaN or infinite."""
    return Tensor._of(arithmetic.where(*operands_of(condition), *operands_of(x1, x2)))


def clip(x: TensorLike, /, min: TensorLike = None, max: TensorLike = None) -> Tensor:
    return asarray(x).clip(min, max)


def pow(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return Tensor._of(arithmetic.power(*operands_of(x1, x2)))


def positive(x: TensorLike, /) -> Tensor:
    return asarray(x)


def square(x: TensorLike, /) -> Tensor:
    return asarray(x) ** 2


def sign(x: TensorLike, /) -> Tensor:
    x = asarray(x)
    signs = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return where(isnan(x), x * 0, signs)


def ceil(x: TensorLike, /) -> Tensor:
    x = asarray(x)
    return -floor(-x) if x.dtype in dtypes.FLOATS else x


def trunc(x: TensorLike, /) -> Tensor:
    x = asarray(x)
    return where(x < 0, ceil(x), floor(x))


def greater(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return less(x2, x1)


def greater_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return less_equal(x2, x1)


def not_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return ~equal(x1, x2)


def isnan(x: TensorLike, /) -> Tensor:
    return not_equal(tensor := asarray(x), tensor)


def isinf(x: TensorLike, /) -> Tensor:
    return abs(x) == math.inf


def isfinite(x: TensorLike, /) -> Tensor:
    return abs(x) < math.inf


def logical_not(x: TensorLike, /) -> Tensor:
    return ~astype(x, bool)


def logical_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return astype(x1, bool) & astype(x2, bool)


def logical_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return astype(x1, bool) | astype(x2, bool)


def logical_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return astype(x1, bool) ^ astype(x2, bool)
