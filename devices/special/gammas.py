"""The gamma function, its logarithm and that one's derivatives, and the beta function."""

from __future__ import annotations

import math

from lazy.devices.special import coefficients
from lazy.devices.special.reals import (
    Real,
    Reals,
    copysign,
    either,
    exp,
    floor,
    fma,
    log,
    log1p,
    maximum,
    minimum,
    patched,
    polynomial,
    power,
    rint,
    sin,
    sqrt,
    tan,
    where,
)

LOG_ROOT_TAU = math.log(math.tau) / 2
STIRLING_FROM = 7.5
_LAST_EXACT = 23  # Up to here, float64 holds the gamma function of a whole number.
_ASYMPTOTIC_FROM = 6  # For the digamma and trigamma functions.
# By float width, an argument past which gamma and its reciprocal have left the range.
_FARTHEST = {32: 45.0, 64: 200.0}


def _is_pole(x: Real) -> Real:
    return (x <= 0) & floor(x).equals(x)


def _is_odd(whole: Real) -> Real:
    return floor(whole * 0.5) < whole * 0.5


def _reduced_angle(x: Real) -> Real:
    """`pi x`, less the nearest multiple of pi, which is taken away exactly."""
    return (x - rint(x)) * math.pi


def _sign(x: Real) -> Real:
    """That of gamma(x)."""
    return where((x < 0) & _is_odd(floor(x)), -1, x.like(1))


def stirling_rest(x: Real) -> Real:
    """What Stirling's formula lacks of the log gamma function, from `STIRLING_FROM` on."""
    inverse = 1 / x
    return polynomial(inverse * inverse, coefficients.STIRLING) * inverse


def _steps_to_two(x: Real) -> tuple[Real, Real]:
    """`t` within a half of zero, and the factor between gamma(x) and gamma(2 + t).

    It multiplies the lesser argument's gamma.
    """
    whole = rint(x)
    t = x - whole
    product = where(whole < 1, fma(x, x, x), where(whole < 2, x, 1))
    for step in range(2, math.floor(STIRLING_FROM)):
        product = where(whole > step, product * (t + step), product)
    return t, product


def positive_gammaln(x: Real) -> Real:
    """A series about 2 keeps the zeros at 1 and 2 exact."""
    t, product = _steps_to_two(x)
    is_near = x < STIRLING_FROM
    logarithm = log(where(is_near, product, x))
    return either(
        is_near,
        lambda: fma(t, polynomial(t, coefficients.GAMMALN), where(x < 1.5, -logarithm, logarithm)),
        lambda: fma(x - 0.5, logarithm - 1, stirling_rest(x) + (LOG_ROOT_TAU - 0.5)),
    )


def gammaln_of_successor(x: Real) -> Real:
    """`gammaln(1 + x)`, for x from 0 to 1, which keeps its precision near zero."""
    t = where(x < 0.5, x, x - 1)
    return fma(t, polynomial(t, coefficients.GAMMALN), where(x < 0.5, -log1p(x), 0))


def log_rise(x: Real, step: Real, factor: Real) -> Real:
    """`log(factor^step gamma(x + step) / gamma(x))`, as precise as a step of up to 1/32 is."""
    excess = x.like(0)  # Over one, of the product by which the recurrence gets to a large x.
    for n in range(math.ceil(STIRLING_FROM)):
        excess = fma(step / (x + n), excess + 1, excess)
    x = x + math.ceil(STIRLING_FROM)
    slope = log((x + step) * factor) - 1
    for side in (-1, 1):  # Gauss's rule integrates the slope of what Stirling's formula lacks.
        inverse = 1 / fma(step, 0.5 + side / math.sqrt(12), x)
        slope = fma(
            inverse * inverse * -0.5, polynomial(inverse * inverse, coefficients.DIGAMMA_FAR), slope
        )
    return fma(x - 0.5, log1p(step / x), step * slope) - log1p(excess)


def gammaln(x: Real) -> Real:
    direct = positive_gammaln(abs(x))

    def reflected() -> Real:
        """gamma(x) gamma(-x) = -pi / (x sin(pi x)), whose denominator underflows near zero."""
        rest = log(abs(sin(_reduced_angle(x)) * x) * (1 / math.pi))
        return where(x > -1e-17, direct, where(_is_pole(x), math.inf, -rest - direct))

    return patched(direct, x < 0, reflected)


def _gamma_factors(size: Real) -> Reals:
    """Two factors of gamma(size), each of which stays in range."""

    def near() -> Reals:
        t, product = _steps_to_two(size)
        at_two = fma(t, polynomial(t, coefficients.GAMMA), 1)
        return where(size < 1.5, at_two / product, at_two * product), size.like(1)

    def far() -> Reals:
        x = minimum(size, _FARTHEST[size.machine.bits])
        root = power(x, fma(x, 0.5, -0.25))
        return root * exp(-x) * (exp(stirling_rest(x)) * math.sqrt(math.tau)), root

    is_near, machine = size < STIRLING_FROM, size.machine
    return machine.patched(machine.patched([size, size], is_near, near), ~is_near, far)


def _reflection(x: Real, first: Real) -> Real:
    """`1 / gamma(x)` for a negative x, but for the second factor of gamma(-x)."""
    return abs(sin(_reduced_angle(x))) * (first * x) * (_sign(x) * (-1 / math.pi))


def _factorial_below(whole: Real) -> Real:
    found = whole
    for n in range(math.ceil(STIRLING_FROM), _LAST_EXACT + 1):
        found = where(whole.equals(n), float(math.factorial(n - 1)), found)
    return found


