"""Compiles a plan, gives it its inputs, checks its indices, and sees it through."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from lazy.devices.host import PooledBuffer, snapshot
from lazy.devices.registry import HOST, HOST_DEVICES, device_named, memory_of
from lazy.devices.usage import Usage
from lazy.graph.node import Buffer, Node, Shape
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.diagnostics import log
from lazy.scheduler.diagnostics.profiler import active_profiles
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.launchers import launcher_for
from lazy.scheduler.plan.records import BlockLoop, Check, Plan, Step
from lazy.scheduler.requests.donation import is_exclusive
from lazy.scheduler.runtime import replicas
from lazy.scheduler.runtime.progress import Progress, Runner
from lazy.scheduler.runtime.stepped import runner_for

SURELY_AVAILABLE_BYTES = 64 << 20  # Smaller plans do not pay for asking the system.


class IndexFault(IndexError):
    """An index that turned out to be out of range. `node` is the one that checked it."""

    node: Node


class Executable:
    """A plan with what it needs from each memory. It is compiled when it first runs."""

    def __init__(self, plan: Plan, memories: Sequence[str]) -> None:
        """`memories` says which copy of each input the plan reads."""
        self.plan, self.memories = plan, memories
        self.extra_bytes = usage.peak_in(plan, None).nbytes  # Beyond its inputs.
        self.needs = {name: usage.peak_in(plan, name).nbytes for name in usage.memories(plan)}
        self.devices = {step.device for _, step, _ in plan.launches()}
        self.gpus = self.devices.difference(HOST_DEVICES)
        self.overwritten = [slot for slot in plan.reuses.values() if slot < plan.lent]
        # From this step on, the run cannot start again, because inputs are gone.
        spoiling = (n for n, slots in enumerate(plan.frees) if plan.donated.intersection(slots))
        self.point_of_no_return = next(spoiling, None)
        has_duties = plan.checks or plan.donated or self.gpus or {*memories} - {HOST}
        self.is_simple = not has_duties and self.extra_bytes < SURELY_AVAILABLE_BYTES

    @functools.cached_property
    def runner(self) -> Runner:
        launchers: dict[int, tuple[Step, Any]] = {}
        for _, step, _ in self.plan.launches():
            assert not isinstance(step.work, BlockLoop)
            launcher = launcher_for(step.device, step.work)
            launchers[id(launcher)] = step, launcher
        _compile(list(launchers.values()))
        return runner_for(self.plan)

    def run_simply(self, captured: Captured) -> list[Buffer]:
        """For a plan that `is_simple`, this does all that an `Execution` would."""
        plan, buffers = self.plan, [node.buffer for node in captured.data]
        buffers += [None] * (len(plan.slots) - plan.lent)
        self.runner.run_simply(Progress(buffers, captured.scalars))
        return _results(plan, buffers)


def _results(plan: Plan, buffers: Sequence[Buffer | None]) -> list[Buffer]:
    return [buffers[slot] or PooledBuffer(0, plan.slots[slot].dtype) for slot in plan.results]


def _compile(launchers: Sequence[tuple[Step, Any]]) -> None:
    new = 0
    placed = [launcher for step, launcher in launchers if step.is_placed]
    if placed and not log.is_on():  # The log gives each kernel's own time.
        new = placed[0].device.compile_all(placed)
    for step, launcher in launchers:
        started = time.perf_counter()
        if launcher.compile():
            new += 1
            log.compiled(step, time.perf_counter() - started)
    for profile in active_profiles():
        profile.compiles += new


class Donated:
    """Stands in for the buffer of an input that a plan has consumed.

    Only that plan's results can still reach it, and only while the plan is unfinished.
    """

    location, nbytes = "cpu", 0

    def __init__(self, run: object) -> None:
        self.run = run  # Whatever can finish the plan.

    def view(self, shape: Shape) -> NoReturn:
        raise RuntimeError("this value's memory was reused by the plan that last read it")


class Execution:
    """One run of a plan. If it is cut short, `results` goes on from where it stopped."""

    def __init__(
        self,
        executable: Executable,
        captured: Captured,
        donated: Mapping[int, Sequence[Node]],
        spill_dir: str = "",
    ) -> None:
        """`donated` has all the nodes of each input that the plan may consume."""
        self._executable, self._captured, self._donated = executable, captured, donated
        self._runner, plan = executable.runner, executable.plan
        self.taken: Donated | None = None
        self._profiles = active_profiles()
        self._elsewhere = Usage.live - captured.held_bytes if self._profiles else 0
        Usage.peak = Usage.live

        for slot in executable.overwritten:
            if not is_exclusive(donated[slot]):
                _give_own_buffer(donated[slot])
        buffers: list[Any] = [node.buffer for node in captured.data]
        if executable.gpus or replicas.are_any():
            pairs = zip(buffers, executable.memories, strict=True)
            buffers = [replicas.copies_of(original)[near] for original, near in pairs]
            for slot in executable.overwritten:
                replicas.forget(buffers[slot])
        buffers += [None] * (len(plan.slots) - plan.lent)
        self._progress = Progress(buffers, captured.scalars, None, spill_dir)

    def results(self, run: object) -> list[Buffer]:
        """The inputs that the plan consumes keep `run` alive until `close`."""
        executable, progress = self._executable, self._progress
        plan, buffers = executable.plan, progress.buffers
        progress.observer = self._observe if self._profiles else None
        try:
            if plan.checks:
                self._runner.advance(progress, plan.checked)
                for check in plan.checks:
                    _verify(check, buffers, self._captured.nodes[check.position])
            if executable.point_of_no_return is not None:
                self._runner.advance(progress, executable.point_of_no_return)
                self.taken = self.taken or Donated(run)
                for slot in plan.donated:
                    for node in self._donated[slot]:
                        node.buffer = self.taken
            self._runner.advance(progress, len(plan.steps))
        finally:
            progress.observer = None  # It refers back to this.
        for name in executable.gpus:
            device_named(name).submit()
        for slot, copy in plan.arrivals.items():
            replicas.remember(self._captured.data[slot].buffer, buffers[copy])
        return _results(plan, buffers)

    def close(self) -> None:
        """Once the results are stored, there is nothing to resume."""
        if self.taken:
            self.taken.run = None
        self._progress.buffers.clear()
        self._progress.held.clear()

    def _observe(self, plan: Plan, step: Step, started: float) -> None:
        if memory_of(step.device) != HOST:
            device_named(step.device).wait()
        for profile in self._profiles:
            profile.launched(plan, step, self._captured, started, Usage.peak - self._elsewhere)


def _give_own_buffer(aliases: Sequence[Node]) -> None:
    assert aliases[0].buffer
    copy = snapshot(aliases[0].buffer.view((-1,)), aliases[0].dtype)
    for node in aliases:
        node.buffer = copy


def _verify(check: Check, buffers: Sequence[Buffer], node: Node) -> None:
    for slot in (check.greatest, check.least):
        index = int(buffers[slot].view(()))
        if not check.bounds.lowest <= index < check.bounds.size:
            fault = IndexFault(check.bounds.complaint(index, node.origin))
            fault.node = node
            raise fault
