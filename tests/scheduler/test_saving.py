"""A backward pass computes cheap values again, so that a step holds less and gives the same."""

import numpy as np
import pytest

import lazy
from lazy.graph.extremes import sums_behind, way_to_own_extreme
from lazy.graph.ops import Op
from lazy.graph.traversal import ancestry
from lazy.nn import functional as F
from lazy.scheduler.cache import record_of
from lazy.scheduler.plan import passes
from tests.budgets import held_bytes
from tests.oracles import assert_close, normal

pytestmark = pytest.mark.usefixtures("cpu")

ROWS, WIDTH, LAYERS = 1030, 32, 8


def normed_gelu(x, weight):
    return x + F.gelu(F.layer_norm(x, (WIDTH,), weight[0], weight[1]) @ weight) @ weight.T


def batch_normed_relu(x, weight):
    x = x @ weight
    return F.relu((x - x.mean(0)) / lazy.sqrt(x.var(0) + 1e-5) * (1 + weight[0]))


def gated_with_dropout(x, weight):
    return x + F.dropout(F.silu(x @ weight) * (x @ weight.T), 0.1) @ weight


def sorted_and_written(x, weight):
    x = F.gelu(x @ weight) @ weight + x
    x[3] = lazy.sort(x[5]) * x[7]
    return x


@pytest.fixture
def least_spared(monkeypatch):
    def choose(nbytes):
        monkeypatch.setattr(passes, "_LEAST_SPARED_BYTES", nbytes)
        monkeypatch.setattr(passes, "_FREE_SHARE", 0.3)  # These layers are too narrow for less.
        monkeypatch.setattr("lazy.scheduler.storage.plans._LEAST_INSTRUCTIONS", np.inf)
        record_of.cache_clear()

    yield choose
    record_of.cache_clear()


@pytest.mark.parametrize(
    "layer", [normed_gelu, batch_normed_relu, gated_with_dropout, sorted_and_written]
)
def test_a_step_that_is_cut_holds_less_and_gives_the_same_gradients(layer, least_spared):
    first = lazy.asarray(normal(ROWS, WIDTH))
    weights = [lazy.asarray(normal(WIDTH, WIDTH, seed=seed) / 9) for seed in range(LAYERS)]

    def loss(weights):
        x = first
        for weight in weights:
            x = layer(x, weight)
        return (x * first).mean()

    def step():
        lazy.random.seed(0)
        return lazy.stack(lazy.grad(loss)(weights))

    with lazy.use_device("numpy"):
        expected = step().numpy()
    whole = lazy.explain(step()).peak_bytes
    least_spared(0)
    gradients = step()
    assert lazy.explain(gradients).peak_bytes < whole
    assert_close(gradients, expected, 1e-4)


def test_with_no_budget_a_mask_is_saved_and_no_deep_matmul_is_repeated(least_spared, monkeypatch):
    weights = [lazy.asarray(normal(256, 256, seed=seed) / 16) for seed in range(LAYERS)]

    def loss(weights):
        x = lazy.asarray(normal(ROWS, 256))
        for weight in weights:
            x = x + F.relu(F.gelu(x @ weight) @ weight.T + x)
        return (x * x).mean()

    def planned():
        plan = lazy.explain(lazy.grad(loss)(weights))
        return plan.peak_bytes, sum(kernel.flops for kernel in plan.kernels)

    whole_bytes, whole_flops = planned()
    least_spared(0)
    monkeypatch.setattr(passes, "_FREE_SHARE", 0.02)
    nbytes, flops = planned()
    assert nbytes < whole_bytes and flops < 1.02 * whole_flops


@pytest.mark.parametrize("bits", [None, 4])
def test_frozen_weights_are_decoded_again_and_never_saved(bits, least_spared):
    layers = [lazy.nn.Linear(512, 512, bias=False) for _ in range(LAYERS)]
    model = lazy.nn.Sequential(*layers).to(lazy.bfloat16).requires_grad_(False)
    if bits:
        lazy.nn.quantize(model, bits)
    lazy.realize(x := lazy.asarray(normal(64, 512), lazy.float32), model.state_dict())

    def loss(x):
        for layer in model:
            x = x + F.gelu(layer(x))
        return (x * x).mean()

    with lazy.use_device("numpy"):
        expected = lazy.grad(loss)(x).numpy()
    least_spared(0)
    gradient = lazy.grad(loss)(x)
    assert lazy.explain(gradient).peak_bytes - held_bytes() < LAYERS * 512 * 512 * 2
    assert_close(gradient, expected, 1e-4)


def test_a_repeated_product_is_compared_with_its_own_maximum(least_spared, monkeypatch):
    first = lazy.asarray(normal(ROWS, WIDTH))
    weights = [lazy.asarray(normal(WIDTH, WIDTH, seed=seed) / 5) for seed in range(LAYERS)]

    def loss(weights):
        x = first
        for weight in weights:
            y = x @ weight
            x = lazy.tanh(y / (2 + y.max(1, keepdims=True) ** 2))
        return (x * first).mean()

    with lazy.use_device("numpy"):
        expected = lazy.stack(lazy.grad(loss)(weights)).numpy()
    least_spared(0)
    monkeypatch.setattr(passes, "_FREE_SHARE", 9)
    halves, fuse = [], passes.fuse
    monkeypatch.setattr(passes, "fuse", lambda *given: halves.append(given[0]) or fuse(*given))
    assert_close(lazy.stack(lazy.grad(loss)(weights)), expected, 1e-4)
    comparisons = (n for n in ancestry(halves[1]) if n.op is Op.EQUAL and len({*n.inputs}) == 2)
    repeated = [each for each in comparisons if sums_behind(each)]
    assert repeated and all(map(way_to_own_extreme, repeated))
