"""Gets a step's launcher from its device. Equal work, as in identical layers, shares one."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from lazy.devices.calls import CallLauncher
from lazy.devices.contract import Device, Launcher
from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.fusion.ir.index import as_index
from lazy.fusion.ir.kernels import (
    Array,
    Call,
    Copy,
    Kernel,
    Load,
    Primitive,
    Role,
    Stage,
    Store,
)
from lazy.fusion.ir.resized import Resized
from lazy.fusion.ir.terms import Loop
from lazy.fusion.ir.work import Work
from lazy.graph.dtypes import COMPLEX
from lazy.graph.node import Buffer
from lazy.scheduler.plan.records import Slot, Step

_CACHED_LAUNCHERS = 2048

_offered: dict[tuple[Device, Work | Copy], Launcher] = {}


def launcher_for(device: str, work: Work | Copy) -> Launcher:
    if isinstance(work, Resized):
        return cast(Launcher, work.launcher)
    if isinstance(work, Call) and device in HOST_DEVICES:
        return CallLauncher(work, device)
    return _prepared(cast(Any, device_named(device)), work)


def adopt(device: str, work: Work, launcher: Launcher) -> None:
    """Takes a launcher that another process prepared, unless this one has its own."""
    _offered[key := (device_named(device), work)] = launcher
    _prepared(*cast(Any, key))
    _offered.pop(key, None)


def compiled_launcher(step: Step) -> Launcher:
    launcher = launcher_for(step.device, cast(Any, step.work))
    launcher.compile()  # It may have left the cache since the whole plan was compiled.
    return launcher


def copy_for(write: Step) -> Step:
    """The step that fills a write's output with its base, where it may not overwrite that."""
    work = write.work
    assert isinstance(work, Kernel | Primitive)
    copy = (
        _copying(work.inputs[0], work.outputs[0]) if isinstance(work, Kernel) else Copy(work.shape)
    )
    return Step(copy, write.device, write.inputs[:1], write.outputs, 0)


def copier_of(slot: Slot, device: str) -> Launcher:
    """The launcher that copies a buffer within its device's memory."""
    if device in HOST_DEVICES or slot.dtype in COMPLEX:
        return launcher_for(device, Copy(slot.shape))
    size = math.prod(slot.shape)
    arrays = (Array(role, 0, slot.dtype, size) for role in (Role.INPUT, Role.OUTPUT))
    (launcher := launcher_for(device, _copying(*arrays))).compile()
    return launcher


def _copying(source: Array, target: Array) -> Kernel:
    offset = as_index(loop := Loop((0,), source.size))
    stage = Stage((), (), (Store(target, offset, Load(source, offset, None), False),))
    return Kernel((loop,), (stage,), (source,), (target,), (), ())


@functools.lru_cache(maxsize=_CACHED_LAUNCHERS)
def _prepared(device: Device, work: Work | Copy) -> Launcher:
    if isinstance(work, Copy):
        return _Copier(work, device)
    return (_offered and _offered.get((device, work))) or device.prepare(work)


@dataclass(frozen=True)
class _Copier:
    work: Copy
    destination: Device
    workspace_bytes = 0

    def compile(self) -> bool:
        return False

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> list[Buffer]:
        return [self.destination.receive(inputs[0].view(self.work.shape))]
