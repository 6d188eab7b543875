"""The devices on which tests run GPU code: stand-ins, and a real GPU if there is one."""

from lazy.devices import registry
from lazy.devices.cuda import device as cuda
from tests.devices.cuda.emulator import open_emulated
from tests.devices.webgpu.adapters import open_at_default_limits

GPUS = {
    "webgpu": registry.device_named,
    "webgpu:default": open_at_default_limits,
    "emulated-cuda": open_emulated,
}
REAL_CUDA = cuda.adapter_names()[:1]


def opened(name):
    if name in GPUS and name not in registry.opened:
        registry.opened[name] = GPUS[name](name)
    return name
