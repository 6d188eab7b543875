"""Decides where work runs: on the device that the user names, else by its size."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lazy.devices import registry
from lazy.scheduler.program import Program

# Up to here NumPy takes a microsecond or two for an op, and a compile would take thousands.
_TINY_ELEMENTS = 1024

_pinned: ContextVar[str | None] = ContextVar("device", default=None)
pinned_device = _pinned.get


def available_devices() -> list[str]:
    """The names that `use_device` accepts here, besides "auto"."""
    return list(registry.HOST_DEVICES)


def as_pin(name: str) -> str | None:
    """The name of a device that is there, or None for "auto"."""
    if name == "auto":
        return None
    name = registry.canonical(name)
    if name not in registry.HOST_DEVICES:
        registry.device_named(name)
    return name


@contextmanager
def use_device(name: str) -> Iterator[None]:
    """Pins the tensors built inside the block to a device, in this thread or task."""
    token = _pinned.set(as_pin(name))
    try:
        yield
    finally:
        _pinned.reset(token)


def ambient_device() -> str | None:
    """The device for work that is pinned to none."""
    try:
        return _pinned.get() or as_pin(os.environ.get("LAZY_DEVICE", "").strip() or "auto")
    except ValueError as error:
        raise ValueError(f"LAZY_DEVICE: {error}") from None


def place(program: Program) -> str:
    """The device for the instructions that name none."""
    largest = max(math.prod(instruction.shape) for instruction in program.instructions)
    return program.default_device or ("numpy" if largest <= _TINY_ELEMENTS else "cpu")
