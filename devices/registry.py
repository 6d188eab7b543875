"""Finds a device by name, and imports its back end only then."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from types import ModuleType

from lazy.devices.ceilings import in_force
from lazy.devices.contract import Device, DeviceError
from lazy.devices.shortage import make_room_for_native_code

HOST_DEVICES = ("numpy", "cpu")
HOST = HOST_DEVICES[0]  # The name of the memory that they share.
GPU_KINDS = ("cuda", "webgpu")

opened: dict[str, Device] = {}


def canonical(name: str) -> str:
    """The one spelling of a device's name. It need not be present."""
    if name in opened or name in HOST_DEVICES:
        return name
    if isinstance(name, str) and (match := re.fullmatch(r"(cuda|webgpu)(?::(\d+))?", name)):
        return f"{match[1]}:{int(match[2])}" if int(match[2] or 0) else match[1]
    known = ", ".join(["auto", *HOST_DEVICES, *GPU_KINDS])
    raise ValueError(f"there is no device {name!r}; use one of {known}, or a number as in cuda:1")


def device_named(name: str) -> Device:
    if name not in opened:
        make_room_for_native_code()
        try:
            # A signal handler may open it meanwhile, and its buffers must stay valid.
            opened.setdefault(name, _back_end(name.partition(":")[0]).open_device(name))
        except DeviceError as error:
            raise DeviceError(f"device {name!r} is not available: {error}") from None
    return opened[name]


def is_any_gpu_open() -> bool:
    return bool(opened.keys() - HOST_DEVICES)


def memory_of(name: str) -> str:
    """Devices with the same memory read each other's buffers without a copy."""
    return HOST if name in HOST_DEVICES else name


def survey(kinds: Iterable[str] = (*HOST_DEVICES, *GPU_KINDS)) -> dict[str, Device | str]:
    """Opens every device of these kinds. In place of one that cannot be opened is the reason."""
    found: dict[str, Device | str] = {}
    for kind in kinds:
        adapters = _back_end(kind).adapter_names() if kind in GPU_KINDS else []
        for name in adapters or [kind]:
            try:
                found[name] = device_named(name)
            except DeviceError as error:
                found[name] = str(error)
    return found


def _back_end(kind: str) -> ModuleType:
    return importlib.import_module(f"lazy.devices.{kind}.device")


def pools_within(ceilings: Mapping[str, int]) -> AbstractContextManager[object]:
    """Inside the block, each memory keeps free blocks only in the room that live buffers leave."""
    for name, ceiling in ceilings.items():
        device_named(name).memory.limit_pool(ceiling)
    return in_force(ceilings)
