"""A composite that is built from its recipe gives what an ordinary call gives."""

import gc

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.nn import functional as F
from lazy.scheduler.atomic import setting
from lazy.scheduler.realize import building_together
from tests.oracles import normal

CALLS = {
    "linear": lambda x, w: F.linear(x, w, w[0]),
    "rms_norm": lambda x, w: F.rms_norm(x, 6, w[1], 1e-3),
    "layer_norm": lambda x, w: F.layer_norm(x, (6,), w[1], w[2]),
    "attention": lambda x, w: F.scaled_dot_product_attention(x, w, w, is_causal=True),
    "relu6": lambda x, w: F.relu6(4 * x) + F.relu(w),
    "batch_norm": lambda x, w: F.batch_norm(x, None, None, w[0], w[1], training=True),
    "frozen batch_norm": lambda x, w: F.batch_norm(x, w[0], abs(w[1]), w[2]),
    "conv1d": lambda x, w: F.conv1d(x, w.reshape(2, 6, 3), w[0, :2], 2, 1),
    "silu": lambda x, w: F.silu(x),
    "gelu": lambda x, w: F.gelu(x) + F.gelu(x, "tanh"),
    "masked": lambda x, w: F.scaled_dot_product_attention(x, x, x, w > 0, scale=0.5),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("needs_gradients", [False, True])
def test_later_calls_match_an_ordinary_call(call, dtype, needs_gradients):
    def results(seed):
        arrays = (normal(6, 6, seed=seed + n).astype(dtype) for n in (0, 9))
        x, w = (lazy.asarray(each, requires_grad=needs_gradients) for each in arrays)
        y = call(x, w)
        assert y.requires_grad == needs_gradients
        if needs_gradients:
            (y * y).sum().backward()
        return [y.detach(), x.grad, w.grad]

    for seed in range(3):
        with setting(building_together, True):  # Under which no recipe is followed.
            expected = results(seed)
        for found, wanted in zip(results(seed), expected, strict=True):
            assert (found is None) == (wanted is None)
            if found is not None:
                np.testing.assert_array_equal(found.numpy(), wanted.numpy(), strict=True)


def test_other_numbers_and_weak_floats_get_recipes_of_their_own():
    x, ones = lazy.asarray(np.ones((2, 4), np.float32)), lazy.ones(4, "float32")
    for _ in range(3):
        assert [F.rms_norm(x, 4, None, eps)[0, 0].item() for eps in (0.0, 3.0)] == [1, 0.5]
        assert F.rms_norm(lazy.ones((2, 4)), 4, ones).dtype == np.float32
        assert F.rms_norm(lazy.ones((2, 4), "float64"), 4, ones).dtype == np.float64


def test_a_layer_under_no_grad_needs_no_gradient_and_keeps_its_line():
    layer, x = nn.Linear(4, 4), lazy.asarray(normal(2, 4))
    with lazy.no_grad():
        results = [layer(x) for _ in range(4)]
    assert not any(each.requires_grad for each in results) and layer(x).requires_grad
    assert len({each._node.origin for each in results}) == 1


def test_a_norm_keeps_the_order_of_a_transposed_input():
    x = lazy.asarray(normal(4, 4)).T
    assert [F.layer_norm(x, 4)._memory_order for _ in range(4)] == [(1, 0)] * 4


def test_no_gradient_flows_through_what_was_built_under_no_grad():
    layer, x = nn.Linear(4, 4, bias=False), lazy.asarray(normal(2, 4), requires_grad=True)
    for _ in range(4):
        with lazy.no_grad():
            fixed = layer(x)
        x.grad = None
        (fixed * x).sum().backward()
        assert layer.weight.grad is None
        np.testing.assert_array_equal(x.grad.numpy(), fixed.numpy())


def test_the_collector_is_back_to_its_threshold_after_a_request():
    lazy.ones(10**6).cumsum().realize()
    usual, model = gc.get_threshold(), nn.Sequential(*[nn.Linear(4, 4) for _ in range(200)])
    model(lazy.asarray(normal(2, 4))).numpy()
    assert gc.get_threshold() == usual and usual[0] < 50_000
