"""A plan that is ready to run: it compiles its kernels, checks its indices and gives results."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, cast

from lazy.devices.contract import Launcher, NativeDevice
from lazy.devices.host import PooledBuffer
from lazy.devices.registry import HOST, HOST_DEVICES, device_named
from lazy.graph.node import Buffer
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.launchers import copy_for, launcher_for
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.runtime.progress import Progress
from lazy.scheduler.runtime.runner import Runner


class Executable:
    """A plan with what it needs from each memory."""

    def __init__(self, plan: Plan, memories: Sequence[str]) -> None:
        """`memories` says which copy of each input the plan reads."""
        self.plan, self.memories = plan, memories
        self.extra_bytes = usage.peak_in(plan, None).nbytes  # Beyond its inputs.
        self.needs = {name: usage.peak_in(plan, name).nbytes for name in usage.memories(plan)}
        self.devices = {step.device for _, step, _ in plan.launches()}
        self.devices.update(step.device for step in plan.steps)
        self.gpus = self.devices.difference(HOST_DEVICES)
        self.overwritten = [slot for slot in plan.reuses.values() if slot < plan.lent]
        self.is_compiled = False
        # From this step on, the run cannot start again, because inputs are gone.
        freeing = (n for n, slots in enumerate(plan.frees) if plan.donated.intersection(slots))
        self._point_of_no_return = next(freeing, None)
        self._runner = Runner(plan)
        # Whether it stays in main memory, cannot fail and changes no input.
        has_checks = plan.checks or any(step.loop and step.may_fail for step in plan.steps)
        self.is_simple = not (has_checks or plan.donated or self.gpus or {*memories} - {HOST})

    def compile(self, timed: Callable[[Step, float], None] | None = None) -> int:
        """Gives how many kernels were new. With `timed`, each is compiled and timed alone."""
        launchers: dict[int, tuple[Step, Launcher]] = {}
        for plan, step, _ in self.plan.launches():
            for each in [copy_for(step), step] if plan.copies_base(step) else [step]:
                launcher = launcher_for(each.device, cast(Any, each.work))
                launchers[id(launcher)] = step, launcher
        placed = [each for each in launchers.values() if each[0].is_placed]
        new = 0
        if placed and not timed:
            device = cast(NativeDevice, device_named(placed[0][0].device))
            has_script = any(step.loop and step.loop.frame for step in self.plan.steps)
            new = device.compile_all([each for _, each in placed], for_script=has_script)
        for step, launcher in launchers.values():
            started = time.perf_counter()
            if launcher.compile():
                new += 1
                if timed:
                    timed(step, time.perf_counter() - started)
        self.is_compiled = True
        return new

    def run(self, progress: Progress, donate: Callable[[], None] | None = None) -> list[Buffer]:
        """Runs the steps that are not done yet, and gives the results.

        It calls `donate` before it first frees or overwrites an input.
        """
        plan, buffers = self.plan, progress.buffers
        runner = self._runner.streaming if progress.streams else self._runner
        if plan.checks:
            runner.verify(progress)
        if donate and self._point_of_no_return is not None:
            runner.advance(progress, self._point_of_no_return)
            donate()
        runner.advance(progress, len(plan.steps))
        for name in self.gpus:
            device_named(name).submit()
        return [buffers[slot] or PooledBuffer(0, plan.slots[slot].dtype) for slot in plan.results]
