"""The devices that the user names, in code or in the environment."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lazy.devices import registry

_pinned: ContextVar[str | None] = ContextVar("device", default=None)
pinned_device = _pinned.get


def available_devices() -> list[str]:
    """The names that `use_device` accepts here, besides "auto". This starts the GPUs."""
    return [name for name, found in registry.survey().items() if not isinstance(found, str)]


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
