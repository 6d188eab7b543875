"""Logarithms, each from `x = 2^e (1 + f)` with `1 + f` within a factor of `sqrt(2)` of one."""

from __future__ import annotations

import math
from fractions import Fraction

from lazy.devices.cpu.llvm.values import I32, Value, fma, select
from lazy.devices.cpu.math import coefficients
from lazy.devices.cpu.math.floats import (
    LN2,
    Pair,
    bits_of,
    exact_product,
    exact_sum,
    format_of,
    polynomial,
    product,
    quotient,
    round_product,
)


def log(x: Value) -> Value:
    e, f = _decomposed(x)
    return fma(e, math.log(2), _log1p_near_zero(f))


def log2(x: Value) -> Value:
    e, f = _decomposed(x)
    high, low = format_of(x).split(1 / LN2)
    tail = fma(f * polynomial(f, coefficients.LOG), high, low)
    return e + fma(f, high, f * tail)


def log1p(x: Value) -> Value:
    form = format_of(x)
    total = exact_sum(x.like(1), x)
    e, f = _decomposed(total.high)
    # What the sum lost goes back into `f`, unless `2^-e` is too small to build or to matter.
    inverse_scale = round_product(e, -1, form.bias).as_exponent()
    f = select(abs(e) < form.bias, fma(total.low, inverse_scale, f), f)
    return select(abs(x) < form.epsilon / 4, x, fma(e, math.log(2), _log1p_near_zero(f)))


def log_as_pair(x: Value) -> Pair:
    """The logarithm of a float64 to about 64 bits, from `2 atanh(s)` for `s = f / (2 + f)`.

    Where the logarithm is not finite, only the high part is meaningful.
    """
    form = format_of(x)
    e, f = _decomposed(x)
    s = quotient(Pair(f, f.like(0)), exact_sum(f.like(2), f))
    square = exact_product(s.high, s.high)
    cube = product(square, s.high)
    one_third, one_third_low = form.split(Fraction(1, 3))
    third = product(cube, one_third)
    # The low part of `s` counts by the slope of atanh, 1 + s^2 + s^4 + ...
    small = fma(s.low, fma(square.high, square.high, square.high), s.low)
    small += fma(cube.high, one_third_low, third.low)
    small = fma(cube.high * square.high, polynomial(square.high, coefficients.ATANH), small)
    atanh = exact_sum(s.high, third.high)
    whole = product(Pair(*map(x.like, form.split(LN2))), e)
    leading = exact_sum(whole.high, atanh.high * 2)
    total = exact_sum(leading.high, fma(atanh.low + small, 2, leading.low + whole.low))
    return Pair(select(abs(e) < math.inf, total.high, e), total.low)


def _decomposed(x: Value) -> tuple[Value, Value]:
    """`e` and `f`. Where the logarithm is not finite, `e` is the logarithm and `f` any number."""
    form = format_of(x)
    shift = form.fraction_bits
    normalised = bits_of(x * 2.0**shift) - (shift << shift)
    bits = select(x < 2.0 ** (1 - form.bias), normalised, bits_of(x))
    # Counting from the bits of sqrt(1/2) moves the step between exponents there.
    exponent_field = (bits - bits_of(x.like(math.sqrt(0.5)))) & (-1 << shift)
    f = (bits - exponent_field).view(x.type.element) - 1
    # Through 32-bit integers, as AVX2 can neither shift 64-bit ones by sign nor convert them.
    dropped = x.type.bits - 32
    e = ((exponent_field >> dropped).to(I32) >> (shift - dropped)).to(x.type.element)
    e = select(x < math.inf, e, x)
    return select(x.equals(0), -math.inf, select(x < 0, math.nan, e)), f


def _log1p_near_zero(f: Value) -> Value:
    return fma(f * f, polynomial(f, coefficients.LOG), f)
