"""Initialisers draw from the distributions that they name."""

import math

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.nn import init
from tests.optional import required
from tests.oracles import assert_close

stats = required("scipy.stats")
FAN_IN, FAN_OUT = 30 * 9, 80 * 9


def even(std):
    return stats.uniform(-math.sqrt(3) * std, 2 * math.sqrt(3) * std)


@pytest.mark.parametrize(
    ("fill", "law"),
    [
        (lambda w: init.uniform_(w, 2, 5), stats.uniform(2, 3)),
        (lambda w: init.normal_(w, 1, 3), stats.norm(1, 3)),
        (lambda w: init.trunc_normal_(w, 1, 2, 0, 6), stats.truncnorm(-0.5, 2.5, 1, 2)),
        (lambda w: init.trunc_normal_(w, std=0.02), stats.norm(0, 0.02)),
        (lambda w: init.xavier_uniform_(w, 2), even(2 * math.sqrt(2 / (FAN_IN + FAN_OUT)))),
        (init.xavier_normal_, stats.norm(0, math.sqrt(2 / (FAN_IN + FAN_OUT)))),
        (lambda w: init.kaiming_uniform_(w, 2), even(math.sqrt(2 / 5 / FAN_IN))),
        (
            lambda w: init.kaiming_normal_(w, 0, "fan_out", "relu"),
            stats.norm(0, (2 / FAN_OUT) ** 0.5),
        ),
        (lambda w: w, even(math.sqrt(1 / 3 / FAN_IN))),
    ],
)
def test_distribution(fill, law, cpu):
    lazy.random.seed(0)
    weight = nn.Conv2d(30, 80, 3).weight
    assert fill(weight) is weight
    assert weight.requires_grad
    assert stats.kstest(weight.numpy().ravel(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(5, 3, 4), (12, 5)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(lazy.zeros(shape, "float32"), 2).reshape(shape[0], -1)
    assert_close(matrix @ matrix.T if shape[0] == 5 else matrix.T @ matrix, 4 * np.eye(5))


def test_constants():
    assert init.eye_(lazy.ones((2, 3))).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert init.zeros_(lazy.ones(1)).tolist() + init.ones_(lazy.zeros(1)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("low", "high"),
    [(6, 8), (-np.inf, -40), (2, np.inf), (1.9, 1.9001), (1.9, 9), (-1e-3, 2e-3), (-3, 0.5)],
)
def test_a_truncated_normal_has_its_distribution_anywhere(low, high):
    lazy.random.seed(0)
    ends = {"a": 1 + 2 * low, "b": 1 + 2 * high}
    drawn = nn.init.trunc_normal_(lazy.zeros(50_000, lazy.float32), 1, 2, **ends).numpy()
    shares = [0.01, 0.1, 0.5, 0.9, 0.99]
    cuts = required("scipy.stats").truncnorm(low, high, 1, 2).ppf(shares)
    assert (drawn[:, None] <= cuts).mean(0) == pytest.approx(shares, abs=0.007)


def test_uniform_halves_stay_below_the_upper_end():
    assert nn.init.uniform_(lazy.zeros(50_000, lazy.bfloat16), 1, 2).max() < 2
