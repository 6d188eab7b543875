"""Answers a request: tries it with and without extras, makes room, and undoes what cannot be done.

Everything here needs the scheduler's lock.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterable, Sequence

from numpy.linalg import LinAlgError

from lazy.devices.contract import DeviceError
from lazy.devices.shortage import release_pools
from lazy.devices.usage import Usage
from lazy.devices.watched_files import FileChangedError
from lazy.graph.collector import with_collector_paused
from lazy.graph.limits import GraphTooLarge
from lazy.graph.node import Budget, Clock, Node
from lazy.graph.threads import ContextVar
from lazy.graph.traversal import needed
from lazy.scheduler import ownership, runs
from lazy.scheduler.diagnostics.nans import NanFault
from lazy.scheduler.memory.budget import BudgetError, budget_for, memory_budget
from lazy.scheduler.pipeline import Consumer, compute
from lazy.scheduler.reading import files_of
from lazy.scheduler.requests import activations, frontier, limits, overgrowth
from lazy.scheduler.requests.batches import Batch, batches_for
from lazy.scheduler.requests.companions import companions
from lazy.scheduler.requests.donation import Donated
from lazy.scheduler.requests.groups import computable, failed_checks
from lazy.scheduler.requests.results import IndexFault, is_nested, shed_deferred
from lazy.scheduler.requests.rollback import roll_back
from lazy.scheduler.requests.transactions import pending_transactions
from lazy.scheduler.rolling.pieces import Turn
from lazy.scheduler.rolling.running import bytes_kept_by, plans_of_turns, run_turns
from lazy.scheduler.rolling.turns import running_loops, turns_behind
from lazy.scheduler.runs import run_plans
from lazy.scheduler.schedule import Scheduled

is_rehearsal = ContextVar("is_rehearsal", default=False)

# What work can raise for reasons of its own. A signal handler's exception must never be caught.
_FAILURES = (
    MemoryError,
    GraphTooLarge,
    IndexFault,
    NanFault,
    DeviceError,
    LinAlgError,
    FileChangedError,
)


@with_collector_paused
def answer(targets: Sequence[Node]) -> None:
    """Realizes the targets."""
    _catch_up(targets)
    if is_nested.get():
        _compute_in_handler(batches_for(targets, extras=False))
        return
    if turns := turns_behind(targets):
        _compute_turns(turns)
    if not _succeeds(targets):
        try:
            _insist(lambda: batches_for(targets, extras=False), targets)
        except BudgetError as refusal:
            _allow_for_turns(refusal, targets)
            raise
    limits.put_off_check()


def _allow_for_turns(refusal: BudgetError, targets: Sequence[Node]) -> None:
    """Under its minimum a loop's turns would run first, and store what one plan does not."""
    with memory_budget(refusal.minimum_bytes):
        refusal._raise_minimum(bytes_kept_by(turns_behind(targets), targets))


def replay(batch: Batch) -> None:
    """Realizes the outputs of a program that `jit` has captured."""
    assert batch.captured
    if is_nested.get():
        return _compute_in_handler([batch])
    if batch.transactions:  # Held tensors could keep the old weights from being donated.
        _succeeds(companions(batch.captured.data, (), frozenset()), extras=False)
    try:
        _insist(lambda: [batch] if batch.outputs[-1].buffer is None else [], batch.outputs)
    except Exception:
        # Left pending, a call that cannot be computed would fail every later request.
        is_begun = any(isinstance(node.buffer, Donated) for node in batch.captured.data)
        if batch.transactions and not (is_begun or any(node.buffer for node in batch.outputs)):
            roll_back(batch.transactions)
        raise


@with_collector_paused
def plans_for(targets: Sequence[Node]) -> list[Scheduled]:
    """What `answer` would run first. It runs nothing but the rest of an interrupted plan."""
    _catch_up(targets)
    if turns := turns_behind(targets):
        with contextlib.suppress(BudgetError, DeviceError):
            return plans_of_turns(turns, targets)
    del turns
    plans: list[Scheduled] = []
    for extras in (True, False):
        try:
            _compute(batches_for(targets, extras=extras), plans.extend)
            return plans
        except (BudgetError, GraphTooLarge, DeviceError):
            continue
    gc.collect()
    try:
        _compute(batches_for(targets, extras=False), plans.extend)
    except BudgetError as refusal:
        _allow_for_turns(refusal, targets)
        raise
    return plans


@with_collector_paused
def keep_within_limits() -> None:
    """Computes pending work if there is too much of it."""
    limits.next_check.tick, limits.next_check.new_bytes = Clock.ticks + limits.MOST_PENDING_NODES, 0
    _catch_up(())
    for turns in running_loops():
        _compute_turns(turns)
    overgrowth.release_lost_history()
    if (count := overgrowth.pending_nodes()) > limits.MOST_PENDING_NODES:
        _compute_unasked(overgrowth.whole_frontier())
        count = overgrowth.pending_nodes()
    else:
        _compute_unasked(overgrowth.stranding(limits.stranded_bytes()))
    # What could not be computed is walked again only after as much new work.
    limits.next_check.tick = Clock.ticks + max(limits.MOST_PENDING_NODES, count)
    limits.next_check.new_bytes = 0


@with_collector_paused
def compute_if_harmless(node: Node) -> None:
    _catch_up([node])
    if computable([node], set(), set())[0] == [node]:
        _compute_turns(turns_behind([node]))
        _compute_unasked([[node]])


