"""Imports wgpu and finds its adapters, quietly, and in one process only."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

from lazy.devices.contract import DeviceError

_BEST_FIRST = ["DiscreteGPU", "IntegratedGPU", "Unknown", "CPU"]
# Not OpenGL, which wgpu would fall back to, and whose integer arithmetic is wrong.
_BACKENDS = ("Vulkan", "Metal", "D3D12")

_started_in: list[int] = []


def check_process() -> None:
    """Raises in a forked child, where the driver's threads are gone and a call would hang."""
    if _started_in and _started_in[0] != os.getpid():
        raise DeviceError(
            "WebGPU cannot be used in a process that was forked after it started; "
            "use multiprocessing's 'spawn' method, or fork before the first use"
        )


def abandon_after_fork(gpu: Any) -> None:
    """Stops a forked child releasing the device at exit, which would wait for the lost threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(gpu))
        )


def adapter_named(name: str) -> Any:
    found, number = adapters(), int(name.partition(":")[2] or 0)
    if not found:
        raise DeviceError(
            "no Vulkan, Metal or Direct3D 12 adapter was found; install your GPU's driver "
            "(on Debian or Ubuntu, mesa-vulkan-drivers also has one that needs no GPU)"
        )
    if number >= len(found):
        raise DeviceError(f"there are only {len(found)} WebGPU adapter(s), numbered from 0")
    return found[number]


def adapters() -> list[Any]:
    check_process()
    return _enumerated()


@functools.cache
def _enumerated() -> list[Any]:
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"wgpu cannot be loaded ({error}); run `pip install wgpu`") from None
    _started_in.append(os.getpid())
    with _without_display():
        with contextlib.suppress(RuntimeError):  # The program has started wgpu itself.
            set_instance_extras(backends=["Primary"])
        found = wgpu.gpu.enumerate_adapters_sync()
    usable = [each for each in found if each.info["backend_type"] in _BACKENDS]
    rank = {kind: position for position, kind in enumerate(_BEST_FIRST)}
    return sorted(usable, key=lambda each: rank.get(each.info["adapter_type"], rank["Unknown"]))


@contextlib.contextmanager
def _without_display() -> Iterator[None]:
    """Outside a desktop, Mesa's layer that looks for the display's GPU complains on stderr."""
    needed = not {"XDG_RUNTIME_DIR", "NODEVICE_SELECT"} & os.environ.keys()
    if needed:
        os.environ["NODEVICE_SELECT"] = "1"
    try:
        yield
    finally:
        if needed:
            del os.environ["NODEVICE_SELECT"]
