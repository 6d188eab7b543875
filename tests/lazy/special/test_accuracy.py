"""The generated special functions against mpmath, to the bounds in docs/science.md."""

import inspect
import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from scipy import special as theirs

import lazy
from lazy import special
from lazy.devices.special.formulas import FORMULAS
from lazy.graph import library

pytestmark = [pytest.mark.usefixtures("cpu"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

LENGTH = 20_011  # Many vectors and a tail, for several threads. One length, so one kernel each.
POINTS = 12  # For each range. `POINTS = 3000` checks the bounds thoroughly, in minutes.
EDGES = [0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 1e-30, -1e-30, 200, -200.5, np.inf, -np.inf, np.nan]


def even(low, high):
    return lambda rng, count: rng.uniform(low, high, count)


def decades(low, high):
    return lambda rng, count: 10 ** rng.uniform(low, high, count)


def with_exact_sums(rng, count):
    """Near a pole, the rounding of a sum would be most of the error."""
    return rng.integers(-9 << 30, 9 << 30, count) / (1 << 30)


def erfcinv(y):
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), theirs.erfcinv(float(y)))


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def bessel(n):
    waves, growth, decay = [even(6, 30), decades(1, 9)], [even(-8, 8)], [even(0, 1), even(1, 4)]
    return {
        f"j{n}": (lambda x: mp.besselj(n, x), [even(-6, 6), *waves], 8),
        f"y{n}": (lambda x: mp.bessely(n, x), [even(0, 6), decades(-20, 0), *waves], 8),
        f"i{n}": (lambda x: mp.besseli(n, x), [*growth, even(8, 90)], 4),
        f"i{n}e": (lambda x: mp.besseli(n, x) / mp.exp(abs(x)), [*growth, decades(1, 9)], 4),
        f"k{n}": (lambda x: mp.besselk(n, x), [*decay, decades(-20, 0)], 4),
        f"k{n}e": (lambda x: mp.besselk(n, x) * mp.exp(x), [*decay, decades(2, 9)], 4),
    }


GAMMA_RANGES = [even(0, 3), even(3, 12), decades(-18, 18), even(-30, 0)]
# The oracle, the ranges, and the bound in units of the dtype's eps.
ONE_ARGUMENT = {
    "erfc": (mp.erfc, [even(-6, 1), even(0, 9), even(9, 26)], 4),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [even(-9, 0), even(0, 6), decades(0, 8)], 4),
    "erfinv": (mp.erfinv, [even(-1, 1), decades(-30, 0), even(0.999, 1)], 4),
    "erfcinv": (erfcinv, [even(0, 2), decades(-16, 0), decades(-300, -16)], 4),
    "ndtr": (mp.ncdf, [even(-12, 8), even(-37, -12)], 4),
    "log_ndtr": (log_ndtr, [even(-5, 12), even(-1e4, -5)], 4),
    "ndtri": (lambda p: -erfcinv(2 * p) * mp.sqrt(2), [even(0, 1), decades(-37, 0)], 4),
    "gamma": (mp.gamma, [*GAMMA_RANGES[:2], even(12, 171), even(-30, 0), even(-170, -30)], 5),
    "rgamma": (mp.rgamma, [even(0, 8), even(8, 34), even(-30, 0)], 5),
    "gammaln": (lambda x: mp.loggamma(x).real, GAMMA_RANGES, 8),
    "digamma": (mp.digamma, GAMMA_RANGES, 8),
    "trigamma": (lambda x: mp.psi(1, x), GAMMA_RANGES, 5),
    **bessel(0),
    **bessel(1),
}


def computed(name, *arguments):
    function = (lambda x: special.polygamma(1, x)) if name == "trigamma" else getattr(special, name)
    found = function(*(np.resize(each, LENGTH) for each in arguments)).numpy()
    count = len(arguments[0])
    # Whatever its lane, its neighbours and its thread, an element has the same value.
    np.testing.assert_array_equal(found, np.resize(found[:count], LENGTH))
    return found[:count]


