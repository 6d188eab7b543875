import contextlib
import functools

import pytest

import lazy
from lazy.devices import registry
from lazy.devices.webgpu.device import adapter_names
from tests.devices.webgpu import adapters
from tests.optional import missing


@pytest.fixture(autouse=True)
def adapter():
    if not adapter_names():
        missing("there is no WebGPU adapter")


# Cached plans launch on the device that had their name, so each name keeps one device.
@functools.cache
def _opened(opener):
    name = f"webgpu:{opener.__name__}"
    return name, opener(name)


@contextlib.contextmanager
def _forced(opener, monkeypatch):
    name, device = _opened(opener)
    monkeypatch.setitem(registry.opened, name, device)
    with lazy.use_device(name):
        yield device


@pytest.fixture
def webgpu(adapter, monkeypatch):
    with _forced(adapters.open_at_default_limits, monkeypatch) as device:
        yield device


@pytest.fixture
def featureless(adapter, monkeypatch):
    with _forced(adapters.open_without_features, monkeypatch) as device:
        yield device


@pytest.fixture
def miniature(adapter, monkeypatch):
    """Eight bindings of 16,384 float32 each, buffers of twice that, and 500 workgroups an axis."""
    with _forced(adapters.open_in_miniature, monkeypatch) as device:
        yield device
