"""Draws are fixed when they are built, the same on every device, and rightly distributed."""

import numpy as np
import pytest

import lazy
from lazy import random
from lazy.devices.threefry import threefry
from tests.optional import required
from tests.oracles import WIDE, assert_same


def test_threefry_gives_its_published_answers():
    words = np.uint32([[0] * 4, [0xFFFFFFFF] * 4, [0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3]])
    assert threefry(*words.T).tolist() == [0x6B200159, 0x1CB996FC, 0xC4923A9C]


def test_a_draw_is_one_value_and_the_next_is_another(device):
    draw = random.uniform(8)
    assert_same(draw * 1, (draw + 0).numpy())
    assert (draw != random.uniform(8)).all()


def test_every_device_and_every_view_has_the_same_bits(device):
    def draws():
        random.seed(5)
        return random.uniform((WIDE, 2)), random.integers(-5, 10**12, WIDE)

    with lazy.use_device("numpy"):
        uniform, whole = (each.numpy() for each in draws())
    assert_same(draws()[0].T[1, ::-3], uniform.T[1, ::-3])
    assert_same(draws()[1], whole)


@pytest.mark.parametrize("dtype", [lazy.bfloat16, lazy.float16, lazy.float32, lazy.float64])
def test_distributions(dtype, cpu):
    random.seed(0)
    uniform = random.uniform(WIDE, dtype=dtype).numpy().astype(float)
    assert 0 <= uniform.min() < 1e-3 < 0.99 < uniform.max() < 1
    assert np.histogram(uniform, 8, (0, 1))[0] == pytest.approx(WIDE / 8, rel=0.04)
    normal = random.normal(WIDE, loc=1, scale=2, dtype=dtype).numpy().astype(float)
    assert np.quantile(normal, [0.02275, 0.5, 0.84134]) == pytest.approx([-3, 1, 3], abs=0.05)
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01


def test_discrete_distributions(cpu):
    random.seed(0)
    counts = np.bincount(random.integers(-2, 3, WIDE, dtype="int8").numpy() + 2)
    assert counts == pytest.approx([WIDE / 5] * 5, rel=0.03)
    logits = lazy.broadcast_to([np.log(0.2), -np.inf, np.log(0.8)], (WIDE, 3))
    shares = np.bincount(random.categorical(logits).numpy()) / WIDE
    assert shares == pytest.approx([0.2, 0, 0.8], rel=0.03)
    with pytest.raises(ValueError, match="int8"):
        random.integers(0, 200, dtype="int8")


@pytest.mark.parametrize(
    ("draw", "name", "arguments"),
    [
        (lambda n: random.exponential(n, scale=2), "expon", (0, 2)),
        (lambda n: random.laplace(n, loc=1, scale=2), "laplace", (1, 2)),
        (lambda n: random.logistic(n, loc=1, scale=2), "logistic", (1, 2)),
        (lambda n: random.gumbel(n, loc=1, scale=2), "gumbel_r", (1, 2)),
        (lambda n: random.cauchy(n, loc=1, scale=2), "cauchy", (1, 2)),
        (lambda n: random.lognormal(n, mean=1, sigma=0.5), "lognorm", (0.5, 0, np.e)),
        (lambda n: random.normal((), loc=lazy.ones(n), scale=2), "norm", (1, 2)),
        (lambda n: random.gamma(0.7, 2, n), "gamma", (0.7, 0, 2)),
        (lambda n: random.beta(2, lazy.full(n, 5)), "beta", (2, 5)),
        (lambda n: random.chisquare(3, n), "chi2", (3,)),
        (lambda n: random.standard_t(3, n), "t", (3,)),
        (lambda n: random.dirichlet([0.5, 1, 2], n)[:, 0], "beta", (0.5, 3)),
        (lambda n: random.multivariate_normal([1, 2], [[2, 1], [1, 5]], n).sum(1), "norm", (3, 3)),
        (lambda n: random.poisson(4, n), "poisson", (4,)),
        (lambda n: random.binomial(10, 0.3, n), "binom", (10, 0.3)),
        (lambda n: random.geometric(0.3, n), "geom", (0.3,)),
        (lambda n: random.choice(3, n, p=[1, 2, 1]), "binom", (2, 0.5)),
        (lambda n: random.choice([3, 4, 5], n), "randint", (3, 6)),
    ],
)
def test_each_distribution_has_its_cumulative_shares(draw, name, arguments, cpu):
    random.seed(0)
    drawn, law = draw(WIDE).numpy(), getattr(required("scipy.stats"), name)(*arguments)
    cuts = law.ppf([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    assert (drawn[:, None] <= cuts).mean(0) == pytest.approx(law.cdf(cuts), abs=0.006)


def test_draws_without_replacement():
    shuffled = random.permutation(500).tolist()
    assert shuffled != sorted(shuffled) == list(range(500))
    assert sorted(random.choice(5, 3, replace=False, p=[1, 0, 2, 0, 3]).tolist()) == [0, 2, 4]
    with pytest.raises(ValueError, match="too few"):
        random.choice(3, 2, replace=False, p=[1, 0, 0]).numpy()


def test_a_library_draw_is_fixed_when_built_and_the_stream_can_be_rewound(host_device):
    state = random.get_state()
    draw = random.poisson(50, 20)
    first = (draw + 0).tolist()
    assert first == draw.tolist() != random.poisson(50, 20).tolist()
    random.set_state(state)
    assert random.poisson(50, 20).tolist() == first


def test_a_bad_parameter_is_refused_as_soon_as_it_is_known():
    with pytest.raises(ValueError, match="positive"):
        random.gamma(-1)
    with pytest.raises(ValueError, match=r"between 0 and 1, at .*test_random"):
        random.binomial(3, lazy.ones(4) * 2).numpy()


def test_parameters_may_be_lists_and_each_element_gets_its_own_draw():
    lazy.random.seed(0)
    assert lazy.floor(lazy.random.uniform((), low=[0, 5], high=[1, 6])).tolist() == [0, 5]
    assert 400 < lazy.random.bernoulli([0.5] * 1000, ()).sum() < 600


@pytest.mark.parametrize("name", ["normal", "exponential", "gumbel", "gamma"])
def test_a_negative_scale_is_refused(name):
    with pytest.raises(ValueError, match="scale"):
        getattr(lazy.random, name)(2, scale=-1)
