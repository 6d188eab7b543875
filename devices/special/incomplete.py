"""The regularised incomplete gamma and beta functions, in float64.

Of the two tails, the one that is smaller, or not much larger, is computed. It is a multiple of the
density, which is kept as a logarithm so that the inverses can work where it underflows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lazy.devices.special import coefficients, errors, gammas
from lazy.devices.special.reals import (
    Iteration,
    Real,
    Reals,
    copysign,
    either,
    exp,
    expm1,
    fma,
    log,
    log1p,
    minimum,
    patched,
    polynomial,
    sqrt,
    where,
)

_NEGLIGIBLE = 2.0**-54
_MOST_SERIES_TURNS, _MOST_BETA_TURNS = 200, 50_000  # Only a safeguard: they converge sooner.
_TEMME_FROM = 20
_SMALL_SHAPE_REACH = 1.5
_SMALL_BETA_SHAPE = 1 / 32
# With both shapes this large, a corrected normal distribution errs no more than x's rounding.
_NORMAL_FROM = 1e10


class Tail(NamedTuple):
    """A tail's probability is `exp(log_density) * ratio`.

    The density is that of `log(x)` for the gamma distribution, and of `logit(x)` for the beta.
    """

    log_density: Real
    ratio: Real
    is_upper: Real

    def probability(self, is_upper: bool) -> Real:
        own = minimum(exp(self.log_density) * self.ratio, 1)
        return where(self.is_upper, *(own, 1 - own)[:: 1 if is_upper else -1])


def _deviance(a: Real, mean: Real, excess: Real) -> Real:
    """`excess - a log(mean / a)`, for `excess = mean - a`, without cancellation (Loader, 2000)."""
    s = excess * 0.25 / fma(excess, 0.25, a * 0.5)  # Scaled, lest the sum overflow.

    def far() -> Real:
        ratio = mean / a
        is_extreme = (ratio < 1e-300) | (ratio > 1e300)
        return fma(-a, patched(log(ratio), is_extreme, lambda: log(mean) - log(a)), excess)

    def near() -> Real:
        return s * fma(a * (s * s), polynomial(s * s, coefficients.ATANH) * -2, excess)

    return either(abs(s) < 1 / 3, near, far)


def _log_peak(a: Real) -> Real:
    """`log(a^a exp(-a) / gamma(a))`."""
    logarithm = log(a)
    return either(
        a < gammas.STIRLING_FROM,
        lambda: fma(a, logarithm - 1, -gammas.positive_gammaln(a)),
        lambda: fma(logarithm, 0.5, -gammas.LOG_ROOT_TAU) - gammas.stirling_rest(a),
    )


def _continued_fraction(first: Real, terms: Iteration, most: int) -> Real:
    """`1 / (first + p1 / (q1 + p2 / (q2 + ...)))` by Steed's method. `terms(n)` is pn and [qn]."""

    def step(n: Real, total: Real, change: Real, quotient: Real) -> tuple[Real, Reals]:
        p, (q,) = terms(n)
        following = 1 / fma(p, quotient, q)
        change = change * (-p * quotient) * following
        return abs(change) > total * _NEGLIGIBLE, (total + change, change, following)

    return first.machine.iterated(step, [1 / first] * 3, most)[0]


def _lower_series(a: Real, x: Real) -> Real:
    def step(n: Real, total: Real, term: Real) -> tuple[Real, Reals]:
        term = term * (x / (a + n))
        return term > total * _NEGLIGIBLE, (total + term, term)

    return a.machine.iterated(step, [a.like(1)] * 2, _MOST_SERIES_TURNS)[0] / a


def _upper_fraction(a: Real, x: Real) -> Real:
    first = x - a + 1
    return _continued_fraction(
        first, lambda n: (n * (a - n), [fma(n, 2, first)]), _MOST_SERIES_TURNS
    )


def _upper_for_small_shape(a: Real, x: Real, log_leading: Real) -> Real:
    """The lower tail is nearly one, so its leading term `x^a / gamma(1 + a)` is taken apart."""

    def step(n: Real, total: Real, term: Real) -> tuple[Real, Reals]:
        term = term * (-x / n)
        return abs(term) > abs(total) * _NEGLIGIBLE, (total - term / (a + n), term)

    total = a.machine.iterated(step, [a.like(0), a.like(1)], _MOST_SERIES_TURNS)[0]
    return (total + expm1(-log_leading) / a) * exp(x)


def _by_temme(a: Real, deviance: Real, side: Real, log_peak: Real) -> Real:
    """The uniform expansion, summed backwards as by Gil, Segura and Temme (2012)."""
    inverse, eta = 1 / a, sqrt(deviance * 2 / a) * side
    total = last = before_last = a.like(0)
    for n in range(len(coefficients.TEMME) - 1, 0, -1):
        last, before_last = fma(before_last, inverse * (n + 1), coefficients.TEMME[n]), last
        total = fma(total, eta, last)
    return fma(errors.scaled_tail(sqrt(deviance)) * 0.5, exp(-log_peak), total * side * inverse)


