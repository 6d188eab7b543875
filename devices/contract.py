"""What the scheduler needs from a back end, whose `device.py` has `open_device(name)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from lazy.fusion.ir import Work
from lazy.fusion.limits import Limits
from lazy.graph.node import Buffer, Node


class DeviceError(RuntimeError):
    """A device is missing or cannot do the work. The message says what to install or change."""


class Launcher(Protocol):
    """One unit of work, ready for a device. Making it is cheap; `compile` is not."""

    @property
    def workspace_bytes(self) -> int:
        """The memory that a launch takes beyond its inputs and outputs."""

    def compile(self) -> bool:
        """Makes the work launchable, and says whether its code was new to this process."""

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        """Allocates the outputs and fills them, or queues the work that will."""


@runtime_checkable
class PlacingLauncher(Protocol):
    """A launcher in host memory that can also write where it is told to."""

    def run_into(
        self,
        inputs: Sequence[int],
        arguments: Sequence[bytes],
        outputs: Sequence[int],
        workspace: int,
    ) -> None:
        """Takes addresses. Those of the outputs and the workspace are multiples of 64."""


class Device(Protocol):
    @property
    def description(self) -> str:
        """The hardware and driver."""

    @property
    def is_software(self) -> bool:
        """Whether it is a GPU that the CPU emulates."""

    @property
    def limits(self) -> Limits | None:
        """How far to fuse. With limits a device gets kernels and matmuls; without, primitives."""

    def free_bytes(self) -> int | None:
        """The memory that is left, if the device can tell."""

    def refusal(self, node: Node) -> str | None:
        """Why the device cannot compute or hold a node, if it cannot."""

    def receive(self, array: NDArray[Any]) -> Buffer:
        """A copy of a host array, which has any strides and is not empty."""

    def prepare(self, work: Work) -> Launcher: ...

    def submit(self) -> None:
        """Starts whatever launches are queued."""

    def wait(self) -> None:
        """Returns when every launch so far has finished."""
