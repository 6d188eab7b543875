"""Measures what realizations really launch, compile and hold."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from lazy.graph.node import Origin
from lazy.scheduler.describe import lines_of, name_of
from lazy.scheduler.plan import Plan, Step
from lazy.scheduler.program import Captured


@dataclass(frozen=True)
class Launch:
    name: str
    device: str
    lines: tuple[Origin, ...]
    started: float
    seconds: float


@dataclass
class Profile:
    compiles: int = 0  # Kernels that were not in this process yet.
    peak_bytes: int = 0  # The most that one realization held at once, its inputs included.
    events: list[Launch] = field(default_factory=list, repr=False)

    @property
    def launches(self) -> int:
        return len(self.events)

    def record(self, step: Step, captured: Captured, started: float, peak_bytes: int) -> None:
        seconds = time.perf_counter() - started
        lines = lines_of(step, captured)
        self.events.append(Launch(name_of(step), step.device, lines, started, seconds))
        self.peak_bytes = max(self.peak_bytes, peak_bytes)

    def launched(
        self, plan: Plan, step: Step, captured: Captured, started: float, peak_bytes: int
    ) -> None:
        self.record(step, captured, started, peak_bytes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, which Perfetto opens."""
        events = [
            {
                "name": event.name,
                "cat": event.device,
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "ts": (event.started - self.events[0].started) * 1e6,
                "dur": event.seconds * 1e6,
                "args": {"lines": [str(line) for line in event.lines]},
            }
            for event in self.events
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


_active: ContextVar[tuple[Profile, ...]] = ContextVar("profiles", default=())
active_profiles = _active.get


@contextmanager
def profile() -> Iterator[Profile]:
    """Measures the realizations inside the block, in this thread or task."""
    measured = Profile()
    token = _active.set((*_active.get(), measured))
    try:
        yield measured
    finally:
        _active.reset(token)
