"""A loop that keeps stopping runs its middling ops at once, and no other loop does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazy
from lazy.graph.node import Clock
from lazy.handle.allowance import allowance
from tests.lazy.immediate.loops import hot, is_immediate
from tests.lazy.views.programs import draw_program


def relax(u, sweeps, nodes):
    for _ in range(sweeps):
        nodes.append(Clock.ticks)
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        if abs(u - old).max() == 0:
            break
    return u


def eliminate(a, turns, nodes):
    for k in range(turns):
        nodes.append(Clock.ticks)
        a[k + 1 :, k:] -= (a[k + 1 :, k] / a[k, k])[:, None] * a[k, k:]
    return a


@pytest.mark.parametrize("program", [relax, eliminate])
def test_a_loop_that_reads_or_shrinks_stops_building_nodes(program):
    start, nodes = np.random.default_rng(0).random((150, 150)) + 150 * np.eye(150), []
    found = program(lazy.asarray(start), 40, nodes)
    assert nodes[-1] == nodes[-10]
    assert_array_equal(found.numpy(), program(start, 40, []))


def test_heavy_turns_are_left_to_plans():
    x = lazy.asarray(np.ones(400_000))
    for _ in range(20):
        x = lazy.exp(-lazy.sin(x) * x)
        assert x.max() < 1
    assert not (x + 1).is_realized


def test_new_data_for_each_call_stays_lazy():
    for _ in range(30):
        x = lazy.asarray(np.ones(20_000))
        y = x * 2
        assert y.sum() == 40_000 and not (y + x).is_realized


def test_a_model_stays_lazy():
    layer, x = lazy.nn.Linear(128, 128), lazy.ones((128, 128), lazy.float32)
    with lazy.no_grad():
        for _ in range(30):
            x = lazy.tanh(layer(x))
            assert x.max() <= 1
    assert not (x + 1).is_realized


def test_the_allowance_runs_out_once_the_stops_end():
    u = relax(lazy.asarray(np.eye(150)), 30, [])
    assert is_immediate([u * 1 for _ in range(2)][-1])
    for _ in range(500):
        u = u * 1
    assert not (u * 1).is_realized


def test_work_that_the_allowance_cannot_cover_stays_pending():
    factor, counts = hot(np.ones(1)), hot(np.ones((700, 700), int))
    for _ in range(3):
        allowance.grant()
        large = lazy.exp(lazy.arange(3000.0)[:, None] - lazy.arange(3000.0))
        assert not ((large * factor).is_realized or large.is_realized)
        allowance.grant()
        assert not (counts @ counts).is_realized


def test_long_sums_of_float32_do_not_drift():
    x = hot(np.full((200_000, 2), 0.1, np.float32))
    for _ in range(3):
        allowance.grant()
        assert_allclose(x.sum(0).numpy(), 20_000, 1e-5)


LONG_SUMS = {
    "norm": lambda xp, x: xp.linalg.norm(x, axis=0),
    "einsum": lambda xp, x: xp.einsum("ij,ij->j", x, x),
    "dot": lambda xp, x: x[:, 0] @ x[:, 1],
    "vector by matrix": lambda xp, x: x[:, 0] @ x,
    "matrix by vector": lambda xp, x: x.T @ x[:, 1],
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_of_products_do_not_drift(name, dtype):
    start = np.full((200_003, 2), 0.1, dtype)
    x, wanted = hot(start), LONG_SUMS[name](np, start.astype(np.promote_types(dtype, float)))
    for _ in range(3):
        allowance.grant()
        assert_allclose(LONG_SUMS[name](lazy, x).numpy(), wanted, 1e-4)


def test_programs_of_views_and_writes_give_numpys_values():
    for seed in range(25):
        random = np.random.default_rng(seed)
        theirs = [random.integers(-2, 3, each).astype(float) for each in [(120, 110), (3, 70, 60)]]
        ours, snapshots = list(map(hot, theirs)), []
        for statement in draw_program(random, theirs, 24, computes=True):
            allowance.grant()
            statement(ours)
            if random.random() < 0.15:
                with lazy.use_device("numpy"):
                    snapshots.append((ours[-1] * 1, theirs[-1].copy()))
        for mine, wanted in [*zip(ours, theirs, strict=True), *snapshots]:
            assert_array_equal(mine.numpy(), wanted, f"seed {seed}", strict=True)


def test_slices_at_a_tensors_values_count_as_stops():
    def knapsack(best, weights):
        for weight in weights:
            best[weight:] = np.maximum(best[weight:], best[:-weight] + 1 + weight % 3)
        return best

    weights = np.arange(1, 200, 5)
    found = knapsack(lazy.zeros(20_000), lazy.asarray(weights))
    assert is_immediate(found)
    assert_array_equal(found.numpy(), knapsack(np.zeros(20_000), weights))


def test_a_models_growing_cache_stays_lazy():
    layer, cache = lazy.nn.Linear(128, 128), lazy.zeros((120, 128), lazy.float32)
    with lazy.no_grad():
        for length in range(80, 120):
            cache[length] = layer(cache[:length].sum(0))
            assert not cache.is_realized


def test_an_array_that_its_elements_have_heated_earns_an_allowance_too():
    start, nodes = np.random.default_rng(0).random((150, 150)) + 150 * np.eye(150), []
    found = eliminate(hot(start), 40, nodes)
    assert nodes[-1] == nodes[-10]
    assert_array_equal(found.numpy(), eliminate(start, 40, []))
