"""Layers, losses and optimizers against their formulas in float64 NumPy."""

import math
import pickle

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.nn import functional as F
from tests.oracles import assert_close, normal


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def wide(tensor):
    return tensor.numpy().astype(np.float64)


def test_parameters_are_found_once_under_pytorchs_names():
    model = nn.Module()
    model.scale = nn.Parameter(1.0)
    model.layers = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Dropout(), nn.LayerNorm(3))
    model.tied, model.constant = model.layers[0], lazy.ones(3)
    shapes = {name: each.shape for name, each in model.named_parameters()}
    assert shapes == {
        "scale": (),
        "layers.0.weight": (3, 2),
        "layers.2.weight": (3,),
        "layers.2.bias": (3,),
    }
    assert not model.eval().layers[1].training
    assert_close(model.layers[1](normal(9)), normal(9), 0)


def test_layers(device):
    x = normal(3, 45, 70)
    linear, norm, table = nn.Linear(70, 33), nn.LayerNorm((45, 70)), nn.Embedding(9, 70)
    norm.weight, norm.bias = nn.Parameter(normal(45, 70)), nn.Parameter(normal(45, 70, seed=1))
    standard = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5)
    exact = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    assert_close(linear(x), x @ wide(linear.weight).T + wide(linear.bias))
    assert_close(norm(x), standard * wide(norm.weight) + wide(norm.bias))
    assert_close(table([[8, 0]]), wide(table.weight)[None, [8, 0]])
    assert_close(nn.GELU()(x), exact)
    assert_close(nn.GELU("tanh")(x), exact, 2e-4)
    assert_close(F.log_softmax(x), np.log(softmax(x)))
    with pytest.raises(IndexError, match="-1"):
        table([-1]).numpy()


@pytest.mark.parametrize("batch_first", [True, False])
def test_attention(batch_first, device):
    layer = nn.MultiheadAttention(24, 3, batch_first=batch_first)
    layer.in_proj_bias = nn.Parameter(normal(72))
    x, memory, padding = normal(2, 19, 24), normal(2, 19, 24, seed=1), np.arange(19) > [[9], [30]]
    for source in (x, memory):
        pieces = zip(
            (x, source, source),
            *(np.split(wide(each), 3) for each in list(layer.parameters())[:2]),
            strict=True,
        )
        q, k, v = ((a @ w.T + b).reshape(2, 19, 3, 8) for a, w, b in pieces)
        hidden = np.triu(np.ones((19, 19), bool), 1) | padding[:, None, None]
        weights = softmax(np.where(hidden, -np.inf, np.einsum("bihd,bjhd->bhij", q, k) / 8**0.5))
        expected = (
            np.einsum("bhij,bjhd->bihd", weights, v).reshape(x.shape)
            @ wide(layer.out_proj.weight).T
        )

        order = (0, 1, 2) if batch_first else (1, 0, 2)
        query = lazy.asarray(x.transpose(order))
        key = query if source is x else lazy.asarray(source.transpose(order))
        output, averaged = layer(query, key, key, key_padding_mask=padding, is_causal=True)
        assert_close(output, expected.transpose(order))
        assert_close(averaged, weights.mean(1))


def test_cross_entropy(device):
    logits, labels = normal(40, 37, 3) * 30, np.arange(120).reshape(40, 3) % 37
    logits[0, 5, 0], labels[1] = -np.inf, -100
    scores = logits.transpose(0, 2, 1).astype(np.float64)
    chosen = np.take_along_axis(softmax(scores), np.maximum(labels, 0)[..., None], -1)[..., 0]
    losses = -np.log(chosen) * (labels >= 0)
    assert_close(F.cross_entropy(logits, labels, reduction="none"), losses)
    assert_close(nn.CrossEntropyLoss()(logits, labels), losses.sum() / 117)
    with pytest.raises(ValueError, match=r"\(40, 37, 3\).*\(40,\)"):
        F.cross_entropy(logits, labels[:, 0])


def adamw(weight, gradient, state, step):
    state["m"] = 0.8 * state.get("m", 0) + 0.2 * gradient
    state["v"] = 0.9 * state.get("v", 0) + 0.1 * gradient**2
    scaled = state["m"] / (1 - 0.8**step) / (np.sqrt(state["v"] / (1 - 0.9**step)) + 1e-3)
    return weight - 0.1 * (0.05 * weight + scaled)


def damped_sgd(weight, gradient, state, step):
    gradient = gradient + 0.05 * weight
    state["b"] = 0.9 * state["b"] + 0.7 * gradient if step > 1 else gradient
    return weight - 0.1 * state["b"]


def nesterov(weight, gradient, state, step):
    state["b"] = 0.9 * state.get("b", 0) + gradient
    return weight - 0.1 * (gradient + 0.9 * state["b"])


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda p: lazy.optim.AdamW(p, 0.1, (0.8, 0.9), 1e-3, 0.05), adamw),
        (lambda p: lazy.optim.SGD(p, 0.1, 0.9, 0.3, 0.05), damped_sgd),
        (lambda p: lazy.optim.SGD(p, 0.1, 0.9, nesterov=True), nesterov),
        (lambda p: lazy.optim.SGD([{"params": p, "lr": 0.1}], 5), lambda w, g, *_: w - 0.1 * g),
    ],
)
def test_optimizers(make, rule, device):
    expected, state = normal(5001).astype(np.float64), {}
    weight, idle = nn.Parameter(normal(5001)), nn.Parameter([1.0])
    optimizer = make([weight, idle])
    for step in range(1, 6):
        optimizer.zero_grad()
        lazy.sin(weight).sum().backward()
        optimizer.step()
        expected = rule(expected, np.cos(expected), state, step)
    assert_close(weight, expected)
    assert idle.tolist() == [1]


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("no parameters", lambda p: lazy.optim.SGD([])),
        ("twice", lambda p: lazy.optim.SGD([p, p])),
        ("computed", lambda p: lazy.optim.SGD([p * 2])),
        ("lr", lambda p: lazy.optim.AdamW([p], lr=-1)),
        ("betas", lambda p: lazy.optim.AdamW([p], betas=(0.9, 1))),
        ("probability", lambda p: nn.Dropout(1.5)),
        ("heads", lambda p: nn.MultiheadAttention(10, 3)),
    ],
)
def test_bad_settings_are_refused(message, make):
    with pytest.raises(ValueError, match=message):
        make(nn.Parameter([1.0]))


def test_a_query_that_may_see_nothing_gives_zeros(cpu):
    x = nn.Parameter(normal(3, 8))
    output = F.scaled_dot_product_attention(x, x, x, np.arange(3)[:, None] > np.arange(3))
    output.sum().backward()
    assert output[0].tolist() == [0] * 8
    assert np.isfinite(x.grad.numpy()).all()


def test_a_model_and_its_optimizer_pickle_together():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())[:1]
    optimizer = lazy.optim.AdamW(model.parameters())
    model(normal(3, 2)).sum().backward()
    optimizer.step()
    twin, resumed = pickle.loads(pickle.dumps((model, optimizer)))
    (layer,) = twin.children()
    assert_close(layer.weight, model[0].weight.numpy(), 0)
    assert resumed.state[layer.weight]["step"] == 1
