"""Logs plans, compiles and `jit`'s plain calls."""

from __future__ import annotations

import weakref

from lazy.scheduler.diagnostics.describe import FREE_OPS, counted
from lazy.scheduler.memory.budget import format_size
from lazy.scheduler.observers import logger
from lazy.scheduler.plan.records import Step
from lazy.scheduler.schedule import Scheduled

_logged: weakref.WeakSet[object] = weakref.WeakSet()


def planned(scheduled: Scheduled) -> None:
    """Logs a plan on its first run only, so a loop that reuses its plan is silent."""
    captured, executable, choice = scheduled.captured, scheduled.executable, scheduled.choice
    if executable in _logged:
        return
    _logged.add(executable)
    limit = min(scheduled.limits.values(), default=None)
    logger().debug(
        "planned %s for %s, peak %s%s, on %s because %s",
        counted(sum(1 for _ in executable.plan.launches()), "kernel"),
        captured.nodes[captured.program.outputs[-1]].origin,
        format_size(captured.held_bytes + executable.extra_bytes),
        f" within {format_size(limit)}" if limit else "",
        choice.device,
        choice.reason,
    )


def not_replayed(function: str, reason: str) -> None:
    logger().debug("jit cannot replay this call of %s, because %s", function, reason)


def compiled(step: Step, seconds: float) -> None:
    ops = ", ".join(dict.fromkeys([op for op in step.ops if op not in FREE_OPS] or step.ops))
    logger().debug("compiled %s for %s in %.1f ms", ops, step.device, 1000 * seconds)
