"""Opens the first WebGPU adapter with less than it offers, as the weakest GPUs would.

Register the result under its name, as in `registry.opened[name] = open_at_default_limits(name)`.
"""

from lazy.devices.contract import Device
from lazy.devices.webgpu.adapters import adapter_named
from lazy.devices.webgpu.device import WebGpuDevice

# What the WebGPU specification guarantees.
DEFAULT_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "max-uniform-buffer-binding-size": 64 << 10,
    "min-uniform-buffer-offset-alignment": 256,
    "min-storage-buffer-offset-alignment": 256,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroups-per-dimension": 65_535,
}


def open_at_default_limits(name: str) -> Device:
    return WebGpuDevice(name, adapter_named("webgpu"), DEFAULT_LIMITS)


def open_without_features(name: str) -> Device:
    """At the default limits, and with no 64-bit types."""
    return WebGpuDevice(name, adapter_named("webgpu"), DEFAULT_LIMITS, features=())


def open_in_miniature(name: str, binding_bytes: int = 64 << 10, bindings: int = 8) -> Device:
    """With limits that small arrays exceed."""
    limits = DEFAULT_LIMITS | {
        "max-storage-buffers-per-shader-stage": bindings,
        "max-storage-buffer-binding-size": binding_bytes,
        "max-buffer-size": max(2 * binding_bytes, 64 << 10),
        "max-compute-workgroups-per-dimension": 500,
    }
    return WebGpuDevice(name, adapter_named("webgpu"), limits)
