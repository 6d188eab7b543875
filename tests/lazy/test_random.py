"""Draws are fixed when they are built, the same on every device, and rightly distributed."""

import json
import subprocess
import sys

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


@pytest.mark.parametrize("name", ["normal", "exponential"])
def test_a_negative_scale_in_an_array_is_refused(name):
    with pytest.raises(ValueError, match="scale"):
        getattr(random, name)(scale=np.float32([1, -1])).numpy()


FORKING = """
import json, os, sys
from lazy import random

def in_child():
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.write(writing, b"%d" % random.integers(1 << 62).item())
        os._exit(0)
    os.wait()
    return int(os.read(reading, 32))

def family():
    return [in_child(), in_child(), random.integers(1 << 62).item()]

unseeded = family()
random.seed(0)
alone = random.integers(1 << 62).item()
random.seed(0)
first, state, later = family(), random.get_state(), family()
random.set_state(state)
resumed = family()
random.seed(0)
print(json.dumps([unseeded, alone, first, family(), later, resumed]))
"""


def test_each_forked_child_has_its_own_stream_which_a_seed_repeats():
    printed = subprocess.check_output([sys.executable, "-c", FORKING], timeout=100)
    unseeded, alone, first, again, later, resumed = json.loads(printed)
    assert len({*unseeded, *first, *later}) == 9
    assert (again, resumed, first[-1]) == (first, later, alone)


@pytest.mark.parametrize(
    ("dtype", "low", "step"),
    [("bfloat16", 1, 2**-7), ("float16", 1000, 0.5), ("float32", 2**20, 1 / 8)],
)
def test_uniform_draws_share_the_values_below_high_evenly(dtype, low, step, device):
    random.seed(0)
    drawn = random.uniform(WIDE, low=low, high=low + 4 * step, dtype=getattr(lazy, dtype))
    values, counts = np.unique(drawn.numpy().astype(float), return_counts=True)
    assert values.tolist() == [low + step * n for n in range(4)]
    assert counts == pytest.approx(WIDE / 4, rel=0.03)


@pytest.mark.parametrize("dtype", [lazy.float16, lazy.float32, lazy.float64])
def test_uniform_draws_may_span_a_whole_dtype(dtype, cpu):
    random.seed(0)
    most = float(np.finfo(dtype).max)
    drawn = random.uniform(WIDE, low=-most, high=most, dtype=dtype).numpy().astype(float) / most
    assert np.histogram(drawn, 4, (-1, 1))[0] == pytest.approx(WIDE / 4, rel=0.03)


@pytest.mark.parametrize("high", [1e5, np.inf, np.nan, [1, 1e5]])
def test_uniform_refuses_a_bound_that_its_dtype_cannot_hold(high):
    with pytest.raises(ValueError, match="a bound must be within ±65504"):
        random.uniform(2, high=high, dtype=lazy.float16).realize()


@pytest.mark.parametrize(
    ("low", "high"), [(0, 3 << 61), (-(1 << 63), 1 << 62), (5, 5 + (3 << 31)), (0, (1 << 63) - 1)]
)
def test_integers_of_a_wide_range_are_even(low, high, device):
    random.seed(0)
    drawn = random.integers(low, high, WIDE).numpy()
    assert low <= drawn.min() < drawn.max() < high
    thirds = np.histogram(drawn.astype(float), 3, (float(low), float(high)))[0]
    assert thirds == pytest.approx(WIDE / 3, rel=0.03)
    assert np.bincount(drawn % 4) == pytest.approx(WIDE / 4, rel=0.03)


@pytest.mark.parametrize("row", [[0, np.nan, 1], [-np.inf] * 3])
def test_logits_without_a_distribution_are_refused(row, device):
    logits = np.zeros((500, 3), np.float32)
    logits[77] = row
    with pytest.raises(ValueError, match=r"NaN, or are all -inf, at .*test_random"):
        random.categorical(logits).numpy()


@pytest.mark.parametrize("peak", [1e9, -1e30, np.inf])
def test_equal_logits_of_any_size_are_drawn_evenly(peak, cpu):
    random.seed(0)
    drawn = random.categorical(np.tile(np.float32([peak, -np.inf, peak]), (WIDE, 1))).numpy()
    assert np.bincount(drawn) / WIDE == pytest.approx([0.5, 0, 0.5], rel=0.02)


@pytest.mark.parametrize("p", [1e-12, np.float32([1e-12])])
def test_a_rare_event_does_not_come_with_every_draw_of_zero(p, cpu):
    count = 1 << 25
    random.seed(1)
    assert (random.uniform(count) == 0).any()
    random.seed(1)
    assert not random.bernoulli(p, count).any()
    assert random.bernoulli(p * 5e8, count).sum().item() == pytest.approx(5e-4 * count, rel=0.03)


@pytest.mark.parametrize("p", [-0.1, 1.5, np.nan, [0.5, np.nan], [0.5, 2]])
def test_bernoulli_refuses_what_is_no_probability(p):
    with pytest.raises(ValueError, match="between 0 and 1"):
        random.bernoulli(p).numpy()


def test_halves_are_rounded_once(cpu):
    random.seed(0)
    drawn = random.gamma(1e5, 1e-3, 1000, dtype=lazy.float16).numpy().astype(float)
    assert drawn.mean() == pytest.approx(100, rel=1e-3)
    assert len(np.unique(random.lognormal(WIDE, mean=16, dtype=lazy.bfloat16).numpy())) > 700


def test_a_jitted_draw_follows_its_bounds_without_a_new_trace():
    draw = lazy.jit(lambda low: random.uniform(50, low=low, high=low + 1))
    assert [set(lazy.floor(draw(low)).tolist()) for low in (1.0, 5.0)] == [{1}, {5}]
    assert draw.traces == 1