class GammaDistribution:
    def __init__(self, a: Real) -> None:
        self.a, self.log_peak = a, _log_peak(a)

    def tail(self, x: Real) -> Tail:
        a, machine = self.a, x.machine
        deviance = _deviance(a, x, x - a)
        is_central = (a >= _TEMME_FROM) & (deviance < a * 0.5)
        is_small = (a < 1) & (x < _SMALL_SHAPE_REACH)
        is_upper = (x > a) & ~is_small

        def small() -> Reals:
            leading = fma(a, log(x), -gammas.gammaln_of_successor(a))
            upper = leading > -0.5
            found = patched(a, upper, lambda: _upper_for_small_shape(a, x, leading))
            return leading + log(a) - x, found, upper

        state = [self.log_peak - deviance, a, is_upper]
        log_density, ratio, is_upper = machine.patched(state, is_small, small)
        side = where(is_upper, 1, a.like(-1))
        ratio = patched(ratio, is_central, lambda: _by_temme(a, deviance, side, self.log_peak))
        ratio = patched(ratio, ~is_central & ~is_upper, lambda: _lower_series(a, x))
        is_far = ~is_central & is_upper & ~is_small
        return Tail(log_density, patched(ratio, is_far, lambda: _upper_fraction(a, x)), is_upper)


def gamma_tail(a: Real, x: Real, *, is_upper: bool) -> Real:
    is_inside = (a > 1e-300) & (x > 0) & (a < math.inf) & (x < math.inf)
    is_valid = (a >= 0) & (x >= 0) & (~a.equals(x) | ((a > 0) & (a < 1)))
    is_all = (x > a) | ((x > 0) & (a < 1))
    edge = where(is_valid, where(~is_all if is_upper else is_all, 1, a.like(0)), math.nan)
    return patched(edge, is_inside, lambda: GammaDistribution(a).tail(x).probability(is_upper))


def _lower_beta_fraction(a: Real, b: Real, x: Real, shortfall: Real) -> Real:
    """DiDonato and Morris's (1992), for `shortfall = a - (a + b) x`."""

    def terms(n: Real) -> tuple[Real, Reals]:
        inverse, earlier = 1 / (a + fma(n, 2, -1)), a + (n - 1)
        common = n * ((b - n) * x) * inverse
        last = (a + n) / (a + fma(n, 2, 1)) * fma(n, 2 - x, shortfall + 1)
        return common * (earlier * inverse) * ((earlier + b) * x), [n + common + last]

    return _continued_fraction(a / (a + 1) * (shortfall + 1), terms, _MOST_BETA_TURNS)


def _upper_beta_for_small_shape(a: Real, b: Real, x: Real, log_leading: Real) -> Real:
    """The lower tail is nearly one, so its leading term `x^a / (a B(a, b))` is taken apart."""

    def step(n: Real, total: Real, term: Real) -> tuple[Real, Reals]:
        term = term * ((n - b) * x / n)
        return abs(term) > _NEGLIGIBLE, (total - term / (a + n), term)

    total = a.machine.iterated(step, [a.like(0), a.like(1)], _MOST_SERIES_TURNS)[0]
    return (total + expm1(-log_leading) / a) * exp(-b * log1p(-x))


class BetaDistribution:
    def __init__(self, a: Real, b: Real) -> None:
        self.a, self.b = a, b
        self.log_peak = _log_peak(a) + _log_peak(b) - _log_peak(a + b)

    def tail(self, x: Real, y: Real) -> Tail:
        """`y` is `1 - x`, of which only the lesser need be exact."""
        a, b, total = self.a, self.b, self.a + self.b
        lost = minimum(a, b) - (total - where(a < b, b, a))  # By rounding the total.
        shortfall = where(x < y, fma(-total, x, a) - lost * x, fma(total, y, -b) + lost * y)
        deviance = _deviance(a, total * x, -shortfall) + _deviance(b, total * y, shortfall)
        is_upper = shortfall < x - y

        def normal() -> Real:
            skew = (b - a) / sqrt(a) / sqrt(b) / sqrt(total) * (math.sqrt(0.5) / 3)
            shift = where(is_upper, skew, -skew)
            root = copysign(sqrt(deviance), where(is_upper, -shortfall, shortfall))
            growth = exp(-shift * fma(root, 2, shift) - self.log_peak)
            return errors.erfcx(root + shift) * 0.5 * growth

        # The upper tail is the lower one of the mirrored distribution.
        pairs = (b, a), (a, b), (y, x), (-shortfall, shortfall)
        p, q, z, distance = (where(is_upper, *pair) for pair in pairs)
        log_leading = patched(
            p.like(-1),
            p < _SMALL_BETA_SHAPE,
            lambda: gammas.log_rise(q, p, z) - gammas.gammaln_of_successor(p),
        )
        is_most = log_leading > -0.5
        is_normal = (minimum(a, b) > _NORMAL_FROM) & (deviance < 1000)
        ratio = patched(p, is_most, lambda: _upper_beta_for_small_shape(p, q, z, log_leading))
        ratio = patched(ratio, is_normal, normal)
        ratio = patched(
            ratio, ~is_most & ~is_normal, lambda: _lower_beta_fraction(p, q, z, distance)
        )
        return Tail(self.log_peak - deviance, ratio, is_upper ^ is_most)


def beta_tail(a: Real, b: Real, x: Real, *, is_upper: bool) -> Real:
    """At a shape of zero or infinity, all the probability is at one end."""
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    is_regular = (a > 0) & (b > 0) & (a + b < math.inf)
    is_valid = is_valid & (is_regular | ~a.equals(b))
    is_all = x.equals(1) | (~is_regular & (a < b) & (x > 0))
    edge = where(is_valid, where(~is_all if is_upper else is_all, 1, a.like(0)), math.nan)
    return patched(
        edge,
        is_regular & (x > 0) & (x < 1),
        lambda: BetaDistribution(a, b).tail(x, 1 - x).probability(is_upper),
    )
