"""What the scheduler needs from a back end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from lazy.fusion.groups import Limits
from lazy.fusion.ir import Work
from lazy.graph.node import Buffer


class Launcher(Protocol):
    """One unit of work, ready for a device. Making it is cheap; `compile` is not."""

    @property
    def workspace_bytes(self) -> int:
        """The memory that a launch takes beyond its inputs and outputs."""

    def compile(self) -> bool:
        """Makes the work launchable, and says whether its code was new to this process."""

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        """Allocates the outputs and fills them."""


class Device(Protocol):
    @property
    def limits(self) -> Limits | None:
        """How far to fuse. With limits a device gets kernels and matmuls; without, primitives."""

    def prepare(self, work: Work) -> Launcher: ...
