"""Finds a device by name, and imports its back end only then."""

from __future__ import annotations

import functools
import importlib

from lazy.devices.contract import Device

NAMES = ("numpy", "cpu")


@functools.cache
def device_named(name: str) -> Device:
    device: Device = importlib.import_module(f"lazy.devices.{name}.device").open_device()
    return device
