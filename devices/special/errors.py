"""The complementary error function, the normal distribution, and their inverses."""

from __future__ import annotations

import math

from lazy.devices.special import coefficients
from lazy.devices.special.reals import (
    Real,
    copysign,
    either,
    exp,
    fma,
    log,
    log1p,
    minimum,
    patched,
    polynomial,
    sqrt,
    where,
)

_ROOT_HALF = math.sqrt(0.5)
_FARTHEST = 64  # The exponential of its square has left every format's range.


def scaled_tail(size: Real) -> Real:
    """erfcx, of an argument that is not negative."""
    finite = minimum(size, 1e30)
    return polynomial(finite / (finite + 4), coefficients.ERFCX) / (size + 0.5)


def _exp_of_square(size: Real, factor: float) -> Real:
    """`exp(factor * size**2)`, corrected for the rounding of the square."""
    size = minimum(size, _FARTHEST)
    square = size * size
    return exp(square * factor) * fma(fma(size, size, -square), factor, 1)


def erfc(x: Real) -> Real:
    tail = scaled_tail(abs(x)) * _exp_of_square(abs(x), -1)
    return where(x < 0, 2 - tail, tail)


def erfcx(x: Real) -> Real:
    tail = scaled_tail(abs(x))
    return patched(tail, x < 0, lambda: 2 * _exp_of_square(abs(x), 1) - tail)


def ndtr(x: Real) -> Real:
    tail = scaled_tail(abs(x) * _ROOT_HALF) * 0.5 * _exp_of_square(abs(x), -0.5)
    return where(x > 0, 1 - tail, tail)


def log_ndtr(x: Real) -> Real:
    scaled = scaled_tail(abs(x) * _ROOT_HALF) * 0.5
    return either(
        x > 0,
        lambda: log1p(-scaled * _exp_of_square(x, -0.5)),
        lambda: fma(x * -0.5, x, log(scaled)),
    )


def _inverse(x: Real, tail: Real) -> Real:
    """erfinv(x), given `1 - |x|` to full precision."""
    w = -log(tail * (2 - tail))

    def far() -> Real:
        v = log(w)
        near = polynomial(v, coefficients.ERFINV_TAIL)
        ratio = patched(near, v > 3.6, lambda: polynomial(v, coefficients.ERFINV_FAR))
        return copysign(where(w < math.inf, sqrt(w) * ratio, w), x)

    return patched(x * polynomial(w, coefficients.ERFINV), w > 6.25, far)


def erfinv(x: Real) -> Real:
    return _inverse(x, 1 - abs(x))


def erfcinv(y: Real) -> Real:
    return _inverse(1 - y, minimum(y, 2 - y))


def ndtri(p: Real) -> Real:
    return _inverse(p * 2 - 1, minimum(p, 1 - p) * 2) * math.sqrt(2)
