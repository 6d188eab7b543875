"""How far one run of a plan has come, and the segments that take it further."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from lazy.devices.contract import LaunchCounter
from lazy.devices.disk import DiskBuffer
from lazy.devices.host import PooledBuffer
from lazy.graph.node import Buffer
from lazy.scheduler.control.bodies import BodyPath
from lazy.scheduler.plan.records import Check, Plan, Step
from lazy.scheduler.runtime.read_ahead import ReadAhead

# Is told of each launch as it ends: its plan, its step, when it began, and the body that it is in.
Observer: TypeAlias = Callable[[Plan, Step, float, BodyPath], None]

_PAST_EVERY_LAUNCH = 1 << 62


class Overtaken(Exception):
    """A signal's handler has taken the run over, and has gone on with a copy of its progress."""


class FailedCheck(Exception):
    """An index of a plan was out of range. No input has been donated yet."""

    def __init__(self, check: Check, index: int, path: BodyPath = ()) -> None:
        self.check, self.index, self.path = check, index, path


class Progress:
    """The state of a run. It is consistent at every bytecode, so a run can resume from any.

    A step that writes in place must not repeat, so native code counts each launch as it finishes,
    and Python uses up a ticket. Other steps only make new buffers, and may run twice.
    """

    __slots__ = (
        "ahead",
        "buffers",
        "done",
        "launches",
        "observer",
        "placed",
        "scalars",
        "spill_dir",
        "streams",
        "tickets",
    )

    def __init__(
        self,
        buffers: list[Any],
        scalars: Sequence[bytes],
        spill_dir: str = "",
        observer: Observer | None = None,
    ) -> None:
        self.buffers = buffers  # By slot; None before a buffer is made and after it is freed.
        self.scalars, self.spill_dir, self.observer = scalars, spill_dir, observer
        self.done = 0  # Steps.
        self.streams = False  # It decides how launches are cut, and so how they are counted.
        self.ahead: ReadAhead | None = None
        self.launches = LaunchCounter()
        self.tickets: dict[int, list[bool]] = {}  # By step; empty once used. Copies share them.
        # The native table in hand, its addresses, and the memory that those point into.
        self.placed: tuple[object, bytes, list[object]] | None = None

    def copy(self) -> Progress:
        other = Progress(self.buffers.copy(), self.scalars, self.spill_dir)
        other.done, other.placed, other.launches[0] = self.done, self.placed, self.launches[0]
        other.tickets, other.streams, other.ahead = self.tickets, self.streams, self.ahead
        return other

    def cancel(self) -> None:
        """Keeps a run that a signal's handler has overtaken from launching native code again."""
        self.launches[0] = _PAST_EVERY_LAUNCH

    def require_current(self) -> None:
        if self.launches[0] == _PAST_EVERY_LAUNCH:
            raise Overtaken

    def allocate(self, plan: Plan, number: int) -> Buffer:
        slot = plan.slots[number]
        if number in plan.on_disk:
            return DiskBuffer(math.prod(slot.shape), slot.dtype, self.spill_dir)
        return PooledBuffer(math.prod(slot.shape), slot.dtype, "cpu", number in plan.varying)


class Segment(Protocol):
    """Consecutive steps of a plan that run in one way."""

    def run(self, progress: Progress, stop: int) -> None:
        """Runs its steps from `progress.done` up to the step `stop`, and fills in their outputs."""
