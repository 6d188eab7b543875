"""Masks, losses and clipping at infinities, zeros and the ends of the floats' range."""

import math

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.nn import functional as F
from tests.oracles import assert_close, normal, tiled

INF = math.inf


def loss_and_gradient(loss, x):
    return [each.numpy() for each in lazy.value_and_grad(loss)(np.asarray(x, np.float32))]


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_attention_refuses_an_integer_mask_and_says_what_to_pass(dtype):
    x, square, padding = (
        lazy.asarray(normal(4, 4, 8)),
        np.ones((4, 4), dtype),
        np.ones((4, 4), dtype),
    )
    with pytest.raises(TypeError, match=r"attn_mask .*`mask == 1`"):
        F.scaled_dot_product_attention(x, x, x, square)
    attention, transformer = nn.MultiheadAttention(8, 2), nn.Transformer(8, 2, 1, 1, 8)
    for name in ("attn_mask", "key_padding_mask"):
        with pytest.raises(TypeError, match=rf"{name} .*`mask == 0`"):
            attention(x, x, x, **{name: square})
    for part in ("src", "tgt", "memory"):
        for masks in ({f"{part}_mask": square}, {f"{part}_key_padding_mask": padding}):
            with pytest.raises(TypeError, match="mask must hold booleans"):
                transformer(x, x, **masks)


@pytest.mark.parametrize(
    "loss",
    [
        F.cross_entropy,
        F.focal_loss,
        lambda x, labels: F.cross_entropy(x, labels, np.linspace(1, 2, 33), label_smoothing=0.1),
        lambda x, labels: F.nll_loss(F.log_softmax(x), labels),
    ],
)
def test_an_ignored_row_may_hold_anything(loss, cpu):
    logits, labels = normal(300, 33), np.arange(300) % 33
    expected, by_logits = loss_and_gradient(lambda x: loss(x, labels[3:]), logits[3:])
    logits[:3], labels[:3] = [[-INF], [INF], [np.nan]], -100
    found, gradient = loss_and_gradient(lambda x: loss(x, labels), logits)
    assert found == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(gradient, np.pad(by_logits, ((3, 0), (0, 0))), atol=1e-7)


@pytest.mark.parametrize(
    "loss",
    [
        F.cross_entropy,
        lambda x, p: F.kl_div(F.log_softmax(x), p, reduction="sum"),
        lambda x, p: F.kl_div(F.log_softmax(x), lazy.log(p), reduction="sum", log_target=True),
        lambda x, p: F.cross_entropy(x, p.argmax(1), p[0] > 0, label_smoothing=0.0),
    ],
)
def test_a_masked_class_of_no_probability_adds_nothing(loss, cpu):
    logits, target = normal(300, 20), F.softmax(normal(300, 20, seed=1)).numpy()
    expected, by_logits = loss_and_gradient(lambda x: loss(x, target), logits)
    wider = ((0, 0), (0, 13))
    masked = np.pad(logits, wider, constant_values=-INF)
    found, gradient = loss_and_gradient(lambda x: loss(x, np.pad(target, wider)), masked)
    assert found == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(gradient, np.pad(by_logits, wider), atol=1e-6)


def test_a_class_of_no_weight_may_be_impossible():
    found = loss_and_gradient(lambda x: F.cross_entropy(x, [0, 1], [1, 0]), [[0, 0], [0, -INF]])
    assert found[0] == pytest.approx(math.log(2))
    assert found[1].tolist() == [[-0.5, 0.5], [0, 0]]


def test_a_soft_target_of_zero_keeps_its_own_gradient():
    gradient = lazy.grad(lambda p: F.cross_entropy(np.zeros(2, np.float32), p))(np.float32([1, 0]))
    assert_close(gradient, [math.log(2)] * 2)


def test_a_certain_and_wrong_probability_is_pushed_back(device):
    target = tiled([1, 0, 1, 1])
    losses, pull_back = lazy.vjp(
        lambda p: F.binary_cross_entropy(p, target, reduction="none"), tiled([0, 1, 1e-20, 0.5])
    )
    np.testing.assert_allclose(losses, tiled([100, 100, 20 * math.log(10), math.log(2)]), 1e-5)
    np.testing.assert_allclose(pull_back(tiled([1]))[0], tiled([-1e12, 1e12, -1e20, -2]), 1e-5)


def test_a_saturated_half_sigmoid_has_a_finite_gradient():
    slope = lazy.grad(lambda x: F.binary_cross_entropy(lazy.sigmoid(x), [1, 0]))
    assert np.isfinite(slope(np.float16([-30, 30])).numpy()).all()


@pytest.mark.parametrize("loss", [F.binary_cross_entropy_with_logits, F.sigmoid_focal_loss])
def test_an_infinite_logit_on_the_right_side_costs_nothing(loss, cpu):
    found = loss_and_gradient(lambda x: loss(x, tiled([1, 0]), reduction="sum"), tiled([INF, -INF]))
    assert not found[0] and not found[1].any()


@pytest.mark.parametrize("size", [1e12, 1e30])
def test_a_cosine_does_not_depend_on_the_lengths(size):
    first, second = np.float32([[3, 4]]) * size, np.float32([[4, 3]]) * size
    assert F.cosine_similarity(first, second).item() == pytest.approx(0.96)
    assert F.cosine_embedding_loss(first, second, [1]).item() == pytest.approx(0.04, abs=1e-6)


@pytest.mark.parametrize("order", [1, 2, 7, INF])
def test_gradients_of_any_finite_size_are_clipped_to_the_norm(order, cpu):
    directions = [np.random.default_rng(0).uniform(-1, 1, shape) for shape in (70_001, (3, 5))]
    length = np.linalg.norm(np.concatenate(directions, None), order)
    for size in (1e-30, 1e-12, 1, 1e19, 1e30, 5e37):
        parameters = [nn.Parameter(np.zeros(each.shape, np.float32)) for each in directions]
        for parameter, direction in zip(parameters, directions, strict=True):
            parameter.grad = np.float32(direction * size)
        norm = nn.utils.clip_grad_norm_(parameters, 0.5, order).item()
        assert norm == (pytest.approx(length * size, 1e-4, 0) if length * size < 3e38 else INF)
        for parameter, direction in zip(parameters, directions, strict=True):
            assert_close(parameter.grad, direction * min(size, 0.5 / length), 1e-4)


def test_a_nan_gradient_is_not_hidden_by_clipping():
    parameter = nn.Parameter(np.zeros(2, np.float32))
    parameter.grad = [1, np.nan]
    assert math.isnan(nn.utils.clip_grad_norm_(parameter, 1).item())
    assert np.isnan(parameter.grad.numpy()).all()
