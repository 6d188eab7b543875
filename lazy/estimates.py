"""Says what a training loop will need, before it runs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Matmul
from lazy.graph.node import Budget, Clock, Node
from lazy.random import stream
from lazy.scheduler.atomic import at_once, setting
from lazy.scheduler.memory.budget import BudgetError, describe_minimum, format_size, parse_size
from lazy.scheduler.placement import calibration
from lazy.scheduler.plan.workload import workload_of
from lazy.scheduler.rehearsal import plans_of, rehearsed
from lazy.scheduler.requests.frontier import Holder
from lazy.scheduler.schedule import Scheduled
from lazy.tracing import before_write
from lazy.transforms.replay.function import Jitted

__all__ = ["estimate"]

_USUAL_FACTORS = 1.5, 2  # Of the least budget, unless the user names others.


class StepEstimate(NamedTuple):
    """`seconds` has a step's time by budget, in bytes. Under None is that with no budget."""

    least_budget: int
    seconds: dict[int | None, float]

    def __repr__(self) -> str:
        lines = [f"The least budget is {describe_minimum(self.least_budget)}. A step takes about:"]
        for budget, seconds in self.seconds.items():
            where = f"within {format_size(budget)}" if budget else "with no budget"
            lines.append(f"  {seconds:8.3g} s {where}")
        return "\n".join(lines)


def estimate(
    step: Callable[..., Any], *args: Any, budgets: Iterable[float | str] | None = None
) -> StepEstimate:
    """The least budget of a loop over `step(*args)`, and a step's time there and at others.

    The function takes one training step, with one backward pass, and reads no result. It is called
    twice, and nothing is computed. Tensors, the optimizer and the random state are then as they
    were, with no gradients. Other Python state is not, so leave a schedule's `step` out.
    """
    function = inspect.unwrap(step, stop=lambda each: not isinstance(each, Jitted))
    wanted = None if budgets is None else [parse_size(each) for each in budgets]
    seconds: dict[int | None, float] = {}
    with _state_kept() as written, rehearsed(functools.partial(function, *args)) as steps:
        # A step has its own old values, which a second reference would keep from being donated.
        for tensor in (each() for taken in steps for each in taken.tensors.values()):
            written.pop(id(tensor), None)
        try:
            plans_of(steps, Budget(least := 1))
        except BudgetError as refusal:
            least = refusal.minimum_bytes
        wanted = [int(least * each) for each in _USUAL_FACTORS] if wanted is None else wanted
        for limit in sorted({least, *(each for each in wanted if each > least)}):
            seconds[limit] = _seconds(plans_of(steps, Budget(limit)), len(steps))
        seconds[None] = _seconds(plans_of(steps, Budget(sys.maxsize)), len(steps))
    return StepEstimate(least, seconds)


@contextlib.contextmanager
def _state_kept() -> Iterator[dict[int, tuple[Holder, Node]]]:
    """Restores the random state, and the tensors that are in the dict that it gives."""
    start = Clock.ticks
    written: dict[int, tuple[Holder, Node]] = {}

    def note(tensor: Holder) -> None:
        if tensor._node.serial <= start:
            written.setdefault(id(tensor), (tensor, tensor._node))

    def undo_writes() -> None:
        for tensor, node in written.values():
            at_once(tensor._actions_to_hold(node))

    with contextlib.ExitStack() as restorers, setting(before_write, note):
        restorers.callback(undo_writes)
        restorers.callback(stream.set_state, stream.get_state())
        if torch := sys.modules.get("torch"):
            restorers.callback(torch.set_rng_state, torch.get_rng_state())
        yield written


def _seconds(plans: Sequence[Scheduled], steps: int) -> float:
    """Of the plans of the second call, at the rates that were measured on this machine."""
    known, total = calibration.current(measure_if_missing=True), 0.0
    for scheduled in plans[-(steps // 2) :]:
        for plan, step, times in scheduled.executable.plan.launches():
            rates = known.get(step.device)
            rates = rates if isinstance(rates, calibration.Rates) else calibration.TYPICAL_CPU
            moved, flops = workload_of(plan, step)
            is_product = isinstance(step.work, Matmul | Chain)
            arithmetic = flops / (rates.matmul_flops if is_product else rates.additions)
            total += times * (rates.launch_seconds + moved / rates.memory_bytes + arithmetic)
    return total
