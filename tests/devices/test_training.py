"""The example's GPT follows one loss curve on every device."""

import functools

import numpy as np
import pytest

import lazy
from examples import train_gpt
from lazy.devices import registry
from tests.devices.webgpu.adapters import open_without_features


@functools.cache
def loss_curve(device):
    text = np.frombuffer("\n".join(train_gpt.topics.values()).encode(), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(text, 25)
    random, losses = np.random.default_rng(0), []
    with lazy.use_device(device):
        lazy.random.seed(0)
        model = train_gpt.GPT(context=24, width=32, heads=2, layers=1, dropout=0.1)
        optimizer = lazy.optim.AdamW(model.parameters(), lr=0.004)
        for _ in range(20):
            loss = train_gpt.loss_on(model, random.choice(windows, 6))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    assert {each.location for each in model.parameters()} == {device}
    return losses


def test_the_loss_curve_is_the_cpus(device):
    assert loss_curve(device) == pytest.approx(loss_curve("cpu"), abs=1e-3)
    assert loss_curve(device)[:3] == pytest.approx(loss_curve("cpu")[:3], rel=1e-5)
    assert loss_curve(device)[-1] < loss_curve(device)[0] - 1


@pytest.mark.parametrize("device", ["webgpu:default"], indirect=True)
def test_training_needs_no_64_bit_types(device, monkeypatch):
    monkeypatch.setitem(registry.opened, "webgpu:plain", open_without_features("webgpu:plain"))
    assert loss_curve("webgpu:plain") == pytest.approx(loss_curve(device), abs=1e-3)


def losses_of_an_unpinned_model():
    """Each step is two plans, the second of which reads what the first has made."""
    lazy.random.seed(0)
    model = lazy.nn.Linear(40, 50)
    optimizer = lazy.optim.AdamW(model.parameters())
    for _ in range(2):
        (loss := model(np.ones((30, 40), np.float32)).var()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()


def test_a_model_that_is_not_pinned_trains_on_the_default_device(device, monkeypatch):
    expected = losses_of_an_unpinned_model()
    monkeypatch.setenv("LAZY_DEVICE", device)
    with lazy.use_device("auto"):
        assert losses_of_an_unpinned_model() == pytest.approx(expected, rel=1e-4)
