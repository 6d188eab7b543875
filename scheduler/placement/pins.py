"""The devices that the user names, in code or in the environment."""

from __future__ import annotations

from lazy.devices import registry
from lazy.graph.threads import ContextVar
from lazy.scheduler import environment
from lazy.scheduler.atomic import needing_graphs, setting

_pinned: ContextVar[str | None] = needing_graphs(ContextVar("device", default=None))
pinned_device = _pinned.get
_from_environment = environment.variable("LAZY_DEVICE")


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


def use_device(name: str) -> setting:
    """Pins the tensors built inside the block to a device, in this thread or task."""
    return setting(_pinned, as_pin(name))


def ambient_device() -> str | None:
    """The device for work that is pinned to none."""
    if (pin := _pinned.get()) or not (name := _from_environment()):
        return pin
    try:
        return as_pin(name)
    except ValueError as error:
        raise ValueError(f"LAZY_DEVICE: {error}") from None
