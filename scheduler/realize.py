"""Computes nodes on request, and undoes the steps that a bad index or a refused budget spoils."""

from __future__ import annotations

import gc
import os
import threading
import weakref
from collections.abc import Sequence
from contextvars import ContextVar

from lazy.devices.disk import move_to_disk
from lazy.devices.registry import HOST_DEVICES, device_named, pools_within
from lazy.graph.node import Clock, Node
from lazy.graph.traversal import needed
from lazy.scheduler import backward, lifetime, watchers
from lazy.scheduler.batches import Batch, batches_for
from lazy.scheduler.budget import BudgetError, budget_for
from lazy.scheduler.executor import Execution, IndexFault
from lazy.scheduler.nans import NanFault
from lazy.scheduler.schedule import Request, Scheduled, schedule, schedule_requests
from lazy.scheduler.updates import Update, drop_gradients_of

# One realization at a time: each can use every core. A fork waits, so its child inherits none.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

# Set while gradients or an update are built: one that realized itself would repeat what they share.
building_together = ContextVar("building_together", default=False)
# Set while `jit` traces. It collects the updates that would otherwise have been computed.
traced_updates: ContextVar[list[Update] | None] = ContextVar("traced_updates", default=None)


def realize(targets: Sequence[Node]) -> None:
    """Answers the user's request for data."""
    if traced_updates.get() is not None:
        raise RuntimeError(
            "a tensor's value cannot be read inside a jitted function, because replays would not "
            "read it again; return the tensor and read it outside, or choose with lazy.where"
        )
    for node in targets:
        if node.buffer is None:
            _run(targets)
            Clock.reads += 1
            return


def run_request(request: Request, batch: Batch) -> None:
    """Runs a program that is captured already. The caller holds the lock."""
    try:
        (scheduled,) = schedule_requests([request], budget_for(()))
        Run(scheduled, batch).finish()
    except (IndexFault, NanFault) as fault:
        raise as_users_error(fault) from None
    Clock.reads += 1


def wait_for(targets: Sequence[Node]) -> None:
    """A GPU's results exist as soon as they are queued; this returns when they are computed."""
    with lock:
        for location in {node.buffer.location for node in targets if node.buffer}.difference(
            HOST_DEVICES
        ):
            device_named(location).wait()


def finish(update: Update) -> None:
    if (deferred := traced_updates.get()) is None:
        _run(update.outputs)
    else:
        deferred.append(update)


def realize_if_overgrown(*nodes: Node) -> None:
    if not building_together.get() and any(map(lifetime.has_outgrown_limit, nodes)):
        for node in nodes:
            backward.shed_released_history(node)
        _run(nodes)


def _run(targets: Sequence[Node]) -> None:
    with lock:
        finish_interrupted(targets)
        # Extras must never be what makes a request fail.
        try:
            return _run_batches(batches_for(targets))
        except BudgetError:
            gc.collect()  # Tensors in dead cycles count until they are collected.
        except (IndexFault, NanFault):
            pass
        batches = batches_for(targets, extras=False)
        updates = [update for batch in batches for update in batch.updates]
        try:
            _run_batches(batches)
        except BudgetError:
            for update in updates:
                update.roll_back()
            raise
        except (IndexFault, NanFault) as fault:
            for update in [update for update in updates if update.is_spoiled_by(fault.node)]:
                update.roll_back()
            drop_gradients_of(fault.node)
            raise as_users_error(fault) from None


def as_users_error(fault: IndexFault | NanFault) -> Exception:
    kind: type[Exception] = (
        fault.node.params.error if isinstance(fault, IndexFault) else FloatingPointError
    )
    return kind(*fault.args)


def finish_interrupted(targets: Sequence[Node]) -> None:
    """Resumes the runs behind the targets that were cut short after they had consumed inputs."""
    for run in list(_unfinished):
        if run.is_needed_for(targets):
            run.finish()


def _run_batches(batches: Sequence[Batch]) -> None:
    waiting, _ = schedule(batches)
    for batch in batches:
        # Taken off the list, so that a finished batch does not keep its inputs alive.
        Run(waiting.pop(0), batch).finish()


class Run:
    """Computes a batch and stores its results. Calling `finish` again takes up where it stopped."""

    def __init__(self, scheduled: Scheduled, batch: Batch) -> None:
        (captured, record, spent, _), executable, _, self._limits, spill_dir, evicted = scheduled
        if watchers.is_watched():
            watchers.announce(scheduled, min(self._limits.values(), default=None))
        record.count_run(captured)
        for twins in evicted:
            move_to_disk(twins, spill_dir)
        with pools_within(self._limits):
            self._execution = Execution(executable, captured, spent, spill_dir)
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
