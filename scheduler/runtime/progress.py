"""The state of one run of a plan, and what advances it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from lazy.scheduler.plan.records import Plan, Step


class Observer(Protocol):
    def __call__(self, plan: Plan, step: Step, started: float) -> None: ...


@dataclass(slots=True)
class Progress:
    """All that a run has done so far."""

    buffers: list[Any]  # By slot; None before a buffer is made and after it is freed.
    scalars: Sequence[bytes]
    observer: Observer | None = None  # Is told of each launch.
    spill_dir: str = ""
    done: int = 0  # Steps.
    pieces: int = 0  # Of the step after those, if it is a long one.
    addresses: bytes = b""
    held: list[object] = field(default_factory=list)  # What the addresses point into.


class Runner(ABC):
    """Serves every run of one plan, whose kernels must be compiled."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @abstractmethod
    def advance(self, progress: Progress, stop: int) -> None:
        """Runs the steps that are not done yet, up to a number."""

    def run_simply(self, progress: Progress) -> None:
        """Runs every step, with nobody watching and no budget to keep."""
        self.advance(progress, len(self._plan.steps))