def settle() -> None:
    """Computes the pending transactions. One that fails waits for a request that needs it."""
    _catch_up(())
    _compute_unasked([each.outputs for each in pending_transactions()])


def _catch_up(targets: Sequence[Node]) -> None:
    """Finishes what an interruption has left half done, if the targets may need it."""
    runs.finish_interrupted(targets)
    shed_deferred()
    for each in pending_transactions():
        if each.captured:
            replay(Batch(each.outputs.copy(), [each], captured=each.captured))


def _budget_of(batches: Sequence[Batch]) -> Budget | None:
    if batches and batches[0].captured and batches[0].transactions:
        return batches[0].transactions[0].budget  # That of its call, if it is resumed later.
    outputs = batches[0].outputs if len(batches) == 1 else [n for b in batches for n in b.outputs]
    return budget_for(outputs)


def _compute(batches: Sequence[Batch], run: Consumer = run_plans) -> None:
    if is_rehearsal.get():
        raise RuntimeError(
            "estimate computes nothing, so the step must read no value and call backward() only "
            "once; return the loss in place of calling item() or printing it"
        )
    compute(batches, _budget_of(batches), run)


def _succeeds(targets: Sequence[Node], *, extras: bool = True) -> bool:
    """Extras, and work that nobody asked for, must never be what makes a request fail."""
    try:
        _compute(batches_for(targets, extras=extras) if targets else ())
    except _FAILURES as failure:
        if isinstance(failure, IndexFault):
            failed_checks.add(failure.node)
    else:
        return True
    # It may have failed after donating inputs, and then only that run can go on.
    runs.finish_interrupted(targets)
    return False


def _compute_turns(turns: list[Turn]) -> None:
    """From a turn that fails, the loop stays pending, and is left to the request that needs it."""
    try:
        return run_turns(turns)
    except _FAILURES:
        turns.clear()
    runs.finish_interrupted(frontier.held_and_pending())


def _compute_unasked(requests: Iterable[list[Node]]) -> None:
    for targets in requests:
        runs.finish_interrupted(targets)
        if not (_succeeds(targets) or _succeeds(targets, extras=False)):
            _succeeds(targets[-1:], extras=False)  # The newest is likely to be a loop's state.


def _make_room(targets: Sequence[Node], lacking: int) -> None:
    """Frees all that can be made again, or that only pending work keeps alive."""
    goal = Usage.live - lacking
    runs.finish_interrupted(targets)
    shed_deferred()
    activations.drop()
    gc.collect()  # Tensors in dead cycles count until they are collected.
    # A backward pass may yet come, so history is not given up for a request that cannot fit anyway.
    overgrowth.release_lost_history(is_short=Usage.live - overgrowth.freeable_bytes() <= goal)
    _compute_unasked(overgrowth.stranding(0, targets))
    release_pools()


def _insist(batches: Callable[[], list[Batch]], targets: Sequence[Node]) -> None:
    try:
        return _compute_or_undo(batches())
    except MemoryError as error:  # Its traceback holds nodes, so room is made outside this block.
        lacking = error._lacking if isinstance(error, BudgetError) else 0
    goal = Usage.live - lacking
    _make_room(targets, lacking)
    in_files = ownership.go_back_to_files() if Usage.live > goal else ()
    try:
        _compute_or_undo(last := batches())
    except BudgetError as refusal:
        budget, refused = _budget_of(last), [last[number] for number in refusal._batches]
        # Only its own budget can undo a transaction, and a step never for another array's sake.
        own = [
            each
            for batch in refused
            for each in batch.transactions
            if each.budget == budget and (not each.is_step or _are_its_own(targets, batch))
        ]
        if own:
            roll_back(own)
        ownership.move_into_memory(in_files)  # Giving them up did not help.
        raise


def _compute_or_undo(batches: Sequence[Batch]) -> None:
    try:
        _compute(batches)
    except GraphTooLarge:
        roll_back([each for batch in batches for each in batch.transactions])
        raise
    except FileChangedError:
        # As with a bad label: what reads the file is undone, or it would fail every later request.
        if failed := [each for each in pending_transactions() if _reads_lost_file(each.outputs)]:
            roll_back(failed)
        raise
    except (IndexFault, NanFault) as fault:
        # A bad label is not behind a batch norm's statistics, but it does spoil their forward pass.
        transactions = [each for batch in batches for each in batch.transactions]
        roll_back([each for each in transactions if each.captured or not each.is_step], fault.node)
        kind = fault.error if isinstance(fault, IndexFault) else FloatingPointError
        raise kind(*fault.args) from None


def _reads_lost_file(outputs: Sequence[Node]) -> bool:
    return any(file.is_lost for file in files_of(needed(outputs)))


def _are_its_own(targets: Sequence[Node], batch: Batch) -> bool:
    """Whether the batch has none of the targets but its transactions' outputs and single values."""
    others = set(batch.outputs).difference(*(each.outputs for each in batch.transactions))
    return all(node.size == 1 for node in others.intersection(targets))


def _compute_in_handler(batches: Sequence[Batch]) -> None:
    """The interrupted request still holds the old weights, and a budget must not refuse a save."""
    batches = [each._replace(donated={}) for each in batches]
    try:
        compute(batches, _budget_of(batches), run_plans)
    except BudgetError as refusal:
        compute(batches, Budget(refusal.minimum_bytes), run_plans)
