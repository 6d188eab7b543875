"""Digits that NumPy keeps are not lost on the way through float32 or a narrow integer."""

import operator

import numpy as np
import pytest

import lazy
from tests.oracles import assert_close, assert_same, normal, tiled

TENTHS = [0.1, 0.2, 0.3]
TIMES = np.array([1_700_000_001, 1_700_000_003, 1_700_000_008])


def assigned(x, value):
    x[:] = value
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.concatenate([x[0], TENTHS]),
        lambda x: np.stack([x[0], TENTHS]),
        lambda x: np.vstack([x, TENTHS]),
        lambda x: np.hstack([x[0], 0.1]),
        lambda x: np.column_stack([x, TENTHS]),
        lambda x: np.broadcast_arrays(x, 0.1)[1],
        lambda x: np.meshgrid(x[0], TENTHS)[1],
        lambda x: np.einsum("ij,j", x, TENTHS),
        lambda x: np.diff(x[0], prepend=TENTHS),
        lambda x: np.full_like(x, TENTHS),
        lambda x: np.multiply.outer(x, 0.1),
        lambda x: np.where(x[0] > 0, np.ones(3), TENTHS),
        lambda x: np.average(TENTHS, weights=x[0]),
        lambda x: np.linalg.solve(np.diag(TENTHS).tolist(), x),
        lambda x: np.copy(x) + np.asarray([[0.1, 0.2, 0.3], [0.1, x[0, 0], 0.3], TENTHS], like=x),
    ],
)
def test_python_floats_keep_their_digits_beside_float64(function):
    x = normal(3, 3, dtype=np.float64)
    assert_close(function(lazy.asarray(x)), function(x), 1e-14)


@pytest.mark.parametrize("name", ["lt", "le", "eq", "ne", "ge", "gt"])
def test_integers_compare_exactly_with_any_number(name, host_device):
    compare, array = getattr(operator, name), tiled([-3, -2, 1, 2**24, 2**24 + 1], np.int32)
    x = lazy.asarray(array)
    for number in (2.0**24, 2**24 + 0.5, -2.5, 1 - 1e-9, 1e30, -(2**40), np.nan, np.inf):
        assert_same(compare(x, number), compare(array, number))
        assert_same(compare(number, x), compare(number, array))


def test_a_jitted_comparison_follows_its_number():
    x, below = lazy.arange(5), lazy.jit(lambda x, limit: (x < limit).sum())
    assert [below(x, limit).item() for limit in (1.5, 2.5, 2.0, 3.0, 1e30)] == [2, 3, 2, 3, 5]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.searchsorted(x, 1_700_000_002.5),
        lambda x: np.searchsorted(x.astype("u1"), [-1, 300]),
        lambda x: np.isclose(x, x[0], rtol=0, atol=2),
        lambda x: np.pad(x, 1, "mean"),
        lambda x: np.linspace(x[0] * 0 - 3, 3, 5, dtype=int),
        lambda x: assigned(x * 1, [1.5, 2.0**24 + 1, 1_700_000_001.0]),
    ],
)
def test_large_integers_stay_distinct(function):
    assert_same(function(lazy.asarray(TIMES)), function(TIMES))


@pytest.mark.parametrize(
    "function",
    [
        np.mean,
        np.nanmean,
        np.median,
        np.sqrt,
        np.fft.rfft,
        lambda x: x.mean(dtype="i8"),
        lambda x: np.average(x, weights=x % 3),
        lambda x: np.diff((x * 1000 + 250) / 1000),
        lambda x: x - 0.25,
        lambda x: np.linalg.inv(np.diag(x[:3])),
        lambda x: np.linalg.norm(x),
        lambda x: np.column_stack([x, np.ones(x.shape, "f4")]),
        lambda x: np.where(x % 2 == 0, np.ones(x.shape, "f4"), x),
        lambda x: np.diff(np.asarray([each + 0.25 for each in x.tolist()], like=x)),
    ],
)
def test_timestamps_keep_their_seconds(function, host_device):
    array = np.resize(TIMES, 5001)
    found, expected = function(lazy.asarray(array)), function(array)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-13)


@pytest.mark.parametrize("function", [np.var, np.nanstd, np.cov])
def test_the_spread_of_large_integers(function, host_device):
    for array in (np.resize(TIMES, 3000), np.array([-(2**31), 0, 2**31 - 1], np.int32)):
        assert_close(function(lazy.asarray(array)), function(array))


def test_products_of_narrow_dtypes_neither_wrap_nor_overflow():
    pixels = np.array([200, 100, 7], np.uint8)
    assert_close(lazy.average(pixels, weights=pixels), np.average(pixels, weights=pixels))
    assert lazy.cov(np.resize(np.float16([200, -200]), 100), ddof=0) == 40_000


def test_a_median_between_values_that_are_far_apart():
    rows = np.array([[1, np.inf], [-np.inf, 1], [-3e38, 3e38], [-1, 1 + 2**-23], [1e-45] * 2], "f4")
    assert_same(lazy.median(rows, 1), np.median(rows, 1))
