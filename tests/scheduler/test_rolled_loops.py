"""Long Python loops are cut into turns, and equal turns share a plan."""

import random

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.scheduler import attempts
from lazy.scheduler.requests import limits
from lazy.scheduler.rolling import running
from tests.signals import at_each_moment, interrupt

SHAPE = (37, 45)


def field(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def wave(xp, u, steps):
    previous = u.copy()
    for _ in range(steps):
        new = xp.zeros_like(u)
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        new[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - previous[1:-1, 1:-1] + 0.2 * around
        previous, u = u, new
    return u


@pytest.fixture(autouse=True)
def checked_just_now():
    """Where a check falls decides how a loop is split, and earlier tests would move it."""
    attempts.keep_within_limits()


@pytest.fixture
def outcomes(monkeypatch):
    """How each turn of a rolled loop was computed."""
    seen, compute = [], running.compute

    def counted(*arguments):
        seen.append(outcome := compute(*arguments))
        return outcome

    monkeypatch.setattr(running, "compute", counted)
    return seen


def plans_among(outcomes):
    return outcomes.count(running.Outcome.PLANNED)


def diffuse(xp, s, t):
    a = s["a"]
    a[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])


def mix(xp, s, t):
    s["a"], s["b"] = 0.6 * s["b"] + 0.3 * s["a"], s["a"] - 0.1 * s["fixed"]


def force(xp, s, t):
    s["b"] += (t % 7 - 3) / 8 * s["fixed"]  # Now and then it equals another scalar.


def write_row(xp, s, t):
    s["b"][t % SHAPE[0]] = 0.5 * s["a"][(3 * t) % SHAPE[0]]


def reflect(xp, s, t):
    s["a"][0, :] = s["a"][1, :]
    s["a"][:, -1] = -s["a"][:, -2]


def clamp(xp, s, t):
    s["a"] = xp.where(s["a"] > s["b"], s["a"] * 0.5, xp.maximum(s["b"], -1.0))


def accumulate(xp, s, t):
    s["total"] = s["total"] + s["a"] * s["b"]


def record(xp, s, t):
    s["log"].append(s["a"][t % SHAPE[0]] * 2)


def squash(xp, s, t):
    s["b"] = xp.tanh(s["b"]) + xp.exp(-s["a"] * s["a"])


EXACT = [diffuse, mix, force, write_row, reflect, clamp, accumulate, record]


def random_loop(xp, seed, statements):
    """Some statements run in every turn, one every few turns, and one at random. It may leave the
    loop in the middle of a turn, at a count or at a value that it reads."""
    rng = random.Random(seed)
    body = [diffuse, mix, *rng.sample(statements, 2)]
    rng.shuffle(body)
    periodic, erratic = rng.sample(statements, 2)
    period, chance = rng.choice([2, 5, 1000]), rng.choice([0, 0.2])
    last, reads_every = (rng.randrange(45, 70), rng.randrange(4)), rng.choice([40, 1000])
    s = {name: xp.asarray(field(n)) for n, name in enumerate(["a", "b", "total"])}
    s |= {"fixed": xp.asarray(field(3)) * 2 - 0.5, "log": []}
    for t in range(100):
        for number, statement in enumerate(body):
            if (t, number) == last:
                return [s["a"], s["b"], s["total"], *s["log"]]
            statement(xp, s, t)
        if t % period == 1:
            periodic(xp, s, t)
        if rng.random() < chance:
            erratic(xp, s, t)
        if (t + 1) % reads_every == 0 and s["a"][5, 5] > 0:
            return [s["a"], s["b"], s["total"], *s["log"]]


def bits(arrays):
    return [np.asarray(each).tobytes() for each in arrays]


@pytest.mark.parametrize("seed", range(8))
def test_a_rolled_loop_has_the_bits_of_numpy(cpu, outcomes, seed):
    assert bits(random_loop(lazy, seed, EXACT)) == bits(random_loop(np, seed, EXACT))
    assert outcomes.count(running.Outcome.SERVED) >= 5


@pytest.mark.parametrize("seed", range(100, 102))
def test_a_rolled_loop_has_the_bits_of_the_unrolled_one(cpu, outcomes, monkeypatch, seed):
    statements = [squash, force, write_row]
    rolled = bits(random_loop(lazy, seed, statements))
    assert outcomes.count(running.Outcome.SERVED) >= 5
    outcomes.clear()
    monkeypatch.setattr(attempts, "turns_behind", lambda targets: [])
    assert bits(random_loop(lazy, seed, statements)) == rolled
    assert not outcomes


def test_a_loop_rolls_on_every_device(device, outcomes):
    start = field().astype(np.float32)
    np.testing.assert_allclose(
        wave(lazy, lazy.asarray(start), 40).numpy(), wave(np, start, 40), atol=1e-4
    )
    assert len(outcomes) >= 8


def test_a_loop_past_the_limit_keeps_its_plans_and_little_else(cpu, outcomes):
    with lazy.profile() as profile:
        u = wave(lazy, lazy.asarray(field()), 700)
    assert len(outcomes) > 100 and plans_among(outcomes) <= 3
    assert profile.launches > 400 and profile.peak_bytes < 8 * u.nbytes
    assert bits([u]) == bits([wave(np, field(), 700)])


def test_only_the_turns_of_an_unpinned_loop_are_compiled(outcomes):
    x = lazy.linspace(-1, 1, 200)
    u = wave(lazy, lazy.exp(-9 * (x[:, None] ** 2 + x**2)), 300)
    u.realize()
    assert outcomes[0] is running.Outcome.INTERPRETED
    assert outcomes.count(running.Outcome.INTERPRETED) <= 4 < len(outcomes) / 10


def test_explain_shows_a_turn_once_with_its_count_and_runs_nothing(cpu):
    u = wave(lazy, lazy.asarray(field()), 120)
    kernels = lazy.explain(u).kernels
    assert len(kernels) <= 2 and sum(kernel.launches for kernel in kernels) == 120
    with lazy.profile() as profile:
        u.realize()
    assert profile.launches == 120


def test_loops_in_a_row_and_in_each_other_take_no_more_plans_when_longer(cpu, outcomes):
    def program(xp, outer, later):
        s = {"a": xp.asarray(field()), "b": xp.asarray(field(1)), "fixed": xp.asarray(field(2))}
        for t in range(outer):
            for _ in range(8):
                diffuse(xp, s, t)
            mix(xp, s, t)
        for t in range(later):
            clamp(xp, s, t)
        return s["a"]

    for lengths in [(9, 200), (18, 400)]:
        outcomes.clear()
        assert len(lazy.explain(result := program(lazy, *lengths)).kernels) < 30
        assert bits([result]) == bits([program(np, *lengths)])
    assert plans_among(outcomes) <= 2 and len(outcomes) > 50


def test_the_equal_layers_of_a_model_are_planned_once(cpu, outcomes):
    layers = [nn.TransformerEncoderLayer(32, 2, 64, 0, batch_first=True) for _ in range(12)]
    model, x = nn.Sequential(*layers), lazy.asarray(field(shape=(2, 40, 32)).astype(np.float32))
    lazy.realize(model.parameters())
    outcomes.clear()
    with lazy.no_grad():
        rolled = model(x).numpy()
    assert len(outcomes) >= 11 and plans_among(outcomes) <= 3
    outcomes.clear()
    np.testing.assert_allclose(model(x).numpy(), rolled, atol=1e-4)
    assert not outcomes  # It has history, which a backward pass may need.


def test_what_a_loop_collects_is_computed_with_it(cpu):
    u, sums = lazy.asarray(field(shape=(200, 200))), []
    for _ in range(150):
        u = wave(lazy, u, 1)
        sums.append(u.sum())
    with lazy.profile() as profile:
        u.realize()
    assert profile.peak_bytes < 8 * u.nbytes
    with lazy.profile() as profile:
        lazy.realize(sums[:140])
    assert profile.launches == 0


@pytest.mark.parametrize("every", [1, 5])
def test_a_test_of_convergence_does_not_repeat_sweeps(cpu, every):
    s, sweeps = {"a": lazy.asarray(field(shape=(150, 150)))}, 0
    with lazy.profile() as profile:
        for t in range(1, 41):
            old = s["a"].copy()
            diffuse(lazy, s, t)
            if t % every == 0:
                assert abs(s["a"] - old).max() > 0
                sweeps += s["a"].is_realized * every
    assert sweeps >= 40 - 2 * every and profile.launches <= 44 + 2 * every + 2 * 40 / every


def test_a_product_that_a_loop_reads_twice_is_computed_once(cpu):
    a, v = lazy.asarray(field(shape=(200, 200))), lazy.asarray(field(shape=200))
    w = a @ v
    float(v @ w)
    assert w.is_realized


def test_one_colour_of_a_grid_is_written_in_place(cpu):
    def sweep(u):
        for i, j in [(1, 1), (2, 2), (1, 2), (2, 1)]:
            u[i:-1:2, j:-1:2] = 0.5 * (u[i - 1 : -2 : 2, j:-1:2] + u[i:-1:2, j + 1 :: 2])
        u[::-3] = u[::3]  # It must read the old rows.
        return u

    start = field(shape=(301, 203))
    u = sweep(lazy.asarray(start))
    assert sum(kernel.bytes_moved for kernel in lazy.explain(u).kernels) < 10 * start.nbytes
    assert bits([u]) == bits([sweep(start.copy())])


def test_work_that_the_loop_does_not_need_stays_pending(cpu):
    start = lazy.asarray(field()) * 2
    before, apart = lazy.exp(start), lazy.exp(lazy.asarray(field(1)))
    u = wave(lazy, start, 40)
    after = lazy.exp(u)
    u.realize()
    assert [each._node.buffer for each in (before, apart, after)] == [None] * 3


def test_a_huge_constant_of_a_loop_is_never_stored(cpu, monkeypatch):
    monkeypatch.setattr(limits, "_SURELY_STORABLE_BYTES", 1 << 20)
    points = lazy.asarray(field(shape=1500))
    distances, v = points[:, None] - points, points
    for _ in range(70):
        v = lazy.tanh((distances * v).mean(axis=1))
    v.realize()
    assert distances._node.buffer is None


def test_the_rows_that_a_loop_writes_are_written_in_place(cpu, outcomes):
    x, out = field(shape=(300, 2000)), lazy.asarray(np.zeros((300, 2000))).realize()
    rows = lazy.asarray(x)
    for i in range(200):
        out[i] = rows[i] * rows[i + 1] + i
    with lazy.profile() as profile:
        out.realize()
    assert outcomes and profile.peak_bytes < 2.2 * x.nbytes
    assert bits([out[:200]]) == bits([x[:200] * x[1:201] + np.arange(200)[:, None]])


def test_a_bad_index_in_one_turn_raises_from_its_request_alone(cpu):
    u, places = lazy.asarray(field()), lazy.asarray(np.arange(SHAPE[0]))
    for t in range(120):
        u = 0.5 * u[places + (t == 90)] + 1
        if t == 60:
            early = u
    with pytest.raises(IndexError, match="test_rolled_loops"):
        u.numpy()
    np.testing.assert_allclose(early.numpy(), 2)


def test_a_rolled_loop_keeps_a_budget(cpu, outcomes):
    start = field(shape=(300, 300))
    with lazy.memory_budget(6 * start.nbytes), lazy.profile() as profile:
        result = wave(lazy, lazy.asarray(start), 60).numpy()
    assert outcomes and profile.peak_bytes <= 6 * start.nbytes
    assert bits([result]) == bits([wave(np, start, 60)])


def test_the_minimum_of_a_refusal_has_room_for_what_the_turns_store():
    def program(xp, u):
        for i in range(100):
            u = u * 0.9 + u * u * 0.01 * i / 100
        return xp.concatenate([u, u * 2, u * 3])

    start = lazy.asarray(field(shape=(300, 300)))
    result = program(lazy, start)
    with lazy.memory_budget(1000), pytest.raises(lazy.BudgetError) as refused:
        result.realize()
    assert f"({refused.value.minimum_bytes} bytes) would do" in str(refused.value)
    with lazy.memory_budget(refused.value.minimum_bytes):
        result.realize()
    assert bits([result.numpy()]) == bits([program(np, start.numpy())])


@pytest.mark.parametrize("reads", [False, True])
def test_a_loop_survives_an_interrupt_or_a_handlers_read_at_any_moment(cpu, reads):
    def program(xp):
        out = xp.asarray(field(shape=(70, 1200)))
        for i in range(1, 70):
            out[i] = out[i - 1] * 0.5 + out[i]
        return out

    expected, state = bits([program(np)]), [program(lazy)]
    handler = (lambda: state[0].numpy()) if reads else interrupt
    for _ in at_each_moment(handler, lambda: state[0].realize(), stride=397):
        assert bits(state) == expected
        state[0] = program(lazy)


def test_pending_weights_are_computed_after_their_model_is_gone():
    lazy.random.seed(0)
    state = lazy.nn.Sequential(*(lazy.nn.Linear(40, 40) for _ in range(40))).state_dict()
    lazy.realize(state)
    assert all(0 < abs(each).max() <= 40**-0.5 for each in state.values())
