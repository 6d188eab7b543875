import functools

import pytest

import lazy
from lazy.devices import registry
from tests.devices.cuda.emulator import open_emulated
from tests.gpus import REAL_CUDA

# Cached plans keep their launchers, so a name must always mean the same device.
_opened = functools.cache(open_emulated)


@pytest.fixture
def emulated(monkeypatch):
    """The CUDA device on the emulator, with the test's tensors pinned to it."""
    monkeypatch.setitem(registry.opened, "stand-in", _opened("stand-in"))
    with lazy.use_device("stand-in"):
        yield _opened("stand-in")


@pytest.fixture(params=["emulated", *REAL_CUDA])
def cuda(request):
    """The emulator, and then the real GPU if there is one."""
    if request.param == "emulated":
        yield request.getfixturevalue("emulated")
        return
    with lazy.use_device(request.param):
        yield registry.device_named(request.param)


@pytest.fixture
def second_gpu(monkeypatch):
    monkeypatch.setitem(registry.opened, "stand-in:1", _opened("stand-in:1"))
    return _opened("stand-in:1")
