"""Runs the plans of a request, and undoes the steps that a bad index or a refused budget spoils."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Sequence

from lazy.devices.disk import move_to_disk
from lazy.devices.registry import pools_within
from lazy.graph.limits import GraphTooLarge
from lazy.graph.node import Clock, Node
from lazy.graph.traversal import needed
from lazy.scheduler.diagnostics import watchers
from lazy.scheduler.diagnostics.nans import NanFault
from lazy.scheduler.diagnostics.profiler import active_profiles
from lazy.scheduler.memory.budget import BudgetError, budget_for
from lazy.scheduler.requests import lifetime
from lazy.scheduler.requests.batches import Batch, batches_for
from lazy.scheduler.requests.updates import drop_gradients_of
from lazy.scheduler.runtime.executable import Execution, IndexFault
from lazy.scheduler.schedule import Request, Scheduled, requests_for, schedule_requests


def run(targets: Sequence[Node]) -> None:
    """Like all in this module, it needs the lock."""
    finish_interrupted(targets)
    # Extras must never be what makes a request fail.
    try:
        return _run_batches(batches_for(targets))
    except BudgetError:
        gc.collect()  # Tensors in dead cycles count until they are collected.
    except (IndexFault, NanFault, GraphTooLarge):
        pass
    batches = batches_for(targets, extras=False)
    updates = [update for batch in batches for update in batch.updates]
    try:
        _run_batches(batches)
    except (BudgetError, GraphTooLarge):
        for update in updates:
            update.roll_back()
        raise
    except (IndexFault, NanFault) as fault:
        for update in [update for update in updates if update.is_spoiled_by(fault.node)]:
            update.roll_back()
        drop_gradients_of(fault.node)
        raise as_users_error(fault) from None


def run_request(request: Request) -> None:
    """Runs a program that is captured already."""
    budget = budget_for(())
    if budget or not _ran_directly(request):
        try:
            scheduled = schedule_requests([request], budget)
        except BudgetError:
            gc.collect()
            scheduled = schedule_requests([request], budget)
        try:
            Run(scheduled.pop(), Batch(list(request.outputs))).finish()
        except (IndexFault, NanFault) as fault:
            raise as_users_error(fault) from None
    Clock.reads += 1


def _ran_directly(request: Request) -> bool:
    """The short way for a small plan that has run before, cannot fail, and is not being watched."""
    captured, record, donated, outputs = request
    usual = None if donated else record.usual(captured, frozenset())
    if not usual or not usual.executable.is_simple or active_profiles() or watchers.is_watched():
        return False
    record.count_run(captured)
    for node, buffer in zip(outputs, usual.executable.run_simply(captured), strict=True):
        node.store(buffer)
        lifetime.count_stored(node)
    return True


def as_users_error(fault: IndexFault | NanFault) -> Exception:
    kind: type[Exception] = (
        fault.node.params.error if isinstance(fault, IndexFault) else FloatingPointError
    )
    return kind(*fault.args)


def finish_interrupted(targets: Sequence[Node]) -> None:
    """Resumes the runs behind the targets that were cut short after they had consumed inputs."""
    for each in list(_unfinished) if _unfinished else ():
        if each.is_needed_for(targets):
            each.finish()


def _run_batches(batches: Sequence[Batch]) -> None:
    requests = requests_for(batches)
    budget = budget_for([node for batch in batches for node in batch.outputs])
    is_plain = len(batches) == 1 and not (budget or batches[0].updates or batches[0].passes)
    if is_plain and _ran_directly(requests[0]):
        return
    waiting = schedule_requests(requests, budget)
    del requests
    for batch in batches:
        # Donated off the list, so that a finished batch does not keep its inputs alive.
        Run(waiting.pop(0), batch).finish()


class Run:
    """Computes a batch and stores its results. Calling `finish` again takes up where it stopped."""

    def __init__(self, scheduled: Scheduled, batch: Batch) -> None:
        (captured, record, donated, _), executable, _, self._limits, spill_dir, evicted = scheduled
        if watchers.is_watched():
            watchers.announce(scheduled)
        record.count_run(captured)
        for aliases in evicted:
            move_to_disk(aliases, spill_dir)
        with pools_within(self._limits):
            self._execution = Execution(executable, captured, donated, spill_dir)
        self._batch = batch

    def finish(self) -> None:
        batch, execution = self._batch, self._execution
        try:
            with pools_within(self._limits):
                buffers = execution.results(self)
                for backward_pass in batch.passes:
                    backward_pass.is_partly_realized = True
                for node, buffer in zip(batch.outputs, buffers, strict=True):
                    node.store(buffer)
                    lifetime.count_stored(node)
                for update in batch.updates:
                    update.finish()
                execution.close()
        finally:
            if execution.taken:
                (_unfinished.add if execution.taken.run else _unfinished.discard)(self)

    def is_needed_for(self, targets: Sequence[Node]) -> bool:
        """A pending update may ride along with any request, so its run is always needed."""
        taken = self._execution.taken
        return bool(self._batch.updates) or any(n.buffer is taken for n in needed(targets))


# The inputs that each has consumed keep it alive, for as long as anything can reach those.
_unfinished: weakref.WeakSet[Run] = weakref.WeakSet()
