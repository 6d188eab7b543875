"""The stages of every request: capture, arrange, place, simplify, fuse, fit and run.

`_stages` lists them, and leaves to the interpreter the work that they would not repay. Requests,
optimizers' steps, replays of `jit` and `explain` all enter by `compute`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import TypeAlias

from lazy.devices.registry import HOST
from lazy.graph.node import Budget, Node
from lazy.scheduler.cache import generalised, record_of
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.capture.program import Captured, Program
from lazy.scheduler.interpreter.decision import Decision
from lazy.scheduler.loops.levels import Arranger
from lazy.scheduler.memory.budget import BudgetError
from lazy.scheduler.observers import is_logged, is_observed, log_interpreted
from lazy.scheduler.placement.choice import Choice
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.records import Placed, Reconsider, Request
from lazy.scheduler.requests.backward_passes import pending_passes
from lazy.scheduler.requests.batches import Batch
from lazy.scheduler.requests.donation import Donations, donated_inputs
from lazy.scheduler.requests.results import note_computed
from lazy.scheduler.runs import ran_directly, run_plans
from lazy.scheduler.schedule import Ceilings, OutOfRoom, Scheduled, fit

# The last stage. It runs the plans or, for `explain`, only looks at them.
Consumer: TypeAlias = Callable[[list[Scheduled]], None]
# Gives the aliases of each input that a batch donates, by slot.
Donor: TypeAlias = Callable[[Batch, Captured, set[Node], list[Iterable[Node]]], Donations]


class Outcome(Enum):
    INTERPRETED = auto()
    SERVED = auto()  # By plans that were made earlier.
    PLANNED = auto()


def _stages(
    batches: Sequence[Batch],
    donor: Donor,
    ceilings: Ceilings | None,
    run: Consumer,
    loops: Arranger,
) -> Outcome:
    """Placements and their plans are cached under their program."""
    room = ceilings.limits.get(HOST, ceilings.limits.get(None)) if ceilings else None
    decision = Decision(batches, room, counts=run is run_plans)
    if decision.seeks_plan():
        requests = [loops.arrange(each, ceilings) for each in _capture(decision.batches, donor)]
        if run is run_plans and not ceilings and len(requests) == 1 and _ran_as_before(requests[0]):
            decision.note_served()
            return Outcome.SERVED
        placed = _place(requests, is_budgeted=bool(ceilings))
        del requests
        if decision.runs_plan(is_cached=(is_known := all(each.placement.plan for each in placed))):
            _finish(placed, ceilings, run)
            return Outcome.SERVED if is_known else Outcome.PLANNED
        del placed
    _interpret(decision, donor, ceilings, run)
    return Outcome.INTERPRETED


def _finish(placed: list[Placed], ceilings: Ceilings | None, run: Consumer) -> None:
    """Empties the list, which would keep a finished plan's inputs alive."""
    placed[:] = map(generalised, placed)
    for each in placed:
        if each.placement.plan is None:
            with each.on_trial(is_budgeted=bool(ceilings)):
                each.placement.plan = each.placement.store.plan("plain", _planned)
    plans = fit(placed, ceilings)
    del placed[:], each
    run(plans)


def _planned(program: Program) -> Plan:
    """The stages that a plan on disk spares, and so does not import."""
    from lazy.scheduler.plan.planner import fused, limits_for
    from lazy.scheduler.simplify.rebuild import simplify

    graph = simplify(program, limits := limits_for(program))
    return fused(program, graph, limits)


def _interpret(decision: Decision, donor: Donor, ceilings: Ceilings | None, run: Consumer) -> None:
    """Those who look at plans get the interpreter's steps as plans for the `numpy` device."""
    if run is run_plans and not is_observed.get():
        if is_logged():
            log_interpreted(decision.batches[-1].outputs[-1].origin)
        return decision.interpret()
    choice = Choice("numpy", decision.reason(), {})
    decision.forget_graph()
    placed = [each.record.place_on(each, choice) for each in _capture(decision.batches, donor)]
    return _finish(placed, ceilings, run)


def _place(requests: Sequence[Request], *, is_budgeted: bool) -> list[Placed]:
    placed: list[Placed] = []
    expected: dict[Node, str] = {}
    for each in requests:
        if placed:
            expected |= placed[-1].result_memories()
        placed.append(each.record.place(each, expected, is_budgeted=is_budgeted))
    return placed


def _ran_as_before(request: Request) -> bool:
    captured, record, donated, batch = request
    if donated or batch.transactions or batch.saved or pending_passes():
        return False
    if has_run := ran_directly(captured, record, batch.outputs):
        note_computed(captured.graph)
    return has_run


def unreachable_inputs(
    batch: Batch, captured: Captured, given: set[Node], holders: list[Iterable[Node]]
) -> Donations:
    for node in captured.data:
        if not node.handles:
            break
    else:
        return {}
    del node  # The analysis counts references.
    replaced = {node.serial for each in batch.transactions for node in each.changes.values()}

    def known() -> Iterator[Iterable[Node]]:
        yield from holders
        for transaction in batch.transactions:
            yield from transaction.containers()
        for backward_pass in pending_passes():
            yield from backward_pass.containers()

    # Saved activations keep their history, by which they can be dropped and made again.
    outputs = (
        [node for node in batch.outputs if node not in batch.saved]
        if batch.saved
        else batch.outputs
    )
    return donated_inputs(captured, outputs, given, known(), replaced)


def no_inputs(*_: object) -> Donations:
    return {}


def compute(
    batches: Sequence[Batch],
    budget: Budget | None,
    run: Consumer,
    donor: Donor = unreachable_inputs,
) -> Outcome:
    """Takes the batches through the stages, again if planning rules out an earlier choice."""
    ceilings = budget and Ceilings({None: budget.limit}, "a budget of", budget.spill_dir)
    loops = Arranger()
    while batches:
        try:
            return _stages(batches, donor, ceilings, run, loops)
        except OutOfRoom as shortage:
            ceilings = shortage.ceilings
        except Reconsider:
            continue
        except BudgetError:
            if not loops.make_leaner():
                raise
    return Outcome.SERVED


def _capture(batches: Sequence[Batch], donor: Donor) -> list[Request]:
    """The program of each batch, which takes the outputs of the earlier ones as inputs."""
    requests: list[Request] = []
    given = set(batches[0].given)
    holders: list[Iterable[Node]] = [given]
    for batch in batches:
        captured = batch.captured or capture(batch.outputs, ambient_device(), given, batch.graph)
        holders += [batch.outputs, batch.saved, captured.graph, captured.data]
        holders += () if batch.captured else [captured.nodes]  # A replay's are only stand-ins.
        donated = donor(batch, captured, given, holders)
        requests.append(Request(captured, record_of(captured.program), donated, batch))
        if batch is not batches[-1]:
            given.update(batch.outputs)
    return requests
