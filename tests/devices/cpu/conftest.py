from unittest import mock

import pytest

import lazy
from lazy.devices import registry
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.target import host
from lazy.scheduler.cache import record_of
from tests.devices.cpu.targets import RUNNABLE


@pytest.fixture(scope="module", params=RUNNABLE)
def forced_cpu(request):
    """The cpu device, generating code for one instruction set whatever this machine has."""
    target = RUNNABLE[request.param]
    if not host().is_x86 or not target.features <= host().features:
        pytest.skip("this CPU lacks the instructions")
    return CpuDevice("cpu", target, 3)


@pytest.fixture
def each_instruction_set(forced_cpu):
    record_of.cache_clear()
    with mock.patch.dict(registry.opened, cpu=forced_cpu), lazy.use_device("cpu"):
        yield
    record_of.cache_clear()
    assert forced_cpu.routines, "nothing was compiled for the instruction set"