def gamma(x: Real) -> Real:
    first, second = _gamma_factors(abs(x))
    found = patched(
        first * second,
        x < 0,
        lambda: where(_is_pole(x), math.nan, 1 / _reflection(x, first) / second),
    )
    is_exact = (x > STIRLING_FROM) & (x <= _LAST_EXACT) & floor(x).equals(x)
    return where(abs(x) < 1e-17, 1 / x, patched(found, is_exact, lambda: _factorial_below(x)))


def rgamma(x: Real) -> Real:
    first, second = _gamma_factors(abs(x))
    found = patched(
        1 / first / second, x < 0, lambda: where(_is_pole(x), 0, _reflection(x, first) * second)
    )
    return where(abs(x) < 1e-17, x, found)


def digamma(x: Real) -> Real:
    z = where(x < 0, 1 - x, x)

    def near() -> Real:
        """Steps to between 1 and 2. The reciprocals on the way are summed as one fraction."""
        whole = floor(z)
        t = z - whole
        top, bottom = where(whole < 1, -1, z.like(0)), where(whole < 1, z, 1)
        for step in range(1, _ASYMPTOTIC_FROM - 1):
            top = where(whole > step, fma(top, t + step, bottom), top)
            bottom = where(whole > step, bottom * (t + step), bottom)
        high, low = coefficients.DIGAMMA_ROOT
        rounded = round(high * 2**23) / 2**23  # So that float32 holds it too.
        offset = t - (rounded - 1) - (high - rounded + low)
        return fma(offset, polynomial(t + 1, coefficients.DIGAMMA), top / bottom)

    def far() -> Real:
        inverse = 1 / z
        series = polynomial(inverse * inverse, coefficients.DIGAMMA_FAR)
        return fma(fma(series, inverse, 0.5), -inverse, log(z))

    direct = either(z < _ASYMPTOTIC_FROM, near, far)
    return patched(
        direct,
        x < 0,
        lambda: where(_is_pole(x), math.nan, direct - math.pi / tan(_reduced_angle(x))),
    )


def trigamma(x: Real) -> Real:
    z = where(x < 0, 1 - x, x)
    inverse = 1 / (z + _ASYMPTOTIC_FROM)
    series = polynomial(inverse * inverse, coefficients.TRIGAMMA)
    direct = fma(fma(series, inverse, 0.5), inverse, 1) * inverse
    for step in reversed(range(_ASYMPTOTIC_FROM)):
        inverse = 1 / (z + step)
        direct = fma(inverse, inverse, direct)

    def reflected() -> Real:
        ratio = math.pi / sin(_reduced_angle(x))
        return where(x > -math.inf, fma(ratio, ratio, -direct), math.inf)

    return patched(direct, x < 0, reflected)


def positive_betaln(a: Real, b: Real) -> Real:
    """For a large argument, the terms of Stirling's formula cancel before they are rounded."""
    low, high = minimum(a, b), maximum(a, b)
    total, of_low = low + high, positive_gammaln(low)

    def far() -> Real:
        share = low / total
        common = fma(high - 0.5, log1p(-share), stirling_rest(high) - stirling_rest(total))
        found = common + either(
            low < STIRLING_FROM,
            lambda: fma(low, 1 - log(total), of_low),
            lambda: fma(low, log(share), stirling_rest(low) - log(sqrt(low))) + LOG_ROOT_TAU,
        )
        return where(high.equals(math.inf) & (low > 0), -math.inf, found)

    return either(
        high < STIRLING_FROM,
        lambda: positive_gammaln(high) - positive_gammaln(total) + of_low,
        far,
    )


def _signed_betaln(a: Real, b: Real) -> Reals:
    low, high = minimum(a, b), maximum(a, b)
    total = low + high
    # By reflection, B(p, q) = B(1 - p - q, q) sin(pi (p + q)) / sin(pi p) for a negative sum. If p
    # and q are both negative, or the sum is positive, it is a multiple of 1 / B instead.
    is_mixed, is_sum_low = (low < 0) & (high > 0), total < 1
    is_reciprocal = (low < 0) & ~(is_mixed & is_sum_low)
    first = where(low < 0, where(is_reciprocal, 1 - low, 1 - total), low)
    second = where(is_reciprocal, where(is_mixed, total, 1 - high), high)
    direct = positive_betaln(first, second)

    def reflected() -> Reals:
        of_low, of_high, of_total = (abs(sin(_reduced_angle(x))) for x in (low, high, total))
        are_poles = of_low.equals(0) & of_total.equals(0)
        kept = where(are_poles, 1, of_total / of_low)
        mixed = math.pi / (of_low * high)
        negative = of_total * math.pi / (of_low * of_high * (1 - total))
        negative = where(of_low.equals(0) | of_high.equals(0), math.inf, negative)
        factor = where(is_reciprocal, where(is_mixed, mixed, negative), kept)
        sign = _sign(low) * _sign(high) * _sign(total)
        sign = where(are_poles & ~is_reciprocal & _is_odd(high), -1, where(_is_pole(low), 1, sign))
        return log(factor) + where(is_reciprocal, -direct, direct), sign

    return a.machine.patched([direct, a.like(1)], low < 0, reflected)


def betaln(a: Real, b: Real) -> Real:
    return where(a.equals(0) | b.equals(0), math.inf, _signed_betaln(a, b)[0])


def beta(a: Real, b: Real) -> Real:
    logarithm, sign = _signed_betaln(a, b)
    return where(a.equals(0) | b.equals(0), math.inf, copysign(exp(logarithm), sign))
