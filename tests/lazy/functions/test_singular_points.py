"""Values and gradients where a formula meets 0 / 0, an infinity or the end of its dtype's range."""

import math

import numpy as np
import pytest

import lazy
from lazy import linalg
from tests.oracles import normal, tiled

INF = math.inf


def slope(function, x):
    return lazy.grad(lambda each: function(each).sum())(x).numpy()


@pytest.mark.parametrize(
    "add", [lazy.logaddexp, lambda a, b: lazy.logsumexp(lazy.stack([a, b]), 0)]
)
def test_impossible_states_add_nothing_to_a_gradient(add, cpu):
    x = tiled([1, -3])
    assert (add(x - INF, x - INF) == -INF).all()
    assert not slope(lambda x: add(x - INF, x - INF), x).any()
    assert (slope(lambda x: add(add(x - INF, x - INF), x), x) == 1).all()


def test_logaddexp_keeps_infinities_and_nan():
    a, b = np.float32([[INF, INF, -INF, np.nan, -INF], [INF, -INF, 1, -INF, np.nan]])
    np.testing.assert_array_equal(lazy.logaddexp(a, b), [INF, INF, 1, np.nan, np.nan])
    assert slope(lambda a: lazy.logaddexp(a, b), a)[:3].tolist() == [0.5, 1, 0]


@pytest.mark.parametrize("reduce", [lazy.sum, lazy.prod, lazy.max, lazy.logsumexp, linalg.norm])
def test_a_row_that_is_not_taken_adds_no_nan_through_a_reduction(reduce, cpu):
    def total(x):
        return reduce(lazy.sqrt(x), axis=1)

    x, is_taken = abs(normal(600, 9)), np.arange(600) % 3 > 0
    expected = slope(total, x) * is_taken[:, None]
    x[~is_taken] = -1
    np.testing.assert_allclose(
        slope(lambda x: lazy.where(is_taken, total(x), 0), x), expected, 1e-5
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_sinc_has_its_slope_near_zero(dtype, tolerance, cpu):
    x = np.concatenate([[0], np.geomspace(1e-12, 0.9, 4001)]).astype(dtype)
    # sinc(x) is the mean of cos(pi x t) over [0, 1].
    nodes, shares = np.polynomial.legendre.leggauss(12)
    turns = np.pi * (nodes + 1) / 2
    expected = -np.sin(x[:, None] * turns) @ (turns * shares / 2)
    np.testing.assert_allclose(slope(lazy.sinc, x), expected, tolerance)
    np.testing.assert_allclose(lazy.sinc(x), np.sinc(x.astype(float)), tolerance)
    assert slope(lazy.grad(lazy.sinc), x[0]) == pytest.approx(-(np.pi**2) / 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lazy.angle(x * (1 + 1j)),
        lambda x: abs(x * (1 + 1j)),
        lambda x: lazy.atan2(x, x),
        lambda x: lazy.hypot(x, x),
        lambda x: lazy.atan(x + INF),
        linalg.norm,
        lambda x: linalg.norm(x, 3),
    ],
)
def test_angles_and_lengths_are_flat_at_the_origin(function, cpu):
    assert not slope(function, tiled([0])).any()


def test_the_pole_of_the_complex_logarithm_has_no_gradient():
    assert np.isnan(slope(lambda z: lazy.log(z).real, np.zeros(1, complex))).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lengths_of_every_size_have_their_values_and_gradients(dtype, cpu):
    info = np.finfo(dtype)
    sizes = (2.0 ** np.arange(info.minexp + 3, info.maxexp - 5)).astype(dtype)[:, None]
    x, direction = sizes * dtype([3, -4]), np.tile([3, -4], (len(sizes), 1))
    lengths = [(2, lambda x: lazy.hypot(x[:, 0], x[:, 1]))]
    lengths += [(p, lambda x, p=p: linalg.norm(x, p, axis=1)) for p in (2, 5, -2)]
    for p, length in lengths:
        unit = np.linalg.norm([3, 4], p)
        for values in (length(lazy.asarray(x)), length(lazy.asarray(x, requires_grad=True))):
            np.testing.assert_allclose(values.numpy(), sizes[:, 0] * unit, 1e-6)
        expected = np.sign(direction) * (abs(direction) / unit) ** (p - 1)
        np.testing.assert_allclose(slope(length, x), expected, 1e-5)
    np.testing.assert_allclose(linalg.norm(x[:, :1] + 1j * x[:, 1:], axis=1), 5 * sizes[:, 0], 1e-6)


def test_a_zero_has_no_slope_in_a_norm_of_order_below_one():
    found = slope(lambda x: linalg.vector_norm(x, ord=0.5), np.float32([0, 1, -4]))
    np.testing.assert_allclose(found, [0, 3, -1.5], 1e-5)


def test_an_average_refuses_weights_that_sum_to_zero(host_device):
    with pytest.raises(ZeroDivisionError, match="weights sum to zero"):
        lazy.average(normal(2, 2), 1, [[1, 1], [1, -1]]).realize()
