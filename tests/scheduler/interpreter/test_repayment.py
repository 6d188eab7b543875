"""Work is interpreted until a plan would repay its making."""

import numpy as np
import pytest

import lazy
from lazy.scheduler import pipeline
from lazy.scheduler.cache import record_of


@pytest.fixture
def plans(monkeypatch):
    """The programs that get a plan."""
    made, with_plans = [], pipeline._with_plans

    def counting(placed, *arguments):
        made.extend(each.placement.program for each in placed if each.placement.plan is None)
        return with_plans(placed, *arguments)

    record_of.cache_clear()
    monkeypatch.setattr(pipeline, "_with_plans", counting)
    return made


def chain(x):
    return lazy.tanh(x * 1.5 + x) - 0.25


def test_large_work_is_fused_on_its_first_run():
    assert chain(lazy.asarray(np.ones(4 << 20, np.float32))).realize().location == "cpu"


def test_small_work_is_never_planned(plans):
    x = lazy.asarray(np.ones(1000, np.float32))
    assert {chain(x).realize().location for _ in range(2000)} == {"numpy"}
    assert not plans


def test_middling_work_is_compiled_once_it_repeats(plans):
    x = lazy.asarray(np.ones(100_000, np.float32))
    places = [chain(x).realize().location for _ in range(40)]
    first = places.index("cpu")
    assert first > 0
    assert (set(places[first:]), len(plans)) == ({"cpu"}, 1)


@pytest.mark.parametrize(
    ("shape", "dtype", "work"),
    [
        ((50_000,), np.float16, lambda x: x * x + x),
        ((128, 128), np.int32, lambda x: x @ x),
        ((30_000, 3), np.float32, lambda x: x.sum(1)),
        ((30_000, 3), np.float32, lambda x: x.max(0)),
        ((30_000, 3), np.float32, lambda x: x - x[0]),
        ((3000, 3, 3), np.float32, lambda x: x @ x),
    ],
)
def test_work_at_which_numpy_is_slow_is_not_interpreted_for_good(shape, dtype, work):
    x = lazy.asarray(np.ones(shape, dtype))
    assert any(work(x).realize().location == "cpu" for _ in range(300))


def test_explain_tells_what_will_run_and_changes_no_decision():
    x = lazy.asarray(np.ones(100_000, np.float32))
    for _ in range(20):
        y = chain(x)
        told = {"it is interpreted" in str(lazy.explain(y)) for _ in range(2)}
        assert told == {y.realize().location == "numpy"}


def test_changing_shapes_do_not_pay_a_plan_for_each_turn(plans):
    def eliminate(xp, a):
        for k in range(len(a) - 1):
            assert a[k, k] > 0
            a[k + 1 :, k:] -= xp.outer(a[k + 1 :, k] / a[k, k], a[k, k:])
        return a

    start = np.random.default_rng(0).uniform(size=(400, 400)) + 400 * np.eye(400)
    found = eliminate(lazy, lazy.asarray(start)).numpy()
    np.testing.assert_array_equal(found, eliminate(np, start))
    assert len(plans) <= 4


def test_a_long_irregular_graph_of_small_ops_is_not_planned(plans):
    rng, steps = np.random.default_rng(0), [np.sin, np.cos, np.tanh, np.abs]
    expected = np.linspace(0, 1, 5000)
    x = lazy.asarray(expected)
    for step in rng.choice(steps, 1500):
        x, expected = step(x) + x / 2, step(expected) + expected / 2
    np.testing.assert_array_equal(x, expected)
    assert not plans


@pytest.mark.parametrize("width", [8, 64, 256])
def test_training_runs_in_one_way_from_its_first_steps_on(width):
    model, places = lazy.nn.Linear(width, width), set()
    optimizer, x = (
        lazy.optim.SGD(model.parameters(), 0.01),
        lazy.ones((width, width), "f4").realize(),
    )
    lazy.realize(model.parameters())
    for _ in range(150):
        (loss := lazy.tanh(model(x)).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        places.add(model.weight.location)
    assert len(places) == 1 and {8: {"numpy"}, 256: {"cpu"}}.get(width, places) == places
