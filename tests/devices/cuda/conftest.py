import functools

import pytest

import lazy
from lazy.devices import registry
from tests.devices.cuda.emulator import open_emulated

# Cached plans keep their launchers, so a name must always mean the same device.
_opened = functools.cache(open_emulated)


@pytest.fixture
def cuda(monkeypatch):
    """The CUDA device on the emulator, with the test's tensors pinned to it."""
    monkeypatch.setitem(registry.opened, "stand-in", _opened("stand-in"))
    with lazy.use_device("stand-in"):
        yield _opened("stand-in")


@pytest.fixture
def second_gpu(monkeypatch):
    monkeypatch.setitem(registry.opened, "stand-in:1", _opened("stand-in:1"))
    return _opened("stand-in:1")
