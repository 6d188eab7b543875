"""Finds a program's plans in the disk cache, and puts those that it had to make there."""

from __future__ import annotations

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable
from dataclasses import fields
from typing import Any, cast

import numpy as np

from lazy.devices import disk_cache, source_version
from lazy.devices.contract import Launcher
from lazy.devices.registry import device_named
from lazy.fusion.ir.work import Work
from lazy.scheduler.capture.program import Program
from lazy.scheduler.control.routines import control_of
from lazy.scheduler.plan.launchers import adopt, launcher_for
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.storage.pickling import PACKAGES, UNSTORABLE, RecordPickler, digest_of

# On Zen 3 an instruction takes 0.2 ms to plan, and a process's first look on disk takes 5 ms.
_LEAST_INSTRUCTIONS = 100
# A process that goes on making plans past this many is making ones that no other will want.
_MOST_WRITTEN = 128
_CACHED_WORKS = 512


class _Written:
    count = 0


class PlanStore:
    """The plans of one placed program, on disk."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def plan(self, conditions: str, make: Callable[[Program], Plan]) -> Plan:
        """What `make` gives, which depends only on the program, its devices and the conditions."""
        if not self._key:
            return make(self.program)
        key = f"{self._key} {conditions}"
        if content := disk_cache.read(key):
            stored: Plan = pickle.loads(content)
            return stored
        plan = make(self.program)
        if _Written.count < _MOST_WRITTEN and not source_version.has_changed(PACKAGES):
            _Written.count += 1
            with contextlib.suppress(*UNSTORABLE):
                disk_cache.write(key, _PlanPickler.dumps(plan))
        return plan

    @functools.cached_property
    def _key(self) -> str | None:
        program = self.program
        if _length(program) < _LEAST_INSTRUCTIONS:
            return None
        names = sorted({str(each.device) for each in program.instructions})
        devices = [(each.description, each.limits) for each in map(device_named, names)]
        if not any(limits for _, limits in devices):
            return None  # Nothing fuses, so there is little to plan.
        # One checkout may serve several environments.
        versions = source_version.of(PACKAGES), sys.version, np.__version__
        try:
            return f"plan {digest_of(program)} {devices} {versions}"
        except UNSTORABLE:
            return None


def _length(program: Program) -> int:
    controls = filter(None, map(control_of, program.instructions))
    return len(program.instructions) + sum(_length(n) for each in controls for n in each.bodies)


class _PlanPickler(RecordPickler):
    """Each generated work goes with its launcher, so that it need not be scheduled again.

    The two are pickled apart from the plan, since a program's plans have most of them in common.
    """

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Step) and value.is_placed:
            others = {each.name: getattr(value, each.name) for each in fields(value)[1:]}
            launcher: Any = launcher_for(value.device, cast(Work, value.work))
            return _step, (_packed(value.device, value.work, launcher), others)
        return super().reducer_override(value)


@functools.lru_cache(maxsize=_CACHED_WORKS)
def _packed(device: str, work: Work, launcher: Launcher) -> bytes:
    return RecordPickler.dumps((device, work, launcher))


@functools.lru_cache(maxsize=_CACHED_WORKS)
def _unpacked(content: bytes) -> Work:
    device, work, launcher = pickle.loads(content)
    adopt(device, work, launcher)
    return cast(Work, work)


def _step(work: bytes, others: dict[str, Any]) -> Step:
    return Step(_unpacked(work), **others)
