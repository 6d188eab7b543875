"""The stand-ins on which GPU code runs where there is no GPU."""

from lazy.devices import registry
from tests.devices.cuda.emulator import open_emulated
from tests.devices.webgpu.adapters import open_at_default_limits

GPUS = {
    "webgpu": registry.device_named,
    "webgpu:default": open_at_default_limits,
    "emulated-cuda": open_emulated,
}


def opened(name):
    if name in GPUS and name not in registry.opened:
        registry.opened[name] = GPUS[name](name)
    return name
