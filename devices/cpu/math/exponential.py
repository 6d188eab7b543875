"""Exponentials, each as a power of two times a polynomial in what is left of the argument."""

from __future__ import annotations

import math

from lazy.devices.cpu.llvm.values import Value, fma, greater, lesser, select
from lazy.devices.cpu.math import coefficients
from lazy.devices.cpu.math.floats import (
    LN2,
    Pair,
    Whole,
    exact_sum,
    format_of,
    polynomial,
    round_product,
)

_LOG_2, _LOG_4 = math.log(2), math.log(4)

# The sigmoid scales both sides of its fraction by two to this power, which keeps them normal.
_SIGMOID_HEADROOM = 64


def exp(x: Value) -> Value:
    """`4^n exp(r)`: multiplying twice by `2^n` reaches the subnormals and infinity for free."""
    form = format_of(x)
    x = _clamped(x, highest=(form.bias + 2) * _LOG_2, vanished=-form.bias * _LOG_4)
    n = round_product(x, 1 / _LOG_4, form.bias)
    step_high, step_low = form.split(2 * LN2)
    r = fma(n.value, -step_low, fma(n.value, -step_high, x))
    scale = n.as_exponent()
    return fma(r, polynomial(r, coefficients.EXP), 1) * scale * scale


def expm1(x: Value) -> Value:
    """`2^n - 1 + 2^n expm1(r)`, worked out at half size because `2^n` alone may overflow."""
    form = format_of(x)
    lowest, highest = -(form.fraction_bits + 4) * _LOG_2, (form.bias + 1.25) * _LOG_2
    clamped = greater(lowest, lesser(highest, x))
    n = round_product(clamped, 1 / _LOG_2, form.bias - 1)
    rest = _expm1_near_zero(_remainder(clamped, n))
    scale = n.as_exponent()
    offset = exact_sum(scale, x.like(-0.5))
    half = fma(scale, rest.high, offset.high) + fma(scale, rest.low, offset.low)
    return select(abs(x) < form.epsilon / 4, x, half + half)


def sigmoid(x: Value) -> Value:
    """`2^n / (2^n + 1 + expm1(-r))`, which cancels in neither tail."""
    form = format_of(x)
    one, offset = 2.0**_SIGMOID_HEADROOM, form.bias + _SIGMOID_HEADROOM
    x = _clamped(x, highest=(form.fraction_bits + 4) * _LOG_2, vanished=-offset * _LOG_2)
    n = round_product(x, 1 / _LOG_2, offset)
    step_high, step_low = form.split(LN2)
    minus_r = fma(n.value, step_low, fma(n.value, step_high, -x))
    scaled = {bits: [one * c for c in (1, *row)] for bits, row in coefficients.EXPM1.items()}
    scale = n.as_exponent()
    base = exact_sum(x.like(one), scale)
    return scale / (base.high + fma(minus_r, polynomial(minus_r, scaled), base.low))


def exp_of_pair(x: Pair) -> Value:
    """`exp`, so accurate before its last rounding that a representable result comes out exact."""
    form = format_of(x.high)
    highest = (form.bias + 2) * _LOG_2
    high = _clamped(x.high, highest, vanished=-form.bias * _LOG_4)
    n = round_product(high, 1 / _LOG_2)
    r = _remainder(high, n)
    rest = _expm1_near_zero(Pair(r.high, r.low + select(high.equals(x.high), x.low, 0)))
    leading = exact_sum(high.like(1), rest.high)
    # Either half of `n` is a normal exponent, even where the result is subnormal or overflows.
    first = round_product(n.value, 0.5, form.bias)
    second = round_product(n.value - first.value, 1, form.bias)
    return (leading.high + (leading.low + rest.low)) * first.as_exponent() * second.as_exponent()


def _clamped(x: Value, highest: float, vanished: float) -> Value:
    """Caps `x`, and puts `vanished` wherever `exp(x)` rounds to zero. NaN stays.

    Callers pick the argument whose power of two has an exponent field of zero. Multiplying by that
    zero is fast, where a product that underflows is very slow.
    """
    form = format_of(x)
    lowest = -(form.bias + form.fraction_bits) * _LOG_2
    return select(x < lowest, vanished, lesser(highest, x))


def _remainder(x: Value, n: Whole) -> Pair:
    """`x - n log(2)`. The high part is exact, since its leading bits cancel."""
    step_high, step_low = format_of(x).split(LN2)
    return Pair(fma(n.value, -step_high, x), n.value * -step_low)


def _expm1_near_zero(r: Pair) -> Pair:
    """The exact linear term, and the rest."""
    rounded = r.rounded()
    return Pair(r.high, fma(rounded * rounded, polynomial(rounded, coefficients.EXPM1), r.low))
