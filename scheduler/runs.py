"""Runs scheduled plans and stores their results. A run that is cut short can be finished later."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from lazy.devices.disk import move_to_disk
from lazy.devices.host import SURELY_AVAILABLE_BYTES, ArrayBuffer
from lazy.devices.registry import HOST, device_named, is_any_gpu_open, memory_of, pools_within
from lazy.devices.usage import Usage
from lazy.devices.watched_files import FileChangedError, WatchedFile
from lazy.graph.node import Buffer, Node
from lazy.graph.threads import ContextVar
from lazy.graph.traversal import needed
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.control.bodies import BodyPath, captured_at
from lazy.scheduler.diagnostics import log, watchers
from lazy.scheduler.diagnostics.profiler import active_profiles
from lazy.scheduler.interpreter import journal
from lazy.scheduler.observers import is_logged
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.reading import files_of, is_large_file, reading
from lazy.scheduler.records import Record, Request
from lazy.scheduler.requests.backward_passes import pending_passes
from lazy.scheduler.requests.donation import Donated, are_exclusive, is_exclusive
from lazy.scheduler.requests.results import (
    IndexFault,
    note_computed,
    shed_deferred,
    store_batch,
    store_results,
)
from lazy.scheduler.requests.transactions import pending_transactions
from lazy.scheduler.runtime import replicas
from lazy.scheduler.runtime.progress import FailedCheck, Overtaken, Progress
from lazy.scheduler.runtime.read_ahead import LEAD_BYTES, ReadAhead
from lazy.scheduler.schedule import Scheduled

_running: ContextVar[Run | None] = ContextVar("running", default=None)
# Those that have donated inputs, which keep them alive for as long as anything can reach them.
_unfinished: weakref.WeakSet[Run] = weakref.WeakSet()


def run_plans(plans: list[Scheduled]) -> None:
    """Empties the list as it goes, so that a finished plan does not keep its inputs alive."""
    while plans:
        Run(plans.pop(0)).finish()
    shed_deferred()


def ran_as_before(requests: Sequence[Request]) -> bool:
    """Runs a plain request on the plan that it had last time, if there is nothing to decide."""
    captured, record, donated, batch = requests[0]
    if len(requests) > 1 or donated or batch.transactions or batch.saved or pending_passes():
        return False
    if has_run := ran_directly(captured, record, batch.outputs):
        note_computed(captured.graph)
    return has_run


def ran_directly(captured: Captured, record: Record, outputs: Sequence[Node]) -> bool:
    """The short way for a simple plan that has just run, with no budget, donation or watcher."""
    executable = record.simple_plan(captured.data)
    if not executable or active_profiles() or watchers.is_watched() or files_of(captured.data):
        return False
    record.count_run(captured)
    buffers: list[Any] = [node.buffer for node in captured.data]
    buffers += [None] * (len(executable.plan.slots) - len(buffers))
    store_results(outputs, executable.run(Progress(buffers, captured.scalars)))
    return True


def finish_interrupted(targets: Sequence[Node]) -> None:
    """Finishes the runs that the targets wait for, be they cut short or only suspended."""
    journal.restore_inputs()
    interrupted = _running.get()
    for run in [*_unfinished, interrupted] if _unfinished or interrupted else ():
        if run and run.is_needed_for(targets):
            run.resume()


class Run:
    """One run of a plan, from its inputs' buffers to its stored results."""

    def __init__(self, scheduled: Scheduled) -> None:
        (captured, record, self._donated, self._batch), executable = scheduled[:2]
        self._executable, self._captured, self._limits = executable, captured, scheduled.limits
        self._marker: Donated | None = None
        self._is_finished = False
        self._files = files_of(captured.data)
        if watchers.is_watched():
            with reading(self._files):
                watchers.announce(scheduled)
        record.count_run(captured)
        for aliases in scheduled.evicted:
            move_to_disk(aliases, scheduled.spill_dir)
        self._profiles = profiles = active_profiles()
        if not executable.is_compiled:
            with pools_within(self._limits):
                new = executable.compile(log.compiled if is_logged() else None)
            for profile in profiles:
                profile.compiles += new
        if profiles:
            self._elsewhere = Usage.live - captured.held_bytes
        is_small = executable.extra_bytes < SURELY_AVAILABLE_BYTES
        record.simple = executable if executable.is_simple and is_small else None
        Usage.peak = Usage.live
        with pools_within(self._limits) if self._files else nullcontext(), reading(self._files):
            progress = Progress(self._inputs(), captured.scalars, scheduled.spill_dir)
        if self._limits:
            progress.streams = bool(executable.plan.on_disk) or any(
                map(is_large_file, captured.data)
            )
            if sum(len(file.pages) for file in self._files) > LEAD_BYTES:
                progress.ahead = ReadAhead(executable.plan, progress.buffers)
        self._progress = progress

    def _inputs(self) -> list[Any]:
        """The plan's buffers by slot, before any step has run."""
        executable, plan = self._executable, self._executable.plan
        overwritten = [self._donated[slot] for slot in executable.overwritten]
        for aliases in overwritten if overwritten and not are_exclusive(overwritten) else ():
            if not is_exclusive(aliases):
                with pools_within(self._limits):
                    _give_own_buffer(aliases)
        buffers: list[Any] = [node.buffer for node in self._captured.data]
        if is_any_gpu_open():
            pairs = zip(buffers, executable.memories, strict=True)
            buffers = [replicas.copy_in(near, original) for original, near in pairs]
            for slot in executable.overwritten:
                replicas.forget(buffers[slot])
        return buffers + [None] * (len(plan.slots) - plan.lent)

    def is_needed_for(self, targets: Sequence[Node]) -> bool:
        """Transactions and gradients may be computed with any request, so they count as asked."""
        if self._is_finished or self._batch.transactions:
            return not self._is_finished
        roots = [node for each in pending_passes() for node in each.outputs()]
        roots += [node for each in pending_transactions() for node in each.outputs]
        return not set(self._batch.outputs).isdisjoint(needed([*targets, *roots]))

    def resume(self) -> None:
        """Goes on with a copy of the progress, since whoever had it may only be suspended."""
        earlier = self._progress
        self._progress = earlier.copy()
        earlier.cancel()
        if self._profiles != active_profiles():
            self._profiles = ()
        self.finish()

    def finish(self) -> None:
        outer, progress = _running.get(), self._progress
        try:
            _running.set(self)
            # A signal's handler may have computed the outputs since they were planned.
            if self._marker or None in [node.buffer for node in self._batch.outputs]:
                progress.observer = self._observe if self._profiles else None
                self._store(self._results(progress), progress)
        except Overtaken:
            if not self._is_finished:
                self.resume()
        finally:
            progress.observer = None  # It refers back to this.
            _running.set(outer)

    def _results(self, progress: Progress) -> list[Buffer]:
        self._files |= files_of(self._captured.data)  # An input may have gone back to its file.
        try:
            spills = bool(self._executable.plan.on_disk)
            with reading(self._files, is_short_of_room=bool(self._limits), spills=spills):
                if not self._limits:
                    return self._executable.run(progress, self._donate)
                with pools_within(self._limits):
                    return self._executable.run(progress, self._donate)
        except FileChangedError:
            if self._marker:  # The inputs are gone, so it can be neither repeated nor undone.
                changed = next(file for file in self._files if file.is_lost)
                self._store([_lost(node, changed) for node in self._batch.outputs], None)
            raise
        except FailedCheck as failed:
            bounds, position, path = failed.check.bounds, failed.check.position, failed.path
            origin = captured_at(self._captured, path).nodes[position].origin
            node = self._captured.nodes[path[0][0] if path else position]
            raise IndexFault(bounds.complaint(failed.index, origin), node, bounds.error) from None

    def _donate(self) -> None:
        self._marker = marker = self._marker or Donated(self)
        _unfinished.add(self)
        for slot in self._executable.plan.donated:
            for node in self._donated[slot]:
                node.buffer = marker

    def _store(self, buffers: Sequence[Buffer], progress: Progress | None) -> None:
        batch, captured, plan = self._batch, self._captured, self._executable.plan
        if progress:
            for slot, copy in plan.arrivals.items():
                replicas.remember(captured.data[slot].buffer, progress.buffers[copy])
        store_batch(batch, buffers, captured.graph, captured.data)
        self._is_finished = True
        if self._marker:
            self._marker.run = None
            _unfinished.discard(self)

    def _observe(self, plan: Plan, step: Step, started: float, path: BodyPath) -> None:
        if memory_of(step.device) != HOST:
            device_named(step.device).wait()
        captured = captured_at(self._captured, path)
        for profile in self._profiles:
            profile.launched(plan, step, captured, started, Usage.peak - self._elsewhere)


def _give_own_buffer(aliases: Sequence[Node]) -> None:
    assert aliases[0].buffer
    device = device_named(memory_of(aliases[0].buffer.location))
    copy = device.receive(aliases[0].buffer.view((-1,)))
    for node in aliases:
        node.buffer = copy


def _lost(node: Node, file: WatchedFile) -> Buffer:
    """Stands for a result of a file that changed during the run. Reading it raises as that does."""
    buffer = ArrayBuffer(np.broadcast_to(np.zeros((), node.dtype), node.shape), "cpu", file)
    buffer.file = file
    return buffer
