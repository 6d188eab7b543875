"""The segment of a write in place that Python launches, on `numpy` or a GPU."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import cast

from lazy.devices.contract import WriteLauncher
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.plan.launchers import compiled_launcher, copy_for
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.runtime.progress import Progress


class WriteCall:
    """Changes the step's base, or a copy of it if the plan still needs the old value."""

    def __init__(self, plan: Plan, step: Step) -> None:
        self._step, self._launcher = step, cast(WriteLauncher, compiled_launcher(step))
        self._copier = compiled_launcher(copy_for(step)) if plan.copies_base(step) else None

    def run(self, progress: Progress, stop: int) -> None:
        step, buffers = self._step, progress.buffers
        inputs = [buffers[n] for n in step.inputs]
        arguments = [progress.scalars[n] for n in step.arguments]
        target, ticket = inputs[0], [True]
        if self._copier:
            (target,) = self._copier(inputs[:1], ())
        else:
            ticket = progress.tickets.setdefault(stop, ticket)
        self._launcher.write(inputs, arguments, target, partial(_once, ticket))
        buffers[step.outputs[0]] = target


def _once(ticket: list[bool], actions: Sequence[Action]) -> None:
    """Does the actions and empties the ticket, unless it is empty, even since a moment ago."""
    try:
        at_once([(operator.getitem, ticket, 0), *actions, (ticket.clear,)])
    except IndexError:
        if ticket:
            raise
