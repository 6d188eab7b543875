"""The rarer distributions against SciPy's, and low-discrepancy points."""

import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

import lazy
from lazy import random

COUNT = 20_003
CONTINUOUS = {
    "f": ((5, 7), stats.f(5, 7)),
    "noncentral_chisquare": ((3, 2), stats.ncx2(3, 2)),
    "noncentral_f": ((3, 9, 2), stats.ncf(3, 9, 2)),
    "pareto": ((2.5,), stats.lomax(2.5)),
    "power": ((0.4,), stats.powerlaw(0.4)),
    "random": ((), stats.uniform()),
    "rayleigh": ((), stats.rayleigh()),
    "standard_gamma": ((0.7,), stats.gamma(0.7)),
    "standard_normal": ((), stats.norm()),
    "triangular": ((-1, 0, 3), stats.triang(0.25, -1, 4)),
    "vonmises": ((0, 2), stats.vonmises(2)),
    "wald": ((2, 3), stats.invgauss(2 / 3, scale=3)),
    "weibull": ((1.7,), stats.weibull_min(1.7)),
}
DISCRETE = {
    "hypergeometric": ((7, 5, 6), stats.hypergeom(12, 7, 6)),
    "logseries": ((0.6,), stats.logser(0.6)),
    "negative_binomial": ((2.5, 0.4), stats.nbinom(2.5, 0.4)),
    "zipf": ((2.2,), stats.zipf(2.2)),
}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def test_every_method_of_numpys_generator_is_here():
    methods = {name for name in dir(np.random.Generator) if not name.startswith("_")}
    assert methods - set(random.__all__) == {"bit_generator", "bytes", "spawn"}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name, cpu):
    arguments, reference = CONTINUOUS[name]
    drawn = getattr(random, name)(*arguments, COUNT).numpy()
    assert drawn.dtype == np.float32 and stats.kstest(drawn, reference.cdf).pvalue > 1e-3
    assert getattr(random, name)(*arguments, (0, 2)).numpy().shape == (0, 2)


def assert_counts_follow(drawn, reference):
    values = np.arange(8)
    shares = (drawn[:, None] <= values).mean(0)
    np.testing.assert_allclose(shares, reference.cdf(values), atol=2 / len(drawn) ** 0.5)


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    arguments, reference = DISCRETE[name]
    assert_counts_follow(getattr(random, name)(*arguments, COUNT).numpy(), reference)


def test_vectors_of_counts():
    chances = lazy.asarray([[0.2, 0.3, 0.5], [0.6, 0.4, 0]], lazy.float32)
    drawn = random.multinomial([9, 4], chances, (COUNT, 1)).numpy()
    assert (drawn.sum(-1) == [9, 4]).all()
    assert_counts_follow(drawn[:, 0, 1], stats.binom(9, 0.3))
    assert_counts_follow(drawn[:, 1, 0], stats.binom(4, 0.6))
    drawn = random.multivariate_hypergeometric([7, 2, 3], 6, COUNT).numpy()
    assert (drawn.sum(-1) == 6).all()
    assert_counts_follow(drawn[:, 0], stats.hypergeom(12, 7, 6))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.weibull(lazy.asarray([1, -1])),
        lambda: random.wald(0, 1),
        lambda: random.triangular(0, 2, 1),
        lambda: random.triangular(1, 1, 1),
        lambda: random.zipf(1),
        lambda: random.logseries([0.5, 1]),
        lambda: random.hypergeometric(2, 2, 5),
        lambda: random.multivariate_hypergeometric([2, 2], 5),
        lambda: random.multinomial(3, [0.7, 0.7, 0]),
        lambda: random.negative_binomial(3, 1e-40),
        lambda: random.sobol(-1, 2),
    ],
)
def test_bad_parameters_are_refused(draw):
    with pytest.raises(ValueError, match=r"must|more than|too small|negative"):
        draw().numpy()


@pytest.mark.parametrize("name", ["pareto", "power", "weibull", "wald", "triangular"])
def test_formulas_have_gradients(name):
    def total(by):
        random.seed(1)
        arguments = (each * by for each in CONTINUOUS[name][0])
        return getattr(random, name)(*arguments, 9, dtype=lazy.float64).sum()

    difference = (total(1 + 1e-6) - total(1 - 1e-6)).item() / 2e-6
    assert lazy.grad(total)(1.0).item() == pytest.approx(difference, rel=1e-6)


def test_shuffling():
    x = lazy.arange(60).reshape(3, 20).copy()
    rows = random.permuted(x, axis=1).numpy()
    assert (np.sort(rows) == x.numpy()).all() and (rows[0] != rows[1] - 20).any()
    assert sorted(random.permuted(x).numpy().flat) == list(range(60))
    random.shuffle(x, 1)
    assert (x[0] == x[1] - 20).all() and x[0].tolist() != sorted(x[0].tolist()) == list(range(20))


@pytest.mark.parametrize(
    ("points", "engine"), [(random.sobol, qmc.Sobol), (random.halton, qmc.Halton)]
)
def test_low_discrepancy_points(points, engine):
    plain = points(100, 5, scramble=False, dtype=lazy.float64)
    np.testing.assert_array_equal(plain, engine(5, scramble=False).random(128)[:100])
    first, second = points(1024, 3).numpy(), points(1024, 3).numpy()
    assert (first != second).any()
    assert qmc.discrepancy(first) < qmc.discrepancy(random.uniform((1024, 3)).numpy()) / 20
    random.seed(0)
    points(100, 5)
    np.testing.assert_array_equal(points(1024, 3), first)
    assert points(4096, 2, dtype=lazy.bfloat16).max() < 1
    assert [points(*shape).numpy().shape for shape in [(0, 3), (1, 2)]] == [(0, 3), (1, 2)]


@pytest.mark.parametrize("shape", [(), (1,)])
def test_the_ends_of_a_triangle_may_be_narrow_integers(shape):
    lazy.random.seed(0)
    left, mode, right = (np.full(shape, each, np.int8)[()] for each in (-100, 90, 100))
    drawn = lazy.random.triangular(left, mode, right, 4000).numpy()
    assert drawn.mean() == pytest.approx((-100 + 90 + 100) / 3, abs=3)
