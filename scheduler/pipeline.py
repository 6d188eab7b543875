"""The stages of every request: capture, arrange, place, simplify, fuse, fit and run.

`_stages` lists them, and leaves to the interpreter the work that they would not repay. Requests,
optimizers' steps, replays of `jit` and `explain` all enter by `compute`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TypeAlias

from lazy.graph.node import Budget
from lazy.scheduler.cache import generalised
from lazy.scheduler.capture.program import Program
from lazy.scheduler.interpreter.decision import Decision
from lazy.scheduler.loops.levels import Arranger
from lazy.scheduler.memory.budget import BudgetError
from lazy.scheduler.observers import is_observed
from lazy.scheduler.placement.choice import Choice
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.programs import capture_all
from lazy.scheduler.records import Placed, Reconsider, place
from lazy.scheduler.requests.batches import Batch
from lazy.scheduler.runs import ran_as_before, run_plans
from lazy.scheduler.schedule import Ceilings, OutOfRoom, Scheduled, fit

# The last stage. It runs the plans or, for `explain`, only looks at them.
Consumer: TypeAlias = Callable[[list[Scheduled]], None]


class Outcome(Enum):
    INTERPRETED = auto()
    SERVED = auto()  # By plans that were made earlier.
    PLANNED = auto()


def _stages(
    batches: Sequence[Batch], ceilings: Ceilings | None, run: Consumer, loops: Arranger
) -> Outcome:
    """Placements and their plans are cached under their program.

    Each `del` drops references that would keep inputs from being overwritten or freed.
    """
    decision = Decision(batches, ceilings, counts=run is run_plans)
    if not decision.seeks_plan():
        return _interpret(decision, ceilings, run)

    requests = capture_all(decision.batches)
    requests = [loops.arrange(each, ceilings) for each in requests]
    if run is run_plans and not ceilings and ran_as_before(requests):
        decision.note_served()
        return Outcome.SERVED

    placed = place(requests, is_budgeted=bool(ceilings))
    is_cached = all(each.placement.plan for each in placed)
    if not decision.runs_plan(is_cached=is_cached):
        del requests, placed
        return _interpret(decision, ceilings, run)

    plans = fit(_with_plans(placed, ceilings), ceilings)
    del requests, placed
    run(plans)
    return Outcome.SERVED if is_cached else Outcome.PLANNED


def _with_plans(placed: Sequence[Placed], ceilings: Ceilings | None) -> list[Placed]:
    """Gives each program a plan: one for all its lengths, one from disk, or a new one."""
    placed = [generalised(each) for each in placed]
    for each in placed:
        if each.placement.plan is None:
            with each.on_trial(is_budgeted=bool(ceilings)):
                each.placement.plan = each.placement.store.plan("plain", _simplified_and_fused)
    return placed


def _simplified_and_fused(program: Program) -> Plan:
    from lazy.scheduler.plan.planner import fused, limits_for  # A plan on disk spares the imports.
    from lazy.scheduler.simplify.rebuild import simplify

    limits = limits_for(program)
    return fused(program, simplify(program, limits), limits)


def _interpret(decision: Decision, ceilings: Ceilings | None, run: Consumer) -> Outcome:
    """Those who look at plans get the interpreter's steps as plans for the `numpy` device."""
    if run is run_plans and not is_observed.get():
        decision.interpret()
    else:
        choice = Choice("numpy", decision.reason(), {})
        decision.forget_graph()
        placed = [each.record.place_on(each, choice) for each in capture_all(decision.batches)]
        plans = fit(_with_plans(placed, ceilings), ceilings)
        del placed
        run(plans)
    return Outcome.INTERPRETED


def compute(batches: Sequence[Batch], budget: Budget | None, run: Consumer) -> Outcome:
    """Takes the batches through the stages, again if planning rules out an earlier choice."""
    ceilings = budget and Ceilings({None: budget.limit}, "a budget of", budget.spill_dir)
    loops = Arranger()
    while batches:
        try:
            return _stages(batches, ceilings, run, loops)
        except OutOfRoom as shortage:
            ceilings = shortage.ceilings
        except Reconsider:
            continue
        except BudgetError:
            if not loops.make_leaner():
                raise
    return Outcome.SERVED
