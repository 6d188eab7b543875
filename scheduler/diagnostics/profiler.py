"""Measures what realizations really launch, compile and hold."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lazy.devices.usage import Usage
from lazy.graph.threads import ContextVar
from lazy.scheduler.atomic import setting
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.diagnostics import timings
from lazy.scheduler.diagnostics.describe import counted, lines_of, modules_of
from lazy.scheduler.diagnostics.timings import TimedLaunch, Timing
from lazy.scheduler.memory.budget import format_size
from lazy.scheduler.observers import is_observed
from lazy.scheduler.plan.records import Plan, Step

_TRACE_VERSION = 1


@dataclass
class Profile:
    """Printing it gives tables of time by kernel, by line and by module."""

    compiles: int = 0  # Kernels that were not in this process yet.
    peak_bytes: int = 0  # The most that one realization held at once, its inputs included.
    events: list[TimedLaunch] = field(default_factory=list, repr=False)

    @property
    def launches(self) -> int:
        return len(self.events)

    @property
    def seconds(self) -> float:
        """Spent in launches, which leaves out building, planning and compiling."""
        return sum(event.seconds for event in self.events)

    def launched(
        self, plan: Plan, step: Step, captured: Captured, started: float, peak_bytes: int
    ) -> None:
        """The executor calls this as each launch ends."""
        seconds, lines = time.perf_counter() - started, lines_of(step, captured)
        modules = modules_of(step, captured)
        self.events.append(
            TimedLaunch(lines, started, seconds, Usage.live, captured.program, plan, step, modules)
        )
        self.peak_bytes = max(self.peak_bytes, peak_bytes)

    def by_kernel(self) -> list[Timing]:
        """Slowest first. Like kernels from the same lines, as in a model's layers, are one row."""
        return timings.by_kernel(self.events)

    def by_line(self) -> list[Timing]:
        """Slowest first. A kernel that fuses several lines is shared equally among them."""
        return timings.by_line(self.events)

    def by_module(self) -> list[Timing]:
        """Slowest first, each without the modules inside it. The optimizer's row is `update`."""
        return timings.by_module(self.events)

    def table(self, rows: int | None = 15) -> str:
        """The slowest kernels, lines and modules, or all of them for `rows=None`."""
        if rows is not None and rows < 1:
            raise ValueError(f"rows must be positive or None, not {rows}")
        if not self.events:
            return "nothing ran"
        summary = (
            f"{counted(self.launches, 'launch', 'launches')} in {1000 * self.seconds:.2f} ms, "
            f"{counted(self.compiles, 'compile')}, peak {format_size(self.peak_bytes)}"
        )
        kernels = timings.table("kernel", self.by_kernel(), rows)
        parts = [summary, kernels, timings.table("line", self.by_line(), rows)]
        if any(event.modules for event in self.events):
            parts.append(timings.table("module", self.by_module(), rows))
        return "\n\n".join(parts)

    def __str__(self) -> str:
        return self.table()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, which Perfetto opens."""
        if Path(path).suffix.lower() != ".json":
            raise ValueError(
                f"a trace is saved as .json, not as {os.fspath(path)!r}; for a page with measured "
                "times, use explain(...).save(path, profile=profile)"
            )
        events: list[dict[str, Any]] = []
        for event in self.events:
            when = {"pid": 0, "tid": 0, "ts": (event.started - self.events[0].started) * 1e6}
            facts = {"lines": [str(line) for line in event.lines], **event.workload._asdict()}
            span = {"name": event.name, "cat": event.device, "dur": event.seconds * 1e6}
            events.append({"ph": "X", **span, **when, "args": facts})
            events.append({"ph": "C", "name": "held", **when, "args": {"bytes": event.held_bytes}})
        trace = {"traceEvents": events, "otherData": {"version": _TRACE_VERSION}}
        Path(path).write_text(json.dumps(trace), encoding="utf-8")


_active: ContextVar[tuple[Profile, ...]] = ContextVar("profiles", default=())
active_profiles = _active.get


def profile() -> AbstractContextManager[Profile]:
    """Measures the realizations inside the block, in this thread or task."""
    return recording_in(Profile())


@contextmanager
def recording_in(measured: Profile) -> Iterator[Profile]:
    token = _active.set((*_active.get(), measured))
    try:
        with setting(is_observed, True):
            yield measured
    finally:
        _active.reset(token)
