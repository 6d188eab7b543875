"""The inverses of the incomplete gamma and beta functions, in float64.

As a function of `log(x)` or `logit(x)`, the logarithm of either tail is concave. So Newton's method
converges from any start, and Halley's correction takes it there in about three steps.
"""

from __future__ import annotations

import math

from lazy.devices.special import errors, gammas
from lazy.devices.special.incomplete import BetaDistribution, GammaDistribution, Tail
from lazy.devices.special.reals import (
    Real,
    Reals,
    clip,
    exp,
    fma,
    log,
    log1p,
    maximum,
    minimum,
    patched,
    sigmoid,
    sqrt,
    where,
)

_MOST_TURNS = 100
_LAST_STEP = 1e-6  # In standard deviations. The error after it is about its cube.
_LEAST_LOG = -690  # Below it, a tail is its leading power of x.
_LONGEST_GAMMA_STEP = 2  # The upper tail's logarithm falls exponentially.


def _halley_step(tail: Tail, is_upper: Real, log_goal: Real, log_density_slope: Real) -> Real:
    """The change that brings the logarithm of the tail on one side to its goal."""
    own = tail.log_density + log(tail.ratio)
    reached = patched(own, tail.is_upper ^ is_upper, lambda: log1p(-minimum(exp(own), 1 - 2**-53)))
    slope = exp(tail.log_density - reached) * where(is_upper, -1, own.like(1))
    newton = clip((log_goal - reached) / slope, -1e3, 1e3)
    return newton / clip(fma(newton * 0.5, log_density_slope - slope, 1), 0.5, 2)


def _lesser_tail(p: Real, is_upper: bool) -> tuple[Real, Real]:
    """Its probability, and whether it is the upper one."""
    return minimum(p, 1 - p), p < 0.5 if is_upper else p > 0.5


def _at_the_ends(p: Real, is_upper: bool, end: float) -> Real:
    first, last = (end, 0) if is_upper else (0, end)
    return where(p.equals(0), first, where(p.equals(1), last, p.like(math.nan)))


def gamma_quantile(a: Real, p: Real, *, is_upper: bool) -> Real:
    def inside() -> Real:
        distribution, (goal, side) = GammaDistribution(a), _lesser_tail(p, is_upper)
        log_goal, root = log(goal), sqrt(a)
        log_factorial = patched(
            gammas.positive_gammaln(a + 1), a < 1, lambda: gammas.gammaln_of_successor(a)
        )
        log_least = (where(side, log1p(-goal), log_goal) + log_factorial) / a
        # Wilson and Hilferty's cube root is nearly normal.
        z = errors.ndtri(goal) * where(side, -1, a.like(1))
        base = fma(z / root, 1 / 3, 1 - (1 / 9) / a)
        start = maximum(base * base * base * a, exp(log_least))
        tolerance = maximum(_LAST_STEP / (root + 1), 2**-51)

        def step(_: Real, x: Real) -> tuple[Real, Reals]:
            change = _halley_step(distribution.tail(x), side, log_goal, a - x)
            change = clip(change, -_LONGEST_GAMMA_STEP, _LONGEST_GAMMA_STEP)
            return abs(change) > tolerance, [x * exp(change)]

        is_normal = log_least > _LEAST_LOG
        return patched(start, is_normal, lambda: a.machine.iterated(step, [start], _MOST_TURNS)[0])

    edge = where(a >= 0, _at_the_ends(p, is_upper, math.inf), math.nan)
    return patched(edge, (a > 0) & (a < math.inf) & (p > 0) & (p < 1), inside)


def beta_quantile(a: Real, b: Real, p: Real, *, is_upper: bool) -> Real:
    def inside() -> Real:
        distribution, (goal, side) = BetaDistribution(a, b), _lesser_tail(p, is_upper)
        log_goal, log_rest, log_beta = log(goal), log1p(-goal), gammas.positive_betaln(a, b)
        # Each tail is below its leading power, which bounds the logit on that side.
        least = (where(side, log_rest, log_goal) + log(a) + log_beta) / a
        most = -(where(side, log_goal, log_rest) + log(b) + log_beta) / b
        spread = sqrt(1 / a + 1 / b)
        z = errors.ndtri(goal) * where(side, -1, a.like(1))
        skewed = fma(fma(z, z, 2), (1 / b - 1 / a) * (1 / 6), z * spread)
        guess = log(a) - log(b) + where(spread < 1, skewed, z * spread)
        low, high = maximum(least - 1, _LEAST_LOG - 1), minimum(most + 1, 1 - _LEAST_LOG)
        tolerance = maximum(minimum(spread, 1) * _LAST_STEP, 2**-46)

        def step(_: Real, logit: Real, __: Real) -> tuple[Real, Reals]:
            """The last change is made to x itself, which is more precise than its logit."""
            x, y = sigmoid(logit), sigmoid(-logit)
            change = _halley_step(distribution.tail(x, y), side, log_goal, a * y - b * x)
            following = clip(logit + change, low, high)
            moved = fma(x * y * change, fma(change * 0.5, y - x, 1), x)
            return abs(following - logit) > tolerance, [following, clip(moved, 0, 1)]

        start = clip(clip(guess, least, most), low, high)
        return patched(
            where(least < _LEAST_LOG, exp(least), 1),
            (least > _LEAST_LOG) & (most < -_LEAST_LOG),
            lambda: a.machine.iterated(step, [start, start], _MOST_TURNS)[1],
        )

    is_valid = (a > 0) & (b > 0) & (a + b < math.inf)
    edge = where(is_valid, _at_the_ends(p, is_upper, 1), math.nan)
    return patched(edge, is_valid & (p > 0) & (p < 1), inside)
