"""Gets a step's launcher from its device. Equal work, as in identical layers, shares one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from lazy.devices.calls import CallLauncher
from lazy.devices.contract import Device, Launcher
from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.fusion.ir.kernels import Call, Copy, Work
from lazy.graph.node import Buffer

_CACHED_LAUNCHERS = 2048


def launcher_for(device: str, work: Work | Copy) -> Launcher:
    if isinstance(work, Call) and device in HOST_DEVICES:
        return CallLauncher(work, device)
    return _prepared(cast(Any, device_named(device)), work)


@functools.lru_cache(maxsize=_CACHED_LAUNCHERS)
def _prepared(device: Device, work: Work | Copy) -> Launcher:
    return _Copier(work, device) if isinstance(work, Copy) else device.prepare(work)


@dataclass(frozen=True)
class _Copier:
    work: Copy
    destination: Device
    workspace_bytes = 0

    def compile(self) -> bool:
        return False

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> list[Buffer]:
        return [self.destination.receive(inputs[0].view(self.work.shape))]
