"""The code for each elementwise primitive, with NumPy's answers at the edges and no traps."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from lazy.devices.cpu import math
from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.values import (
    F32,
    F64,
    I64,
    Type,
    Value,
    aligned,
    greater,
    intrinsic,
    lesser,
    select,
)
from lazy.devices.threefry import threefry
from lazy.graph.ops import Op


def _divmod(dividend: Value, divisor: Value) -> tuple[Value, Value]:
    dividend, divisor = aligned(dividend, divisor)
    if dividend.type.kind == "f":
        return _float_divmod(dividend, divisor)
    by_zero = divisor.equals(0)
    if dividend.type.kind == "u":
        safe = select(by_zero, 1, divisor)
        quotient = truncated_quotient(dividend, safe)
        return select(by_zero, 0, quotient), dividend - quotient * safe
    # The hardware traps on zero, and on the least integer divided by -1.
    negates = divisor.equals(-1)
    safe = select(by_zero | negates, 1, divisor)
    quotient = truncated_quotient(dividend, safe)
    remainder = dividend - quotient * safe
    overshot = remainder.differs(0) & ((remainder ^ safe) < 0)
    quotient = select(negates, -dividend, select(overshot, quotient - 1, quotient))
    return select(by_zero, 0, quotient), select(overshot, remainder + safe, remainder)


def truncated_quotient(dividend: Value, divisor: Value) -> Value:
    """Integer division that rounds towards zero.

    Integers are divided a lane at a time, but floats that hold them exactly a vector at a time.

    Rounding cannot carry their ratio to a whole number: it is at least `1 / divisor` from one.
    """
    integer, function = dividend.type.element, function_of(dividend)
    if dividend.type.lanes == 1:
        return dividend // divisor

    def through_floats(signed: Type) -> Value:
        wide = F32 if integer.bits <= 16 else F64
        return (dividend.to(signed).to(wide) / divisor.to(signed).to(wide)).to(signed).to(integer)

    if integer.bits < 64:
        return through_floats(integer)
    sizes = (abs(dividend) | abs(divisor) if integer.kind == "i" else dividend | divisor).unsigned()
    quotient, is_large = function.variable(dividend), (sizes >= 1 << 52).any()
    with function.when(is_large):
        quotient.set(dividend // divisor)
    with function.when(~is_large):
        quotient.set(through_floats(I64))
    return quotient.get()


def _float_divmod(dividend: Value, divisor: Value) -> tuple[Value, Value]:
    """Python's `divmod` for floats. The quotient comes from the exact remainder, so they agree."""
    remainder, ratio = dividend % divisor, dividend / divisor
    overshot = remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))
    nearly = (dividend - remainder) / divisor
    nearly = select(overshot, nearly - 1, nearly)
    whole = intrinsic("floor", nearly)
    whole = select(nearly - whole > 0.5, whole + 1, whole)
    quotient = select(nearly.equals(0), intrinsic("copysign", 0, ratio), whole)
    signed = select(remainder.equals(0), intrinsic("copysign", 0, divisor), remainder)
    return select(divisor.equals(0), ratio, quotient), select(overshot, signed + divisor, signed)


def _power(base: Value, exponent: Value) -> Value:
    if base.type.kind == "f":
        return math.power(base, exponent)
    base, exponent = aligned(base, exponent)
    function, negative = function_of(base), exponent < 0
    result, square = function.variable(base.like(1)), function.variable(base)
    bits = function.variable(select(negative, exponent & 1, exponent))
    with function.repeat_while(lambda: bits.get().differs(0).any()):
        result.set(result.get() * select((bits.get() & 1).equals(1), square.get(), 1))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return select(negative & abs(base).differs(1), 0, result.get())


def _extreme(pick: Callable[[Value, Value], Value], left: Value, right: Value) -> Value:
    if left.type.kind != "f":
        return pick(left, right)
    if left.type.lanes == 1:  # LLVM would merge the two choices below into a branch on the data.
        return pick(left, select(left.is_nan(), left, right))
    return select(left.is_nan(), left, pick(left, right))


def _shift(move: Callable[[Value, Value], Value], value: Value, distance: Value) -> Value:
    """A bit shift by any distance.

    A distance outside the word shifts every bit out, where LLVM would leave it undefined.
    """
    last = distance.like(value.type.bits - 1)
    inside = distance.to(Type("u", value.type.bits)) < value.type.bits
    moved = move(value, select(inside, distance, last))
    return select(inside, moved, move(moved, moved.like(1)))


CODE: dict[Op, Callable[..., Value]] = {
    Op.NEGATIVE: operator.neg,
    Op.ABS: operator.abs,
    Op.INVERT: operator.invert,
    Op.FLOOR: partial(intrinsic, "floor"),
    Op.ROUND: partial(intrinsic, "rint"),
    Op.SQRT: partial(intrinsic, "sqrt"),
    Op.RECIPROCAL: lambda x: 1 / x,
    Op.EXP: math.exp,
    Op.EXPM1: math.expm1,
    Op.LOG: math.log,
    Op.LOG1P: math.log1p,
    Op.LOG2: math.log2,
    Op.SIN: math.sin,
    Op.COS: math.cos,
    Op.TAN: math.tan,
    Op.TANH: math.tanh,
    Op.SIGMOID: math.sigmoid,
    Op.ERF: math.erf,
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.FLOOR_DIVIDE: lambda a, b: _divmod(a, b)[0],
    Op.REMAINDER: lambda a, b: _divmod(a, b)[1],
    Op.POWER: _power,
    Op.ATAN2: math.atan2,
    Op.MAXIMUM: partial(_extreme, greater),
    Op.MINIMUM: partial(_extreme, lesser),
    Op.COPYSIGN: partial(intrinsic, "copysign"),
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.LEFT_SHIFT: partial(_shift, operator.lshift),
    Op.RIGHT_SHIFT: partial(_shift, operator.rshift),
    Op.LESS: operator.lt,
    Op.LESS_EQUAL: operator.le,
    Op.EQUAL: Value.equals,
    Op.WHERE: select,
    Op.THREEFRY: threefry,
}
