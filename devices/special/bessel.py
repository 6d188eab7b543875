"""Bessel functions of the orders 0 and 1: a series near the origin, and an expansion beyond."""

from __future__ import annotations

import math

from lazy.devices.special import coefficients as fits
from lazy.devices.special.coefficients import Fitted
from lazy.devices.special.reals import (
    Real,
    copysign,
    cos,
    either,
    exp,
    fma,
    log,
    minimum,
    polynomial,
    sin,
    sqrt,
    where,
)

_WAVES_FROM, _GROWTH_FROM, _DECAY_FROM = 6, 8, 1
_FARTHEST = 1000  # Its exponential has overflowed.


def _series(order: int, x: Real, *by_order: Fitted) -> Real:
    even = polynomial(x * x, by_order[order])
    return even * x if order else even


def _wave(order: int, x: Real, quarters: int) -> Real:
    """Hankel's expansion, delayed by some quarter turns.

    The phase is never added to x, where it would be rounded.
    """
    inverse = 1 / x
    p = polynomial(inverse * inverse, (fits.P0, fits.P1)[order])
    q = polynomial(inverse * inverse, (fits.Q0, fits.Q1)[order]) * inverse
    sine, cosine = sin(x), cos(x)
    along, across = cosine + sine, sine - cosine
    for _ in range(quarters):
        along, across = across, -along
    return fma(p, along, -q * across) * sqrt(inverse) * (1 / math.sqrt(math.pi))


def first_kind(order: int, x: Real) -> Real:
    """J."""
    return either(
        abs(x) < _WAVES_FROM,
        lambda: _series(order, x, fits.J0, fits.J1),
        lambda: _wave(order, abs(x), order) * (copysign(1, x) if order else 1),
    )


def second_kind(order: int, x: Real) -> Real:
    """Y."""

    def near() -> Real:
        singular = log(x) * _series(order, x, fits.J0, fits.J1) * (2 / math.pi)
        singular = singular - (2 / math.pi) / x if order else singular
        return where(x.equals(0), -math.inf, singular + _series(order, x, fits.Y0, fits.Y1))

    return either(x < _WAVES_FROM, near, lambda: _wave(order, x, order + 1))


def growing(order: int, is_scaled: bool, x: Real) -> Real:
    """I, which is scaled by `exp(-|x|)`."""
    size = abs(x)

    def near() -> Real:
        found = _series(order, x, fits.I0, fits.I1)
        return found * exp(-size) if is_scaled else found

    def far() -> Real:
        bounded = size if is_scaled else minimum(size, _FARTHEST)
        found = polynomial(1 / bounded, (fits.I0_FAR, fits.I1_FAR)[order]) / sqrt(bounded)
        if not is_scaled:
            root = exp(size * 0.5)  # The result is finite a little further than exp is.
            found = found * root * root
        return copysign(found, x) if order else found

    return either(size < _GROWTH_FROM, near, far)


def decaying(order: int, is_scaled: bool, x: Real) -> Real:
    """K, which is scaled by `exp(x)`."""

    def near() -> Real:
        singular = log(x) * _series(order, x, fits.I0_NEAR, fits.I1_NEAR)
        found = (singular + 1 / x if order else -singular) + _series(order, x, fits.K0, fits.K1)
        return where(x.equals(0), math.inf, found * exp(x) if is_scaled else found)

    def far() -> Real:
        v = 1 / sqrt(x)
        found = polynomial(v, (fits.K0_FAR, fits.K1_FAR)[order]) * v
        return found if is_scaled else found * exp(-x)

    return either(x < _DECAY_FROM, near, far)