def exact(oracle, *arguments):
    with mp.workdps(60):
        points = zip(*(each.tolist() for each in arguments), strict=True)
        return np.array([np.longdouble(str(oracle(*map(mp.mpf, each)))) for each in points])


def test_every_formula_is_listed_and_tested():
    assert set(FORMULAS) == library._LIGHT | library._HEAVY
    assert set(FORMULAS) == {*ONE_ARGUMENT, *SEVERAL_ARGUMENTS}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ONE_ARGUMENT)
def test_functions_of_one_argument(name, dtype):
    (oracle, ranges, bound), rng, info = (
        ONE_ARGUMENT[name],
        np.random.default_rng(0),
        np.finfo(dtype),
    )
    x = np.concatenate([each(rng, POINTS) for each in ranges]).astype(dtype)
    x = x[x != 0]
    expected = exact(oracle, x)
    scale = abs(expected)
    if name[0] in "jy":  # Near their zeros, these are as good as the waves are high.
        scale = np.maximum(scale, np.where(abs(x) > 0.5, abs(x) ** -0.5, 0))
    if name in ("gammaln", "digamma"):
        scale = np.maximum(scale, (x < 0) * np.log(3 + abs(x)))
    in_range = (scale > info.tiny) & (scale < info.max)
    errors = abs(computed(name, x) - expected)[in_range] / scale[in_range]
    assert errors.max() <= bound * info.eps

    edges = np.array(EDGES + [-2e38] * (name == "gammaln"), dtype)
    found = computed(name, edges)
    with lazy.use_device("numpy"):
        np.testing.assert_allclose(found, computed(name, edges), rtol=4e-6)


def test_limits_that_scipy_lacks(host_device):
    ends = np.array([np.inf, -np.inf])
    assert computed("gammaln", ends).tolist() == computed("i0", ends).tolist() == [np.inf] * 2
    assert computed("i1", ends).tolist() == ends.tolist()


def test_a_tiny_shape_that_equals_its_argument(cpu):
    assert lazy.special.gammainc(lazy.asarray([1e-305]), 1e-305).tolist() == [1]


def test_factorials_are_exact():
    assert computed("gamma", np.arange(1.0, 24)).tolist() == [*map(math.factorial, range(23))]


def gamma_tail(a, x, is_upper):
    return mp.gammainc(a, *((x, mp.inf) if is_upper else (0, x)), regularized=True)


def beta_tail(a, b, x, is_upper):
    a, b, x = (b, a, 1 - x) if is_upper else (a, b, x)
    return mp.betainc(a, b, 0, x, regularized=True)


SHAPES, CHANCES = [0, 1, 2.5, -1, np.inf, np.nan], [0, 1, 0.3, -1, 2, np.nan]
FINITE_SHAPES, WHOLE = [0, 1, 2.5, -1, np.nan], [1, 2, 2.5, -0.5, -1.5]
# Ranges for each argument, and values whose every combination is as in SciPy.
BETA = [[even(0, 20)] * 2, [decades(-8, 2)] * 2, [with_exact_sums] * 2], [[*WHOLE, -3, 0], WHOLE]
GAMMA_TAIL = (
    [
        [even(0, 30), even(0, 40)],
        [decades(-12, 0), decades(-5, 1)],
        [decades(-3, 3), decades(-9, 3)],
        [even(9900, 10_100)] * 2,
    ],
    [SHAPES, SHAPES],
)
BETA_TAIL = (
    [
        [even(0.1, 30), even(0.1, 30), even(0, 1)],
        [decades(-3, 2), decades(-3, 2), decades(-8, 0)],
        [decades(-20, 1), decades(-20, 1), even(0, 1)],
        [even(290, 310), even(190, 210), even(0.55, 0.65)],
    ],
    [SHAPES, SHAPES, CHANCES],
)
GAMMA_QUANTILE = (
    [[even(0, 30), even(0, 1)], [decades(-3, 3), decades(-200, 0)], [decades(-6, 0), even(0, 1)]],
    [SHAPES, CHANCES],
)
BETA_QUANTILE = (
    [[even(0.1, 30), even(0.1, 30), even(0, 1)], [decades(-1, 2), decades(-1, 2), decades(-40, 0)]],
    [FINITE_SHAPES, FINITE_SHAPES, CHANCES],
)
SEVERAL_ARGUMENTS = {
    **dict.fromkeys(["beta", "betaln"], BETA),
    **dict.fromkeys(["gammainc", "gammaincc"], GAMMA_TAIL),
    **dict.fromkeys(["betainc", "betaincc"], BETA_TAIL),
    **dict.fromkeys(["gammaincinv", "gammainccinv"], GAMMA_QUANTILE),
    **dict.fromkeys(["betaincinv", "betainccinv"], BETA_QUANTILE),
}


