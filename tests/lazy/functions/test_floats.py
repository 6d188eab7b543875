"""The composed functions are accurate over their whole range, with the right slopes."""

import numpy as np
import pytest

import lazy
from tests.optional import required
from tests.oracles import assert_close, assert_same, launches, normal

mpmath = required("mpmath")
special = required("scipy.special")

ULPS = 4
NAMES = ["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "log10"]
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def spread(dtype, seed=0):
    """Of every magnitude, and thick where the functions turn, end and overflow."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    magnitudes = [
        2 ** random.uniform(info.minexp, info.maxexp - 1, 9000),
        1 + random.choice([-1, 1], 9000) * 2 ** random.uniform(-30, 0, 9000),
        random.uniform(0, 25, 9000),
        np.log(info.max) + random.uniform(-1, 0.6, 999),
        [0, 1, np.inf, np.nan, info.max, info.smallest_subnormal],
    ]
    values = np.concatenate(magnitudes).astype(dtype)
    return random.permutation(np.concatenate([values, -values]))


def assert_within_ulps(found, exact, ulps):
    with np.errstate(all="ignore"):
        rounded = exact.astype(found.dtype)
        finite = np.isfinite(rounded) & (abs(rounded) < np.finfo(found.dtype).max)
        np.testing.assert_array_equal(found[~np.isfinite(exact)], rounded[~np.isfinite(exact)])
        assert (abs(found - exact) / np.spacing(abs(rounded)))[finite].max() <= ulps


@each_float
@pytest.mark.parametrize("name", NAMES)
def test_accuracy(name, dtype, cpu):
    x = spread(dtype)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
    assert_within_ulps(getattr(lazy, name)(x).numpy(), exact, ULPS)


@each_float
def test_hypot_neither_overflows_nor_vanishes(dtype, cpu):
    a, b = spread(dtype), spread(dtype, 1)
    for other in (b, a):
        assert_within_ulps(
            lazy.hypot(a, other).numpy(), np.hypot(a.astype(np.longdouble), other), 2
        )


@each_float
def test_gammaln(dtype, cpu):
    x = abs(spread(dtype)[:1500])
    x = x[np.isfinite(x) & (x > 0)]
    with mpmath.workdps(30):
        exact = np.array([np.longdouble(str(mpmath.loggamma(float(each)))) for each in x])
    assert_within_ulps(lazy.gammaln(x).numpy(), exact, 8)
    others = np.array([0, -1, -2, 1, 2, np.inf, np.nan, *np.arange(-30.1, 0, 0.37)], dtype)
    assert_close(
        lazy.gammaln(others), special.gammaln(others.astype(float)), 5 * np.finfo(dtype).eps
    )


@each_float
def test_powers_of_ten_have_whole_logarithms(dtype, host_device):
    powers = np.arange(-30, 31)
    assert_same(
        lazy.log10(np.array([f"1e{n}" for n in powers]).astype(dtype)), powers.astype(dtype)
    )


def test_composed_functions_are_one_kernel_on_every_device(device):
    x = normal(3001)
    found = lazy.asinh(x := lazy.asarray(x).realize()) + lazy.logaddexp(x, 1) + lazy.hypot(x, 2)
    assert device == "numpy" or launches(found) <= 2
    x = x.numpy().astype(float)
    assert_close(found, np.asinh(x) + np.logaddexp(x, 1) + np.hypot(x, 2))


def test_slopes_where_the_formulas_change_branch():
    def slope(function, at):
        return lazy.grad(function)(np.float64(at)).item()

    assert [slope(getattr(lazy, name), 0) for name in ("sinh", "asinh", "atanh", "asin")] == [1] * 4
    assert slope(lazy.grad(lazy.cosh), 0) == 1
    assert slope(lazy.grad(lambda x: lazy.logaddexp(x, 0)), 0) == 0.25
    assert (slope(lambda x: lazy.hypot(x, 0), 0), slope(lazy.asin, 1)) == (0, np.inf)
    for at in (1e-3, 0.5, 1, 1.5, 2, 7, 9.5, 1e6, -2.5):
        assert slope(lazy.gammaln, at) == pytest.approx(special.digamma(at), rel=1e-12)


def test_logsumexp_takes_extremes(host_device):
    x = np.array([[1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 1], [np.nan, 0]], "f4")
    assert_close(lazy.logsumexp(x, 1), [1e4 + np.log(2), -np.inf, np.inf, 1, np.nan], 1e-7)
    assert lazy.logsumexp(lazy.zeros((2, 0)), 1).tolist() == [-np.inf] * 2


def test_floor_division_with_infinity_is_the_standards(device):
    a, b = np.float32([np.inf, -np.inf, 1, -1, 7]), np.float32([2, 2, -np.inf, np.inf, -2])
    assert_same(lazy.asarray(a) // b, np.float32([np.inf, -np.inf, -0.0, -0.0, -4]))
