"""Builds training steps without computing them, plans them, and takes them back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from lazy.graph.collector import with_collector_paused
from lazy.graph.node import Budget
from lazy.scheduler.atomic import setting
from lazy.scheduler.attempts import is_rehearsal, settle
from lazy.scheduler.pipeline import compute
from lazy.scheduler.realize import building_together, in_turn, traced_transactions
from lazy.scheduler.requests.batches import Batch, batches_for
from lazy.scheduler.requests.rollback import roll_back
from lazy.scheduler.requests.transactions import Transaction, pending_transactions
from lazy.scheduler.schedule import Scheduled

# The first makes the optimizer's state, and the second is like all that follow.
_STEPS = 2


@contextlib.contextmanager
def rehearsed(step: Callable[[], object]) -> Iterator[Sequence[Transaction]]:
    """Gives the pending steps of a loop over the function, and undoes them afterwards."""
    in_turn(settle)
    earlier = pending_transactions()
    taken: list[Transaction] = []  # Nothing else keeps a step that another has followed.
    try:
        with (
            setting(is_rehearsal, True),
            setting(traced_transactions, []),
            setting(building_together, True),
        ):
            for _ in range(_STEPS):
                try:
                    step()
                finally:
                    taken[:] = (each for each in pending_transactions() if each not in earlier)
        if not any(each.is_step for each in taken):
            raise ValueError("the function must take an optimizer's step")
        yield taken
    finally:
        for transaction in reversed(taken):
            in_turn(roll_back, [transaction])


def plans_of(steps: Sequence[Transaction], budget: Budget | None) -> list[Scheduled]:
    """What the loop would run, or the BudgetError that it would raise."""
    return in_turn(_plans_of, steps, budget)


@with_collector_paused
def _plans_of(steps: Sequence[Transaction], budget: Budget | None) -> list[Scheduled]:
    *starts, _ = batches_for(steps[0].outputs, extras=False)
    # The steps hold each other's values, and in a loop would have let go of them.
    batches = [*starts, *(Batch(each.outputs, steps) for each in steps)]
    plans: list[Scheduled] = []
    compute(batches, budget, plans.extend)
    return plans