def allowance(name, y, shapes):
    """The relative error, in eps, that the manual allows a tail's probability."""
    extra = np.sqrt(np.minimum(*shapes)) + abs(np.log(np.minimum(*shapes))) if "beta" in name else 0
    return 64 * (1 + abs(np.log(y)) + extra)


@pytest.mark.parametrize("name", SEVERAL_ARGUMENTS)
def test_functions_of_several_arguments(name):
    (ranges, edges), rng, eps = SEVERAL_ARGUMENTS[name], np.random.default_rng(0), 2.0**-52
    columns = zip(*ranges, strict=True)
    *shapes, last = [np.concatenate([each(rng, POINTS) for each in column]) for column in columns]
    found = computed(name, *shapes, last)

    def tail(*arguments):
        return (beta_tail if "beta" in name else gamma_tail)(*arguments, "cc" in name)

    if name == "beta":
        y = exact(mp.beta, *shapes, last)
        assert (abs(found / y - 1) <= 32 * eps * (1 + abs(np.log(abs(y))))).all()
    elif name == "betaln":
        y = exact(lambda a, b: mp.log(abs(mp.beta(a, b))), *shapes, last)
        assert (abs(found - y) <= 32 * eps * (1 + abs(y))).all()
    elif name.endswith("inv"):  # The exact tails a little to either side enclose the goal.
        counts = (found > 1e-300) & ((found < 1 - 1e-12) | ("gamma" in name))
        *shapes, goal, x = (each[counts] for each in (*shapes, last, found))
        reach = 4 * eps * (1 + abs(np.log(x)))
        sides = np.sort([exact(tail, *shapes, x * (1 + by)) for by in (reach, -reach)], 0)
        slack = goal * eps * allowance(name, goal, shapes)
        assert counts.mean() > 0.5 and (sides[0] - slack <= goal).all()
        assert (goal <= sides[1] + slack).all()
    else:
        y = exact(tail, *shapes, last)
        assert (abs(found - y) <= y * eps * allowance(name, y + 1e-300, shapes) + 1e-300).all()

    corners = [np.array(each, float) for each in zip(*itertools.product(*edges), strict=True)]
    expected = inspect.unwrap(getattr(theirs, name))(*corners)
    np.testing.assert_allclose(computed(name, *corners), expected, rtol=1e-12)


def test_huge_shapes_agree_with_scipy():
    rng = np.random.default_rng(0)
    (a, b), z = 10 ** rng.uniform(0, 12, (2, 500)), rng.uniform(-3, 3, 500)
    x, share = abs(a + z * a**0.5), theirs.expit(np.log(a / b) + z * np.sqrt(1 / a + 1 / b))
    np.testing.assert_allclose(computed("gammainc", a, x), theirs.gammainc(a, x), rtol=1e-12)
    np.testing.assert_allclose(computed("betainc", a, b, share), theirs.betainc(a, b, share), 1e-8)
    p = theirs.ndtr(z)
    np.testing.assert_allclose(computed("gammaincinv", a, p), theirs.gammaincinv(a, p), rtol=1e-13)
