"""Sine, cosine and tangent from an angle reduced by quarter turns, and the angle of a point."""

from __future__ import annotations

import math

from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.values import F64, Value, aligned, fma, intrinsic, select
from lazy.devices.cpu.math import coefficients
from lazy.devices.cpu.math.floats import (
    PI,
    Pair,
    bits_of,
    copysign,
    exact_sum,
    format_of,
    padded_square,
    polynomial,
    quotient,
    round_product,
)

# By float width, the largest angle that three floats' worth of pi reduce accurately.
_LARGEST_REDUCED = {32: 2.0**17, 64: 2.0**40}

# Above this slope, atan2 measures from the diagonal. The angle there exceeds a half, so its ulp
# is large enough to hide the roundings that the change of axis adds.
_DIAGONAL_SLOPE = 9 / 16


def sin(x: Value) -> Value:
    quarters, r = _reduced(abs(x))
    return _with_huge_angles("sin", x, _flipped(_turned_sine(quarters, r), bits_of(x)))


def cos(x: Value) -> Value:
    quarters, r = _reduced(abs(x))
    return _with_huge_angles("cos", x, _turned_sine(quarters + 1, r))


def tan(x: Value) -> Value:
    quarters, r = _reduced(abs(x))
    sine, cosine = (exact_sum(*pair) for pair in _sine_and_cosine(r))
    is_odd = (quarters & 1).differs(0)
    ratio = quotient(_select_pair(is_odd, cosine, sine), _select_pair(is_odd, sine, cosine))
    sign = bits_of(x) ^ (quarters << (x.type.bits - 1))
    return _with_huge_angles("tan", x, _flipped(ratio.rounded(), sign))


def atan2(y: Value, x: Value) -> Value:
    """A whole number of eighth turns, plus or minus the arctangent of a small slope."""
    y, x = aligned(y, x)
    eighth_high, eighth_low = format_of(x).split(PI / 4)
    is_steep = abs(y) > abs(x)
    rise, run = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    # Scaled, their sum cannot overflow, and the comparison below is not blurred by underflow.
    scale = select(run > 2.0**64, 0.25, run.like(2.0**32))
    rise, run = rise * scale, run * scale
    is_diagonal = (rise > run * _DIAGONAL_SLOPE) | rise.equals(math.inf)
    slope = select(is_diagonal, rise - run, rise) / select(is_diagonal, rise + run, run)
    slope = select(rise.equals(run), 0, slope)  # Also where both are zero or both infinite.
    square = padded_square(slope)
    angle = fma(slope, square * polynomial(square, coefficients.ATAN), slope)

    eighths = select(is_diagonal, 1, x.like(0))
    for is_mirrored, mirror in ((is_steep, 2), (bits_of(x) < 0, 4)):
        eighths = select(is_mirrored, mirror - eighths, eighths)
        angle = select(is_mirrored, -angle, angle)
    return copysign(fma(eighths, eighth_high, fma(eighths, eighth_low, angle)), y)


def _reduced(angle: Value) -> tuple[Value, Pair]:
    """The nearest count of quarter turns, in an integer's low bits, and the angle left over."""
    first, second, third = format_of(angle).split(PI / 2, 3)
    n = round_product(angle, 2 / math.pi)
    exact = fma(n.value, -first, angle)
    high = exact - n.value * second
    return n.low_bits, Pair(high, fma(n.value, -third, fma(n.value, -second, exact - high)))


def _sine_and_cosine(r: Pair) -> tuple[Pair, Pair]:
    """Each as its leading terms and the rest, for an angle within an eighth of a turn of zero."""
    square = padded_square(r.high)
    parabola = fma(square, -0.5, 1)
    lost = fma(-r.high, r.low, fma(square, -0.5, 1 - parabola))
    sine = fma(r.high, square * polynomial(square, coefficients.SIN), r.low * parabola)
    cosine = fma(square * square, polynomial(square, coefficients.COS), lost)
    return Pair(r.high, sine), Pair(parabola, cosine)


def _turned_sine(quarters: Value, r: Pair) -> Value:
    """The sine of `r` plus some quarter turns."""
    sine, cosine = _sine_and_cosine(r)
    unsigned = select((quarters & 1).differs(0), cosine.rounded(), sine.rounded())
    return _flipped(unsigned, quarters << (quarters.type.bits - 2))


def _flipped(x: Value, sign: Value) -> Value:
    """`x`, negated where the integer `sign` is negative."""
    return (bits_of(x) ^ (sign & (1 << (x.type.bits - 1)))).view(x.type.element)


def _select_pair(condition: Value, chosen: Pair, otherwise: Pair) -> Pair:
    return Pair(*(select(condition, *parts) for parts in zip(chosen, otherwise, strict=True)))


def _with_huge_angles(name: str, x: Value, usual: Value) -> Value:
    """`usual`, but with the C library's function of that name where `x` is too large to reduce."""
    function = function_of(x)
    is_huge = abs(x) > _LARGEST_REDUCED[x.type.bits]
    result = function.variable(usual)
    with function.when(is_huge.any()):
        if x.type.lanes == 1:
            result.set(intrinsic(name, x.to(F64)).to(x.type.element))
        else:
            with function.loop(0, x.type.lanes) as lane:
                one = intrinsic(name, x.lane(lane).to(F64)).to(x.type.element)
                result.set(function.emit(x.type, f"insertelement {result.get()}, {one}, {lane}"))
            result.set(select(is_huge, result.get(), usual))
    return result.get()
