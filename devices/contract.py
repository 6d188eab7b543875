"""What the scheduler needs from a back end, whose `device.py` has `open_device(name)`."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

from numpy.typing import NDArray

from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer, Node, Shape

if TYPE_CHECKING:
    from lazy.devices.scripts import LaunchScript, Order
    from lazy.fusion.ir.kernels import Call
    from lazy.fusion.ir.work import Work
    from lazy.fusion.limits import Limits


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


# Makes calls, each a C function and its arguments, so that no signal splits or repeats them.
Commit: TypeAlias = Callable[[Sequence[tuple[Any, ...]]], None]


class WriteLauncher(Launcher, Protocol):
    """The launcher of work that is `in_place`, on a device that has no native tables."""

    def write(
        self, inputs: Sequence[Buffer], arguments: Sequence[bytes], target: Buffer, commit: Commit
    ) -> None:
        """Hands `commit` the calls that change the target, or that queue the work which will."""


@runtime_checkable
class GeneratedLauncher(Launcher, Protocol):
    """The launcher of a kernel or a matmul, on a device that generates code."""

    def code(self) -> str:
        """The source that `compile` would compile."""


class PackingLauncher(Launcher, Protocol):
    """The launcher of a matmul on a `NativeDevice`, which copies its right operand into panels."""

    @property
    def packed_bytes(self) -> int:
        """What all the panels take, or zero if they cannot be kept from one launch to the next."""

    def prepacked(self) -> tuple[Any, Any]:
        """A launcher from the right to its panels, and one that takes those in its place."""


class GpuBuffer(Buffer, Protocol):
    @property
    def is_shared(self) -> bool:
        """Whether another library may see the memory, so that it must never be overwritten."""


@runtime_checkable
class ExportableBuffer(Buffer, Protocol):
    """A buffer on a GPU that other libraries can share."""

    def export(self, shape: Shape) -> Any:
        """The buffer's own memory, as an object that speaks DLPack."""


class Sized(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


class Memory(Protocol):
    """What a budget needs to know of where a device keeps its buffers."""

    def held_bytes(self) -> int:
        """In live buffers, with the ends of their blocks that they do not use."""

    def obtainable_bytes(self) -> int | None:
        """What is left, with what the pool can hand out again, if the device can tell."""

    def room_for(self, array: Sized) -> int: ...

    def limit_pool(self, ceiling: int | None) -> None:
        """Frees pooled blocks until they and the live buffers take no more, if that can be."""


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

    @property
    def memory(self) -> Memory: ...

    @property
    def library(self) -> Any:
        """The module like NumPy that runs library calls in its memory. If None, the host does."""

    def refusal(self, node: Node) -> str | None:
        """Why the device cannot compute or hold a node, if it cannot."""

    def receive(self, array: NDArray[Any]) -> Buffer:
        """A copy of a host array, which has any strides and is not empty."""

    def prepare(self, work: Work) -> Launcher: ...

    def submit(self) -> None:
        """Starts whatever launches are queued."""

    def wait(self) -> None:
        """Returns when every launch so far has finished."""


class AdoptingDevice(Device, Protocol):
    """A GPU whose memory other libraries use too."""

    def adopt(self, foreign: Any) -> tuple[Buffer, Shape, DType]:
        """Borrows another library's array, by DLPack."""


# How many native launches a run has finished. Native code counts them, so no signal can lose one.
LaunchCounter = ctypes.c_uint64 * 1


class LaunchTable(Protocol):
    def run(self, addresses: bytes, scalars: bytes, counter: Any, first: int, stop: int) -> None:
        """Runs the launches before `stop` that the `LaunchCounter` has not counted past `first`."""

    def with_launchers(self, changes: Sequence[tuple[Any, Sequence[int]]]) -> LaunchTable | None:
        """A copy in which each launcher takes the place of itself at other lengths, if it can."""


class NativeDevice(Device, Protocol):
    """A device whose kernels and matmuls take addresses in main memory, and run from tables."""

    def compile_all(self, launchers: Iterable[Any], *, for_script: bool = False) -> int:
        """Compiles launchers side by side, with what will run them. Gives how many were new."""

    def pieces(self, launcher: Any, count: int) -> Sequence[Any]:
        """A compiled launcher's work as about so many shorter launches."""

    def table(self, launches: Sequence[tuple[Any, ...]]) -> LaunchTable:
        """Each launch is a piece, and the words of its inputs, scalars, outputs and workspace."""

    def script(self, orders: Sequence[Order]) -> LaunchScript: ...

    def mover(self, nbytes: int) -> Any:
        """A launcher for tables and scripts, which copies so many bytes."""

    def native_call(self, call: Call) -> Any:
        """A launcher for scripts that does a library's work, or None if Python must call it."""
