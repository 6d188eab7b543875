"""What a WGSL compiler would get wrong if it were left to itself."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

import lazy

pytestmark = pytest.mark.usefixtures("webgpu")
nan, inf = math.nan, math.inf
EDGES = np.float32(
    [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-30, 1e-40, 200, -200, 3e38, inf, -inf, nan]
)


def assert_same_bits(tensor, expected):
    """Any NaN is as good as another, but zeros have signs."""
    actual = tensor.numpy()
    expected = np.asarray(expected, actual.dtype)
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def assert_within_ulps(tensor, exact, ulps):
    actual = tensor.numpy()
    rounded = exact.astype(np.float32)
    usual = np.isfinite(rounded) & (exact != 0)
    errors = abs(actual[usual] - exact[usual]) / np.spacing(abs(rounded[usual]))
    assert errors.max() <= ulps
    assert_same_bits(lazy.asarray(actual[~usual]), rounded[~usual])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, x: x * 0,
        lambda xp, x: x * xp.zeros_like(x),
        lambda xp, x: x - x,
        lambda xp, x: x + -x,
        lambda xp, x: x / x,
        lambda xp, x: x + xp.zeros_like(x),
        lambda xp, x: (x + 1e8) - 1e8,
        lambda xp, x: (x + x * 3) - x * 3,
        lambda xp, x: x * 41 / 41,
        lambda xp, x: (x * 0.7) * 0.3 - x * 0.21,
        lambda xp, x: xp.reciprocal(xp.reciprocal(x)),
        lambda xp, x: xp.sqrt(x) * xp.sqrt(x),
        lambda xp, x: x != x,
        lambda xp, x: ~(x < 1),
        lambda xp, x: xp.isnan(x),
        lambda xp, x: xp.round(x * 2.5),
        lambda xp, x: x.astype(np.bool_),
    ],
)
def test_formulas_are_not_simplified(formula, dtype):
    x = EDGES.astype(dtype)
    assert_same_bits(formula(lazy, lazy.asarray(x)), formula(np, x))


def test_powers_that_are_representable_are_exact():
    bases, exponents = np.float32([-2, 0, 3, 10, 4]), np.float32([3, 0, 2, 3, 0.5])
    assert_same_bits(lazy.asarray(bases) ** lazy.asarray(exponents), [-8, 1, 9, 1000, 2])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("given", [np.float32, np.float64])
def test_halves_are_rounded(dtype, given):
    generator = np.random.default_rng(0)
    x = generator.normal(size=5000) * 2.0 ** generator.integers(-28, 18, 5000)
    x = np.concatenate([x, EDGES, [2049, 2049.0000001, 70000, 65519.9, 65520]]).astype(given)
    assert_same_bits(lazy.asarray(x).astype(dtype).astype(given), x.astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", [operator.mod, operator.floordiv])
def test_float_remainders_are_exact(op, dtype):
    limits = np.finfo(dtype)
    x = np.concatenate([EDGES, [0.1, 7e20, limits.max, limits.smallest_subnormal]]).astype(dtype)
    expected = op(x[:, None], x)
    if op is operator.floordiv:  # With an infinity, the Array API prefers the plain quotient.
        expected = np.where(np.isinf(x[:, None]) | np.isinf(x), x[:, None] / x, expected)
    assert_same_bits(op(lazy.asarray(x[:, None]), lazy.asarray(x)), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_wrap_and_floor(dtype):
    limits = np.iinfo(dtype)
    x = np.int64([-7, 7, 2, -2, 0, 1, -1, 31, 32, 64]).astype(dtype)
    x = np.concatenate([x, np.array([limits.min, limits.max], dtype)])

    def results(a, b):
        return [a // b, a % b, a << b, a >> b, (a + b) // 2, a * b, abs(a - b), a ** (b & 63)]

    actual = lazy.stack(results(lazy.asarray(x[:, None]), lazy.asarray(x))).numpy()
    np.testing.assert_array_equal(actual, results(x[:, None], x))


def wide_sample(seed):
    generator = np.random.default_rng(seed)
    any_size = generator.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    near = [
        generator.normal(middle, scale, 10_000) for middle, scale in [(0, 1), (0, 30), (1, 0.1)]
    ]
    return np.concatenate([any_size, *near, EDGES]).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "exact", "ulps"),
    [
        ("exp", np.exp, 1.5),
        ("expm1", np.expm1, 2),
        ("log", np.log, 1.5),
        ("log2", np.log2, 2),
        ("log1p", np.log1p, 2),
        ("tanh", np.tanh, 3),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 3),
        ("erf", np.vectorize(math.erf), 4),
        ("sin", np.sin, 3),
        ("cos", np.cos, 3),
        ("tan", np.tan, 4),
    ],
)
def test_math_functions_are_accurate_everywhere(name, exact, ulps):
    x = wide_sample(0)
    assert_within_ulps(getattr(lazy, name)(lazy.asarray(x)), exact(x.astype(np.float64)), ulps)


@pytest.mark.parametrize(("name", "ulps"), [("pow", 4), ("atan2", 3)])
def test_functions_of_two_values_are_accurate_everywhere(name, ulps):
    first, second = (np.random.default_rng(n).permutation(wide_sample(n)) for n in (1, 2))
    first = np.concatenate([first, np.repeat(EDGES, EDGES.size)])
    second = np.concatenate([second, np.tile(EDGES, EDGES.size)])
    exact = getattr(np, name)(first.astype(np.float64), second.astype(np.float64))
    assert_within_ulps(getattr(lazy, name)(lazy.asarray(first), lazy.asarray(second)), exact, ulps)
